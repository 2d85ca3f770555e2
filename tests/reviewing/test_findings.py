import numpy as np
import pytest

from vqa.batching.parsed import parse
from vqa.data.example import Example
from vqa.errors import VQAError
from vqa.reviewing import findings
from vqa.reviewing.folds import Opinion


def spellings(*answers):
    examples = [Example(number, "a.png", "What is it?", answer) for number, answer in enumerate(answers)]
    return findings.spellings(parse(examples, "phrase"))


@pytest.mark.parametrize(
    ("rarer", "commoner"),
    [
        ("grey", "gray"),
        ("Barin edema", "Brain edema"),
        ("chairs", "chair"),
        ("two", "2"),
        ("t shirt", "T-shirt"),
        ("xray", "x-ray"),
        ("liver, lung", "lung, liver"),
    ],
)
def test_one_answer_spelled_twice(rarer, commoner, with_wordnet):
    assert spellings(rarer, "other", commoner, commoner) == [(rarer, 1, commoner, 2)]


@pytest.mark.parametrize(
    "pair",
    [
        ("beer", "bear"),
        ("ball", "wall"),
        ("type a", "type b"),
        ("12345", "12346"),
        ("-5", "5"),
        ("1 2", "12"),
        ("左肺上叶", "左肺下叶"),
        ("yes", "Yes."),  # already one answer to the model
        ("a a b", "a b b"),
    ],
)
def test_answers_that_only_look_alike(pair, with_wordnet):
    assert spellings(*pair) == []


def test_spellings_need_no_wordnet(monkeypatch):
    def load():
        raise VQAError("There is no WordNet.")

    monkeypatch.setattr("vqa.metrics.wordnet.load", load)
    assert spellings("grey", "gray", "gray") == [("grey", 1, "gray", 2)]


def test_a_conflict_needs_one_image_one_question_and_no_common_answer():
    rows = [
        (0, "What colour?", "red", {}),
        (0, "what  colour", "blue", {}),
        (1, "What colour?", "green", {}),
        (1, "What colour?", "Green.", {}),
        (2, "What is it?", "sofa", {"answers": ("sofa", "couch")}),
        (2, "What is it?", "couch", {}),
        (3, "Which?", "cat", {"choices": ("cat", "car")}),
        (3, "Which?", "pet", {"choices": ("pet", "pot")}),
    ]
    examples = [
        Example(n, f"{n}.png", text, answer, **more) for n, (_, text, answer, more) in enumerate(rows)
    ]
    assert findings.conflicts(parse(examples, "phrase"), np.array([row[0] for row in rows])) == [[0, 1]]


def test_suspects_are_the_models_disagreements_with_the_least_probable_label_first():
    def opinion(position, probabilities, labels):
        return Opinion(position, ["a", "b", "c"], np.array(probabilities), np.isin(range(3), labels))

    found = findings.suspects(
        [
            opinion(0, [0.5, 0.4, 0.1], [1]),
            opinion(1, [0.9, 0.05, 0.05], [0]),
            opinion(2, [0.01, 0.01, 0.98], [0]),
            opinion(3, [0.1, 0.1, 0.8], [0, 2]),
            opinion(4, [0.99, 0.01, 0.0], []),  # a label that no other fold has is not wrong for that alone
            opinion(5, [0.5, 0.001, 0.499], [1]),
        ]
    )
    assert [suspect.position for suspect in found] == [5, 2, 0, 4]
    assert found[1][:3] == (2, "c", 0.98)
