"""Official scores from Lightning's validation loop."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from vqa.datamodules import VQADataModule
from vqa.evaluation.outputs import write_outputs
from vqa.evaluation.predictions import Prediction
from vqa.evaluation.scores import score
from vqa.models.base import Reply
from vqa.training.trainer import from_all_ranks


class Scorer(Callback):
    """Scores every validation pass, each question once. Given a folder, it writes the outputs there."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.accuracy: float | None = None  # of the last pass, on every rank
        self._replies: list[Reply] = []

    def on_validation_batch_end(self, trainer: Trainer, model: Any, outputs: Any, *_: Any) -> None:
        self._replies += outputs

    def on_validation_epoch_end(self, trainer: Trainer, model: Any) -> None:
        replies, self._replies = from_all_ranks(trainer, self._replies), []
        summary = self._summary(trainer, model, replies) if trainer.is_global_zero else {}
        self.accuracy = trainer.strategy.broadcast(summary.get("accuracy"))
        if summary and not trainer.sanity_checking:
            numbers = {f"val/{name}": value for name, value in _flattened(summary)}
            for logger in trainer.loggers:
                logger.log_metrics(numbers | {"epoch": trainer.current_epoch}, step=trainer.global_step)
            if self.accuracy is not None:
                trainer.progress_bar_metrics["val"] = self.accuracy

    def _summary(self, trainer: Trainer, model: Any, replies: list[Reply]) -> dict[str, Any]:
        data: VQADataModule = trainer.datamodule  # type: ignore[attr-defined]
        examples, by_row = data.examples(data.scored), {reply.row: reply for reply in replies}
        choosing = data.dataset.task == "multiple_choice"
        predictions = []
        for row, example in enumerate(examples):
            reply = by_row.get(row)
            if reply is None:  # its picture was skipped, and it counts as wrong
                predictions.append(Prediction(example.question_id, None))
                continue
            choice = reply.multiple_choice
            answer, confidence = choice if choosing and choice else reply.open_ended
            free, chosen = (reply.open_ended[0], choice[0]) if choice else (None, None)
            predictions.append(Prediction(example.question_id, answer, free, chosen, confidence))
        seen, classes = model.vocabulary.seen, model.vocabulary.class_keys
        if self.folder is None:
            return score(data.dataset, examples, predictions, seen, classes).summary
        notes = {}
        if data.grids is not None and data.grids.skipped:
            notes = {
                "skipped_images": len(data.grids.skipped),
                "skipped_questions": len(examples) - len(by_row),
            }
        return write_outputs(
            self.folder, data.dataset, data.scored, examples, predictions, seen, classes, notes
        )


def _flattened(summary: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in summary.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}/{group}", row["accuracy"]) for group, row in value.items())
        elif isinstance(value, float):
            yield name, value
