"""The folder of a Hydra job. A job that is refused must leave an earlier run's files as they are."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import MemoryHandler
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from vqa import cluster
from vqa.runs.folder import locked


class OutputFolder:
    """Holds back `.hydra/` and the log file until `accept` is called."""

    def __init__(self, cfg: DictConfig) -> None:
        self.path = Path(HydraConfig.get().runtime.output_dir)
        self.is_accepted = False
        self._cfg = cfg
        self._log = MemoryHandler(capacity=1)  # keeps the lines until it has a target

    def accept(self) -> None:
        if self.is_accepted or not cluster.is_first_rank():
            return
        self.is_accepted = True
        hydra = HydraConfig.get()
        files = {
            "config": self._cfg,
            "hydra": OmegaConf.create({"hydra": hydra}),
            "overrides": hydra.overrides.task,
        }
        (self.path / ".hydra").mkdir(exist_ok=True)
        for name, contents in files.items():
            (self.path / ".hydra" / f"{name}.yaml").write_text(OmegaConf.to_yaml(contents), encoding="utf-8")
        self._log.setTarget(logging.FileHandler(self.path / f"{hydra.job.name}.log", encoding="utf-8"))
        self._log.flush()

    @contextmanager
    def in_use(self) -> Iterator["OutputFolder"]:
        """A sweep's job waits for a folder that is in use, and a single run is refused."""
        with ExitStack() as stack:
            logging.root.addHandler(self._log)
            stack.callback(lambda: self._log.target.close() if self._log.target else None)
            stack.callback(logging.root.removeHandler, self._log)
            if cluster.is_first_rank():
                stack.enter_context(locked(self.path, wait=HydraConfig.get().mode == RunMode.MULTIRUN))
            yield self
