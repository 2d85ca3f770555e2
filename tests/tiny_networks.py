"""Frozen networks with random weights, written into a folder, so that a test needs no hub."""

import io
import string
from pathlib import Path

import torch

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation
_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *CHARACTERS, *(f"##{sign}" for sign in CHARACTERS)]
LETTERS = {piece: number for number, piece in enumerate(_PIECES)}


def text_model(folder):
    """Writes a BERT that reads letter by letter, and returns the override that names it."""
    from transformers import BertConfig, BertModel, BertTokenizer

    config = BertConfig(vocab_size=len(LETTERS), initializer_range=0.5, **SIZES)
    _save_seeded(BertModel, config, folder)
    BertTokenizer(LETTERS, model_max_length=config.max_position_embeddings).save_pretrained(folder)
    return [f"text_model={folder}"]


def fusion_model(folder):
    """Writes a BLIP for 32 px that reads letter by letter, and returns the override that names it."""
    import transformers as hf

    sizes = SIZES | {"num_hidden_layers": 2, "initializer_range": 0.3}
    text = sizes | {"vocab_size": len(LETTERS), "encoder_hidden_size": 16, "max_position_embeddings": 128}
    text |= {"bos_token_id": LETTERS["[MASK]"], "sep_token_id": LETTERS["[SEP]"]}
    vision = sizes | {"image_size": 32, "patch_size": 8}
    config = hf.BlipConfig(text_config=text, vision_config=vision, initializer_range=0.3)
    _save_seeded(hf.BlipForQuestionAnswering, config, folder)
    images = hf.BlipImageProcessor(size={"height": 32, "width": 32})
    hf.BlipProcessor(images, hf.BertTokenizer(LETTERS)).save_pretrained(folder)
    return [f"fusion_model={folder}"]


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
