"""One Weights & Biases run for one job."""

import logging
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb

from vqa.errors import VQAError

log = logging.getLogger(__name__)

FINISH_TIMEOUT = 120  # seconds; by default the client waits for ever, and the job holds its GPU
PRIVATE_SETTINGS = {
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "x_disable_meta": True,
    "x_save_requirements": False,  # an editable install is listed by its folder
}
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
    private: bool = False,
) -> Iterator[Any]:
    """Starts the run, or continues the one with this id, and closes it however the job ends.

    A `private` run sends neither its console output nor its command line, folders and git remote.
    If the run with this id was deleted on the site, the one that is given has a new `id`.
    Lightning never closes a run, so the next job in the same process would log into this one.
    """
    # WANDB_MODE and `wandb offline` count too.
    users = wandb.setup().settings
    mode: Any = "offline" if offline else users.mode
    online = mode not in ("offline", "dryrun", "disabled")
    try:
        if online and not logged_in():
            raise VQAError(f"{LOG_IN}, or add logger.offline=true and upload later with `wandb sync`.")
        run = _start(
            run_id,
            dir=folder,
            name=name,
            group=group,
            config=config,
            project=project,
            entity=entity,
            mode=mode,
            resume="allow" if online else None,
            settings={
                "finish_timeout": users.finish_timeout or FINISH_TIMEOUT,
                "finish_timeout_raises": True,
                **(PRIVATE_SETTINGS if private else {}),
            },
        )
    except wandb.Error as error:
        raise VQAError(
            f"Weights & Biases could not start a run: {error}\n"
            "Mend that, or add logger.offline=true and upload later with `wandb sync`."
        ) from error
    exit_code = 1
    try:
        run.define_metric("trainer/global_step")
        run.define_metric("*", step_metric="trainer/global_step", step_sync=True)
        yield run
        exit_code = 0
    finally:
        _finish(run, exit_code)


def _start(run_id: str, **options: Any) -> Any:
    try:
        return wandb.init(id=run_id, **options)
    except wandb.Error as error:
        if "previously created and deleted" not in str(error):  # the site gives no other sign
            raise
    new_id = secrets.token_hex(6)
    log.warning("The run %s was deleted on Weights & Biases, so this job goes on as %s.", run_id, new_id)
    return wandb.init(id=new_id, **options)


def _finish(run: Any, exit_code: int) -> None:
    folder = Path(run.settings.sync_dir).absolute()
    try:
        run.finish(exit_code=exit_code)
    except TimeoutError:
        command = shlex.join(["wandb", "sync", str(folder)])
        log.warning("Weights & Biases did not take all of the run in time. Upload it later with: %s", command)
