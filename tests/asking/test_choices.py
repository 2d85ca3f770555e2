"""A choice finds the answer that it means."""

import numpy as np
import pytest

from tests.asking.commands import output
from vqa.batching.vocabulary import NONE, Vocabulary
from vqa.cli import ask
from vqa.result import Answer

ANSWERS = ["two", "3", "yes", "coffee_table", "b", "1-2", "5", "positive", "Twelve.", "x-ray", "xray"]


def vocabulary(rule="phrase"):
    return Vocabulary([], list(ANSWERS), [1] * len(ANSWERS), 4, [], rule)


@pytest.mark.parametrize("rule", ["phrase", "text", "wups"])
def test_a_choice_means_an_answer_or_none(rule):
    meant = {"2": "two", "2.0": "two", "THREE": "3", "True": "yes", "A coffee table.": "coffee_table"}
    meant |= {"12": "Twelve.", "X ray": "x-ray", "xray": "xray"}
    assert [ANSWERS[i] for i in vocabulary(rule).choice_ids(list(meant))] == list(meant.values())
    others = ["B+", "b-", "1/2", "1 2", "-5", "05", "5%", "not positive", "a b", "twenty-two", "no"]
    assert set(vocabulary(rule).choice_ids(others)) == {NONE}


def test_a_taught_answer_is_meant_until_it_is_forgotten():
    known = vocabulary()
    assert known.choice_ids(["7"]) == [NONE]
    assert known.add_answer("seven") == known.choice_ids(["7"])[0]
    known.keep_answers(np.array(known.counts) > 0)
    assert known.choice_ids(["7"]) == [NONE]


@pytest.mark.parametrize(("has_memory", "unlearned"), [(False, "“five”, “oak”"), (True, "“oak”")])
def test_an_answer_beyond_the_classes_is_learned_only_by_a_memory(has_memory, unlearned):
    answer = Answer([("two", 0.9)])
    vocabulary().remark_on_choices(answer, ["2", "five", "oak"], has_memory)
    assert answer.notes == [f"The model never learned {unlearned} as an answer."]


def test_vqa_ask_ranks_choices_by_their_meaning_and_names_one_that_has_none(plain, pictures, capsys):
    def printed(*choices):
        return output(capsys, ask, plain, pictures / "test0.png", "Is it red?", "--choices", *choices)

    assert printed("true", "false").replace("true", "yes").replace("false", "no") == printed("yes", "no")
    assert printed("yes", "maybe").count("Warning: The model never learned “maybe”") == 1
