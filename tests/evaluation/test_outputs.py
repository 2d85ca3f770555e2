import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.official_files import build, write, write_all
from vqa.errors import VQAError
from vqa.evaluation.matching import match
from vqa.evaluation.outputs import score_file, write_outputs
from vqa.evaluation.predictions import Prediction
from vqa.evaluation.scores import score


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_all(tmp_path_factory.mktemp("data"))


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def rows(folder):
    return list(map(json.loads, (folder / "predictions.jsonl").read_text(encoding="utf-8").splitlines()))


def both_forms(examples, task="open_ended"):
    forms = {"open_ended": "yes", "multiple_choice": "3"}
    return [Prediction(example.question_id, forms[task], **forms, confidence=0.5) for example in examples]


def test_a_scored_split(root, tmp_path, capsys):
    dataset = build("vqa", root)
    examples = dataset.read("val")
    seen = {"Yes.": 6, "yes": 4}
    metrics = write_outputs(
        tmp_path, dataset, "val", examples, both_forms(examples), seen, ["Yes."], {"skipped": 2}
    )
    assert load(tmp_path / "metrics.json") == {"val": metrics}
    assert (metrics["accuracy"], metrics["coverage"], metrics["skipped"]) == (50, 50, 2)
    assert metrics["multiple_choice_accuracy"] == pytest.approx(30)
    assert rows(tmp_path)[1] == {
        "question_id": 1011,
        "answer": "yes",
        "image": "coco/val2014/101",
        "question": "Is it day?",
        "confidence": 0.5,
        "open_ended": "yes",
        "multiple_choice": "3",
        "truth": "yes",
        "score": 1,
        "seen": 10,
        "question_type": "is it",
        "answer_type": "yes/no",
    }
    assert ["yes/no", "100.00", "10"] in [line.split() for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    ("task", "official"), [("open_ended", "OpenEnded"), ("multiple_choice", "MultipleChoice")]
)
def test_vqa_v1_submission(root, tmp_path, task, official):
    dataset = build("vqa", root, task=task)
    examples = dataset.read("test-dev")
    predictions = both_forms(examples, task)
    assert write_outputs(tmp_path, dataset, "test-dev", examples, predictions) == {"questions": 4}
    assert load(tmp_path / "metrics.json") == {"test-dev": {"questions": 4}}
    assert len(list(tmp_path.glob("vqa_*_results.json"))) == 2
    with zipfile.ZipFile(tmp_path / "results.zip") as archive:
        (name,) = archive.namelist()
        assert name == f"vqa_{official}_mscoco_test-dev2015_lightningvqa_results.json"
        expected = [{"question_id": n, "answer": predictions[0].answer} for n in (2010, 2011, 2020, 2021)]
        assert json.loads(archive.read(name)) == expected


def test_vqa_v2_submission(root, tmp_path):
    dataset = build("vqa2", root)
    examples = dataset.read("test")
    write_outputs(tmp_path, dataset, "test", examples, [Prediction(e.question_id, "no") for e in examples])
    (path,) = tmp_path.glob("*results*")
    assert path.name == "v2_OpenEnded_mscoco_test2015_lightningvqa_results.json"
    assert load(path) == [{"question_id": example.question_id, "answer": "no"} for example in examples]


def test_a_submission_is_checked_against_the_questions_file(root, tmp_path):
    dataset = build("vqa", root)
    examples = dataset.read("test")[1:]
    with pytest.raises(VQAError, match=r"1 missing id \(2010\), 1 extra id \(5\)"):
        write_outputs(tmp_path, dataset, "test", examples, [*both_forms(examples), Prediction(5, "no")])
    assert not list(tmp_path.glob("*results*"))
    assert len(rows(tmp_path)) == 7


def test_an_answer_that_is_no_candidate_costs_the_results_file_but_not_the_scores(root, tmp_path, caplog):
    dataset = build("vqa", root, task="multiple_choice")
    examples = dataset.read("val")
    predictions = [Prediction(1010, None), *both_forms(examples[1:], "multiple_choice")]
    assert write_outputs(tmp_path, dataset, "val", examples, predictions)["accuracy"] == pytest.approx(27)
    assert "not a candidate of question 1010" in caplog.text
    assert not list(tmp_path.glob("*results*"))


def test_half_of_val_is_not_passed_off_as_the_test_set(root, tmp_path):
    dataset = build("vqa", root, halves=True)
    examples = dataset.read("test")
    assert write_outputs(tmp_path, dataset, "test", examples, both_forms(examples))["questions"] == 10
    assert not list(tmp_path.glob("*results*"))


