import numpy as np
import pytest
import torch
import transformers

from vqa.features import specs
from vqa.features.captions import has_text_tower
from vqa.features.text_model import TextModel

SIGLIP = {"library": specs.ALIGNED, "layer": None, "digest": "0" * 32}


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        (SIGLIP, True),
        (SIGLIP | {"layer": 0}, False),
        (SIGLIP | {"digest": specs.RANDOM}, False),
        (SIGLIP | {"library": "transformers"}, False),
        ({"name": "imported", "digest": "0" * 32}, False),
        (None, False),
    ],
)
def test_only_the_last_layer_of_trained_weights_lies_in_the_text_towers_space(description, expected):
    assert has_text_tower(description) is expected


def test_byte_level_bpe_reads_the_plain_sentence_and_a_released_checkpoint_the_words_run_together(tmp_path):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"Ġisredt", "Ġi", "Ġit"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = transformers.RobertaTokenizer(vocab=vocabulary, merges=[("Ġ", "i"), ("Ġi", "t")])
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    network = transformers.RobertaModel(transformers.RobertaConfig(vocab_size=len(pieces), **sizes)).eval()
    tokenizer.save_pretrained(tmp_path)
    network.save_pretrained(tmp_path)

    model = TextModel(str(tmp_path))
    for model.reading, text, lengths in [(2, "is it red", [2, 1, 4]), (1, "isitred", [2, 2, 3])]:
        with torch.no_grad():
            states = network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0, 1:-1]
        expected = torch.stack([word.mean(0) for word in states.split(lengths)])
        found = model.word_states([["is", "it", "red"], ["it"] * 9])  # the second makes the first padded
        np.testing.assert_allclose(found[:3], expected, atol=2e-3)
