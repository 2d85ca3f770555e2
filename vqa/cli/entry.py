"""What the Hydra commands share: where the configs are, how they start and fail, and their folders' names."""

import argparse
import functools
import gc
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from vqa.cli.overrides import as_hydra_overrides, fixed_overrides, is_override
from vqa.errors import VQAError
from vqa.recipes import CONFIG_DIR
from vqa.runs import naming
from vqa.runs.folder import jobs_like, new_run_name

_claimed: list[str] = []  # this command's folder, as Hydra may ask for its name more than once


def run_hydra(
    task: Callable[[DictConfig], Any],
    arguments: list[str],
    choose_config: Callable[[list[str]], tuple[str, list[str]]],
) -> Path | None:
    """Runs `task` as `@hydra.main` would, and returns the folder that it returns, or else the job's.

    `choose_config` gives the name of the primary config for the arguments, and may change them.
    """
    folders = [CONFIG_DIR, *_add_user_folder(arguments)]
    backbones = [path.stem for folder in folders for path in folder.glob("backbone/*.yaml")]
    config_name, arguments = choose_config(as_hydra_overrides(arguments, backbones))
    outputs: list[Path] = []
    refusals: list[VQAError] = []

    @functools.wraps(task)
    def job(cfg: DictConfig) -> Any:
        outputs.append(Path(HydraConfig.get().runtime.output_dir))
        try:
            returned = task(cfg)
        except VQAError as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise
            refusals.append(error)  # raised below, or Hydra would put every override before the message
            return None
        if isinstance(returned, Path):
            outputs.append(returned)
        return returned

    typed = sys.argv
    sys.argv = [typed[0], *_overrides_together(arguments)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, where it would print a traceback and exit
    _claimed.clear()
    try:
        hydra.main(str(CONFIG_DIR), config_name, version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise VQAError(_explain(error)) from None
    finally:
        sys.argv = typed
    if refusals:
        raise refusals[0]
    return outputs[-1] if outputs else None


@contextmanager
def importing_torch() -> Iterator[None]:
    """Keeps the garbage collector off the libraries' million objects, which live as long as the process.

    Searching them again and again would take two seconds of every start.
    """
    if "torch" in sys.modules or not gc.isenabled():  # a program that uses it has garbage of its own
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def plain_values(cfg: DictConfig) -> dict[str, Any]:
    try:
        return cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise VQAError(_explain(error)) from None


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
    overrides = list(filter(is_override, arguments))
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


def _run_name(*, _root_: DictConfig) -> str:
    if not _claimed:
        _claimed.append(new_run_name(_resolved(_root_)))
    return _claimed[0]


def _sweep_name(*, _root_: DictConfig) -> str:
    # Hydra hands the launching process's cache to each job, which no longer knows what was swept.
    cache = OmegaConf.get_cache(_root_)["sweep_name"]
    if not cache:
        cache[()] = naming.sweep_name(fixed_overrides(_task_overrides(_root_)))
    return cache[()]


def _job_name(*, _root_: DictConfig) -> str:
    """The folder of the sweep's job that has this configuration, whatever it is called, or a new name."""
    # `data_dir` usually comes from the environment, and other data is another job.
    unresolved = _own_keys(_root_, resolve=False) | {"data_dir": _root_.get("data_dir")}
    name = naming.job_name(_task_overrides(_root_), unresolved)
    sweep = Path(_root_.hydra.sweep.dir)
    if (sweep / name).exists() or not (config := _resolved(_root_)):
        return name
    return next((folder.name for folder, _ in jobs_like(config, sweep.glob("*/"))), name)


def _resolved(root: DictConfig) -> dict[str, Any] | None:
    """None if a key refers to the folder that is being named."""
    try:
        return _own_keys(root, resolve=True)
    except OmegaConfBaseException:
        return None


def _own_keys(root: DictConfig, resolve: bool) -> dict[str, Any]:
    keys = OmegaConf.masked_copy(root, [str(key) for key in root if key != "hydra"])
    return cast(dict[str, Any], OmegaConf.to_container(keys, resolve=resolve))


def _task_overrides(root: DictConfig) -> list[str]:
    return cast(list[str], OmegaConf.to_container(root.hydra.overrides.task, resolve=False))


OmegaConf.register_new_resolver("run_name", _run_name, replace=True)
OmegaConf.register_new_resolver("sweep_name", _sweep_name, replace=True)
OmegaConf.register_new_resolver("job_name", _job_name, replace=True)
