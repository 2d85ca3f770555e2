"""Frozen networks with random weights, written into a folder, so that a test needs no hub."""

import io
import string
from pathlib import Path

import torch

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation


def text_model(folder):
    """Writes a BERT that reads letter by letter, and returns the override that names it."""
    from transformers import BertConfig, BertModel, BertTokenizer

    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [*special, *CHARACTERS, *(f"##{character}" for character in CHARACTERS)]
    config = BertConfig(vocab_size=len(pieces), initializer_range=0.5, **SIZES)
    _save_seeded(BertModel, config, folder)
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    BertTokenizer(vocabulary, model_max_length=config.max_position_embeddings).save_pretrained(folder)
    return [f"text_model={folder}"]


def two_tower_backbone(folder):
    """Writes a SigLIP for 32 px, with its text tower, and returns the overrides that name it."""
    from sentencepiece import SentencePieceTrainer
    from transformers import SiglipConfig, SiglipModel, SiglipTokenizer

    text = SIZES | {"vocab_size": 128, "bos_token_id": 1, "eos_token_id": 2}
    vision = SIZES | {"image_size": 32, "patch_size": 8}
    _save_seeded(SiglipModel, SiglipConfig(text_config=text, vision_config=vision), folder)
    pieces = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter([CHARACTERS]), model_writer=pieces, model_type="char", minloglevel=2
    )
    pieces_file = Path(folder) / "spiece.model"
    pieces_file.write_bytes(pieces.getvalue())
    SiglipTokenizer(str(pieces_file)).save_pretrained(folder)
    return ["backbone=siglip_base", f"backbone.weights={folder}", "backbone.size=32", "backbone.layer=null"]


def _save_seeded(model_class, config, folder):
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model_class(config).save_pretrained(folder)
