import pytest

from tests.support import evaluate, metrics, predictions, train
from vqa import Answerer, VQAError
from vqa.evaluation.table import format_picture_effect
from vqa.reporting.sweep.run_scores import read_scores
from vqa.training.shuffling import other_pictures


def test_no_picture_keeps_its_place_and_an_unreadable_one_is_left_out():
    others = other_pictures([*"abcdef", "broken"], {"broken"})
    assert sorted(others) == sorted(others.values()) == list("abcdef")
    assert all(own != other for own, other in others.items())


def test_a_wide_interval_is_not_read_as_no_effect():
    def group(difference, margin, helps=False):
        scores = {"own": 50.0 + difference, "shuffled": 50.0, "difference": difference}
        return {"count": 9, **scores, "margin": margin, "helps": helps}

    types = {"colour": group(0.5, 2.0), "organ": group(19.0, 25.0), "shape": group(50.0, None)}
    text = format_picture_effect(group(20.0, 5.0, helps=True) | {"by_question_type": types})
    assert "nothing measurable for: colour." in text
    assert "too few questions to tell for: organ, shape." in text
    assert "too few questions to tell whether" in format_picture_effect(types["organ"])


@pytest.mark.slow
def test_each_question_is_answered_from_another_picture(best, pictures, tmp_path, capsys):
    evaluate(tmp_path, f"checkpoint={best}", "split=train", "pictures=shuffled")
    answerer = Answerer.load(best)
    for row in predictions(tmp_path)[::5]:
        assert row["shown_image"] != row["image"]
        result = answerer.ask(pictures / row["shown_image"], row["question"])
        assert (result.answer, result.confidence) == (
            row["answer"],
            pytest.approx(row["confidence"], abs=2e-3),
        )

    own = metrics(tmp_path / "own_pictures")["train"]
    shuffled = metrics(tmp_path)["train"]
    effect = shuffled["pictures"]
    assert effect["difference"] == pytest.approx(own["accuracy"] - shuffled["accuracy"])
    assert effect["helps"]
    assert len(effect["by_question_type"]) == 3
    for label, group in effect["by_question_type"].items():
        expected = [scores["by_question_type"][label]["accuracy"] for scores in (own, shuffled)]
        assert [group["own"], group["shuffled"]] == pytest.approx(expected)
    assert "The model uses the pictures" in capsys.readouterr().out
    with pytest.raises(VQAError, match="scores of shuffled pictures"):
        read_scores(tmp_path, "train")  # a report must not take them for the run's


@pytest.mark.slow
def test_it_says_so_when_pictures_add_nothing(shapes, tmp_path, capsys):
    blind = train(tmp_path / "run", *shapes, "model=blind") / "checkpoints" / "best.ckpt"
    scores = evaluate(tmp_path / "scores", f"checkpoint={blind}", "pictures=shuffled")
    effect = metrics(scores)["val"]["pictures"]
    assert (effect["difference"], effect["helps"]) == (0, False)
    assert "The pictures add nothing measurable" in capsys.readouterr().out
