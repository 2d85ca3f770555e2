"""The one LightningModule: the contract that a model fills in, then a training step, then scoring."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import StochasticWeightAveraging
from torch import Tensor, nn

from vqa.batching.batch import Batch
from vqa.batching.collation import Collator
from vqa.batching.inputs import Input, TailInput
from vqa.batching.parsed import NONE
from vqa.batching.picture import hash_to_id
from vqa.checkpoint import ModelConfig, Parts, write_checkpoint
from vqa.confidence.assessor import Assessor
from vqa.datamodules.base import BaseDataModule, LoaderConfig
from vqa.errors import VQAError
from vqa.features.precision import arithmetic
from vqa.features.tuning import Tail
from vqa.metrics.answers import answer_key
from vqa.models import construction, loading
from vqa.models.optimization import TrainingConfig
from vqa.models.training_log import TrainingLog, log_scores, require_finite
from vqa.nn.parts import Encoder, Memory, Network
from vqa.result import Answer, Result

if TYPE_CHECKING:
    from vqa.models.retrieval import Retrieval

MOST_EVIDENCE = 5


class Model(pl.LightningModule):
    """Anything that answers in text. It is built as `Model(config, **keys)`, with the keys of its YAML file.

    A subclass implements `loss` and `answer`, and overrides what else it needs of the contract.
    """

    recipe: ClassVar[str | None] = None  # its file in conf/model/, which `from_datamodule` reads
    has_parts: ClassVar[bool] = False  # whether it takes an encoder, an attention and a memory
    answer_parameters: ClassVar[tuple[str, ...]] = ()  # those with a row for each class, for `init_from`
    zero_shot_keys: ClassVar[dict[str, Any]] = {}  # its keys for `trainer.max_epochs=0`, if it allows that
    retrieval: "Retrieval | None" = None  # set if the model stores examples, and so can be taught
    possible_answers: Collection[str] | None = None  # None if it writes free text

    def __init__(self, config: ModelConfig | None = None) -> None:
        super().__init__()
        self.config = config or construction.example_config(type(self))
        self.vocabulary = self.config.vocabulary
        self.training_config = TrainingConfig()
        self.max_epochs: int | None = None  # the recipe's, which `from_datamodule` sets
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
        """[Q, D], near each other for images of one kind; None if it does not look. For the warnings."""
        regions = batch.inputs.get("grids")
        return None if regions is None else regions.mean(regions.values.float())[regions.index]

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """The parameters that take `optim.NAME_lr`, by NAME: "question", "embedding" or "backbone"."""
        words = [name for name, rows in self.rows_by_text().items() if rows == "words"]
        return {
            "question": [
                p for part in self.modules() if isinstance(part, Encoder) for p in part.parameters()
            ],
            "embedding": [self.get_parameter(name) for name in words],
        }

    def after_backward(self) -> None:
        """Called once an optimiser step, when its gradients are ready and the weights still unchanged."""

    def before_scoring(self, train: Iterable[Batch]) -> None:
        """Called in evaluation mode when the weights have changed, with this rank's training batches."""

    # Making and saving

    @classmethod
    def from_datamodule(cls, data: BaseDataModule, **keys: Any) -> Self:
        """The model that `train.py` would build for this data set. Missing features are extracted first.

        Args:
            **keys: Any of the model's own arguments; `answers`, `targets`, `seed` and `compile`; `optim`
                and `regularization`, with the keys to change; and for each part a choice, a class, the keys
                to change, or a class with keys, as in `encoder={"_target_": LSTMEncoder, "hidden": 256}`.
        """
        return construction.from_recipe(cls, data, keys)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | PathLike[str],
        map_location: Any = "cpu",
        trust: bool = False,
        backbone_weights: str | PathLike[str] | None = None,
    ) -> Self:
        """In evaluation mode, with the settings that it was trained with.

        `trust` lets it name classes from outside the project, and so run code. `backbone_weights` says where
        a pretrained submodule's files are now.
        """
        path = Path(checkpoint_path).expanduser()
        return loading.load(cls, path, trust, backbone_weights).to(map_location)

    def contents(self) -> dict[str, Any]:
        """The model alone, without the state of its training, as a checkpoint holds it."""
        contents = {"state_dict": self.state_dict(), loading.LIGHTNING_VERSION: pl.__version__}
        self.on_save_checkpoint(contents)
        return contents

    def save(self, path: Path) -> None:
        write_checkpoint(self.contents(), path)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["vqa"] = self.config.header() | {"training": asdict(self.training_config)}
        checkpoint["assessor"] = self.assessor.state()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        loading.restore(self, checkpoint)

    # What runs need to know of it

    @property
    def lr(self) -> float:
        """`optim.lr`, under the name that Lightning's `Tuner.lr_find` sets. A subclass may set its own."""
        return vars(self).get("_lr", self.training_config.optim.lr)

    @lr.setter
    def lr(self, lr: float) -> None:
        self._lr = lr
        self.training_config = replace(self.training_config, optim=replace(self.training_config.optim, lr=lr))

    @property
    def has_weights(self) -> bool:
        """A model without any is only initialised, and skips `fit`."""
        return any(parameter.requires_grad for parameter in self.parameters())

    @property
    def groups_by_image(self) -> bool:
        is_cheaper = any(item.groups_by_image for item in self.inputs(self.config.parts))
        return is_cheaper and not any(memory.sequential for memory in self._memories)

    def rows_by_text(self) -> dict[str, str]:
        """The parameters that have a row for each of the "words" or "answers"."""
        encoders = [(name, part) for name, part in self.named_modules() if isinstance(part, Encoder)]
        layers = [pair for name, encoder in encoders for pair in encoder.named_modules(prefix=name)]
        words = {f"{name}.weight": "words" for name, layer in layers if isinstance(layer, nn.Embedding)}
        return words | dict.fromkeys(self.answer_parameters, "answers")

    def check_training(self, trainer: pl.Trainer, loader: LoaderConfig) -> None:
        """Raises a `VQAError` if one of its memories cannot be trained in this way."""
        accumulated = trainer.accumulate_grad_batches
        writes = loader.batch_size * accumulated
        for memory in self._memories:
            if memory.sequential and (trainer.world_size > 1 or accumulated > 1):
                raise VQAError(
                    "memory=literal takes examples one after another, so it runs on one device and without "
                    "accumulated gradients. Use memory=lrua."
                )
            if memory.sequential and loader.questions_per_image not in (None, 1):
                raise VQAError(
                    "memory=literal would leak answers between a picture's questions: "
                    "leave questions_per_image out."
                )
            if memory.max_writes is not None and writes > memory.max_writes:
                raise VQAError(
                    f"A step writes {writes} examples, and this memory takes {memory.max_writes}. "
                    f"Set memory.slots={8 * writes}, or lower batch_size."
                )

    @property
    def _memories(self) -> list[Memory]:
        return [module for module in self.modules() if isinstance(module, Memory)]

    @property
    def _data(self) -> BaseDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    # Training, in the order of Lightning's hooks

    def setup(self, stage: str) -> None:
        if not isinstance(getattr(self.trainer, "datamodule", None), BaseDataModule):
            raise VQAError("Give the Trainer the data module itself, as in trainer.fit(model, data).")
        loading.read_bare_checkpoints(self.trainer)
        self._data.take_batch_size_of(self.recipe)
        if stage == "fit":
            self.check_training(self.trainer, self._data.loader_config)
            if not self.training:  # Lightning keeps the mode, and a loaded model is in evaluation mode
                self.train()

    def configure_optimizers(self) -> Any:
        return self._optimizer() if self.has_weights else None

    def _optimizer(self) -> torch.optim.Optimizer:
        # Lightning neither unscales nor clips the gradients of a fused optimiser.
        has_scaler = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        fused = self.device.type in ("cpu", "cuda") and not (has_scaler or self.trainer.gradient_clip_val)
        groups = self.parameter_groups()
        if self.backbone_tail is not None:
            groups = groups | {"backbone": [*groups.get("backbone", ()), *self.backbone_tail.parameters()]}
        saved = self.state_dict()  # a pretrained submodule leaves its frozen weights out
        parameters = [p for name, p in self.named_parameters() if p.requires_grad or name in saved]
        return self.training_config.optim.optimizer(parameters, groups, fused)

    def on_train_start(self) -> None:
        self._ready_at_step = None
        self.assessor = Assessor()  # a calibration holds only for the weights that it was fitted on
        for network in self.modules():
            if isinstance(network, Network):
                network.region_dropout = self.training_config.regularization.region_dropout
                network.channel_dropout = self.training_config.regularization.channel_dropout
        # A resumed optimiser comes with its old settings, and the model's own must win.
        if groups := self._scheduled_groups():
            wanted = {(g["name"], g["params"][0]): g for g in self._optimizer().param_groups}
            for group in groups:
                group.update(wanted.get((group["name"], group["params"][0]), {}), params=group["params"])
        self._set_rates()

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
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        optim.clip_gradients(parameters)
        optim.add_gradient_noise(parameters, self.global_step, self._step_seed("noise"))  # alike on all ranks
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            self.after_backward()

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if outputs:
            self._training_log.add(self.trainer, batch_idx, outputs["loss"], batch.slice.total)
        self._set_rates()

    def on_train_epoch_end(self) -> None:
        self.make_ready()

    def on_train_end(self) -> None:
        if any(isinstance(item, StochasticWeightAveraging) for item in self.trainer.callbacks):  # type: ignore[attr-defined]
            self._ready_at_step = None  # it has just replaced the weights
            self.make_ready()

    def make_ready(self) -> None:
        """Runs `before_scoring`, unless the weights are as they were the last time."""
        if self._ready_at_step != self.global_step:
            self._ready_at_step = self.global_step
            with self.evaluating():
                self.before_scoring(self._data.in_order("train", self.with_grids))

    def _scheduled_groups(self) -> list[dict[str, Any]]:
        """The groups whose rates follow `optim.schedule`. A scheduler that Lightning runs takes over all."""
        groups = [] if self.trainer.lr_scheduler_configs else self.trainer.optimizers[0].param_groups
        return [group for group in groups if "peak_lr" in group]

    def _set_rates(self) -> None:
        trainer = self.trainer
        steps_per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        limits = (trainer.max_steps, (trainer.max_epochs or -1) * steps_per_epoch)
        steps = min((limit for limit in limits if limit > 0), default=math.inf)
        factor = self.training_config.optim.rate_factor(self.global_step, steps_per_epoch, steps)
        for group in self._scheduled_groups():
            group["lr"] = group["peak_lr"] * factor

    def _step_seed(self, *purpose: object) -> int:
        return hash_to_id(repr((self.training_config.seed, self.global_step, purpose)))

    # Answering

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

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode in float32, so that an answer does not depend on the precision of training."""
        modes = {module: module.training for module in self.modules()} if self.training else {}
        if modes:
            self.eval()
        try:
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    def explain(
        self, batch: Batch, top: int = 5, use_choices: bool = True, risk: float | None = None
    ) -> list[Result]:
        """The answers with their reasons, for people to read."""
        results = []
        rule = self.vocabulary.scoring
        for question, answer in zip(batch.texts, self._answer_with_warnings(batch, True, top), strict=True):
            ranked = answer.choices if use_choices and answer.choices else answer.top
            key = answer_key(ranked[0][0], rule)
            evidence = [item for item in answer.evidence if answer_key(item.answer, rule) == key]
            result = Result(
                answer=ranked[0][0],
                top=ranked,
                attention=np.zeros((0, 0, 0), np.float32) if answer.attention is None else answer.attention,
                words=self.vocabulary.tokenize(question) or ["?"],
                word_attention=answer.word_attention,
                unknown_words=answer.unknown_words,
                evidence=evidence[:MOST_EVIDENCE],
                boxes=answer.boxes,
                **asdict(self.assessor.assess(answer, use_choices, risk)),
            )
            results.append(result)
        return results

    def _answer_with_warnings(self, batch: Batch, explain: bool = False, top: int = 1) -> list[Answer]:
        with self.evaluating():
            batch = self.with_grids(batch)
            answers = self.answer(batch, explain=explain, top=top)
            if novelty := self.assessor.novelty:
                found = novelty.warnings(batch.questions, self.picture_vectors(batch))
                for answer, warnings in zip(answers, found, strict=True):
                    answer.warnings += warnings
        for answer, choices in zip(answers, batch.choices.texts if batch.choices else (), strict=False):
            if answer.choices:
                has_memory, writes_text = self.retrieval is not None, self.possible_answers is None
                self.vocabulary.remark_on_choices(answer, choices, has_memory, writes_text)
        return answers

    def predict_step(self, batch: Batch, batch_idx: int) -> list[dict[str, Any]]:
        """Each test question with its `Result`, in a dictionary: Lightning refuses a frozen dataclass."""
        examples = [self._data.examples("test")[row] for row in batch.slice.rows[: batch.slice.real]]
        results = self.explain(batch, use_choices=self._data.dataset.task == "multiple_choice")
        return [
            {
                "question_id": item.question_id,
                "image": item.image,
                "question": item.question,
                **asdict(result),
            }
            for item, result in zip(examples, results, strict=False)
        ]

    # Scoring

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.make_ready()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        answers = self._answer_with_warnings(batch)
        self._answers += zip(batch.slice.rows[: batch.slice.real].tolist(), answers, strict=False)

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self._score("val", self._data.validation_split)
        self._training_log.restart_clock()

    def on_test_epoch_end(self) -> None:
        self._score("test", "test")

    def _score(self, prefix: str, split: str) -> None:
        """Logs the data set's official scores as PREFIX/accuracy and so on, with each question once."""
        answers = self.gathered_answers()
        self._answers = []
        if self.trainer.state.fn == "fit":
            require_finite(self.trainer, sum(answer.top[0][1] for answer in answers.values()))
        summary: Mapping[str, Any] = {}
        if self.trainer.is_global_zero:
            summary = self._data.score(split, answers, self.possible_answers, self.assessor)
        log_scores(self.trainer, prefix, self.trainer.strategy.broadcast(summary))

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
