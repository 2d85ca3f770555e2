"""`resume=`: Hydra takes the run's stored configuration in place of conf/, with the typed keys over it."""

import glob
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from vqa.building import find_class
from vqa.cli.overrides import is_sweep, value_of
from vqa.data.dataset import Dataset
from vqa.errors import VQAError
from vqa.recipes import read_file
from vqa.runs.folder import last_checkpoint, run_folder
from vqa.runs.naming import key_of, other_settings
from vqa.runs.record import RunRecord, read_record

_PATH_KEYS = (
    *("data_dir", "cache_dir", "text_model", "fusion_model"),
    *("backbone.weights", "backbone.file", "model.pretrained"),
)


def choose_config(arguments: list[str]) -> tuple[str, list[str]]:
    """The name of Hydra's primary config, and the arguments that apply to it."""
    resume, run_dir = value_of("resume", arguments), value_of("hydra.run.dir", arguments)
    is_whole_command = str(resume).lower() == "true"
    if is_sweep(arguments) or str(resume).lower() in ("none", "false"):
        return "config", _with_profile_of_source(arguments)
    folder = Path(run_dir or "") if is_whole_command else run_folder(Path(str(resume)).expanduser())
    can_continue = not is_whole_command or (run_dir and last_checkpoint(folder).is_file())
    if not (can_continue and (record := read_record(folder))):
        return "config", _with_profile_of_source(arguments)

    config = _stored_config(record)
    if is_whole_command:  # a limit that stopped the run holds only if it is typed again
        limits = [key for key in ("max_steps", "max_time") if _was_typed(f"trainer.{key}", record)]
        config["trainer"] |= {key: read_file("trainer/default")[key] for key in limits}
    arguments = [argument for argument in arguments if not _is_applied(argument, record)]
    for argument in arguments:
        key = key_of(argument)
        if key == "logger":
            del config["logger"]
        elif key == "trainer":
            del config["trainer"]["devices"], config["trainer"]["strategy"]
        elif key in record.choices:
            raise VQAError(other_settings(folder, [key]))
    config["defaults"] = ["common", {"logger": None}, {"trainer": None}, "_self_"]
    config["hydra"] = {"job": {"name": "train"}, "run": {"dir": _literal(str(folder))}}
    ConfigStore.instance().store("stored", config)
    return "stored", arguments


def _is_applied(argument: str, record: RunRecord) -> bool:
    """Whether the stored configuration already has this group's choice, or this added or deleted key."""
    key, value = key_of(argument), argument.partition("=")[2]
    if key in record.choices:
        return value == (record.choices[key] or "null")
    return argument.startswith(("+", "~")) and argument in record.overrides


def _was_typed(key: str, record: RunRecord) -> bool:
    return key in map(key_of, record.overrides)


def _stored_config(record: RunRecord) -> dict[str, Any]:
    """The run's configuration, with its relative paths leading to the files that it began with."""
    config = _literal(record.config)
    origin = Path(record.provenance.get("directory", "."))
    if origin.resolve() != Path.cwd().resolve():
        dataset = find_class("data set", config["data"], Dataset, trust=True)  # type: ignore[type-abstract]
        keys = [*_PATH_KEYS, *(f"data.{key}" for key in getattr(dataset, "path_keys", ()))]
        for key in keys + ["backbone.name"] * (record.choices.get("backbone") == "any"):
            group, _, name = key.rpartition(".")
            settings = config[group] if group else config
            if name in settings:
                settings[name] = _anchored(settings[name], origin)
    # These two usually come from the environment, and another machine has its own.
    if not _was_typed("cache_dir", record):
        del config["cache_dir"]
    if not _was_typed("data_dir", record) and not Path(config["data_dir"]).expanduser().is_dir():
        config["data_dir"] = read_file("config")["data_dir"]
    return config


def _anchored(value: Any, origin: Path) -> Any:
    """A path or pattern that leads nowhere from `origin` stays relative, as the project may have moved."""
    if isinstance(value, list):
        return [_anchored(item, origin) for item in value]
    if isinstance(value, str) and ((origin / value).exists() or glob.glob(value, root_dir=origin)):  # noqa: PTH207
        return str(origin / value)
    return value


def _literal(value: Any) -> Any:
    """A copy in which OmegaConf finds nothing to interpolate."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return value.replace("${", r"\${") if isinstance(value, str) else value


def _with_profile_of_source(arguments: list[str]) -> list[str]:
    """The weights that `init_from` names fit only the sizes of their own run's profile."""
    source = value_of("init_from", arguments)
    if source is None or "profile" in map(key_of, arguments) or not Path(source).expanduser().is_file():
        return arguments
    record = read_record(run_folder(Path(source).expanduser()))
    return [f"profile={record.choices['profile']}", *arguments] if record else arguments
