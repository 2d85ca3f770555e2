"""Other systems' files of answers, matched with a table's questions."""

import logging
from pathlib import Path

import pandas as pd
import pytest

import vqa
from tests.custom.tables import write_table
from tests.custom.test_layouts import FLAT, ROWS, saved, table_of
from vqa.data.custom import CustomDataset
from vqa.errors import VQAError
from vqa.evaluation.outputs import score_file

GIVEN = [(image, question, answer.replace("a cup", "?")) for image, question, answer in ROWS]


def scored(tmp_path, name, content, rows=FLAT, column=None):
    dataset = CustomDataset(tmp_path, test=write_table(tmp_path / "q.csv", rows))
    path = tmp_path / name if content is None else saved(tmp_path / name, content)
    return score_file(tmp_path, dataset, "test", path, column)


def scores(*arguments):
    return scored(*arguments).per_question


CHARTS = "data.columns.image=imgname data.columns.question=query data.columns.answer=label"
CHOICES = "data.task=multiple_choice"


@pytest.mark.parametrize(
    ("case", "table", "results", "keys", "accuracy", "field"),
    [
        ("anls", "questions.json", "predictions.json", "data.metric=anls", 45, "answer"),
        ("failed-position", "questions.jsonl", "predictions.json", CHOICES, 75, "value"),
        ("full-stop", "questions.csv", "predictions.jsonl", "data.metric=normalised", 75, "text"),
        ("full-stop", "questions.csv", "predictions.jsonl", "", 50, "text"),
        ("headerless-predictions", "questions.csv", "predictions.csv", "", 50, "column 2"),
        ("letter-in-sentence", "questions.jsonl", "predictions.jsonl", CHOICES, 75, "text"),
        (
            "relaxed-accuracy",
            "charts.json",
            "predictions.jsonl",
            f"{CHARTS} data.metric=relaxed",
            75,
            "answer",
        ),
        ("truth-beside-reply", "questions.csv", "results.csv", "", 25, "generated_answer"),
        ("truth-beside-reply", "questions.csv", "results.csv", "prediction_column=answer", 100, "answer"),
        ("wrapped-results", "questions.csv", "run.json", "", 50, "results"),
    ],
)
def test_cases(tmp_path, capsys, case, table, results, keys, accuracy, field):
    folder = Path(__file__).parent / "cases" / case
    files = {"data.test": folder / table, "predictions": folder / results, "cache_dir": tmp_path / "cache"}
    summary = vqa.evaluate(None, "data=custom", *keys.split(), output_dir=tmp_path, **files)
    assert (summary["accuracy"], summary["prediction_column"]) == (pytest.approx(accuracy), field)
    printed = capsys.readouterr().out
    assert f"read from the field {field!r}" in printed
    assert ("1 more answer would match, and accuracy would be 75.00" in printed) == (
        case == "full-stop" and not keys
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", [{"question_id": n, "text": a} for n, (*_, a) in enumerate(GIVEN)]),
        ("a.json", [{"question_id": n, "response": [a]} for n, (*_, a) in enumerate(GIVEN)]),
        ("a.json", [{"id": n, "answer": ROWS[n][2], "pred": a} for n, (*_, a) in enumerate(GIVEN)]),
        ("a.json", [{"id": n, "gt_response": ROWS[n][2], "llava": a} for n, (*_, a) in enumerate(GIVEN)]),
        ("a.csv", "id,expected output,actual output\n0,no,no\n1,2,2\n2,a cup,?\n"),
        ("a.json", {"0": "no", "1": 2, "2": "?"}),
        ("a.json", {n: {"direct_answer": a} for n, (*_, a) in enumerate(GIVEN)}),
        ("a.json", [{"image": f"/srv/{i}", "question": q, "prediction": a} for i, q, a in GIVEN[:2]]),
        ("a.json", [{"image": i, "prompt": f"<image>\n{q} Be brief.", "text": a} for i, q, a in GIVEN]),
        *(
            ("a.json", [{"qid": n, "image": i, "question": q, "answer": a} for n, (i, q, a) in numbered])
            for numbered in (enumerate(GIVEN, 1), enumerate(GIVEN, 100), enumerate(GIVEN[::-1]))
        ),
        ("a.csv", "Results\nIndex;Answer;Prediction\n0;no;no\n\n1;2;2\n2;a cup;?\n"),
        ("a.csv", "question_id,answer\n0.0,no\n1.0,2\n"),
        ("a.txt", "id\tanswer\n0\tno\n1\t2\n"),
        ("a.csv", ",answer\n1,2\n0,no\n"),
        ("a.csv", "question_id,my_model\n1,2\n0,no\n"),
        ("a.csv", '1,2\n0,no\n2,"image"\n'),
        ("a.csv", "0,no,\n1,2,\n2,,\n"),
        ("a.txt", "No.\n2\nwell, a mug\n"),
        ("a.txt", "answer\nno\n2\n\n"),
        ("a.txt", "no\n2\n\n"),
        ("a.json", ["no", 2, None]),
        ("a.json", [[1, 2], [0, False]]),
        ("a.json", {"ids": [5, 6, 7], "predictions": ["no", "2", "?"]}),
        ("a.json", {"question_id": [1, 0], "answer": ["2", "no"]}),
        ("a.json", {"qid": {"0": 1, "1": 0}, "answer": {"0": "2", "1": "no"}}),
        ("a.json", {"labels": {0: "no", 1: 2, 2: "a cup"}, "mine": {0: "no", 1: 2}, "score": {0: 1}}),
        (
            "a.json",
            {"log": [{"step": 1}] * 9, "run": {"rows": [{"id": 0, "pred": "no"}, {"id": 1, "pred": 2}]}},
        ),
        ("a.json", {n: {"answer": ["x", "y"], "raw_output": a} for n, (*_, a) in enumerate(GIVEN)}),
        (
            "a",
            '\ufeff\r\n{"id": 0.0, "answer": "no", "note": "a\u2028b"}\r\n'
            '{"id": 1, "answer": 2}\n{"id": 2, "answer": NaN}',
        ),
        (
            "a.json",
            [
                {"qa_id": n, "candidates": [{"answer": a}, {"answer": "a cup"}]}
                for n, (*_, a) in enumerate(GIVEN)
            ],
        ),
        ("a.json", [{"id": 0, "text": "no"}, {"id": 1, "text": "2"}, {"id": 2, "error": "timeout"}]),
    ],
)
def test_layouts(tmp_path, name, content):
    assert scores(tmp_path, name, content) == [1, 1, 0]


