import datetime
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.custom.tables import FORMATS, write_table
from vqa.data.custom import CustomDataset, read_examples
from vqa.data.example import Example
from vqa.data.tables import records, spreadsheet
from vqa.errors import VQAError

CLEAN = [Example(0, "rooms/a.jpg", "What is it, then?", "café"), Example(1, "b.png", "How many?", "2")]
RECORDS = [{"image": e.image, "question": e.question, "answer": e.answer} for e in CLEAN]
BODY = 'rooms/a.jpg,"What is it, then?",café\nb.png,How many?,2\n'
CSV = "image,question,answer\n" + BODY
SEMICOLONS = "image;question;answer\nrooms/a.jpg;What is it, then?;café\nb.png;How many?;2\n"
LINES = "\n".join(map(json.dumps, RECORDS))


def saved(folder, name, text, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


SAME = {
    "bom.csv": "\ufeff" + CSV,
    "crlf.CSV": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": SEMICOLONS,
    "sep-line.csv": "sep=;\n" + SEMICOLONS,
    "tabs.txt": SEMICOLONS.replace(";", "\t"),
    "empty-rows.csv": "\n,,\n" + CSV.replace("\n", "\n\n , ,\n"),
    "title.csv": '"Rooms" survey; image, question and answer\n\n' + CSV,
    "header-case.csv": " IMAGE , Question,Answers\n" + BODY,
    "windows-paths.csv": CSV.replace("rooms/", ".\\rooms\\"),
    "spaces.csv": CSV.replace("jpg,", "jpg, ").replace(",2", ", 2 "),
    "trailing-commas.csv": CSV.replace("\n", ",,\n"),
    "trailing-comma-on-rows.csv": "image,question,answer\n" + BODY.replace("\n", ",\n"),
    "lookalikes.csv": CSV.replace("é", "e\u0301").replace("How ", "How\u00a0"),
    "float-ids.csv": "question_id,image,question,answer\n0.0," + BODY.replace("b.png", "1.0,b.png"),
    "index.csv": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CSV.splitlines())),
    "joined.csv": CSV.replace("b.png", "image,question,answer\nb.png"),
    "unfilled.csv": "image,question,answer,Question ID,split,group,type,choices\n" + BODY,
    "bom.json": "\ufeff" + json.dumps(RECORDS),
    "wrapped.json": json.dumps({"info": {}, "licenses": [{"id": 1}], "data": RECORDS}),
    "lines.json": LINES,
    "gaps.jsonl": "\r\n" + LINES.replace("\n", "\r\n\r\n"),
    "key-case.jsonl": LINES.replace('"answer"', '"Answer"', 1),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(tmp_path, name):
    assert read_examples(saved(tmp_path, name, SAME[name])) == CLEAN


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_not_guessed(tmp_path, encoding):
    path = saved(tmp_path, "a.csv", CSV, encoding)
    with pytest.raises(VQAError, match=f"data.encoding={encoding}"):
        read_examples(path)
    assert read_examples(path, encoding=encoding) == CLEAN


@pytest.mark.parametrize("suffix", FORMATS)
def test_answers_keep_their_meaning(tmp_path, suffix):
    answers = ["2", "2.0", "007", "NA", "None", "null", "nan", "1e3", "Yes ", "a, b", "[unclear]"]
    records = [{"image": "007", "question": "q", "answer": answer} for answer in answers]
    examples = read_examples(write_table(tmp_path / f"a.{suffix}", records))
    assert [example.answer for example in examples] == [answer.strip() for answer in answers]
    assert examples[0].image == "007"


def test_json_numbers_stay_as_written(tmp_path):
    answers = ["2", "2.0", "1.50", "0", "false", "null", "NaN"]
    text = "\n".join(f'{{"image": 17, "question": "q", "answer": {answer}}}' for answer in answers)
    examples = read_examples(saved(tmp_path, "a.jsonl", text))
    assert [example.answer for example in examples] == [*answers[:5], None, None]
    assert examples[0].image == "17"


