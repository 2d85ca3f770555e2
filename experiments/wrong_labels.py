"""How many swapped labels `vqa-review` finds, beside cleanlab on the same held-out probabilities.

It swaps 5% of a data set's training labels. Further arguments go to `vqa-review`, such as experiment=best.
The comparison needs `pip install cleanlab`.
"""

import argparse
import random
from collections import defaultdict
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import hydra
import numpy as np

from experiments.reproduce import SWEEPS
from experiments.rescoring import write_table
from vqa.cli.train import train_settings
from vqa.data.dataset import scoring_of
from vqa.data.example import Example
from vqa.datamodules import DAQUARDataModule, SLAKEDataModule
from vqa.metrics.answers import answer_key
from vqa.recipes import CONFIG_DIR
from vqa.reviewing.findings import suspects
from vqa.reviewing.folds import CrossValidation, Opinion

SWAPPED_SHARE = 0.05
MODULES = {"slake": SLAKEDataModule, "daquar": DAQUARDataModule}


def swap(examples: list[Example], rule: str, seed: int) -> tuple[list[Example], list[int], list[int]]:
    """Also returns the rows that were swapped in each of two ways, half and half.

    The first takes the label of another question of the type, so it is mostly a common answer. The second
    takes any of the type's distinct answers, so it is mostly a rare one.
    """
    chance = random.Random(seed)
    by_type = defaultdict(list)
    for example in examples:
        by_type[example.question_type].append(answer_key(str(example.answer), rule))
    rows = chance.sample(range(len(examples)), round(SWAPPED_SHARE * len(examples)))
    common, rare = rows[::2], rows[1::2]
    swapped = list(examples)
    for row in rows:
        own = answer_key(str(examples[row].answer), rule)
        others = [answer for answer in by_type[examples[row].question_type] if answer != own]
        swapped[row] = replace(
            examples[row], answer=chance.choice(others if row in common else sorted({*others}))
        )
    return swapped, common, rare


def cross_validate(overrides: list[str], path: Path) -> None:
    """Saves the held-out probabilities, [questions, answers], with 0 for answers that a fold lacks."""
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        cfg = hydra.compose("review", overrides)
    validation = CrossValidation(train_settings(cfg), ["train"], cfg.folds, path.parent)
    split = validation.split
    numbers = {answer: number for number, answer in enumerate(split.answers)}
    probabilities = np.zeros((len(split), len(numbers)), np.float32)
    for opinion in validation.opinions():
        probabilities[opinion.position, [numbers[answer] for answer in opinion.answers]] = (
            opinion.probabilities
        )
    np.savez_compressed(path, probabilities=probabilities, labels=split.label, answers=split.answers)


def rank(probabilities: np.ndarray, labels: np.ndarray, answers: list[str]) -> dict[str, list[int]]:
    is_label = np.arange(len(answers)) == labels[:, None]
    opinions = (Opinion(row, answers, probabilities[row], is_label[row]) for row in range(len(labels)))
    rankings = {"vqa-review": [suspect.position for suspect in suspects(opinions)]}
    if find_spec("cleanlab"):
        from cleanlab.filter import find_label_issues

        used, classes = np.unique(labels, return_inverse=True)
        shares = probabilities[:, used] / probabilities[:, used].sum(1, keepdims=True)
        found = find_label_issues(classes, shares, return_indices_ranked_by="self_confidence", n_jobs=1)
        rankings["cleanlab"] = found.tolist()
    return rankings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=MODULES)
    parser.add_argument("--seed", type=int, default=1, help="of the swaps, the folds and training")
    parser.add_argument("--out", type=Path, default=SWEEPS / "wrong_labels")
    arguments, overrides = parser.parse_known_args()
    dataset = MODULES[arguments.data]().dataset
    swapped, common, rare = swap(dataset.read("train"), scoring_of(dataset).key, arguments.seed)
    folder = arguments.out / "-".join([arguments.data, str(arguments.seed), *overrides]).replace("=", "_")
    table = write_table(folder / "questions.csv", dataset, {"train": swapped})
    if not (saved := folder / "probabilities.npz").exists():
        cross_validate([*table, "data.val_fraction=0", f"seed={arguments.seed}", *overrides], saved)
    with np.load(saved) as stored:
        rankings = rank(stored["probabilities"], stored["labels"], stored["answers"].tolist())
    for name, ranking in rankings.items():
        top = ranking[: len(common) + len(rare)]
        shares = [np.isin(rows, top).mean() for rows in (common + rare, common, rare)]
        print("{}: {:.1%} of the swaps; {:.1%} of the common, {:.1%} of the rare".format(name, *shares))


if __name__ == "__main__":
    main()
