"""`vqa-review` on made-up boxes, into whose table a few faults are put."""

import csv
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import support
from tests.browser import (
    DESKTOP,
    PHONE,
    assert_fetched_only_itself,
    fits_the_screen,
    lowest_contrast,
    open_tab,
)
from vqa.cli.review import main

MARKUP = "</h3><script>document.title = 'ran'</script><img src=x>" + "W" * 80
LEARNS = ["model=recall", "trainer.max_epochs=12", "batch_size=8", "regularization.region_dropout=0"]


def review(folder, *overrides):
    support.run(main, *support.merged(*support.TINY, "folds=2", *overrides), f"hydra.run.dir={folder}")
    return folder


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Row 2 is red and says blue. Row 4's picture has a copy, with another label in row 82."""
    home = tmp_path_factory.mktemp("review")
    support.shapes(home, images=(32, 4, 4))
    lines = (home / "questions.csv").read_text(encoding="utf-8").splitlines()
    lines = [line for line in lines if "Is it" not in line]  # too hard for a tiny model
    lines[1] = lines[1].replace(",red,", ",blue,")
    shutil.copy(home / "pictures/train1.png", home / "pictures/copy.png")
    lines += ["copy.png,what colour is the box,gren,train", f"train2.png,{MARKUP},=1+1,train"]
    lines = [lines[0] + ",confidence", *(line + ",007" for line in lines[1:])]
    (home / "questions.csv").write_text("\n".join(lines), encoding="utf-8")
    return home


@pytest.fixture(scope="module")
def data(home):
    return ["data=custom", f"data.questions={home / 'questions.csv'}", f"data.images={home / 'pictures'}"]


@pytest.fixture(scope="module")
def reviewed(home, data, text_model):
    before = support.contents(home)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nltk.download", lambda *_, **__: False)
        folder = review(home / "review", *data, *text_model, *LEARNS)
    assert before.items() <= support.contents(home).items()
    return folder


def test_the_wrong_label_is_among_the_first_suspects_with_its_own_cells(reviewed):
    suspects = read(reviewed / "suspects.csv")
    first = {row["row"]: row for row in suspects[:4]}["2"]
    assert float(first.pop("confidence")) > 0.3
    assert list(first.items()) == [
        ("image", "train0.png"),
        ("question", "What colour is the box?"),
        ("answer", "blue"),
        ("split", "train"),
        ("input_confidence", "007"),
        ("row", "2"),
        ("suggested", "red"),
    ]
    assert {row["row"]: row["answer"] for row in suspects}["83"] == "'=1+1"


def test_spellings_and_conflicts(reviewed):
    assert [list(row.values()) for row in read(reviewed / "spellings.csv")] == [["gren", "1", "green", "10"]]
    conflicts = [(row["conflict"], row["row"], row["answer"]) for row in read(reviewed / "conflicts.csv")]
    assert conflicts == [("1", "4", "green"), ("1", "82", "gren")]


@pytest.mark.slow
@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_page(reviewed, browser, size):
    suspects = read(reviewed / "suspects.csv")
    with open_tab(browser, size) as page:
        page.goto((reviewed / "review.html").as_uri())
        cards = page.locator("#suspects ~ ol li")
        assert cards.locator("h3").all_text_contents() == [row["question"] for row in suspects]
        assert cards.locator(".label").all_text_contents() == [row["answer"].lstrip("'") for row in suspects]
        assert cards.locator(".suggested").first.inner_text() == suspects[0]["suggested"]
        assert cards.first.locator(".suggested").bounding_box()["y"] < size["height"]
        widths = cards.locator("img").evaluate_all("all => all.map((image) => image.naturalWidth)")
        assert len(widths) == len(suspects) and all(widths)
        assert MARKUP in cards.locator("h3").all_text_contents() and not page.locator("script").count()
        assert page.locator("td bdi").all_text_contents() == ["gren", "green"]
        assert page.locator("#conflicts ~ ol .label").all_text_contents() == ["green", "gren"]
        assert fits_the_screen(page)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert lowest_contrast(page, "body") >= 4.5
        assert_fetched_only_itself(page)


