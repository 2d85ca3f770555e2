"""`model=recall` on a two-tower backbone: a tiny SigLIP with the real tokeniser."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import SiglipConfig, SiglipModel, SiglipTokenizer

from tests.support import predictions, train
from vqa import Answerer
from vqa.features.backbone import Backbone
from vqa.models import Recall

pytestmark = pytest.mark.slow

QUESTION = "What colour is the box?"


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = SiglipConfig(text_config=sizes, vision_config=sizes | {"image_size": 32, "patch_size": 8})
    SiglipModel(config).save_pretrained(folder)
    SiglipTokenizer.from_pretrained("google/siglip-base-patch16-224").save_pretrained(folder)
    return folder


def test_a_region_is_what_the_pooling_head_makes_of_that_patch_alone(siglip):
    backbone = Backbone("siglip_base", 32, str(siglip))
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
    grid, described = backbone.encode([Image.fromarray(pixels)]), backbone.describe()
    scaled = (torch.from_numpy(pixels) / 255 - torch.tensor(described["mean"])) / torch.tensor(
        described["std"]
    )
    tower = SiglipModel.from_pretrained(siglip).vision_model
    patches = tower(pixel_values=scaled.permute(2, 0, 1)[None]).last_hidden_state[0]
    assert grid.shape == (4, 4)
    torch.testing.assert_close(grid.values[0].float(), tower.head(patches[:, None]), atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("choice", ["model=recall", "model=ensemble"])
def test_it_answers_as_evaluation_does_and_scores_a_taught_answer_by_its_text(
    choice, siglip, shapes, tmp_path
):
    backbone = ["backbone=siglip_base", f"backbone.weights={siglip}", "backbone.layer=null"]
    run = train(tmp_path / "run", *shapes, choice, *backbone, "batch_size=8")
    answerer, pictures = Answerer.load(run / "checkpoints" / "best.ckpt"), Path(shapes[-1].partition("=")[2])
    for row in predictions(run)[:6]:
        result = answerer.ask(pictures / row["image"], row["question"])
        assert (result.answer, result.confidence) == (
            row["answer"],
            pytest.approx(row["confidence"], abs=5e-3),
        )

    answerer.teach(pictures / "test0.png", QUESTION, "crimson")
    answerer.save_pretrained(tmp_path / "taught")
    assert (
        Answerer.load(tmp_path / "taught", backbone_weights=siglip)
        .ask(pictures / "test0.png", QUESTION)
        .answer
        == "crimson"
    )
    model = Recall.load_from_checkpoint(tmp_path / "taught")
    network = model.network
    assert len(network.caption_embeddings) == len(network.answer_embeddings) == model.vocabulary.classes + 1
    assert model.softmax(torch.zeros(1, len(network.answer_embeddings)))[0, -1] > 0

    assert answerer.forget("crimson") == 1
    assert "crimson" not in dict(answerer.ask(pictures / "test0.png", QUESTION, top=99).top)


def test_an_earlier_layers_patches_are_not_compared_with_captions(siglip, shapes, tmp_path):
    backbone = ["backbone=siglip_base", f"backbone.weights={siglip}", "backbone.layer=1"]
    run = train(tmp_path, *shapes, "model=recall", *backbone)
    assert not Recall.load_from_checkpoint(run / "checkpoints" / "best.ckpt").network.is_grounded
