import random

import numpy as np
import pytest
from PIL import Image

from tests.asking.results import MARKUP, peak, result, row
from tests.browser import open_page
from vqa.reporting.gallery import choose, write_gallery
from vqa.result import Evidence

PICTURE = Image.new("RGB", (300, 100), "orange")


@pytest.fixture(scope="module")
def page():
    with open_page() as page:
        yield page


def show(page, folder, rows, shown, title="Test"):
    write_gallery(folder / "gallery.html", rows, shown, title)
    page.addresses.clear()
    page.goto((folder / "gallery.html").as_uri())


def pictured(page):
    return page.locator("article:visible .question").all_inner_texts()


def questions(*numbers):
    return [f"What is number {number}?" for number in numbers]


def test_rare_mistakes_types_and_frequencies_are_all_chosen():
    rows = [row(number) for number in range(5000)]
    rows[17] = row(17, answer="blue")
    rows[1234] = row(1234, question_type="count")
    rows[2345] = row(2345, seen=3)
    rows[4999] = row(4999, answer_type="yes/no")
    assert {17, 1234, 2345, 4999} <= set(choose(rows, 12))


def test_each_common_confusion_is_illustrated():
    rows = [row(number, answer=f"wrong {min(number, 4)}") for number in range(1000)]
    assert {rows[position]["answer"] for position in choose(rows, 20)} == {f"wrong {n}" for n in range(5)}


@pytest.mark.parametrize("seed", range(20))
def test_the_choice_has_the_size_asked_for_and_never_varies(seed):
    rng = random.Random(seed)
    rows = [
        row(number, answer=rng.choice(["red", "blue"]), question_type=rng.choice(["a", "b", None]))
        if seed % 2
        else {"question_id": number, "answer": "red"}
        for number in range(rng.randrange(40))
    ]
    count = rng.randrange(50)
    chosen = choose(rows, count)
    assert len(set(chosen)) == len(chosen) == min(count, len(rows))
    assert chosen == sorted(chosen) == choose(rows, count)


def test_filters_narrow_the_cards_and_count_every_question(page, tmp_path):
    rows = [
        row(0),
        row(1, answer="blue", seen=20),
        row(2, "2", "3", question_type="count", answer_type="number", seen=21),
        row(3, "2", "2", question_type="count", answer_type="number", score=0.6),
        *(row(number, answer="blue", seen=0) for number in range(4, 8)),
    ]
    show(page, tmp_path, rows, [(shown, PICTURE, result(peak(1, 5), peak(4, 2))) for shown in rows[:4]])
    assert page.inner_text("output") == "Questions: 8. Accuracy: 20.0%. Pictured: 4."
    assert page.eval_on_selector_all("img", "all => all.map(img => img.naturalWidth)") == [240] * 12

    page.select_option("[name=outcome]", "wrong")
    assert pictured(page) == questions(1, 2)
    page.select_option("[name=frequency]", "1-20")
    assert pictured(page) == questions(1)

    page.click("#confusions button >> nth=0")
    assert page.inner_text("[aria-pressed=true]") == "red → blue 5"
    assert (pictured(page), page.inner_text("output")) == (
        questions(1),
        "Questions: 5. Accuracy: 0.0%. Pictured: 1.",
    )

    page.select_option("[name=question_type]", "count")
    assert page.inner_text("output") == "Questions: 2. Accuracy: 30.0%. Pictured: 2."
    page.fill("[type=search]", "NUMBER 3")
    assert pictured(page) == questions(3)
    assert not page.errors
    assert all(address.startswith("data:") for address in page.addresses[1:])  # self-contained


def test_markup_stays_text_in_every_field(page, tmp_path):
    fields = dict.fromkeys(["question_id", "image", "question", "question_type", "answer_type"], MARKUP)
    marked = row(0, MARKUP, f"not {MARKUP}", **fields)
    asked = result(
        peak(0, 0),
        answer=MARKUP,
        words=[MARKUP] * 4,
        word_attention=np.full(4, 0.25),
        unknown_words=[MARKUP],
        evidence=[Evidence(MARKUP, MARKUP, MARKUP, 0.5, True)],
    )
    show(page, tmp_path, [marked], [(marked, PICTURE, asked)], title=MARKUP)
    page.select_option("[name=question_type]", MARKUP)
    assert pictured(page) == [MARKUP]
    page.click("#confusions button")
    assert pictured(page) == [MARKUP]
    assert page.title() == page.inner_text("h1") == MARKUP
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 2)
    assert page.evaluate("window.ran") is None
    assert not page.errors


def test_a_split_without_answers_or_pictures_reports_no_accuracy(page, tmp_path):
    rows = [{"question_id": 0, "image": "0.png", "question": "Why?", "answer": "red"}]
    show(page, tmp_path, rows, [(rows[0], None, result())])
    assert page.inner_text("output") == "Questions: 1. Pictured: 1."
    assert page.locator("select, img, #confusions").count() == 0
