import base64
import io
import random
import re
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.asking.results import MARKUP, peak, result, row
from tests.browser import PHONE, fits_the_screen, lowest_contrast, smallest_control
from tests.support import evaluate, metrics
from vqa.features.images import Reading
from vqa.reporting import gallery
from vqa.reporting.gallery import choose, write_gallery
from vqa.reporting.subject import Subject
from vqa.reporting.sweep.run_scores import best_epoch
from vqa.result import Evidence

SUBJECT = Subject("daquar", "test", "san", "vgg16")
LOOKED = result(peak(1, 5), peak(4, 2))


@pytest.fixture
def show(tmp_path):
    """Opens the gallery of these rows, of which the first ones are pictured, with these results."""
    scan = Image.new("L", (300, 300), 40)
    scan.paste(255, (0, 200, 100, 300))  # bright tissue, far from the peaks of LOOKED
    scan.save(tmp_path / "a.png")

    def show(page, rows, results=(), subject=SUBJECT, picture="a.png"):
        path = tmp_path / "gallery.html"
        write_gallery(path, subject, rows, enumerate(results), lambda _: tmp_path / picture, Reading())
        page.goto(path.as_uri())

    return show


def listed(page, column="question"):
    return page.locator(f"main [data-cell={column}]").all_text_contents()


def confusions(page):
    return page.locator("#confusions button").all_inner_texts()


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


def test_the_surest_mistakes_are_pictured():
    rows = [
        row(number, answer="blue" if number % 5 else "red", confidence=number / 1000)
        for number in range(1000)
    ]
    assert {number for number in range(975, 1000) if number % 5} <= set(choose(rows, 60))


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


def test_a_16_bit_scan_is_pictured_on_the_models_scale(tmp_path):
    Image.fromarray(np.full((32, 32), 1000, np.uint16)).save(tmp_path / "a.png")
    path = tmp_path / "gallery.html"
    write_gallery(
        path, SUBJECT, [row(0)], [(0, result())], lambda _: tmp_path / "a.png", Reading(levels=[0, 4000])
    )
    [encoded] = re.findall(r'jpeg;base64,(.*?)"', path.read_text(encoding="utf-8"))
    assert np.mean(Image.open(io.BytesIO(base64.b64decode(encoded)))) == pytest.approx(64, abs=2)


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
        write_gallery(
            tmp_path / "gallery.html", SUBJECT, rows, explained, lambda _: tmp_path / "a.jpg", Reading()
        )
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    write_gallery(tmp_path / "gallery.html", SUBJECT, rows, [], None, Reading())  # compiles the templates
    few = peak_bytes(3)
    assert peak_bytes(12) - few < (tmp_path / "gallery.html").stat().st_size / 12
    assert set(decoded) == {(480, 480)}


@pytest.mark.slow
def test_the_surest_mistakes_come_first_and_every_column_sorts(screen, show):
    answers = {0.2: "blue", 0.99: "red", 0.9: "blue", 0.5: "red", 0.7: "green"}
    numbers = [0, 1, 2, 10, 3]
    rows = [row(n, answer=answers[sure], confidence=sure) for n, sure in zip(numbers, answers, strict=True)]
    show(screen, rows)
    assert listed(screen) == questions(2, 3, 0, 1, 10)
    for column, order in [
        ("confidence", [1, 2, 3, 10, 0]),
        ("confidence", [0, 10, 3, 2, 1]),
        ("question_id", [0, 1, 2, 3, 10]),
        ("question", [0, 1, 2, 3, 10]),
        ("question", [10, 3, 2, 1, 0]),
        ("answer", [2, 0, 3, 1, 10]),
    ]:
        screen.click(f"th [name={column}]")
        assert listed(screen) == questions(*order)
    screen.fill("[name=from]", "70")
    screen.fill("[name=to]", "90")
    assert listed(screen) == questions(2, 3)


@pytest.mark.slow
def test_a_confusion_lists_every_match_and_brings_them_into_view(screen, show):
    mistakes = [row(n, "Yes", "No", confidence=0.6) for n in range(70)]
    others = [row(n, f"organ {n}", f"another organ {n}", confidence=0.7) for n in range(70, 90)]
    show(screen, mistakes + others, [LOOKED] * 3)
    screen.click("text=Yes → No ×70")
    expect(screen.locator("main td.question").first).to_be_in_viewport(ratio=0.99)
    expect(screen.locator("output")).to_be_in_viewport()
    screen.click("#more")
    assert listed(screen) == questions(*range(70))
    assert not screen.is_visible("#more")


