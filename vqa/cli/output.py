"""The folder of a Hydra job. A job that is refused must leave an earlier run's files as they are."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from vqa import cluster
from vqa.runs.folder import locked


class OutputFolder:
    """Holds back Hydra's own files, `.hydra/` and the log, until `accept` is called."""

    def __init__(self, cfg: DictConfig) -> None:
        self.path = Path(HydraConfig.get().runtime.output_dir)
        self.is_accepted = False
        self._cfg = cfg
        self._log_files = [h for h in logging.root.handlers if getattr(h, "delay", False)]
        self._held = BufferingHandler(capacity=10_000)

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
        logging.root.removeHandler(self._held)
        for handler in self._log_files:
            logging.root.addHandler(handler)
            for record in self._held.buffer:
                handler.handle(record)

    @contextmanager
    def in_use(self) -> Iterator["OutputFolder"]:
        """A sweep's job waits for a folder that is in use, and a single run is refused."""
        with ExitStack() as stack:
            for handler in self._log_files:
                logging.root.removeHandler(handler)
                stack.callback(handler.close)
                stack.callback(logging.root.removeHandler, handler)
            logging.root.addHandler(self._held)
            stack.callback(logging.root.removeHandler, self._held)
            if cluster.is_first_rank():
                stack.enter_context(locked(self.path, wait=HydraConfig.get().mode == RunMode.MULTIRUN))
            yield self