def test_workbook_values_read_as_shown(tmp_path):
    cases = [
        (2, "General", "2"),
        (2.0, "General", "2"),
        (0, "General", "0"),
        (0.1 + 0.2, "General", "0.3"),
        (2, "0.0", "2"),
        (1.1, "0.00", "1.10"),
        (-2.25, "0.0", "-2.25"),
        (7, "000", "007"),
        (0.07, "0%", "7%"),
        (False, "General", "FALSE"),
        (datetime.datetime(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
        (datetime.time(10, 30), "h:mm", "10:30"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["image", "question", "answer"])
    for row, (value, number_format, _) in enumerate(cases, 2):
        book.active.append(["a.jpg", "q", value])
        book.active.cell(row, 3).number_format = number_format
    book.save(tmp_path / "a.xlsx")
    assert [e.answer for e in read_examples(tmp_path / "a.xlsx")] == [shown for *_, shown in cases]
    assert read_examples(tmp_path / "a.xlsx", version=1)[4].answer == "2.0"


def test_an_error_cell_is_no_answer(tmp_path):
    records = [RECORDS[0] | {"notes": "#DIV/0!"}, RECORDS[1] | {"answer": "#N/A", "notes": ""}]
    with pytest.raises(VQAError, match="row 3: 'answer' is the error cell #N/A"):
        read_examples(write_table(tmp_path / "a.xlsx", records))


def test_sheets_titles_and_merged_cells(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [["Survey"], [], ["Image", "Question", "Answer"], ["a.jpg", "x", "1"], [None, "y", "2"]]:
        sheet.append(row)
    sheet.merge_cells("A1:C1")
    sheet.merge_cells("A4:A5")
    copy = book.copy_worksheet(sheet)
    copy.title, copy.sheet_state, copy["C5"] = "2024", "hidden", "3"
    book.save(path)
    assert read_examples(path) == [Example(0, "a.jpg", "x", "1"), Example(1, "a.jpg", "y", "2")]

    copy.sheet_state = "visible"
    book.save(path)
    with pytest.raises(VQAError, match=r"data.sheet=NAME.*'Data', '2024'"):
        read_examples(path)
    assert CustomDataset(tmp_path, test=path, sheet=2024).read("test")[1].answer == "3"


@pytest.mark.parametrize(
    "cell",
    [
        ["red", "Blue", "blue "],
        [{"answer": answer, "answer_id": 1} for answer in ("red", "Blue", "blue")],
        '["red", "Blue", "blue", ""]',
        "['red', \"Blue\", 'blue']",
        "['red' 'Blue'\n 'blue']",
        "[{'answer': 'red'}, {'answer': 'Blue'}, {'answer': 'blue'}]",
        "red | Blue|blue",
    ],
)
def test_lists_of_answers(tmp_path, cell):
    path = write_table(tmp_path / "a.json", [{"image": "a", "question": "q", "answer": cell}])
    (example,) = CustomDataset(tmp_path, test=path, separator="|").read("test")
    assert (example.answer, example.answers) == ("Blue", ("red", "Blue", "blue"))


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_column_renamed(tmp_path, suffix):
    record = {"Röntgen (1)": "a", "Q, text": "q", "[A]": "x", "Nr.": "007", "Kind": "what", "Of": ["x", "y"]}
    columns = dict(
        zip(["image", "question", "answer", "question_id", "type", "choices"], record, strict=True)
    )
    examples = read_examples(write_table(tmp_path / f"a.{suffix}", [record | {"answer": "decoy"}]), columns)
    assert examples == [Example("007", "a", "q", "x", choices=("x", "y"), question_type="what")]


def test_a_type_is_one_whatever_its_case(tmp_path):
    path = saved(tmp_path, "a.csv", "image,question,type\na,q,Colour\na,q,colour\na,q,")
    assert [example.question_type for example in read_examples(path)] == ["Colour", "Colour", None]


def test_a_misspelt_rename_is_not_passed_over(tmp_path):
    path = saved(tmp_path, "a.csv", CSV)
    with pytest.raises(VQAError, match="no column 'patient'"):
        read_examples(path, {"group": "patient"})
    with pytest.raises(VQAError, match=r"data\.columns\.picture is not known"):
        read_examples(path, {"picture": "image"})


REFUSED = {
    "header.csv": (
        "Survey\nfile;text;label\na;b;c",
        "no column 'image'. Its columns: 'file', 'text', 'label'",
    ),
    "twice.csv": ("image,question,answer,answer\na,b,c,d", "more than one column 'answer'"),
    "comma.csv": (CSV + "c.jpg,Red, or blue?,red", "row 4: it has 4 cells and the header has 3"),
    "moved.csv": ("image,question,answer,type\na,Red, or blue?,red,\nb,q,x,", "row 2: it has 5 cells"),
    "quote.csv": (CSV + 'c.jpg,"Why?,x\n' + BODY, "row 4: a quoted cell does not end"),
    "blank.csv": ("Title\n\n" + CSV + ",Why?,x", "row 6: 'image' is empty"),
    "long.csv": (CSV + "c.jpg," + "a " * 600 + ",x", "row 4: .* 600 words"),
    "list.csv": (CSV + "c.jpg,q,\"['a', 'b\"", "row 4: 'answer' is not a well-formed list"),
    "one.csv": ("image,question,answer,choices\na,q,x,x|y", "row 2: .*only one choice.*data.separator"),
    "letter.csv": ("image,question,answer,choices\na,q,1,['x' 'y']", "row 2: .*'1' is not among.*=index"),
    "empty.csv": ("", "no column 'image'"),
    "only-header.csv": ("image,question,answer\n", "no questions"),
    "broken.jsonl": (LINES + '\n{"image": }', "line 3, column 11: not valid JSON"),
    "gap.jsonl": (LINES + '\n\n{"image": "a"}', "row 4: 'question' is empty"),
    "nested.json": ('[{"image": {"file": "a"}, "question": "q"}]', "row 1: 'image' has a list or an object"),
    "arrays.json": ('[["a", "q"]]', "row 1: expected an object"),
    "deep.json": ("[" * 200_000, "nested too deeply"),
    "splits.json": (
        json.dumps({"train": RECORDS, "test": RECORDS}),
        "several lists of questions: train, test",
    ),
    "text.xlsx": (CSV, "cannot be read as an xlsx workbook"),
    "old.xls": (CSV, r"\.xls files are not read"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_messages_name_file_row_and_cause(tmp_path, name):
    text, message = REFUSED[name]
    with pytest.raises(VQAError, match=f"{name}.*{message}"):
        read_examples(saved(tmp_path, name, text))


def test_size_limits(tmp_path, monkeypatch):
    path = write_table(tmp_path / "a.xlsx", RECORDS)
    monkeypatch.setattr(spreadsheet, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(VQAError, match="unpacks to more than"):
        read_examples(path)
    monkeypatch.setattr(records, "MAX_BYTES", 100)
    with pytest.raises(VQAError, match="is larger than"):
        read_examples(path)


seeded = settings(derandomize=True, deadline=None, database=None, max_examples=12)
cell = st.text("ab0.,;|\t\n\"' \\é猫\u2028", min_size=1, max_size=12).filter(str.strip)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", FORMATS)
@seeded
@given(rows=st.lists(st.tuples(cell, st.lists(cell, min_size=2, max_size=3) | cell), min_size=1, max_size=4))
def test_any_text_survives_any_format(tmp_path_factory, suffix, rows):
    records = [{"answer": answer, "question": question, "image": "a"} for question, answer in rows]
    examples = read_examples(write_table(tmp_path_factory.getbasetemp() / f"any.{suffix}", records))
    assert [(e.question, list(e.answers) or e.answer) for e in examples] == [
        (question.strip(), answer.strip() if isinstance(answer, str) else [item.strip() for item in answer])
        for question, answer in rows
    ]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", FORMATS)
@seeded
@given(position=st.integers(0, 10_000), junk=st.binary(max_size=2) | st.sampled_from([b'"', b"[", b"\n"]))
def test_a_damaged_file_gives_examples_or_a_message(tmp_path_factory, suffix, position, junk):
    path = write_table(tmp_path_factory.getbasetemp() / f"damaged.{suffix}", RECORDS)
    data = path.read_bytes()
    position %= len(data)
    path.write_bytes(data[:position] + junk + data[position + 1 :])
    try:
        assert read_examples(path)
    except VQAError as error:
        assert path.name in str(error)
