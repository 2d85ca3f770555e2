"""What the Hydra commands share: where the configs are, how they start and how they fail."""

import argparse
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
import platformdirs
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from vqa.cli.overrides import as_hydra_overrides
from vqa.errors import VQAError

T = TypeVar("T")

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_DIR = (
    _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
)  # wheel, checkout


def run_hydra(
    task: Callable[[DictConfig], Any], config_name: str, adjust: Callable[[list[str]], list[str]] = list
) -> None:
    """Runs `task` as `@hydra.main` would. `adjust` may change the arguments first."""
    typed = sys.argv
    folders = [CONFIG_DIR, *_add_user_folder(typed[1:])]
    backbones = [path.stem for folder in folders for path in folder.glob("backbone/*.yaml")]
    arguments = adjust(as_hydra_overrides(typed[1:], backbones))
    sys.argv = [typed[0], *_overrides_together(arguments)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, where it would print a traceback and exit
    refusals: list[VQAError] = []

    @functools.wraps(task)
    def job(cfg: DictConfig) -> Any:
        try:
            return task(cfg)
        except VQAError as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise
            refusals.append(error)  # raised below, or Hydra would put every override before the message

    try:
        hydra.main(str(CONFIG_DIR), config_name, version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise VQAError(_explain(error)) from None
    finally:
        sys.argv = typed
    if refusals:
        raise refusals[0]


def settings_from(cfg: DictConfig, schema: type[T]) -> T:
    """The config's values for a dataclass's fields, checked against their types."""
    try:
        values = {
            field.name: _plain(cfg[field.name]) for field in fields(cast(Any, schema)) if field.name in cfg
        }
        scalars = {key: value for key, value in values.items() if not isinstance(value, dict)}
        checked = cast(DictConfig, OmegaConf.merge(OmegaConf.structured(schema), scalars))
    except OmegaConfBaseException as error:
        raise VQAError(_explain(error)) from None
    return schema(**values | {key: checked[key] for key in scalars})


def _plain(value: Any) -> Any:
    return (
        OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        if OmegaConf.is_config(value)
        else value
    )


def run_folder() -> Path:
    return Path(HydraConfig.get().runtime.output_dir)


def _add_user_folder(arguments: list[str]) -> list[Path]:
    """Python files in the `--config-dir` folder can be named by a `_target_`, in launched jobs too."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    folder = parser.parse_known_args([a for a in arguments if a != "-c"])[0].config_dir
    if folder is None:
        return []
    if not folder.is_dir():
        raise VQAError(f"--config-dir {folder} is not a folder.")
    sys.path.append(str(folder.resolve()))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), sys.path[-1]]))
    return [folder]


def _overrides_together(arguments: list[str]) -> list[str]:
    """Hydra refuses overrides that lie on both sides of a flag."""
    overrides = [argument for argument in arguments if re.match(r"[+~]|[\w./@]+=", argument)]
    return [*overrides, *(argument for argument in arguments if argument not in overrides)]


def _explain(error: Exception) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"There is no {group}={name}. Choose from: {', '.join(error.options)}."
    if unknown := re.match(r"Could not override '([^']+)'", text):
        return f"Unknown key {unknown[1]!r}. Put --cfg job in its place to list the keys."
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key}: {text.splitlines()[0]}" if error.full_key else text.splitlines()[0]
    cause = f": {str(error.__cause__).splitlines()[0]}" if str(error.__cause__ or "") else ""
    return text.split("\n\n")[0].strip() + cause


def _run_name(now: str) -> str:
    """A requeued Slurm job must find its folder again, so there the name holds no time."""
    if "SLURM_JOB_ID" not in os.environ:
        return now
    name = f"slurm-{os.environ['SLURM_JOB_ID']}/{hashlib.sha256(repr(sys.argv).encode()).hexdigest()[:8]}"
    requeued, ranks = (
        os.environ.get("SLURM_RESTART_COUNT", "0") != "0",
        os.environ.get("SLURM_STEP_NUM_TASKS", "1"),
    )
    typed_again = (
        not requeued and ranks == "1" and "RANK" not in os.environ and Path("outputs", name).exists()
    )
    return now if typed_again else name  # as in an interactive allocation, where the first run must stay


OmegaConf.register_new_resolver("user_cache", lambda: platformdirs.user_cache_dir("vqa"), replace=True)
OmegaConf.register_new_resolver("run_name", _run_name, replace=True)