def test_no_fold_learns_a_label_of_the_picture_that_it_answers(home, text_model, fusion_model, tmp_path):
    """Each picture and its copy have an answer of their own, which only a leak could suggest."""
    rows = []
    for number in range(8):
        for name in (f"{number}.png", f"copy{number}.png"):
            shutil.copy(home / f"pictures/train{number}.png", tmp_path / name)
            rows.append((name, "Which is it?", f"number {number}", "train"))
    table = support.table(tmp_path / "questions.csv", rows)
    networks = [*text_model, *fusion_model]
    folder = review(tmp_path / "out", *table, *networks, "experiment=best", "trainer.max_epochs=8")
    assert sorted(int(row["row"]) for row in read(folder / "suspects.csv")) == list(range(2, 18))


def test_a_second_review_keeps_the_first_and_a_refused_one_moves_nothing(reviewed, data, tmp_path, capsys):
    folder = support.copied(reviewed, tmp_path / "review")
    first = support.contents(folder)
    refusals = {"folds=1": "folds", "folds=99": "are 40", "model=guess": "trains", "init_from=a": "init_from"}
    for override, cause in refusals.items():
        with pytest.raises(SystemExit):
            review(folder, *data, override)
        assert cause in capsys.readouterr().err
    assert support.contents(folder) == first
    review(folder, *data, "splits=val", "shown=1")
    assert support.contents(folder / "earlier-1") == first
    assert {row["split"] for row in read(folder / "suspects.csv")} == {"val"}
    assert (folder / "review.html").read_text(encoding="utf-8").count("<img") == 1


def test_records_with_several_questions_and_an_unreadable_picture(home, tmp_path):
    shutil.copytree(home / "pictures", tmp_path / "pictures")
    (tmp_path / "pictures/train0.png").write_text("damaged")
    for split, numbers in {"train": range(4), "val": range(4, 6)}.items():
        asked = lambda n: [{"question": q, "answer": f"{q}{n}"} for q in "xy"]  # noqa: E731
        records = [{"image": f"train{n}.png", "qa": asked(n)} for n in numbers]
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, records)))
    keys = [f"data.{split}={tmp_path / split}.jsonl" for split in ("train", "val")]
    keys += ["data.columns.question=qa.question", f"data.images={tmp_path / 'pictures'}"]
    found = read(review(tmp_path / "out", "data=custom", *keys, "skip_bad_images=true") / "suspects.csv")
    places = {row["label"]: (row["file"], row["row"], row["asked"], row["image"]) for row in found}
    assert len(places) == 10 and "x0" not in places
    assert places["y5"] == ("val.jsonl", "2", "y", "train5.png")


def test_multiple_choice_with_pictures_in_the_cells(home, tmp_path):
    pictures = [(home / f"pictures/train{number}.png").read_bytes() for number in range(12)]
    rows = [
        {"image": image, "question": "Which?", "choices": ["a", "b"], "answer": "a"} for image in pictures
    ]
    rows[3] |= {"choices": ["a", "c"], "answer": "c"}
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "table.parquet")
    keys = [f"data.questions={tmp_path / 'table.parquet'}", "data.task=multiple_choice"]
    (suspect,) = read(review(tmp_path / "out", "data=custom", *keys) / "suspects.csv")
    assert (suspect["row"], suspect["answer"], suspect["suggested"]) == ("4", "c", "a")
    assert Path(suspect["image"]).read_bytes() == pictures[3]


def test_a_benchmark_without_pictures_leaves_its_test_split_alone(tmp_path):
    (tmp_path / "daquar").mkdir()
    lines = (f"what is on the desk in the image{number} ?\nthing{number}\n" for number in range(1, 21))
    (tmp_path / "daquar/qa.894.raw.train.txt").write_text("".join(lines))
    folder = review(tmp_path / "out", "data=daquar", f"data_dir={tmp_path}", "model=blind")
    found = read(folder / "suspects.csv")
    assert len(found) == 20 and {row["file"] for row in found} == {"train", "val"}
    assert all(row["image"] == row["answer"].replace("thing", "daquar/image") for row in found)
