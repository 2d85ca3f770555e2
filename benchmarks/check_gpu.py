"""`make check-gpu`: the GPU tests and a short benchmark on this machine's card, as one table.

Each part is a process of its own with a time limit, so that a crash or a hang costs only that part.
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tabulate import tabulate

from benchmarks.figures import Figure, number

ROOT = Path(__file__).parents[1]
TESTS = "tests/gpu/test_gpu.py"
BENCHMARK = ["-m", "benchmarks.run"]
# Seconds after the start by which each part must end. What one leaves over, the next may use.
TESTS_DEADLINE = 130
SECTION_DEADLINES = {"vqa": 210, "extraction": 260, "latency": 290}
RESULTS_VARIABLE = "VQA_TEST_RESULTS"
OUT_OF_TIME = "stopped at its time limit"
LONGEST_DETAIL = 160  # characters


@dataclass(frozen=True)
class Row:
    what: str
    result: str
    detail: str = ""

    @property
    def is_failure(self) -> bool:
        return self.result in ("FAILED", "NOT RUN")


def main(arguments: Sequence[str] | None = None) -> None:
    began = time.monotonic()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.check_gpu",
        description="Runs the GPU tests and a short benchmark, and prints one table for a bug report.",
    )
    parser.add_argument("--logs", type=Path, default=Path("outputs/check-gpu"), metavar="FOLDER")
    logs = parser.parse_args(arguments).logs.absolute()

    import torch

    if not torch.cuda.is_available():
        print(table(software()), flush=True)
        sys.exit("\nNo GPU: torch finds no CUDA device on this machine, so nothing was checked.")
    logs.mkdir(parents=True, exist_ok=True)
    rows = [*card(), *software(), *run_tests(logs, began + TESTS_DEADLINE)]
    for section, seconds in SECTION_DEADLINES.items():
        rows += run_section(section, logs, began + seconds)
    print(table(rows), flush=True)
    if failures := sum(row.is_failure for row in rows):
        sys.exit(f"\n{failures} failed or did not run. The full output is in {logs}")
    print(f"\nNothing failed, in {time.monotonic() - began:.0f} s.")


def card() -> list[Row]:
    import torch

    try:
        properties = torch.cuda.get_device_properties(0)
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    except RuntimeError as error:
        return [Row("Card", "FAILED", str(error))]
    size = f"{properties.total_memory / 2**30:.0f} GiB, sm_{properties.major}{properties.minor}"
    return [
        Row("Card", properties.name, f"{size}, the first of {torch.cuda.device_count()}"),
        Row("Precision", "bf16-mixed" if has_bf16 else "32-true", "of training, by default"),
    ]


def software() -> list[Row]:
    import torch

    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    return [
        Row("Driver", driver_version()),
        Row("torch", torch.__version__, " ".join([build, *torch.cuda.get_arch_list()])),
        Row("Lightning", version("pytorch-lightning")),
        Row("Python", platform.python_version(), platform.platform()),
    ]


def driver_version() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        versions = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return "none found"
    return versions.partition("\n")[0]


def run_tests(logs: Path, deadline: float) -> list[Row]:
    """After a test that kills its process, the rest run in a new one."""
    log = logs / "tests.log"
    record = logs / "tests.jsonl"
    log.unlink(missing_ok=True)
    rows: dict[str, Row] = {}
    waiting = [TESTS]
    while waiting:
        record.write_bytes(b"")
        command = ["-m", "pytest", "-p", "benchmarks.check_gpu", "--tb=short", *waiting]
        problem = run_part("the tests", command, log, deadline, **{RESULTS_VARIABLE: str(record)})
        lines = map(json.loads, record.read_text(encoding="utf-8").splitlines())
        latest = {test: (state, detail) for test, state, detail in lines}
        if not latest:
            return [*rows.values(), Row("The tests", "FAILED", problem or "none was found")]
        for test, (state, detail) in latest.items():
            name = test.partition("::")[2].removeprefix("test_")
            rows[test] = Row(name, "FAILED", problem) if state == "running" else Row(name, state, detail)
        waiting = [test for test in latest if rows[test].result == "NOT RUN"]
        if problem == OUT_OF_TIME or len(waiting) == len(latest):
            break
    if problem and not any(row.is_failure for row in rows.values()):
        return [*rows.values(), Row("The tests", "FAILED", problem)]
    return list(rows.values())


def run_section(section: str, logs: Path, deadline: float) -> Iterator[Row]:
    """A missed target is shown, and is no failure: it depends on the machine."""
    log = logs / f"{section}.log"
    report = logs / f"{section}.json"
    log.unlink(missing_ok=True)
    report.unlink(missing_ok=True)
    command = [*BENCHMARK, f"--only={section}", f"--out={report}"]
    if problem := run_part(f"the benchmark's {section} section", command, log, deadline):
        yield Row(f"Benchmark: {section}", "FAILED", problem)
        return
    for fields in json.loads(report.read_text(encoding="utf-8"))["figures"]:
        figure = Figure(**{key: value for key, value in fields.items() if key != "met"})
        target = f"{'met' if figure.met else 'missed'} {figure.target}" if figure.target else ""
        detail = "; ".join(filter(None, [figure.detail, target]))
        yield Row(figure.what, number(figure.value) + figure.unit, detail)


def run_part(title: str, arguments: list[str], log: Path, deadline: float, **variables: str) -> str:
    """Runs Python, and returns what went wrong, if anything."""
    print(f"Running {title}", file=sys.stderr)
    # A part that is killed cannot remove its own temporary files, which may be gigabytes.
    with log.open("ab") as output, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "TMPDIR": scratch} | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # so that its loader processes can be ended with it
        )
        try:
            status = process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            return OUT_OF_TIME
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    if status < 0:
        return f"crashed: {signal.strsignal(-status)}"
    last_line = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
    return f"exit status {status}: {last_line}" if status else ""


def table(rows: Sequence[Row]) -> str:
    """Markdown."""
    cells = [(row.what, row.result, row.detail.partition("\n")[0][:LONGEST_DETAIL]) for row in rows]
    escaped = [[cell.replace("|", r"\|") for cell in line] for line in cells]
    return tabulate(escaped, ["What", "Result", "Detail"], "github", disable_numparse=True)


# This module is also the tests' pytest plugin. It notes each change at once, as JUnit's file is
# written only at the end and so is lost in a crash.


def pytest_collection_finish(session: Any) -> None:
    for item in session.items:
        _note(item.nodeid, "NOT RUN")


def pytest_runtest_logstart(nodeid: str) -> None:
    _note(nodeid, "running")


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        _note(report.nodeid, "FAILED", crash.message if crash else report.longreprtext)
    elif report.skipped:
        _note(report.nodeid, "FAILED", report.longrepr[2])  # with a card, no test has a reason to skip
    elif report.when == "call":
        _note(report.nodeid, "passed")


def _note(test: str, state: str, detail: str = "") -> None:
    with Path(os.environ[RESULTS_VARIABLE]).open("a", encoding="utf-8") as record:
        print(json.dumps([test, state, detail]), file=record)


if __name__ == "__main__":
    main()
