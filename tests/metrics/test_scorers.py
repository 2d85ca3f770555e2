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
from vqa.metrics.matching import exact_match, token_f1, visual7w_accuracy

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
    assert [visual7w_accuracy(text, "Two.") for text in ("tWO.", "Two", "2.", "Two. ")] == [1, 0, 0, 0]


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
        ("set", ["Cup, spoon", "spoon,cup,"], "cup"),
    ],
)
def test_answer_keys(scoring, same, other):
    (key,) = {answer_key(text, scoring) for text in same}
    assert key != answer_key(other, scoring)


@pytest.mark.slow
def test_scoring_imports_neither_torch_nor_nltk_up_front():
    code = "import sys, vqa.metrics, vqa.evaluation.outputs; print({'torch', 'nltk'} & set(sys.modules))"
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).strip() == "set()"
