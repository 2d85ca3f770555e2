"""One Weights & Biases run for one job."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb

from vqa.errors import VQAError

LOG_IN = "Weights & Biases has no login on this machine. Run `wandb login` or set WANDB_API_KEY"


def logged_in() -> bool:
    """Looks for stored credentials, without a prompt or a request."""
    return wandb.login(prompt=False, verify=False)


@contextmanager
def wandb_run(
    folder: Path,
    *,
    run_id: str,
    name: str,
    group: str | None,
    config: dict[str, Any],
    project: str,
    entity: str | None,
    offline: bool,
) -> Iterator[Any]:
    """Starts the run, or continues the one with this id, and closes it however the job ends.

    Lightning never closes a run, so the next job in the same process would log into this one.
    """
    # WANDB_MODE and `wandb offline` count too.
    mode: Any = "offline" if offline else wandb.setup().settings.mode
    online = mode not in ("offline", "dryrun", "disabled")
    try:
        if online and not logged_in():
            raise VQAError(f"{LOG_IN}, or add logger.offline=true and upload later with `wandb sync`.")
        run = wandb.init(
            dir=folder,
            id=run_id,
            name=name,
            group=group,
            config=config,
            project=project,
            entity=entity,
            mode=mode,
            resume="allow" if online else None,
        )
    except wandb.Error as error:
        raise VQAError(
            f"Weights & Biases could not start a run: {error}\n"
            "Check `wandb login` and the logger's keys, or add logger.offline=true."
        ) from error
    exit_code = 1
    try:
        run.define_metric("trainer/global_step")
        run.define_metric("*", step_metric="trainer/global_step", step_sync=True)
        yield run
        exit_code = 0
    finally:
        run.finish(exit_code=exit_code)
