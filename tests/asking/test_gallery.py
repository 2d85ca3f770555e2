import random
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.asking.results import MARKUP, peak, result, row
from tests.browser import PHONE, fits_the_screen, lowest_contrast
from tests.support import evaluate, metrics
from vqa.reporting import gallery
from vqa.reporting.gallery import choose, write_gallery
from vqa.reporting.subject import Subject
from vqa.reporting.sweep.run_scores import best_epoch
from vqa.result import Evidence

SUBJECT = Subject("daquar", "test", "san", "vgg16")
LOOKED = result(peak(1, 5), peak(4, 2))


@pytest.fixture
def show(page, tmp_path):
    """Opens the gallery of these rows, of which the first ones are pictured, with these results."""
    Image.new("RGB", (300, 100), "orange").save(tmp_path / "a.png")

    def show(rows, results, subject=SUBJECT, picture="a.png"):
        write_gallery(
            tmp_path / "gallery.html", subject, rows, enumerate(results), lambda _: tmp_path / picture
        )
        page.goto((tmp_path / "gallery.html").as_uri())

    return show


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


def test_memory_grows_with_neither_the_pictures_size_nor_their_number(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(256, size=(240, 240, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((1920, 1920), Image.Resampling.NEAREST).save(tmp_path / "a.jpg")
    decoded = []
    fit = gallery.fit
    monkeypatch.setattr(gallery, "fit", lambda image, side: decoded.append(image.size) or fit(image, side))
    rows = [row(number) for number in range(12)]

    def peak_bytes(cards):
        tracemalloc.start()
        explained = enumerate([result()] * cards)
        write_gallery(tmp_path / "gallery.html", SUBJECT, rows, explained, lambda _: tmp_path / "a.jpg")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    write_gallery(tmp_path / "gallery.html", SUBJECT, rows, [], None)  # compiles the templates
    few = peak_bytes(3)
    assert peak_bytes(12) - few < (tmp_path / "gallery.html").stat().st_size / 12
    assert set(decoded) == {(240, 240)}


@pytest.mark.slow
def test_filters_a_confusion_and_a_search_combine_and_live_in_the_address(page, show):
    rows = [
        row(0),
        row(1, answer="blue", seen=20),
        row(2, "2", "3", question_type="count", answer_type="number", seen=21),
        row(3, "2", "3", question_type="count", answer_type="number", score=0.6),
        *(row(number, answer="blue", seen=0) for number in range(4, 8)),
    ]
    show(rows, [LOOKED] * 4)
    everything = "Questions: 8. Accuracy: 20.0%. Pictured: 4."
    assert page.inner_text("output") == everything
    assert page.eval_on_selector_all("img", "all => all.map(img => img.naturalWidth)") == [240] * 12
    assert page.locator("#confusions button").all_inner_texts() == ["red → blue ×5", "2 → 3 ×1"]
    assert page.locator("[name=frequency] option").all_inner_texts()[-2:] == [
        "21 to 100 times",
        "over 100 times",
    ]

    page.select_option("[name=question_type]", "count")
    assert page.inner_text("output") == "Questions: 2. Accuracy: 30.0%. Pictured: 2."
    page.click("#confusions button >> nth=1")
    assert pictured(page) == questions(2)
    page.click("#confusions button >> nth=1")
    assert pictured(page) == questions(2, 3)
    page.click("text=Clear all")

    page.select_option("[name=outcome]", "wrong")
    assert pictured(page) == questions(1, 2)
    page.click("#confusions button >> nth=0")
    assert page.inner_text("output") == "Confusion: red → blue. Questions: 5. Accuracy: 0.0%. Pictured: 1."
    page.select_option("[name=frequency]", "never")
    page.fill("[type=search]", "NUMBER 5")
    page.reload()
    assert page.inner_text("output") == "Confusion: red → blue. Questions: 1. Accuracy: 0.0%. Pictured: 0."
    assert page.get_by_text("None of these questions is among the pictured").is_visible()
    controls = "all => all.map(control => control.value).filter(Boolean)"
    assert page.eval_on_selector_all("select, input", controls) == ["wrong", "never", "NUMBER 5"]

    page.click("text=Clear all")
    assert (page.inner_text("output"), page.eval_on_selector_all("select, input", controls)) == (
        everything,
        [],
    )
    assert page.locator("[aria-pressed=true]").count() == 0
    page.goto(f"{page.url}outcome=right&unknown=1")
    expect(page.locator("output")).to_have_text("Questions: 1. Accuracy: 100.0%. Pictured: 1.")
    assert all(address.startswith(("data:", "file:")) for address in page.addresses)


@pytest.mark.slow
def test_a_search_reads_question_answer_and_truth_and_has_its_own_figures(page, show):
    rows = [
        row(0, question="Is there a Triangle?"),
        row(1, answer="triangle"),
        row(2, truth="triangle"),
        row(3),
        row(4, "triangle", "triangle"),
    ]
    runner_up = result(
        answer="triangle", evidence=[Evidence("triangle.png", "Triangle?", "triangle", 1, False)]
    )
    show(rows, [runner_up] * 4)
    page.fill("[type=search]", " triangle")
    assert pictured(page) == ["Is there a Triangle?", *questions(1, 2)]
    assert page.inner_text("output") == "Questions: 4. Accuracy: 50.0%. Pictured: 3."
    assert not page.get_by_text("Nothing found").is_visible()
    page.fill("[type=search]", "zzz")
    assert page.inner_text("output") == "Questions: 0. Pictured: 0."
    assert page.get_by_text("Nothing found").is_visible()


@pytest.mark.slow
def test_the_focus_never_hides_under_the_filter_bar(page, show):
    supported = result(evidence=[Evidence("0.png", "Why?", "red", 0.5, False)])
    show([row(number) for number in range(36)], [supported] * 36)
    first_of_second_row = page.locator("summary").nth(3)
    first_of_second_row.focus()
    page.locator("summary").nth(2).evaluate(
        "earlier => scrollBy(0, earlier.getBoundingClientRect().top - 10)"
    )
    page.keyboard.press("Shift+Tab")
    bar = page.locator("form").bounding_box()
    assert bar["y"] == 0
    assert page.locator("summary:focus").bounding_box()["y"] >= bar["height"]


@pytest.mark.slow
def test_the_curve_is_that_of_the_rows(page, show):
    answers = {0.9: "red", 0.8: "red", 0.6: "blue", 0.3: "red", 0.1: "blue"}
    show([row(0, answer=answer, confidence=confidence) for confidence, answer in answers.items()], [])
    drawn = np.array([point.split(",") for point in page.get_attribute("polyline", "points").split()], float)
    grid = page.eval_on_selector_all(
        "#reliability line",
        "all => all.map(line => ['x1', 'x2', 'y1'].map(name => line[name].baseVal.value))",
    )
    (left, right, bottom), (_, _, top) = grid[0], grid[-1]
    assert page.locator("#reliability [text-anchor=end]").all_text_contents() == ["0", "10", "20", "30", "40"]
    assert (drawn[:, 0] - left) / (right - left) == pytest.approx([0.2, 0.4, 0.6, 0.8, 1], abs=0.001)
    assert 0.4 * (bottom - drawn[:, 1]) / (bottom - top) == pytest.approx(
        [0, 0, 1 / 3, 1 / 4, 2 / 5], abs=0.001
    )
    assert "40% at 5% error" in page.inner_text("#reliability")


@pytest.mark.slow
def test_an_evaluations_gallery_says_what_it_measured_and_reads_on_a_phone(page, learner, tmp_path):
    evaluate(tmp_path, f"checkpoint={learner}", "split=test", "gallery=4", "risk=0.1")
    page.goto((tmp_path / "gallery.html").as_uri())
    assert page.title() == "memvqa on questions.csv, test split"
    facts = dict(zip(*(page.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert facts == {
        "Data set": "questions.csv",
        "Split": "test",
        "Size": "21 questions about 7 pictures",
        "Model": "memvqa",
        "Parts": "encoder=bilstm, attention=coattention, memory=exemplar",
        "Backbone": "resnet18",
        "Epoch": str(best_epoch(learner.parents[1])),
        "Risk": "10%",
    }
    summary = metrics(tmp_path)["test"]
    assert f"off by {summary['reliability']['calibration_error']:.1f} points" in page.inner_text(
        "#reliability"
    )
    page.select_option("[name=decision]", "abstained")
    assert page.inner_text("output").startswith(f"Questions: {21 - summary['abstention']['answered']}.")
    card = page.locator("article:visible").first
    assert all(text in card.inner_text() for text in ["Abstained", "Confidence", "Attention on words: most"])
    colours = "all => all.map(word => getComputedStyle(word).color)"
    assert len(set(card.locator(".heavy-1").evaluate_all(colours))) == 1  # the key's and the word's

    page.set_viewport_size(PHONE)
    assert fits_the_screen(page)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert lowest_contrast(page, ":is(header, .overview, main)") >= 4.5


@pytest.mark.slow
def test_markup_stays_text_in_every_field(page, show):
    fields = dict.fromkeys(["question_id", "image", "question", "question_type", "answer_type"], MARKUP)
    marked = row(0, MARKUP, f"not {MARKUP}", confidence=0.5, warnings=[MARKUP], **fields)
    asked = result(
        peak(0, 0),
        answer=MARKUP,
        words=[MARKUP] * 4,
        word_attention=np.full(4, 0.25),
        unknown_words=[MARKUP],
        evidence=[Evidence(MARKUP, MARKUP, MARKUP, 0.5, True)],
    )
    show([marked], [asked], Subject(*[MARKUP] * 6))
    page.select_option("[name=question_type]", MARKUP)
    page.click("#confusions button")
    page.fill("[type=search]", MARKUP)
    page.reload()
    assert pictured(page) == [MARKUP]
    assert page.title() == page.inner_text("h1") == f"{MARKUP} on {MARKUP}, {MARKUP} split"
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 2)
    assert page.evaluate("window.ran") is None


@pytest.mark.slow
def test_a_split_without_answers_or_pictures_reports_no_accuracy(page, show):
    show(
        [{"question_id": 0, "image": "0.png", "question": "Why?", "answer": "red"}],
        [result()],
        picture="absent",
    )
    assert page.inner_text("output") == "Questions: 1. Pictured: 1."
    assert page.locator("select, img, #confusions, #reliability").count() == 0
