"""SLAKE and VQA-Med, on invented rows in the publishers' layouts and on the real files."""

import inspect
import json
from collections import Counter, defaultdict

import pytest
import yaml

from tests.data.official_files import build, write
from vqa.data.slake import Slake
from vqa.data.vqa_med import VQAMed
from vqa.errors import VQAError
from vqa.evaluation.predictions import Prediction
from vqa.evaluation.scores import score


def summary(dataset, answers):
    examples = dataset.read("test")
    predictions = [Prediction(e.question_id, answer) for e, answer in zip(examples, answers, strict=True)]
    return score(dataset, examples, predictions).summary


@pytest.mark.parametrize(("name", "cls"), [("slake", Slake), ("vqa_med", VQAMed)])
def test_the_configs_defaults_are_the_constructors_and_missing_files_are_named(request, tmp_path, name, cls):
    keys = yaml.safe_load((request.config.rootpath / f"conf/data/{name}.yaml").read_text(encoding="utf-8"))
    defaults = {key: parameter.default for key, parameter in inspect.signature(cls).parameters.items()}
    del keys["_target_"], keys["name"], keys["metric"], defaults["data_dir"]
    assert keys == defaults
    with pytest.raises(VQAError, match=rf"(?s)is missing.*{name}.*train.*https://"):
        cls(tmp_path).require(["train"], images=False, download=False)


def test_vqa_med_names_the_source_of_its_training_files(tmp_path):
    with pytest.raises(VQAError, match=r"zenodo\.org/records/10499039"):
        VQAMed(tmp_path).require(["train"], images=False, download=False)


def test_slake(tmp_path):
    folder = tmp_path / "slake" / "Slake1.0"
    cells = [("en", "Left Lung", "OPEN"), ("en", "Yes", "CLOSED"), ("zh", "是", "CLOSED")]
    for number, name in enumerate(["train", "validation", "test"]):
        picture = f"xmlab{number}/source.jpg"
        write(folder / "imgs" / picture, name)
        shared = {"img_name": picture, "question": "Where?", "content_type": "Organ"}
        rows = [
            shared | {"qid": 10 * number + i, "q_lang": language, "answer": answer, "answer_type": kind}
            for i, (language, answer, kind) in enumerate(cells)
        ]
        write(folder / f"{name}.json", json.dumps(rows))
    dataset = build("slake", tmp_path)
    dataset.require(dataset.splits, images=True, download=False)
    assert dataset.image_path(dataset.read("val")[0].image).read_text() == "validation"
    assert summary(dataset, ["lung", "yes"])["by_answer_type"] == {
        "CLOSED": {"accuracy": 100, "token_f1": 100, "token_recall": 100, "count": 1},
        "OPEN": {"accuracy": 0, "token_f1": pytest.approx(200 / 3), "token_recall": 50, "count": 1},
    }
    chinese = Slake(tmp_path, train_on="train+val", where={"q_lang": "zh"})
    assert [example.question_id for example in chinese.read("train")] == [2, 12]
    folds = [Slake(tmp_path, fold=fold, folds=2) for fold in range(2)]
    assert sorted(example.question_id for fold in folds for example in fold.read("val")) == [0, 1, 10, 11]
    assert folds[0].read("train") == folds[1].read("val")


def test_vqa_med(tmp_path):
    folder = tmp_path / "vqa_med"
    write(folder / "Training/all_qa_pairs_train.txt", 'synpic1|what is wrong?|"apple core" lesion\n')
    write(folder / "Training/QAPairsByCategory/C4_Abnormality_train.txt", "synpic1|what is wrong?|x")
    write(folder / "Training/Train_images/synpic1.jpg", "picture")
    test = "synpic2|organ|which?|skull#spine, neck\n" + "synpic3|modality|which?|ct (with contrast)\n" * 3
    write(folder / "Test/VQAMed2019_Test_Questions_w_Ref_Answers.txt", test)
    dataset = build("vqa_med", tmp_path)
    (example,) = dataset.read("train")
    assert (example.answer, example.question_type) == ('"apple core" lesion', "abnormality")
    assert dataset.image_path(example.image).read_text() == "picture"
    groups = summary(dataset, ["spine, neck", "ct", "ct with contrast", "contrast"])["by_question_type"]
    assert [groups[name]["accuracy"] for name in ("organ", "modality")] == pytest.approx([100, 200 / 3])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes", "accuracy"),
    [("slake", [4918, 1053, 1061], 53.25), ("vqa_med", [12792, 2000, 500], 38.4)],
)
def test_the_real_files(shared, name, sizes, accuracy):
    dataset = build(name, shared / "data" / "full")
    assert [len(dataset.read(split)) for split in dataset.splits] == sizes
    assert all(dataset.image_path(example.image).is_file() for example in dataset.read("test"))
    given = defaultdict(Counter)
    for example in dataset.read("train"):
        given[example.question.lower()][example.answer.lower()] += 1
    counts = [given[example.question.lower()] for example in dataset.read("test")]
    commonest = [count.most_common(1)[0][0] if count else None for count in counts]
    assert summary(dataset, commonest)["accuracy"] == pytest.approx(accuracy, abs=0.01)