def test_visual7w_results(root, tmp_path):
    dataset = build("visual7w", root)
    examples = dataset.read("val")
    write_outputs(tmp_path, dataset, "val", examples, [Prediction(50, "Two."), Prediction(60, "Six.")])
    first = {"qa_id": 50, "question": "How many?", "candidates": [{"answer": "Two."}]}
    assert load(tmp_path / "visual7w_val_results.json")[0] == first


@pytest.mark.parametrize(("name", "answer"), [("vqa2", "yes"), ("visual7w", "Two.")])
def test_both_written_files_score_as_the_model_did(root, tmp_path, name, answer):
    dataset = build(name, root)
    examples = dataset.read("val")
    predictions = [Prediction(e.question_id, answer if n else "Six.") for n, e in enumerate(examples)]
    assert write_outputs(tmp_path, dataset, "val", examples, predictions)["accuracy"] == 50
    scores = score(dataset, examples, predictions)
    for path in (tmp_path / "predictions.jsonl", *tmp_path.glob("*results.json")):
        again = score_file(tmp_path / "again", dataset, "val", path)
        assert again.per_question == scores.per_question
        assert again.summary["by_frequency"] == {"1-20": {"accuracy": 50, "count": len(examples)}}


def test_predictions_made_in_one_task_can_be_scored_in_the_other(root, tmp_path):
    dataset = build("vqa", root, task="multiple_choice")
    examples = dataset.read("val")
    write_outputs(tmp_path, dataset, "val", examples, both_forms(examples, "multiple_choice"))
    summary = score_file(
        tmp_path / "again", build("vqa", root), "val", tmp_path / "predictions.jsonl"
    ).summary
    assert summary["accuracy"] == summary["open_ended_accuracy"] == 50
    assert summary["multiple_choice_accuracy"] == pytest.approx(30)


def test_missing_extra_and_repeated_ids_are_reported(root, tmp_path, caplog):
    answers = [(70, "Two."), ("70", "Two."), (80, "Six."), (80, "Two."), (1, "Two.")]
    path = write(tmp_path / "theirs.json", [{"question_id": n, "answer": answer} for n, answer in answers])
    assert score_file(tmp_path, build("visual7w", root), "test", path).per_question == [1, 0, 0]
    metrics = load(tmp_path / "metrics.json")["test"]
    assert [metrics[key] for key in ("questions", "missing_ids", "extra_ids", "repeated_ids")] == [3, 1, 1, 2]
    assert "1 missing id (90), 1 extra id (1), 2 repeated ids (70, 80)" in caplog.text
    assert [row["answer"] for row in rows(tmp_path)] == ["Two.", None, None]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.data())
def test_no_fault_in_the_ids_raises_a_score(root, data):
    dataset = build("vqa2", root)
    examples = dataset.read("val")[:4]
    ids, answers = [e.question_id for e in examples], st.sampled_from(["2", "3", "yes", ""])
    honest = [Prediction(n, data.draw(answers)) for n in ids]
    kept = data.draw(st.lists(st.sampled_from(honest)))
    padding = st.builds(Prediction, st.sampled_from([1, *(p.question_id for p in kept)]), answers)
    faulty = data.draw(st.permutations(kept + data.draw(st.lists(padding, max_size=6))))
    before, after = (score(dataset, examples, match(examples, p).predictions) for p in (honest, faulty))
    assert all(a <= b for a, b in zip(after.per_question, before.per_question, strict=True))
    assert after.summary["accuracy"] <= before.summary["accuracy"]


def test_scoring_needs_no_training_files_and_keeps_its_input(root, tmp_path):
    for path in build("vqa", root).files("val"):
        write(tmp_path / "vqa" / path.name, load(path))
    path = write(tmp_path / "predictions.jsonl", text := '{"question_id": 1010, "answer": "two"}\n')
    summary = score_file(tmp_path, build("vqa", tmp_path, task="multiple_choice"), "val", path).summary
    assert (summary["accuracy"], summary["not_a_choice"]) == (0, 1)
    assert "by_frequency" not in summary
    assert path.read_text(encoding="utf-8") == text


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("val", "No id .* belongs to the val split"),
        ("test", "no answers .* 7 missing"),
        ("dev", "no split 'dev'"),
    ],
)
def test_the_wrong_split_is_refused(root, tmp_path, split, message):
    path = write(tmp_path / "theirs.json", [{"question_id": 2010, "answer": "2"}])
    with pytest.raises(VQAError, match=message):
        score_file(tmp_path, build("vqa", root), split, path)
