"""What each part of `experiment=best` adds."""

import argparse
from pathlib import Path
from typing import Any

from torch import Tensor

from experiments.reproduce import SEEDS, SWEEPS, train
from experiments.rescoring import Rescored, checkpoints, data_for, publish, rescore, show, stacked
from vqa.batching.batch import Batch
from vqa.models import Ensemble
from vqa.reporting.sweep.intervals import difference_interval, mean_interval

# These need training again. That is done on SLAKE, with one member and no memory.
RETRAINED = {
    "Word grounding": "model.word_grounding=false",
    "Region dropout": "regularization.region_dropout=0",
    "Automatic epochs, against 8": "trainer.max_epochs=8",
}
HEADERS = ["Data", "Part", "Without it", "It adds", "On rare answers"]
INTRO = """On the test splits, over seeds 0 to 2. The memory is taken from the whole model,
and the other members from that. The remaining parts are each taken from one member with no
memory, which is trained again."""


def with_and_without(checkpoint: Path, split: str) -> Rescored:
    model: Any = Ensemble.load_from_checkpoint(checkpoint)

    def ways(batch: Batch) -> dict[str, Tensor]:
        output = model(batch)
        whole = model.predict(batch, output).answers
        return {"whole": whole, "no memory": output.logits, "one member": output.member_logits[:, 0]}

    return rescore(model, data_for(model, split), split, ways)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="val")
    split = parser.parse_args().split
    rows = []
    for data in ("daquar", "vqa_med", "slake"):
        runs = [with_and_without(path, split) for path in checkpoints(SWEEPS / data, model="ensemble")]
        images = runs[0].images
        rare = runs[0].is_rare
        for part, more, less in (
            ("Memory", "whole", "no memory"),
            ("Three members", "no memory", "one member"),
        ):
            gain = stacked(runs, more) - stacked(runs, less)
            gains = [mean_interval(gain, images), mean_interval(gain[:, rare], images[rare])]
            rows.append([data, part, f"{stacked(runs, less).mean():.1f}", *map(show, gains)])

    one = stacked(runs, "one member")
    for number, (part, change) in enumerate(RETRAINED.items()):
        folder = SWEEPS / f"best_parts_{number}"
        train(folder, "experiment=best", "data=slake", "model.members=1", "memory=none", change, SEEDS)
        without = stacked([with_and_without(path, split) for path in checkpoints(folder)], "whole")
        gains = [
            difference_interval(one, without, images),
            difference_interval(one[:, rare], without[:, rare], images[rare]),
        ]
        rows.append(["slake", part, f"{without.mean():.1f}", *map(show, gains)])
    publish("best_parts", split, "The parts of `experiment=best`", INTRO, HEADERS, rows)


if __name__ == "__main__":
    main()