@pytest.mark.parametrize(("name", "content"), [("a.txt", "b|a cup\na|3\n"), ("a.json", {"b": "a cup"})])
def test_a_picture_with_one_question_identifies_it(tmp_path, name, content):
    assert scores(tmp_path, name, content, FLAT[1:]) == [0, 1]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"image": "a", "answer": "no"}], "fits 2 questions"),
        ([{"index": n, "answer": "no"} for n in (1, 2, 3)], "from 1, and the split from 0"),
        ([{"index": 2, "question": "How many?", "answer": "2"}], r"id 2 is about 'How many\?' in the file"),
    ],
)
def test_answers_that_would_go_to_the_wrong_question_are_refused(tmp_path, records, message):
    with pytest.raises(VQAError, match=message):
        scores(tmp_path, "a.json", records)


def test_a_filter_may_leave_no_training_row(tmp_path):
    tables = {
        "train": write_table(tmp_path / "a.csv", FLAT[:2]),
        "test": write_table(tmp_path / "b.csv", FLAT),
    }
    dataset = CustomDataset(tmp_path, **tables, where={"image": "b.png"})
    assert score_file(tmp_path, dataset, "test", saved(tmp_path / "a.json", {2: "a cup"})).per_question == [1]


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_binary_tables(tmp_path, suffix):
    frame = pd.DataFrame({"id": [0, 1, 2], "answer": ["no", "2", "a cup"], "Model Reply": ["no", "2", None]})
    (frame.to_parquet if suffix == "parquet" else frame.to_excel)(tmp_path / f"a.{suffix}")
    assert scores(tmp_path, f"a.{suffix}", None) == [1, 1, 0]


def test_json_numbers_and_booleans_are_read_as_the_table_spells_them(tmp_path):
    rows = [row | {"answer": answer} for row, answer in zip(FLAT, ["2.50", "True", "1.1"], strict=True)]
    assert scores(tmp_path, "a.json", '{"0": 2.50, "1": true, "2": 1.10}', rows) == [1, 1, 0]


def beside(answers, *fields):
    return [{"id": n, "answer": a, **dict.fromkeys(fields, "2")} for n, a in enumerate(answers)]


@pytest.mark.parametrize("fields", [["llava"], ["response", "output"]])
def test_a_copy_of_the_truth_is_never_scored_unless_it_is_named(tmp_path, fields):
    records = beside(["No.", "two", "cup"], *fields)
    with pytest.raises(VQAError, match=f"prediction_column=NAME: 'answer', '{fields[0]}'"):
        scores(tmp_path, "a.json", records)
    assert scored(tmp_path, "a.json", records, column=fields[0]).per_question == [0, 1, 0]
    with pytest.raises(VQAError, match="no field 'lava'"):
        scored(tmp_path, "a.json", records, column="lava")


