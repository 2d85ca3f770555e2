"""`golden/` holds model-composed inputs with the values that the unmodified official scorers gave them."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vqa.errors import VQAError
from vqa.metrics import vqa_accuracy, wordnet, wups
from vqa.metrics.answers import answer_key
from vqa.metrics.matching import anls, exact_match, relaxed_accuracy, token_f1, visual7w_accuracy
from vqa.metrics.scoring import BUILT_IN, table_scoring, with_metric

SEEDED = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def golden(name):
    lines = (Path(__file__).parent / "golden" / name).read_text(encoding="utf-8").strip().split("\n")
    return [json.loads(line) for line in lines]


def test_vqa_accuracy_equals_the_official_scorer():
    cases = golden("vqa_accuracy.jsonl")
    ours = [vqa_accuracy(case["prediction"], case["answers"]) for case in cases]
    assert len(ours) == 400
    assert ours == pytest.approx([case["accuracy"] for case in cases], abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [0.9, 0.0])
def test_wups_equals_the_official_scorer(with_wordnet, threshold):
    cases = golden("wups.jsonl")
    ours = [wups(case["prediction"], case["answer"], threshold) for case in cases]
    assert len(ours) == 395
    assert ours == pytest.approx([case[f"wups_{threshold}"] for case in cases], abs=1e-9)


@pytest.mark.slow
def test_wups_is_the_smaller_of_nltks_two_directions(with_wordnet):
    def nltk_value(first, second):
        senses = itertools.product(*(wordnet.load().synsets(word, "n") for word in (first, second)))
        return max(a.wup_similarity(b) for a, b in senses)

    words = ["curtain", "shower_curtain", "person", "dog", "oven", "knives", "paris", "3", "towel"]
    assert nltk_value("curtain", "shower_curtain") != nltk_value("shower_curtain", "curtain")
    for a, b in itertools.permutations(words, 2):
        assert wups(a, b, 0.0) == pytest.approx(min(nltk_value(a, b), nltk_value(b, a)), abs=1e-12)


@SEEDED
@given(st.sampled_from("bcd"), st.lists(st.sampled_from("bcd"), min_size=1, max_size=12))
def test_vqa_accuracy_leaves_each_person_out_in_turn(prediction, answers):
    panels = [answers[:i] + answers[i + 1 :] for i in range(len(answers))]
    expected = sum(min(panel.count(prediction) / 3, 1) for panel in panels) / len(panels)
    assert vqa_accuracy(prediction, answers) == pytest.approx(expected)


@pytest.mark.parametrize("answers", ["yes", []])
def test_vqa_accuracy_needs_a_list_of_answers(answers):
    with pytest.raises(VQAError, match="list of human answers"):
        vqa_accuracy("yes", answers)


def test_set_accuracy_ignores_order_and_repeats():
    assert wups("lamp,bed, bed", "bed, lamp", -1) == 1
    assert wups("bed", "bed, lamp", -1) == 0


def test_visual7w_ignores_case_and_nothing_else():
    assert [visual7w_accuracy(text, ["Two."]) for text in ("tWO.", "Two", "2.", "Two. ")] == [1, 0, 0, 0]


def test_exact_match_trims_and_folds_but_keeps_numbers_apart():
    assert exact_match(" STRASSE ", ["road", "Straße"]) == 1
    assert exact_match("cafe\u0301", ["Café"]) == 1
    assert [exact_match("2", [truth]) for truth in ("2.0", "002", "two")] == [0, 0, 0]


@pytest.mark.parametrize(
    ("prediction", "answers", "expected"),
    [
        ("left lung", ["Left lower lung."], 0.8),
        ("lung", ["heart", "the lung"], 2 / 3),
        ("very very big", ["very big"], 0.8),
        ("红色", ["红"], 2 / 3),
        ("-5", ["5"], 0),
        ("2.5", ["2"], 0),
        ("+", ["+"], 1),
        ("", ["?"], 0),
    ],
)
def test_token_f1(prediction, answers, expected):
    assert token_f1(prediction, answers) == pytest.approx(expected)


@SEEDED
@given(st.text(max_size=20), st.text(max_size=20))
def test_token_f1_is_symmetric_and_never_below_exact_match(first, second):
    assert exact_match(first, [second]) <= token_f1(first, [second]) == token_f1(second, [first]) <= 1


@pytest.mark.parametrize(
    ("scoring", "same", "other"),
    [
        ("vqa", ["Two.", "two", "2"], "20"),
        ("vqa", ["a", "A"], "the"),
        ("visual7w", ["On a bench.", "on bench"], "Under a bench."),
        ("wups", ["bed, lamp", "lamp,bed"], "bed"),
        ("exact", ["Red.", "red"], "blue"),
        ("custom", ["Yes ", "yes"], "yes."),
        ("custom", ["2"], "2.0"),
        ("custom", ["crohn's"], "crohn’s"),
        ("text", ["Crohn’s  x–ray", "crohn's x-ray"], "crohns x-ray"),
        ("text", ["yes"], "yes."),
        ("phrase", ["Yes.", "yes!", "yes", "yes…", "YES ."], "yes?"),
        ("phrase", ["是。", "是"], "否"),
        ("phrase", ["2", "2.0", "2.00", "2."], "20"),
        ("phrase", ["007"], "7"),
        ("phrase", ["1.10"], "1.1"),
        ("phrase", ["A-", "a−."], "A"),
        ("phrase", ["."], "!"),
        ("phrase_set", ["Cup, spoon.", "spoon,cup"], "cup"),
        ("normalised", ["The two.", "2", "2.0"], "20"),
        ("normalised", ["2.50 m", "2.5 m"], "25 m"),
        ("normalised", ["1,000", "1000.00"], "1"),
        ("normalised", ["-5", "−5.0"], "5"),
        ("normalised", ["A", "a."], "the"),
        ("set", ["Cup, spoon", "spoon,cup,"], "cup"),
    ],
)
def test_answer_keys(scoring, same, other):
    (key,) = {answer_key(text, scoring) for text in same}
    assert key != answer_key(other, scoring)


@pytest.mark.parametrize(
    ("prediction", "answers", "expected"),
    [
        ("Mill Lane", ["road", "MILL LANES"], 0.9),
        ("ab", ["ax"], 0.5),  # exactly a half is kept
        ("abc", ["axy"], 0),
        ("a  b ", ["a c"], 0.8),  # one edit, over the untrimmed length
        ("", [""], 1),
    ],
)
def test_anls(prediction, answers, expected):
    assert anls(prediction, answers) == pytest.approx(expected)


def test_relaxed_accuracy():
    right = [("105", "100"), ("-96", "-100"), ("50%", "0.51"), ("14.0", "14"), ("YES", "yes"), ("0", "0")]
    wrong = [("106", "100"), ("100", "95"), ("50%", "50"), ("0.0", "0"), ("1,000", "1000"), ("nan", "3")]
    assert [relaxed_accuracy(given, [true]) for given, true in right + wrong] == [1] * 6 + [0] * 6


def test_a_metric_decides_whether_a_list_is_a_panel():
    votes, synonyms = ["2"] * 2 + ["3"] * 8, ["a dog", "dog", "dog.", "hound"]
    scorings = {
        name: with_metric(table_scoring("phrase"), name) for name in ("normalised", "anls", "relaxed")
    }
    assert scorings["normalised"].open_ended("Two.", votes) == pytest.approx(0.6)
    assert scorings["anls"].open_ended("2", votes) == scorings["relaxed"].open_ended("2", votes) == 1
    assert scorings["normalised"].open_ended("hound", synonyms) == 1
    assert with_metric(BUILT_IN["vqa"], "normalised").open_ended("Yes.", ["yes"] * 10) == 1
    assert with_metric(BUILT_IN["wups"], "normalised").open_ended("The lamp, a bed.", ["bed, lamp"]) == 1
    with pytest.raises(VQAError, match="normalised, anls, relaxed"):
        with_metric(BUILT_IN["vqa"], "bleu")


@pytest.mark.slow
def test_scoring_imports_neither_torch_nor_nltk_up_front():
    code = "import sys, vqa.metrics, vqa.evaluation.outputs; print({'torch', 'nltk'} & set(sys.modules))"
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).strip() == "set()"
