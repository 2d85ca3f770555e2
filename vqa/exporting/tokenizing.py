"""The frozen text networks' tokenisers, as files that the `tokenizers` library reads alone."""

import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from vqa.errors import VQAError
from vqa.features.captions import LENGTH
from vqa.features.pieces import CAPTION, caption_subject


def write_text_tokenizer(path: Path, original: Any) -> None:
    original("", truncation=True)  # a call leaves its settings in the backend
    original.backend_tokenizer.save(str(path), pretty=False)


def write_caption_tokenizer(path: Path, original: Any, words: Sequence[str]) -> None:
    """It must cut the captions of `words` as the original does."""
    tokenizer = getattr(original, "backend_tokenizer", None) or _from_sentencepiece(original)
    tokenizer.enable_truncation(LENGTH)
    tokenizer.enable_padding(direction=original.padding_side, pad_id=original.pad_token_id, length=LENGTH)
    captions = [CAPTION.format(caption_subject(word)) for word in words]
    expected = original(captions, padding="max_length", max_length=LENGTH, truncation=True)["input_ids"]
    for caption, ids in zip(captions, expected, strict=True):
        if tokenizer.encode(caption).ids != ids:
            raise VQAError(f"Cannot export {type(original).__name__}: a copy reads {caption!r} otherwise.")
    tokenizer.save(str(path), pretty=False)


def _from_sentencepiece(original: Any) -> Tokenizer:
    """SigLIP's, for which transformers has no converter. The published tokenizer.json keeps `<` and `/`."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto = ModelProto.FromString(original.sp_model.serialized_model_proto())
    scores = [(piece.piece, piece.score) for piece in proto.pieces]
    tokenizer = Tokenizer(models.Unigram(scores, proto.trainer_spec.unk_id, proto.trainer_spec.byte_fallback))
    punctuation = "".join(f"\\{sign}" for sign in string.punctuation)
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.Replace(Regex(f"[{punctuation}]"), ""),
            normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap),
            normalizers.Replace(Regex(r"\s+"), " "),
            normalizers.Strip(),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    end = original.eos_token
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"$A {end}", special_tokens=[(end, original.eos_token_id)]
    )
    return tokenizer