def test_a_copy_of_the_truth_from_before_a_correction_is_not_scored(tmp_path):
    rows = [*FLAT, FLAT[0] | {"image": "c.png"}, FLAT[0] | {"image": "d.png"}]
    with pytest.raises(VQAError, match="looks like the truth"):
        scores(tmp_path, "a.json", beside(["no", "2", "a cup", "no", "yes"], "response"), rows)


def test_an_answer_that_is_often_wrong_is_the_systems(tmp_path):
    assert scores(tmp_path, "a.json", beside(["no", "3", "?"], "response")) == [1, 0, 0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "", "holds no records"),
        ("a.csv", "", "holds no records"),
        ("a.json", "question_id,answer\n7,yes", "line 1.*not valid JSON"),
        ("a.json", '{"id": 0, "answer": "a"}\n{"id": 1, "ans', "line 2.*not valid JSON"),
        ("a.json", [{"nr": 7, "answer": "a"}], "no question_id or image. If 'nr'"),
        ("a.json", [{"id": 0, "answer": "a"}, {"answer": "a"}], "record 2: it has no question_id"),
        ("a.json", [{"id": 0, "answer": ["a", "b"]}], "record 1: .*prediction_column=answer.FIELD"),
        ("a.json", [{"id": 0, "gt_answer": "no"}], "no field that is plainly the answer"),
        ("a.json", {"a1": [{"id": 0, "pred": "x"}], "b1": [{"id": 0, "pred": "y"}]}, "several sets"),
        ("a.csv", "0,no,yes\n1,2,3\n", "'column 2', 'column 3'"),
        ("a.csv", "7,no\n8,2\n9,cup\n", "No id .* belongs to the test split"),
        ("a.txt", "no\n2", "2 answers without ids .* 3 questions"),
        ("a.txt", "no\n2\n3\n4\n", "4 answers without ids"),
        ("absent.csv", None, "Cannot read"),
    ],
)
def test_a_bad_file_gets_the_place_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(VQAError, match=message):
        scores(tmp_path, name, content)


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("0,no\n", encoding="utf-16")
    with pytest.raises(VQAError, match="not UTF-8"):
        scores(tmp_path, "a.csv", None)


def chosen(tmp_path, replies, choices=("tin", "oak", "wax")):
    rows = [{"choices": choices, "answer": choices[1]}] * len(replies)
    dataset = table_of(tmp_path, rows, task="multiple_choice", answer_kind="text")
    path = saved(tmp_path / "theirs.json", dict(enumerate(replies)))
    return score_file(tmp_path, dataset, "test", path).per_question


def test_a_reply_that_states_one_choice_points_at_it(tmp_path):
    right = [
        *(
            "B",
            "(b) oak",
            "B. Oak.",
            "**B**",
            "Oak.",
            "Answer: B",
            "<answer>B</answer>",
            "The answer is oak.",
        ),
        *("Option A is a metal. The correct option is (B).", "B. It is a tree.", "The answer is B because"),
        *(
            "Option B is correct.",
            "I choose (B).",
            "B - oak",
            "Answer: B (oak)",
            r"So the answer is $\boxed{B}$",
        ),
    ]
    wrong = [
        *("A", "B. tin", "The answer is A or B.", "The answer is B or C.", "The answer is B, C.", "B tree"),
        *("The answer is not B.", "I don't think the answer is B.", "Answer: B. No, the answer is C.", "1"),
        *("A or B is correct.", "B is not correct.", "I choose B or C", "B (tin)", "B - C"),
    ]
    assert chosen(tmp_path, right + wrong) == [1] * len(right) + [0] * len(wrong)


@pytest.mark.parametrize(
    ("replies", "expected", "first"),
    [
        ([1, -1, -1, -1], [1, 0, 0, 0], 0),
        ([1, 0, 1, 99, "error"], [1, 0, 1, 0, 0], 0),
        ([2, 3, 1, -1], [1, 0, 0, 0], 1),
    ],
)
def test_a_failed_position_costs_only_itself(tmp_path, caplog, replies, expected, first):
    caplog.set_level(logging.INFO)
    assert chosen(tmp_path, replies) == expected
    assert f"positions from {first}" in caplog.text


def test_choices_that_are_letters_or_numbers_are_taken_as_they_are(tmp_path):
    assert chosen(tmp_path, ["A", "B", "O"], ("B", "A", "O")) == [1, 0, 0]
    assert chosen(tmp_path, [2, 1, 0], ("1", "2", "3")) == [1, 0, 0]