@pytest.mark.slow
def test_confusions_follow_the_filters_and_all_live_in_the_address(screen, show):
    rows = [
        row(0),
        row(1, answer="blue", seen=20),
        row(2, "2", "3", question_type="count", answer_type="number", seen=21),
        row(3, "2", "3", question_type="count", answer_type="number", score=0.6),
        *(row(number, answer="blue", seen=0) for number in range(4, 8)),
    ]
    show(screen, rows, [result()] * 4)
    everything = "Questions: 8. Accuracy: 20.0%. Pictured: 4."
    assert screen.inner_text("output") == everything
    assert confusions(screen) == ["red → blue ×5", "2 → 3 ×1"]

    screen.select_option("[name=question_type]", "count")
    assert screen.inner_text("output") == "Questions: 2. Accuracy: 30.0%. Pictured: 2."
    assert confusions(screen) == ["2 → 3 ×1"]
    screen.click("#confusions button")
    assert listed(screen) == questions(2)
    screen.click("#confusions button")
    assert listed(screen) == questions(2, 3)
    screen.click("#clear")

    screen.select_option("[name=outcome]", "wrong")
    screen.select_option("[name=frequency]", "never")
    screen.click("text=red → blue ×4")
    screen.fill("[type=search]", "NUMBER 5")
    screen.reload()
    assert screen.inner_text("output") == "Confusion: red → blue. Questions: 1. Accuracy: 0.0%. Pictured: 0."
    controls = "all => all.map(control => control.value).filter(Boolean)"
    assert screen.eval_on_selector_all("select, input", controls) == ["NUMBER 5", "wrong", "never"]

    screen.click("#clear")
    assert screen.inner_text("output") == everything
    assert screen.eval_on_selector_all("select, input", controls) == []
    screen.goto(f"{screen.url}outcome=right&unknown=1&sort=unknown")
    expect(screen.locator("output")).to_have_text("Questions: 1. Accuracy: 100.0%. Pictured: 1.")
    assert all(address.startswith(("data:", "file:")) for address in screen.addresses)


@pytest.mark.slow
def test_a_search_finds_what_a_row_shows(screen, show):
    rows = [
        row(0, question="Is there  a Triangle?"),
        row(1, answer="triangle", image="xmlab102/source.jpg"),
        row(2, truth="triangle", question_id=11934),
        row(3, warnings=["This picture is unlike those of training."]),
        row(12),
    ]
    show(screen, rows)
    for search, ids in {
        " triangle": {"0", "1", "11934"},
        "there a triangle": {"0"},
        "triangle is there": {"0"},
        "11934": {"11934"},
        "xmlab102/source.jpg": {"1"},
        "number 2": {"11934"},
        "unlike": {"3"},
        "zzz": set(),
    }.items():
        screen.fill("[type=search]", search)
        assert set(listed(screen, "question_id")) == ids, search
        assert screen.is_visible("#nothing") == (not ids)


@pytest.mark.slow
def test_a_picture_opens_large_with_its_attention_in_colour_and_one_confidence(screen, show):
    show(screen, [row(0, confidence=0.65), row(1, confidence=0.6), row(2, confidence=0.5)], [LOOKED] * 2)
    small = screen.locator("main img").first.bounding_box()
    screen.locator("main td.image button").first.click()
    attention = screen.locator("#card").get_by_alt_text("Attention 1")
    assert attention.bounding_box()["width"] > max(300, 1.7 * small["height"])
    assert re.findall(r"[\d.]+%", screen.inner_text("dialog")) == ["65.0%"]
    assert screen.is_visible("#card .scale") and fits_the_screen(screen)

    pixels = np.asarray(Image.open(io.BytesIO(attention.screenshot())).convert("RGB").resize((7, 7)), int)
    assert np.unravel_index(pixels[..., 0].argmax(), (7, 7)) == (1, 5)
    assert pixels[1, 5, 0] - pixels[1, 5, 2] > 80 and pixels[6, 0, 2] > pixels[6, 0, 0]

    for key, number in [("ArrowRight", 1), ("ArrowRight", 0), ("ArrowLeft", 1)]:
        screen.keyboard.press(key)
        assert [screen.inner_text("dialog [data-cell=question]")] == questions(number)
    screen.click("#close")
    assert not screen.is_visible("dialog")


