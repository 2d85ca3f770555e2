"""The speed benchmark: `python -m benchmarks.run`. docs/performance.md gives the method."""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.figures import Figure, table
from vqa.cli.errors import friendly_errors

SECTIONS = {  # each one's module and function, which are imported late so that --help needs no torch
    "daquar": "training:daquar",
    "vqa": "training:vqa",
    "operations": "operations:operations",
    "memory": "training:memory",
    "feeding": "feeding:feeding",
    "extraction": "pictures:extraction",
    "latency": "pictures:latency",
    "predict": "predicting:predicting",
    "export": "exporting:exporting",
    "startup": "startup:startup",
    "rehearsal": "rehearsal:rehearsal",
    "epoch": "training:epoch",
    "compile": "training:compiled",
}
GPU_SECTIONS = ("epoch", "compile")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.run",
        description="Measures this project's speed against its targets, on a GPU if there is one.",
    )
    parser.add_argument(
        "--only",
        action="append",
        choices=SECTIONS,
        metavar="SECTION",
        help=f"one of {', '.join(SECTIONS)}; may be repeated. The last two run unasked only on a GPU",
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to check that it runs")
    parser.add_argument("--out", type=Path, metavar="FILE", help="also write the figures as JSON")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for every training run")
    return parser.parse_args(arguments)


@friendly_errors
def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)

    import torch

    from benchmarks.workloads import Bench
    from vqa.features.precision import has_native_bf16

    with tempfile.TemporaryDirectory(prefix="vqa-bench-", ignore_cleanup_errors=True) as folder:
        data_dir = Path(os.environ.get("VQA_DATA_DIR", "data")).absolute()
        bench = Bench(Path(folder), data_dir, options.quick, options.overrides)
        device = torch.cuda.get_device_name() if bench.on_gpu else f"{platform.machine()} CPU"
        notes = [f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}"]
        if not bench.daquar_images:
            notes.append("DAQUAR is not in VQA_DATA_DIR: synthetic data of its shape takes its place.")
        if not has_native_bf16(bench.device):
            notes.append("This device lacks bf16, so its speed is untried.")
        if options.quick:
            notes.append("--quick: the sizes are tiny, so these figures mean nothing.")
        if options.overrides:
            notes.append(f"With {' '.join(options.overrides)}")

        figures: list[Figure] = []
        for section in options.only or [s for s in SECTIONS if bench.on_gpu or s not in GPU_SECTIONS]:
            began = time.perf_counter()
            figures += resolve_name(f"benchmarks.{SECTIONS[section]}")(bench)
            print(f"Measured {section} in {time.perf_counter() - began:.0f} s", file=sys.stderr)
            if options.out:  # after each section, so that a run that is cut off leaves what it has
                options.out.parent.mkdir(parents=True, exist_ok=True)
                rows = [asdict(figure) | {"met": figure.met} for figure in figures]
                report = {"format": 1, "notes": notes, "figures": rows}
                options.out.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
        print("\n".join(notes), table(figures), sep="\n\n", flush=True)


if __name__ == "__main__":
    main()
