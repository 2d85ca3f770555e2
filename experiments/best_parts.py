"""What each part of `experiment=best` adds."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from torch import Tensor

from experiments.reproduce import SEEDS, SWEEPS, train
from experiments.rescoring import (
    Rescored,
    checkpoints,
    data_for,
    publish,
    rescore,
    score_as_it_is,
    show,
    stacked,
)
from vqa.batching.batch import Batch
from vqa.models import Ensemble
from vqa.reporting.sweep.intervals import difference_interval, mean_interval

# Changes that need training again, by the data set that they are tried on.
RETRAINED = {
    "daquar": ["fusion_model=null", "regularization.region_dropout=0", "model.grounding=false"],
    "slake": ["fusion_model=null", "regularization.region_dropout=0", "model.word_grounding=true"],
}
HEADERS = ["Data", "Change", "Accuracy", "Less the recipe's", "On rare answers"]
INTRO = """On the test splits, over seeds 0 to 2. A change that names a key is trained again. The others leave
a part out of the recipe's own trained models."""


def with_and_without(checkpoint: Path, split: str) -> Rescored:
    """The whole model's way of answering is called None."""
    model: Any = Ensemble.load_from_checkpoint(checkpoint)
    members = len(model.network.members)
    heads = {
        "No heads on the fusion network": slice(members),
        "Only those heads": slice(members, None),
        "One member": slice(None, None, members),
    }

    def ways(batch: Batch) -> dict[str | None, Tensor]:
        output = model(batch)
        found = {None: model.predict(batch, output).answers, "No memory": output.logits}
        for way, kept in heads.items():
            found[way] = model.predict(
                batch, replace(output, logits=output.member_logits[:, kept].mean(1))
            ).answers
        fusion = model.network.fusion
        way = "No boost of the prior" if fusion.is_boosted else "The boost, though the prior does not suit"
        with patch.object(fusion, "is_boosted", ~fusion.is_boosted):
            return found | {way: model.predict(batch).answers}

    return rescore(model, data_for(model, split), split, ways)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    split = parser.parse_args().split
    rows = []
    for data, changes in RETRAINED.items():
        runs = [
            with_and_without(path, split) for path in checkpoints(SWEEPS / f"best_{data}", model="ensemble")
        ]
        whole, images, rare = stacked(runs), runs[0].images, runs[0].is_rare
        rows.append([data, "None", f"{whole.mean():.1f}", "", ""])
        for change in changes:
            folder = SWEEPS / "best_parts" / f"{data}_{change.partition('=')[0]}"
            train(folder, "experiment=best", f"data={data}", change, SEEDS)
            scores = stacked([score_as_it_is(path, split) for path in checkpoints(folder)])
            gains = [
                difference_interval(scores, whole, images),
                difference_interval(scores[:, rare], whole[:, rare], images[rare]),
            ]
            rows.append([data, f"`{change}`", f"{scores.mean():.1f}", *map(show, gains)])
        for way in filter(None, runs[0].scores):
            gain = stacked(runs, way) - whole
            gains = [mean_interval(gain, images), mean_interval(gain[:, rare], images[rare])]
            rows.append([data, way, f"{stacked(runs, way).mean():.1f}", *map(show, gains)])
    publish("best_parts", split, "The parts of `experiment=best`", INTRO, HEADERS, rows)


if __name__ == "__main__":
    main()
