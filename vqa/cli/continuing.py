"""The arguments that continue an earlier run or sweep with the settings that it was started with."""

from contextlib import suppress
from pathlib import Path

import yaml

from vqa import cluster
from vqa.cli.overrides import fixed_overrides, quote, value_of
from vqa.errors import VQAError
from vqa.migrations.settings import FIRST_PROFILE
from vqa.runs import naming
from vqa.runs.record import read_record


def with_earlier_settings(arguments: list[str]) -> list[str]:
    arguments = _continued(arguments)
    source = value_of("init_from", arguments)  # its weights fit only the sizes of its own profile
    if source is None or not (checkpoint := Path(source).expanduser()).is_file():
        return arguments
    return _with_profile(_profile_of_run(checkpoint.parent.parent), arguments)


def _continued(arguments: list[str]) -> list[str]:
    resume = value_of("resume", arguments)
    is_preset = resume is None and any(_key(argument) == "experiment" for argument in arguments)
    if is_preset or {"-m", "--multirun"} & set(arguments):  # a preset may be a sweep without the flag
        return _with_profile(_profile_of_sweep(arguments), arguments)
    if resume not in (None, "True", "False", "None"):
        path = Path(str(resume)).expanduser()
        folder = path if path.is_dir() else path.parent.parent
        if not path.exists():
            return arguments
        return _with_profile(_profile_of_run(folder), _with_stored_overrides(folder, arguments))
    run_dir = value_of("hydra.run.dir", arguments)
    if run_dir and (resume == "True" or cluster.is_requeued()):
        return _with_profile(_profile_of_run(Path(run_dir)), arguments)
    return arguments


def _with_stored_overrides(folder: Path, arguments: list[str]) -> list[str]:
    """`resume=RUN` alone continues in that folder, with the overrides that the run was started with."""
    stored = folder / ".hydra" / "overrides.yaml"
    if not stored.is_file():
        return arguments
    given = {_key(argument) for argument in arguments}
    earlier = [
        *yaml.safe_load(stored.read_text(encoding="utf-8")),
        f"hydra.run.dir={quote(str(folder))}",
        "hydra.mode=RUN",
    ]
    return [override for override in earlier if _key(override) not in given] + arguments


def _profile_of_run(folder: Path) -> str | None:
    record = read_record(folder)
    return record.choices.get("profile", FIRST_PROFILE) if record else None


def _profile_of_sweep(arguments: list[str]) -> str | None:
    """A sweep from before the profiles must find its jobs, and its new seeds must match the old ones."""
    folder = value_of("hydra.sweep.dir", arguments)
    folder = folder or f"multirun/{naming.sweep_name(fixed_overrides(arguments))}"
    for job in Path(folder).glob("*/"):
        with suppress(VQAError):  # a damaged record fails its own job alone
            if (record := read_record(job)) and "profile" not in record.choices:
                return FIRST_PROFILE
    return None


def _with_profile(profile: str | None, arguments: list[str]) -> list[str]:
    is_given = any(_key(argument) == "profile" for argument in arguments)
    return arguments if profile is None or is_given else [f"profile={profile}", *arguments]


def _key(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]
