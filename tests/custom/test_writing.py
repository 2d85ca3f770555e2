"""Tables that are written for users."""

import csv
import datetime
import json

import openpyxl
import pytest
from pyarrow import parquet

from vqa.data.tables import writing
from vqa.data.tables.cells import Number
from vqa.data.tables.writing import header_of, keyed, write_table
from vqa.errors import VQAError

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=A1", '=HYPERLINK("a")']
TEXTS = ["007", "1.10", "-", "#N/A", "1234567890123456789", 'a, "b"\nc', "影像"]


def written(path, cells):
    write_table(path, ["=cell"], [{"=cell": cell} for cell in cells])
    return path


def test_csv_cells_never_run_and_numbers_stay(tmp_path):
    with written(tmp_path / "a.csv", [*FORMULAS, *TEXTS, "-5", -0.5]).open(encoding="utf-8-sig") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == [*(f"'{text}" for text in ["=cell", *FORMULAS]), *TEXTS, "-5", "-0.5"]


def test_workbook_cells_never_run_and_only_plain_numbers_become_numbers(tmp_path):
    others = ["12", "-0.5", Number("3"), 0.25, True, "a\x01b", "\udcff.png", "x" * 40_000]
    (cells,) = openpyxl.load_workbook(written(tmp_path / "a.xlsx", FORMULAS + TEXTS + others)).active.columns
    read = [12, -0.5, 3, 0.25, True, "a b", "\\udcff.png", "(too long for a cell)"]
    assert [cell.value for cell in cells] == ["=cell", *FORMULAS, *TEXTS, *read]
    assert {cell.data_type for cell in cells} == {"s", "n", "b"}


def test_json_lines_keep_numbers_lists_and_text(tmp_path):
    cells = ["=1", Number("1.5"), [Number("2"), {"a": b"abc"}], float("nan"), datetime.date(2020, 1, 2)]
    lines = written(tmp_path / "a.jsonl", cells).read_text(encoding="utf-8").splitlines()
    assert [json.loads(line)["=cell"] for line in lines] == [
        "=1",
        1.5,
        [2, {"a": "YWJj"}],
        None,
        "2020-01-02",
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([None, None, Number("1"), 2, 2.5], [None, None, 1.0, 2.0, 2.5]),
        ([1, 2, "=x", [3], None], ["1", "2", "=x", "[3]", None]),
        ([{"bytes": b"a", "path": None}] * 2 + [{"bytes": None, "path": "b"}], None),
        ([{}, {}], ["{}", "{}"]),
        ([2**70, 1], [str(2**70), "1"]),
    ],
)
def test_a_parquet_column_takes_the_type_of_all_its_rows(tmp_path, monkeypatch, cells, expected):
    monkeypatch.setattr(writing, "ROW_GROUP", 2)
    assert parquet.read_table(written(tmp_path / "a.parquet", cells))[0].to_pylist() == (expected or cells)


def test_no_column_is_lost_to_another_of_its_name():
    header = ("note", "note", "error")
    assert keyed(header, [1, 2], ["error"]) == {"note": 1, "input_note": 2, "input_error": None}
    assert header_of([header, ("id", "note")], ["error"]) == [
        "note",
        "input_note",
        "input_error",
        "id",
        "error",
    ]


def test_a_sheet_that_is_too_long_is_refused(tmp_path):
    with pytest.raises(VQAError, match="Write CSV"):
        writing.check_format(tmp_path / "a.xlsx", 2**20)