@pytest.mark.slow
def test_the_curve_marks_what_was_answered(screen, show):
    answers = {0.9: "red", 0.8: "blue", 0.6: "red", 0.3: "red", 0.1: "blue"}
    rows = [row(0, answer=answers[sure], confidence=sure, abstained=sure < 0.7) for sure in answers]
    show(screen, rows, subject=Subject("daquar", "test", "san", "vgg16", risk="30%"))
    assert re.findall(r"[\d.]+%", screen.inner_text("#answered")) == ["30%", "40.0%", "50.0%"]
    second_point = screen.get_attribute("polyline", "points").split()[1].split(",")
    dot = [screen.get_attribute("circle", name) for name in ("cx", "cy")]
    assert np.array(dot, float) == pytest.approx(np.array(second_point, float), abs=0.1)


@pytest.mark.slow
def test_the_curve_is_that_of_the_rows(page, show):
    answers = {0.9: "red", 0.8: "red", 0.6: "blue", 0.3: "red", 0.1: "blue"}
    show(page, [row(0, answer=answer, confidence=confidence) for confidence, answer in answers.items()])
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
def test_the_focus_never_hides_under_the_filter_bar(page, show):
    show(page, [row(number, image="0.png") for number in range(36)], [result()])
    buttons = page.locator("main td button")
    buttons.nth(9).focus()
    buttons.nth(8).evaluate("earlier => scrollBy(0, earlier.getBoundingClientRect().top - 10)")
    page.keyboard.press("Shift+Tab")
    bar = page.locator("form").bounding_box()
    assert bar["y"] == 0
    assert page.locator("td button:focus").bounding_box()["y"] >= bar["height"]


@pytest.mark.slow
def test_new_pictures_are_scored_apart_from_those_of_training(page, show):
    show(page, [row(0, trained_image=True), row(1, trained_image=False), row(2, "no", trained_image=False)])
    assert "Accuracy: 66.7%. On new pictures (2 questions): 50.0%." in page.inner_text("output")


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
    page.click("#clear")
    page.locator("main td.image button:not(.borrowed)").first.click()
    colours = "all => all.map(word => getComputedStyle(word).color)"
    word, key = page.locator("#card .heavy-1").evaluate_all(colours)
    assert word == key
    page.click("#close")

    page.set_viewport_size(PHONE)
    assert fits_the_screen(page) and smallest_control(page) >= 44
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert lowest_contrast(page, ":is(header, .overview, form, main)") >= 4.5


@pytest.mark.slow
def test_markup_stays_text_in_every_field(page, show):
    fields = dict.fromkeys(["question_id", "image", "question", "question_type", "answer_type"], MARKUP)
    marked = row(
        0, MARKUP, f"not {MARKUP}", confidence=0.5, warnings=[MARKUP], types={MARKUP: MARKUP}, **fields
    )
    asked = result(
        peak(0, 0),
        answer=MARKUP,
        words=[MARKUP] * 4,
        word_attention=np.full(4, 0.25),
        unknown_words=[MARKUP],
        evidence=[Evidence(MARKUP, MARKUP, MARKUP, 0.5, True)],
    )
    show(page, [marked, row(1, types={MARKUP: "other"})], [asked], Subject(*[MARKUP] * 6))
    page.select_option("[name=question_type]", MARKUP)
    page.click("#confusions button")
    page.fill("[type=search]", MARKUP)
    page.reload()
    assert listed(page) == [MARKUP]
    page.click("main td.image button")
    assert MARKUP in page.inner_text("#card .stored")
    assert page.title() == page.inner_text("h1") == f"{MARKUP} on {MARKUP}, {MARKUP} split"
    assert (page.locator("script").count(), page.locator("img[src=x]").count()) == (2, 0)
    assert page.evaluate("window.ran") is None


@pytest.mark.slow
def test_a_split_without_answers_or_pictures_reports_no_accuracy(page, show):
    rows = [{"question_id": 0, "image": "0.png", "question": "Why?", "answer": "red"}]
    show(page, rows, [result()], picture="absent")
    assert page.inner_text("output") == "Questions: 1. Pictured: 1."
    assert page.locator("[name=outcome], img, #confusions, #reliability").count() == 0
