import csv
from pathlib import Path

import pytest

from tests.support import train


@pytest.fixture(scope="session")
def pictures(shapes):
    return Path(shapes[-1].removeprefix("data.images="))


@pytest.fixture(scope="session")
def typed_shapes(shapes, tmp_path_factory):
    """The same questions, each with its first word as its type."""
    with Path(shapes[1].removeprefix("data.questions=")).open(newline="") as file:
        header, *rows = csv.reader(file)
    table = tmp_path_factory.mktemp("typed") / "questions.csv"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([[*header, "type"], *([*row, row[1].split()[0]] for row in rows)])
    return [shapes[0], f"data.questions={table}", shapes[2]]


@pytest.fixture(scope="session")
def run(typed_shapes, tmp_path_factory):
    """A run that has learned the colours and the sides, and can be taught."""
    overrides = ["memory=exemplar", "trainer.max_epochs=6", "batch_size=12", "optim.lr=2e-2"]
    return train(tmp_path_factory.mktemp("run"), *typed_shapes, *overrides)


@pytest.fixture(scope="session")
def best(run):
    return run / "checkpoints" / "best.ckpt"
