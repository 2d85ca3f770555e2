"""The contract that every model keeps, and the Lightning hooks that are built on it."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn

from vqa.batching.batch import Batch, hash_to_id
from vqa.batching.collation import Collator
from vqa.batching.inputs import Input, TailInput
from vqa.batching.parsed import NONE
from vqa.batching.vocabulary import Vocabulary
from vqa.checkpoint import ModelConfig, Parts, write_checkpoint
from vqa.confidence.assessor import Assessor
from vqa.datamodules.base import BaseDataModule, LoaderConfig
from vqa.errors import VQAError
from vqa.features.precision import arithmetic
from vqa.features.tuning import Tail
from vqa.metrics.answers import answer_key
from vqa.models import construction
from vqa.models.optimization import TrainingConfig
from vqa.models.training_log import TrainingLog, diverged, log_numbers
from vqa.result import Answer, Result
from vqa.text import tokenize

MOST_EVIDENCE = 5
EXAMPLE_WIDTHS = (512, 384)  # for a model without data: VGG-16's channels, and MiniLM's width

Lesson = tuple[Batch, str]  # questions about one picture, with their answers, and that picture's name


class Model(LightningModule):
    """Anything that answers in text. It is built as `Model(config, **keys)`, with the keys of its YAML file.

    A subclass implements `loss` and `answer`, and overrides what else it needs of the contract.
    """

    default_parts: ClassVar[dict[str, Any]] = {}  # the config groups that it takes; see `from_datamodule`
    default_backbone = "resnet50"
    training_config = TrainingConfig()  # the class's defaults; a run sets its own
    can_learn = False  # whether it implements `teach` and `forget`
    zero_shot_keys: ClassVar[dict[str, Any]] = {}  # its keys for `trainer.max_epochs=0`, if it allows that

    def __init__(self, config: ModelConfig | None = None) -> None:
        super().__init__()
        self.config = config or self._example_config()
        self.vocabulary = self.config.vocabulary
        self.assessor = Assessor()  # a run fits its best checkpoint's, once training has ended
        self.backbone_tail: Tail | None = None  # what `backbone.tune` trains; `construction` adds it
        self._training_log = TrainingLog()
        self._answers: list[tuple[int, Answer]] = []
        self._ready_at_step: int | None = None

    # The contract

    @classmethod
    def inputs(cls, parts: Parts) -> list[Input]:
        """What it needs in `batch.inputs`, given its settings. `parts["model"]` has its own keys."""
        return []

    @classmethod
    def backbone_keys(cls, parts: Parts, asked: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of `backbone.*` for a new model, given those that were asked for, if any."""
        return dict(asked) or {"name": cls.default_backbone}

    def initialize(self, train: Collator) -> None:
        """Takes what it needs of the training split, before the first step."""

    def trainable(self, train: Collator) -> np.ndarray:
        """[questions]: which of the training split add to the loss."""
        return train.split.label != NONE

    def loss(self, batch: Batch) -> Tensor:
        """[Q]: each question's loss."""
        raise NotImplementedError

    def answer(self, batch: Batch, explain: bool = False, top: int = 1) -> list[Answer]:
        """Each question's `top` answers and choices. It is called without gradients, in float32."""
        raise NotImplementedError

    def picture_vectors(self, batch: Batch) -> Tensor | None:
        """[Q, D], near each other for pictures of one kind; None if it does not look. For the warnings."""
        regions = batch.inputs.get("grids")
        return None if regions is None else regions.mean(regions.values.float())[regions.index]

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """The parameters that take `optim.question_lr` ("question") or `optim.embedding_lr` ("embedding")."""
        return {}

    def after_backward(self) -> None:
        """Called once an optimiser step, when its gradients are ready and the weights still unchanged."""

    def before_scoring(self, train: Iterable[Batch]) -> None:
        """Called in evaluation mode when the weights have changed, with this rank's training batches."""

    def after_loading(self) -> None:
        """Raises a `ValueError` if a checkpoint's tensors contradict each other or its header."""

    def check_training(self, trainer: Trainer, loader: LoaderConfig) -> None:
        """Raises a `VQAError` if it cannot be trained in this way."""

    def statistics(self) -> dict[str, Tensor]:
        """Numbers to log beside the loss."""
        return {}

    def rows_by_text(self) -> dict[str, str]:
        """The parameters that have a row for each of the "words" or "answers", for `init_from`."""
        return {}

    def teach(self, lessons: Iterable[Lesson], inputs: Mapping[str, Input]) -> int:
        """Stores all of the examples or, if one is bad, none. Returns how many were stored."""
        raise NotImplementedError

    def forget(self, answer: str | None, question: str | None, image: int | str | None) -> int:
        """Removes the taught examples that match. `image` is a picture's id or its name."""
        raise NotImplementedError

    def state_without_example_text(self) -> dict[str, Any]:
        """The entries of `state_dict` that hold questions or pictures' names, with those left out."""
        return {}

    @property
    def possible_answers(self) -> Collection[str] | None:
        """All that its classifier can give, for the `coverage` score. None if it writes free text."""
        return None

    @property
    def groups_by_image(self) -> bool:
        return any(item.groups_by_image for item in self.inputs(self.config.parts))

    @property
    def has_weights(self) -> bool:
        """A model without any is only initialised, and skips `fit`."""
        return any(parameter.requires_grad for parameter in self.parameters())

    # Making, saving and asking

    @classmethod
    def from_datamodule(cls, data: BaseDataModule, **keys: Any) -> Self:
        """A new model for this data set, whose missing features are extracted first.

        Args:
            **keys: Any of the model's own arguments; `answers`, `targets`, `seed` and `compile`; `optim`
                and `regularization`, with the keys to change; and for each part a class, or the keys to
                change, or both, as in `encoder={"_target_": LSTMEncoder, "hidden": 256}`.
        """
        parts, training = construction.read_keys(cls, keys)
        construction.open_for(cls, parts, data)
        data.prepare_splits(data.fit_splits)
        return construction.build_for(cls, parts, training, data)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | PathLike[str], map_location: Any = "cpu", trust: bool = False
    ) -> Self:
        """In evaluation mode. `trust` lets it name classes from outside the project, and so run code."""
        return construction.load(cls, Path(checkpoint_path).expanduser(), trust).to(map_location)

    def contents(self) -> dict[str, Any]:
        """The model alone, without the state of its training, as a checkpoint holds it."""
        return {
            "vqa": self.config.header(),
            "state_dict": self.state_dict(),
            "assessor": self.assessor.state(),
        }

    def save(self, path: Path) -> None:
        write_checkpoint(self.contents(), path)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["vqa"] = self.config.header()

    def with_grids(self, batch: Batch) -> Batch:
        """The batch as the contract's methods get it: any tuned blocks have run, once for each image."""
        given = batch.inputs.get("grids")
        if not isinstance(given, TailInput):
            return batch
        assert self.backbone_tail is not None and self.config.backbone is not None
        # Outside training they compute as the frozen ones do, whatever the precision of the Trainer.
        with nullcontext() if self.training else arithmetic(self.device, self.config.backbone["precision"]):
            values = self.backbone_tail(given.cached.values)
        grids = replace(given.cached, values=values, shape=self.backbone_tail.shape)
        return replace(batch, inputs=batch.inputs | {"grids": grids})

    def explain(
        self, batch: Batch, top: int = 5, use_choices: bool = True, risk: float | None = None
    ) -> list[Result]:
        """The answers with their reasons, for people to read."""
        pairs = zip(batch.texts, self._answer_with_warnings(batch, explain=True, top=top), strict=True)
        return [self._result(question, answer, use_choices, risk) for question, answer in pairs]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """In float32, so that an answer does not depend on the precision of training."""
        was_training = self.training
        if was_training:
            self.eval()
        try:
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                yield
        finally:
            if was_training:
                self.train()

    def _answer_with_warnings(self, batch: Batch, explain: bool = False, top: int = 1) -> list[Answer]:
        with self.evaluating():
            batch = self.with_grids(batch)
            answers = self.answer(batch, explain=explain, top=top)
            if novelty := self.assessor.novelty:
                found = novelty.warnings(batch.questions, self.picture_vectors(batch))
                for answer, warnings in zip(answers, found, strict=True):
                    answer.warnings += warnings
        return answers

    def _result(self, question: str, answer: Answer, use_choices: bool, risk: float | None) -> Result:
        ranked = answer.choices if use_choices and answer.choices else answer.top
        rule = self.vocabulary.scoring
        key = answer_key(ranked[0][0], rule)
        evidence = [item for item in answer.evidence if answer_key(item.answer, rule) == key]
        return Result(
            answer=ranked[0][0],
            top=ranked,
            attention=np.zeros((0, 0, 0), np.float32) if answer.attention is None else answer.attention,
            words=tokenize(question) or ["?"],
            word_attention=answer.word_attention,
            unknown_words=answer.unknown_words,
            evidence=evidence[:MOST_EVIDENCE],
            boxes=answer.boxes,
            **asdict(self.assessor.assess(answer, use_choices, risk)),
        )

    def _example_config(self) -> ModelConfig:
        parts, _ = construction.read_keys(type(self), {})
        channels, text_width = EXAMPLE_WIDTHS
        return ModelConfig(parts, Vocabulary.example(), channels, text_model={"width": text_width})

    # A training step, in the order of its hooks

    def setup(self, stage: str) -> None:
        if not isinstance(getattr(self.trainer, "datamodule", None), BaseDataModule):
            raise VQAError("Give the Trainer the data module itself, as in trainer.fit(model, data).")
        if stage == "fit":
            self.check_training(self.trainer, self._data.loader_config)

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        if not self.has_weights:
            return None
        # Lightning neither unscales nor clips the gradients of a fused optimiser.
        has_scaler = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        fused = self.device.type in ("cpu", "cuda") and not (has_scaler or self.trainer.gradient_clip_val)
        groups = self.parameter_groups()
        if self.backbone_tail is not None:
            groups = groups | {"backbone": list(self.backbone_tail.parameters())}
        return self.training_config.optim.optimizer(self.parameters(), groups, fused)

    def on_train_start(self) -> None:
        self._ready_at_step = None
        self._training_log.restart_clock()
        # A resumed optimiser comes with its old settings, and the ones that were asked for now must win.
        if fresh := self.configure_optimizers():
            groups = self.trainer.optimizers[0].param_groups
            for group, wanted in zip(groups, fresh.param_groups, strict=True):
                group.update(wanted)

    def on_train_epoch_start(self) -> None:
        self._training_log.restart_clock()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.config.epoch = self.current_epoch + 1
        # Dropout follows from the step, so a resumed run needs no saved random state.
        seed = self._step_seed("dropout", self.global_rank, batch_idx)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        if not self.trainer.optimizers[0].param_groups:
            return None
        losses = self.loss(self.with_grids(batch))[: batch.slice.real]
        # DDP averages the ranks' gradients; this scale makes that the mean over the step's real questions.
        return losses.sum() * (self.trainer.world_size / batch.slice.total)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        optim = self.training_config.optim
        steps_per_epoch = math.ceil(self.trainer.num_training_batches / self.trainer.accumulate_grad_batches)
        limits = (self.trainer.max_steps, (self.trainer.max_epochs or -1) * steps_per_epoch)
        steps = min((limit for limit in limits if limit > 0), default=math.inf)
        factor = optim.rate_factor(self.global_step, steps_per_epoch, steps)
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        optim.clip_gradients(parameters)
        seeds = self._step_seed("noise"), self._step_seed("noise", ahead=1)  # alike on all ranks
        optim.add_gradient_noise(parameters, self.global_step, *seeds)
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            self.after_backward()

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if outputs:
            self._training_log.add(
                self.trainer, batch_idx, outputs["loss"], batch.slice.total, self.statistics
            )

    def on_train_epoch_end(self) -> None:
        self.make_ready()

    def make_ready(self) -> None:
        """Runs `before_scoring`, unless the weights are as they were the last time."""
        if self._ready_at_step != self.global_step:
            self._ready_at_step = self.global_step
            with self.evaluating():
                self.before_scoring(_Mapped(self.with_grids, self._data.in_order("train")))

    def _step_seed(self, *purpose: object, ahead: int = 0) -> int:
        text = repr((self.training_config.seed, self.global_step + ahead, purpose))
        return hash_to_id(text)

    # Scoring

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.make_ready()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        answers = self._answer_with_warnings(batch)
        self._answers += zip(batch.slice.rows[: batch.slice.real].tolist(), answers, strict=False)

    def on_validation_epoch_end(self) -> None:
        self._score("val", self._data.validation_split)
        self._training_log.restart_clock()

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        self._score("test", "test")

    def predict_step(self, batch: Batch, batch_idx: int) -> list[dict[str, Any]]:
        """Each test question's `Result` as a dictionary, because Lightning refuses a frozen dataclass."""
        results = self.explain(batch, use_choices=self._data.dataset.task == "multiple_choice")
        return [asdict(result) for result in results[: batch.slice.real]]

    def _score(self, prefix: str, split: str) -> None:
        """Logs the data set's official scores as PREFIX/accuracy and so on, with each question once."""
        trainer = self.trainer
        answers = self.gathered_answers()
        self._answers = []
        is_fitting = trainer.state.fn == "fit"
        if is_fitting and any(math.isnan(answer.top[0][1]) for answer in answers.values()):
            raise diverged(trainer)
        summary = {}
        if trainer.is_global_zero:
            summary = self._data.score(split, answers, self.possible_answers, self.assessor)
        numbers = {
            f"{prefix}/{name}": value for name, value in _flattened(trainer.strategy.broadcast(summary))
        }
        if not numbers or trainer.sanity_checking:
            return
        self.log_dict(numbers, logger=not is_fitting)  # for callbacks, and for what `validate` returns
        if is_fitting:
            log_numbers(trainer, numbers)
            trainer.progress_bar_metrics[prefix] = numbers[f"{prefix}/accuracy"]

    def gathered_answers(self) -> dict[int, Answer]:
        """This pass's answers by row, on every rank."""
        return dict(self.from_all_ranks(self._answers))

    def from_all_ranks(self, items: list[Any]) -> list[Any]:
        """Every rank's items, on every rank."""
        if self._trainer is None or self.trainer.world_size == 1:
            return items
        gathered: list[Any] = [None] * self.trainer.world_size
        torch.distributed.all_gather_object(gathered, items)
        return [item for part in gathered for item in part]

    @property
    def _data(self) -> BaseDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]


@dataclass
class _Mapped:
    """`map`, for any number of passes."""

    change: Callable[[Batch], Batch]
    batches: Iterable[Batch]

    def __iter__(self) -> Iterator[Batch]:
        return map(self.change, self.batches)


def _flattened(summary: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in summary.items():
        if name.startswith("by_"):
            yield from ((f"{name}/{group}", row["accuracy"]) for group, row in value.items())
        elif isinstance(value, float):
            yield name, value
