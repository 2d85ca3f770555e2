"""Two ways to trade common answers for rare ones: the memory's votes, and a penalty on frequency."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from experiments.reproduce import SWEEPS, TABLES
from experiments.rescoring import Setting, checkpoints, rescore, show
from vqa.models import Recall
from vqa.reporting.sweep.intervals import mean_interval

CURVES = {
    "Votes": [(weight, 0.0) for weight in (0.0, 0.1, 0.3, 0.5, 0.7)],
    "Frequency penalty (the control)": [(0.0, penalty) for penalty in (0.0, 0.1, 0.25, 0.5, 0.75)],
    "Both": [(0.3, penalty) for penalty in (0.0, 0.1, 0.25, 0.5, 0.75)],
}
POINTS = list(dict.fromkeys(point for curve in CURVES.values() for point in curve))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    split = parser.parse_args().split
    settings: list[Setting] = [
        {"memory.weight": weight, "prior_penalty": penalty} for weight, penalty in POINTS
    ]
    seeds = []
    for path in checkpoints(SWEEPS / "recall", memory="exemplar"):
        model = Recall.load_from_checkpoint(path)
        right, truths, images = rescore(model, split, settings)
        seeds.append(right)
    counts = np.append(model.vocabulary.counts, 0)[model.vocabulary.answer_ids(truths)]
    scores, rare = np.stack(seeds, 1), (counts >= 1) & (counts <= 20)  # [settings, seeds, questions]

    rows = []
    for point, own in zip(POINTS, scores, strict=True):
        row = list(map(str, point))
        for chosen in (np.ones_like(rare), rare):
            # The settings share their trained weights, so the difference is paired by seed as well.
            gain = mean_interval((own - scores[0])[:, chosen], images[chosen])
            row += [show(mean_interval(own[:, chosen], images[chosen])), show(gain, signed=True)]
        rows.append(row)
    headers = ["memory.weight", "model.prior_penalty", "Accuracy", "Gain", "Rare answers", "Gain"]
    table = tabulate(rows, headers, "github", disable_numparse=True)
    print(table)
    if split == "test":
        intro = f"`model=recall` on DAQUAR-ALL's test split, {rare.sum():,} of whose questions are rare: "
        intro += f"{len(seeds)} seeds, 95% intervals."
        text = f"# Votes and the penalty\n\n{intro}\n\n{table}\n\n![The trade-offs](rare_answers.png)\n"
        (TABLES / "rare_answers.md").write_text(text, encoding="utf-8")
        _plot(dict(zip(POINTS, scores, strict=True)), rare)


def _plot(scores: dict[tuple[float, float], np.ndarray], rare: np.ndarray) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for (name, curve), marker in zip(CURVES.items(), "os^", strict=True):
        axes.plot(
            [scores[p].mean() for p in curve],
            [scores[p][:, rare].mean() for p in curve],
            marker=marker,
            label=name,
        )
    axes.set(xlabel="Accuracy, all questions (%)", ylabel="Accuracy, answers seen 1-20 times (%)")
    axes.legend()
    figure.savefig(TABLES / "rare_answers.png", dpi=100)


if __name__ == "__main__":
    main()
