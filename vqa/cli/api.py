"""`vqa.train` and `vqa.evaluate`: the commands as functions."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from vqa.cli import evaluate as evaluate_command
from vqa.cli import train as train_command
from vqa.cli.overrides import is_sweep, quote
from vqa.data.tables.frames import is_frame, store_frame
from vqa.errors import VQAError
from vqa.recipes import choices, own_hydra


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    checkpoint: Path  # the best one
    metrics: dict[str, Any]  # as metrics.json has them: the validation scores are under "val"


def train(*overrides: str, output_dir: str | PathLike[str] | None = None, **keys: Any) -> TrainResult:
    """Does what `train.py` does with these arguments, for one job. A refusal raises `VQAError`.

    Args:
        *overrides: As on the command line, such as "model=san" or "optim.lr=1e-3".
        output_dir: The run's folder; by default a new one under `outputs/`.
        **keys: Top-level keys with Python values, such as `seed=1`. `data` may be a data module.
    """
    with _own_hydra():
        folder = train_command.run(_arguments(overrides, output_dir, keys))
    return TrainResult(*_outputs(folder))


def evaluate(
    checkpoint: str | PathLike[str] | None = None,
    *overrides: str,
    output_dir: str | PathLike[str] | None = None,
    **keys: Any,
) -> dict[str, Any]:
    """Does what `evaluate.py` does, and returns the split's scores. The arguments are as for `train`."""
    with _own_hydra():
        folder = evaluate_command.run(_arguments(overrides, output_dir, {"checkpoint": checkpoint, **keys}))
    (scores,) = _outputs(folder)[2].values()
    return scores


def _outputs(folder: Path | None) -> tuple[Path, Path, dict[str, Any]]:
    if folder is None:
        raise VQAError("These arguments only print something. Give them to the command instead.")
    return folder, folder / "checkpoints" / "best.ckpt", json.loads((folder / "metrics.json").read_bytes())


def _arguments(overrides: tuple[str, ...], output_dir: Any, keys: dict[str, Any]) -> list[str]:
    if is_sweep(overrides):
        raise VQAError("From Python, one call is one job. Loop over the settings, or sweep with the command.")
    if output_dir is not None:
        keys = keys | {"hydra.run.dir": Path(output_dir)}
    if (module := getattr(keys.get("data"), "given_keys", None)) is None:
        return [*overrides, *_as_overrides(keys), "hydra.mode=RUN"]
    if module["data"] not in choices("data"):
        raise VQAError("data= takes a built-in data module. For a Dataset of yours, give its conf/data file.")
    keys = {key: value for key, value in keys.items() if key != "data"}
    typed = {override.lstrip("+").partition("=")[0] for override in overrides} | keys.keys()
    given = {key: value for key, value in module.items() if value is not None and key not in typed}
    return [*_as_overrides(given), *overrides, *_as_overrides(keys), "hydra.mode=RUN"]


def _as_overrides(keys: Mapping[str, Any]) -> Iterator[str]:
    for key, value in keys.items():
        if isinstance(value, Mapping) and key.startswith("data.") and not is_frame(value):
            yield from _as_overrides({f"{key}.{name}": item for name, item in value.items()})
        else:
            yield f"{key}={_as_typed(value, quotes_text=False)}"


def _as_typed(value: Any, quotes_text: bool) -> str:
    if is_frame(value):
        value = store_frame(value)
    if isinstance(value, PathLike):
        return quote(str(Path(value).expanduser()))
    if isinstance(value, list | tuple):
        return f"[{','.join(_as_typed(item, quotes_text=True) for item in value)}]"
    if isinstance(value, str) and quotes_text:
        return quote(value)
    return "null" if value is None else str(value)


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra keeps global state and takes over logging. The caller gets both back as they were."""
    handlers = logging.root.handlers[:]
    level = logging.root.level
    try:
        with own_hydra():
            yield
    finally:
        logging.root.handlers[:] = handlers
        logging.root.setLevel(level)
