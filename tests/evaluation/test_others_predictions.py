"""Other systems' files of answers, matched with a table's questions."""

import pytest

from tests.custom.tables import write_table
from tests.custom.test_layouts import FLAT, ROWS, saved, table_of
from vqa.data.custom import CustomDataset
from vqa.errors import VQAError
from vqa.evaluation.outputs import score_file

GIVEN = [(image, question, answer.replace("a cup", "?")) for image, question, answer in ROWS]


def scores(tmp_path, name, content, rows=FLAT):
    dataset = CustomDataset(tmp_path, test=write_table(tmp_path / "q.csv", rows))
    return score_file(tmp_path, dataset, "test", saved(tmp_path / name, content)).per_question


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", [{"question_id": n, "text": a} for n, (*_, a) in enumerate(GIVEN)]),
        ("a.json", [{"question_id": n, "response": [a]} for n, (*_, a) in enumerate(GIVEN)]),
        ("a.json", [{"id": n, "answer": ROWS[n][2], "pred": a} for n, (*_, a) in enumerate(GIVEN)]),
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


def test_a_second_field_that_may_be_the_answer_is_named(tmp_path, caplog):
    assert scores(tmp_path, "a.json", [{"id": 0, "answer": "no", "response": "yes"}]) == [1, 0, 0]
    assert "has 'answer' and 'response', and the first is scored" in caplog.text


@pytest.mark.parametrize(
    ("answers", "expected"),
    [(["B", "A"], [1, 0]), (["(b) y", "A. x"], [1, 0]), ([1, 0], [1, 0]), ([1, 2], [0, 0])],
)
def test_letters_and_positions_point_at_choices(tmp_path, answers, expected):
    dataset = table_of(tmp_path, [{"A": "x", "B": "y", "answer": "B"}] * 2, task="multiple_choice")
    path = saved(tmp_path / "theirs.json", dict(enumerate(answers)))
    assert score_file(tmp_path, dataset, "test", path).per_question == expected
