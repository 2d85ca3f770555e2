"""The default model, from the hub."""

import pytest
import torch
from PIL import Image, ImageDraw

from vqa import Answerer
from vqa.batching.vocabulary import Vocabulary
from vqa.checkpoint import ModelConfig
from vqa.features.frozen import FrozenNetworks
from vqa.features.precision import has_native_bf16
from vqa.models import VLM


@pytest.mark.slow
def test_zero_shot_it_answers_briefly_in_the_data_sets_spelling(tmp_path):
    precision = "bfloat16" if has_native_bf16(torch.device("cpu")) else "float32"
    networks = FrozenNetworks.named({"name": "vlm", "precision": precision}, None, tmp_path)
    backbone = networks.backbone.describe()  # which compares the shared prefix with the plain forward pass
    assert (backbone["shape"], len(backbone["commit"])) == ([8, 8], 40)
    vocabulary = Vocabulary(["<pad>", "<unknown>"], ["yes", "red"], [1, 1], 2, [""], "text")
    model = VLM(ModelConfig({}, vocabulary, backbone["channels"], backbone), lora_rank=0)

    picture = Image.new("RGB", (200, 200), "white")
    ImageDraw.Draw(picture).ellipse((40, 40, 160, 160), "red")
    questions = ["Is there a circle?", "What color is the circle?", "What shape is this?"]
    results = Answerer(model, networks).ask(picture, questions, [[], [], ["square", "circle", "triangle"]])
    assert [result.answer for result in results] == ["yes", "red", "circle"]
