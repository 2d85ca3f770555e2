import math
from types import SimpleNamespace

import numpy as np
import pytest

from tests.custom.tables import write_table
from vqa.batching.parsed import parse
from vqa.data.custom import CustomDataset
from vqa.data.example import Example
from vqa.evaluation.predictions import Prediction
from vqa.evaluation.scores import frequency_band, score
from vqa.evaluation.table import format_table, two_decimals


def dataset(scoring, task="open_ended"):
    return SimpleNamespace(scoring=scoring, task=task)


def example(number, *answers, **fields):
    return Example(number, "image", "question", answers[0], answers if len(answers) > 1 else (), **fields)


def predict(*answers):
    return [Prediction(number, answer) for number, answer in enumerate(answers)]


def test_breakdowns_keep_answers_outside_the_classes_in_the_denominator():
    examples = [
        example(0, "red", question_type="what color", answer_type="other"),
        example(1, "red", question_type="what color", answer_type="other"),
        example(2, "red", question_type="what", answer_type="other"),
        example(3, "7", question_type="how many", answer_type="number"),
    ]
    predictions = predict("red", "red", "blue", "red")[::-1]
    scores = score(dataset("exact"), examples, predictions, {"red": 21}, {"red", "blue"})
    assert scores.per_question == [1, 1, 0, 0]
    reds, wrong = {"accuracy": pytest.approx(200 / 3), "count": 3}, {"accuracy": 0, "count": 1}
    assert scores.summary == {
        "accuracy": 50,
        "mean_per_answer": pytest.approx(100 / 3),
        "coverage": 75,
        "questions": 4,
        "by_answer_type": {"other": reds, "number": wrong},
        "by_question_type": {"what color": {"accuracy": 100, "count": 2}, "what": wrong, "how many": wrong},
        "by_frequency": {"never": wrong, "21-100": reds},
    }


def test_frequency_bands():
    bands = ["never", "1-20", "1-20", "21-100", "21-100", "more"]
    assert list(map(frequency_band, [0, 1, 20, 21, 100, 101])) == bands


@pytest.mark.slow
def test_wups_stands_beside_accuracy(with_wordnet):
    examples = [example(0, "bed, lamp"), example(1, "chair"), example(2, "wardrobe")]
    summary = score(dataset("wups"), examples, predict("lamp, bed", "ottoman", "bookshelf")).summary
    assert summary["accuracy"] == pytest.approx(100 / 3)
    assert summary["wups_0.0"] == pytest.approx(100 * (1 + 0.9 + 12 / 19) / 3)
    assert summary["wups_0.9"] == pytest.approx(100 * (1 + 0.9 + 1.2 / 19) / 3)


@pytest.mark.parametrize(
    ("task", "answer", "headline"), [("open_ended", "3", 60), ("multiple_choice", "2", 100)]
)
def test_one_set_of_predictions_gives_both_of_vqas_scores(task, answer, headline):
    examples = [example(0, *["2"] * 8, "3", "3", choices=("2", "no"))]
    summary = score(dataset("vqa", task), examples, [Prediction(0, answer, "3", "2")]).summary
    assert summary["accuracy"] == pytest.approx(headline)
    assert (summary["open_ended_accuracy"], summary["multiple_choice_accuracy"]) == pytest.approx((60, 100))


def test_in_vqas_multiple_choice_only_a_candidate_counts():
    examples = [example(0, *["2"] * 8, "3", "3", choices=("2", "no"))]
    assert score(dataset("vqa", "multiple_choice"), examples, predict("two")).per_question == [0]


def test_no_prediction_is_not_an_empty_one():
    examples = [example(0, *["a"] * 8, "b", "b")]  # officially `a` is an article, so it equals nothing at all
    assert score(dataset("vqa"), examples, predict("")).per_question == [1]
    assert score(dataset("vqa"), examples, []).per_question == [0]
    assert score(dataset("vqa"), examples, predict(None)).per_question == [0]


def test_custom_data_accepts_any_synonym():
    examples = [example(0, "sofa", "couch", "settee", "divan"), example(1, "left lung")]
    summary = score(dataset("custom"), examples, predict(" Couch", "lung"), classes={"couch"}).summary
    assert (summary["accuracy"], summary["coverage"]) == (50, 50)
    assert summary["token_f1"] == pytest.approx(100 * (1 + 2 / 3) / 2)
    assert "exact_match" not in summary


def test_custom_data_with_votes_gets_vqa_accuracy():
    examples = [example(0, *["2"] * 8, "3", "3"), example(1, *["yes"] * 5), example(2, "no")]
    scores = score(dataset("custom"), examples, predict("3", "Yes", "no"))
    assert scores.per_question == pytest.approx([0.6, 1, 1])
    assert scores.summary["exact_match"] == 100


def test_questions_without_a_truth_are_not_scored():
    scores = score(
        dataset("custom"), [Example(0, "image", "question"), example(1, "no")], predict("no", "no")
    )
    assert (scores.summary["accuracy"], scores.summary["questions"]) == (100, 1)
    assert math.isnan(scores.per_question[0])


def test_the_table_rounds_ties_up_as_the_official_scorer_does():
    assert [two_decimals(value) for value in (3.125, 7.3, 100.0)] == ["3.13", "7.30", "100.00"]


def test_the_tables_labels_explain_themselves():
    summary = {"mean_per_answer": 1.0, "by_frequency": {"more": {"accuracy": 2.0, "count": 3}}}
    table = format_table("val", summary)
    assert table.startswith("Score on the val split")
    assert "over 100 times" in table
    assert "more" not in table
    assert "_" not in table


def test_the_table_shows_the_largest_groups_and_labels_stay_text():
    groups = {f"type {n}": {"accuracy": 1.0, "count": n} for n in range(20)}
    groups |= {"007": {"accuracy": 2.0, "count": 1500}, "\x1b[2Ja\nb": {"accuracy": 3.0, "count": 99}}
    rows = [
        row.split() for row in format_table("val", {"accuracy": 31.2, "by_question_type": groups}).split("\n")
    ]
    for row in (["accuracy", "31.20"], ["007", "2.00", "1,500"], [r"\x1b[2Ja\nb", "3.00", "99"]):
        assert row in rows
    assert [row[1] for row in rows if row[0] == "type"] == [str(n) for n in range(10, 20)]
    assert rows[-1][:2] == ["(10", "more"]


def test_a_tables_spellings_of_yes_are_one_class_and_its_signs_are_words(tmp_path):
    asked = [
        ("Is it below -5?", "yes"),
        ("Is it below 5?", "yes."),
        ("Is it A-?", "Yes!"),
        ("Is it A?", "yes"),
    ]
    rows = [{"image": "a.png", "question": question, "answer": answer} for question, answer in asked]
    dataset = CustomDataset(tmp_path, test=write_table(tmp_path / "q.csv", rows))
    examples = dataset.read("test")
    split = parse(examples, dataset.scoring.key)
    assert split.answers == ["yes"]
    words = np.split(split.tokens.values, split.tokens.offsets[1:-1])
    assert len({tuple(question) for question in words}) == 4
    assert score(dataset, examples, [Prediction(n, "yes") for n in range(4)]).summary["accuracy"] == 100
