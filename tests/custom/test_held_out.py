import sys

import pytest

from tests import support
from tests.custom.tables import write_table


@pytest.mark.slow
def test_training_never_opens_the_test_table(tmp_path):
    rows = [{"image": f"{i}.png", "question": "q", "answer": "yes"} for i in range(10)]
    train = write_table(tmp_path / "train.csv", rows)
    test = write_table(tmp_path / "test.csv", rows[:2])
    watched = str(test)
    opened = []

    def watch(event, arguments):
        if event == "open" and str(arguments[0]) == watched:
            opened.append(event)

    sys.addaudithook(watch)
    run = support.train(
        tmp_path / "run", "model=guess", "data=custom", f"data.train={train}", f"data.test={test}"
    )
    assert not opened
    support.evaluate(tmp_path / "scores", f"checkpoint={run}/checkpoints/best.ckpt", "split=test")
    assert opened
