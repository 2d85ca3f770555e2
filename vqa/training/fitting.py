"""One training run, from settings to a scored checkpoint."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import CSVLogger, Logger

from vqa.building import find_class, validated
from vqa.checkpoint import ModelConfig, damage_reported, read_checkpoint
from vqa.datamodules.base import BaseDataModule
from vqa.errors import VQAError
from vqa.models import construction
from vqa.models.base import Model
from vqa.models.optimization import TrainingConfig
from vqa.recipes import auto_epochs
from vqa.runs.data_state import examples_digest, pictures_digest, questions_digest
from vqa.runs.record import Outcome
from vqa.training.calibrating import Calibrator, fit_novelty
from vqa.training.lightning_fixes import endings_of_ranks, keep_earlier_log
from vqa.training.progress import say_needs
from vqa.training.resuming import ResumedRun
from vqa.training.saving import Saver, validation_accuracy
from vqa.training.settings import TrainSettings
from vqa.training.trainer import extract_as, make_trainer
from vqa.training.transfer import load_matching

_ABOUT_VGG = (
    "VGG-16 is the papers' backbone. backbone=resnet50 is more accurate, and its cache is four times as "
    "large. With a few thousand images or fewer, profile=small_data gains more."
)

log = logging.getLogger(__name__)


@dataclass
class TrainingSetup:
    """A run's objects, before anything is trained or written."""

    model: Model
    data: BaseDataModule
    trainer: Trainer
    saver: Saver
    resumed: ResumedRun | None


@endings_of_ranks()
def train(
    settings: TrainSettings,
    folder: Path,
    resume: Path | None = None,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[Callback] = (),
    accept: Callable[[list[str | None]], None] = lambda digests: None,
) -> Outcome:
    """`accept` gets the data's digests once nothing is left to refuse, before `folder` changes."""
    setup = set_up(settings, folder, resume, loggers, callbacks)
    try:
        data_digest = questions_digest(setup.data.caches.values())
        accept([data_digest, _images_digest(setup.data, settings, list(setup.data.caches))])
        if setup.resumed and setup.trainer.is_global_zero:
            keep_earlier_log(folder)
            setup.resumed.carry_best_to(setup.saver.best)
        seconds = _fit(setup, settings, folder)
        parameters = sum(weights.numel() for weights in setup.model.parameters() if weights.requires_grad)
        if not all(weights.requires_grad for weights in setup.model.parameters()):
            setup.model.to("meta")  # frees its pretrained network, as best.ckpt loads another copy
        summary = _score_best(setup, settings, folder)
    finally:
        setup.data.close()
    log.info("Checkpoint: %s", setup.saver.best)
    return Outcome(summary.get("accuracy"), summary, parameters, seconds, data_digest)


def set_up(
    settings: TrainSettings,
    folder: Path,
    resume: Path | None = None,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[Callback] = (),
) -> TrainingSetup:
    """Whatever can be refused is refused before anything is fetched or extracted."""
    training = validated(TrainingConfig, settings.training)
    resumed = ResumedRun.read(resume) if resume else None
    saver = Saver(folder / "checkpoints", settings.save_every, _plan(settings, training))
    loggers = [CSVLogger(folder, name="log", version=""), *loggers]
    cpu_bf16 = resumed is None or resumed.cpu_bf16
    trainer = make_trainer(settings.trainer, folder, [saver, *callbacks], loggers, cpu_bf16)
    if 0 in (trainer.max_epochs, trainer.max_steps, trainer.limit_train_batches):
        settings = _zero_shot(settings)
    initial = read_checkpoint(settings.init_from.expanduser()) if settings.init_from and not resumed else None

    data, draft = open_model(settings, trainer, resumed)
    draft.check_training(trainer, data.loader_config)
    if initial and not draft.has_weights:
        raise VQAError(f"model={settings.model.get('name')} has no weights, so it takes no init_from.")
    if resumed:
        resumed.refuse_changes(draft.config, saver.plan, ignore="data or answers")
    if data.networks.backbone and settings.backbone["name"] == "vgg16" and not resumed:
        log.info(_ABOUT_VGG)
    cls = type(draft)
    del draft  # it may hold a copy of a pretrained network

    if initial and settings.init_from:
        with damage_reported(settings.init_from):
            data.held_out.inherit(ModelConfig.from_header(initial["vqa"]))

    say_needs(trainer, data, data.fit_splits)
    data.prepare_splits(data.fit_splits)
    saver.plan["training questions"] = examples_digest(data.splits["train"])
    saver.plan["training images"] = _images_digest(data, settings, ["train"])
    model = construction.build_for(cls, settings.parts, training, data)
    if resumed:
        resumed.refuse_changes(model.config, saver.plan)
        saver.finished_at = resumed.finished_at
        log.info("Resuming from %s", resumed.path)
    if settings.trainer["max_epochs"] == "auto":
        trainer.fit_loop.max_epochs = auto_epochs(len(data.training_rows))
    if initial and settings.init_from:
        with damage_reported(settings.init_from):
            left = load_matching(model, initial)
        log.info("init_from did not load:\n  %s", "\n  ".join(left) or "(nothing)")

    vocabulary = model.vocabulary
    counts = len(data.splits["train"]), len(vocabulary.words), vocabulary.classes, len(vocabulary.answers)
    log.info("%d training questions, %d words, %d of %d answers", *counts)
    return TrainingSetup(model, data, trainer, saver, resumed)


def open_model(
    settings: TrainSettings, trainer: Trainer, resumed: ResumedRun | None = None
) -> tuple[BaseDataModule, Model]:
    """The data module with the model's inputs open, and the model with a made-up vocabulary."""
    attention = settings.attention.get("name")
    if settings.model.get("name") == "blind" and attention != "none":
        raise VQAError(
            f"model=blind never sees a picture, so it takes no attention={attention}. Try model=san."
        )
    cls = find_class("model", settings.model, Model, trust=True)
    data = BaseDataModule(
        settings.data_dir,
        settings.backbone,
        dataset=settings.data,
        text_model=settings.text_model,
        fusion_model=settings.fusion_model,
        questions_per_image=settings.questions_per_image,
        **settings.datamodule_keys(),
    )
    extract_as(trainer, data)
    stored = resumed.config if resumed else None
    return data, construction.open_for(cls, settings.parts, data, stored)


def _zero_shot(settings: TrainSettings) -> TrainSettings:
    """The settings under which the model has no weights, so that it is only scored and calibrated."""
    keys = find_class("model", settings.model, Model, trust=True).zero_shot_keys
    if not keys:
        raise VQAError(
            "These trainer settings leave no step to train. To score a checkpoint, use evaluate.py."
        )
    return replace(settings, model=settings.model | keys)


def _images_digest(data: BaseDataModule, settings: TrainSettings, splits: list[str]) -> str | None:
    if not (data.needs_pictures or data.networks.backbone):
        return None
    return pictures_digest([data.caches[split] for split in splits], settings.backbone, data.lookup)


def _plan(settings: TrainSettings, training: TrainingConfig) -> dict[str, Any]:
    return {
        "seed": training.seed,
        "batch_size": settings.batch_size,
        "questions_per_image": settings.questions_per_image,
        "targets": training.targets,
        "optim.name": training.optim.name,
    }


def _fit(setup: TrainingSetup, settings: TrainSettings, folder: Path) -> float:
    """Leaves best.ckpt and last.ckpt, and returns the seconds of training, those before a resume included."""
    saver = setup.saver
    resumed = setup.resumed
    if not setup.model.has_weights:
        saver.replace_best(setup.model)
        setup.model.save(saver.last)
        return 0.0
    if resumed and resumed.was_validated and "val" in setup.data.collators:
        # The validation questions or pictures may have changed, so the score to beat is taken again.
        saver.best_accuracy = _validate(resumed.best, setup, make_trainer(settings.trainer, folder))
    setup.trainer.fit(setup.model, setup.data, ckpt_path=resumed.path if resumed else None, weights_only=True)
    setup.trainer.strategy.barrier()  # where srun started the ranks, the first may still be saving
    return saver.saved_seconds()


def _score_best(setup: TrainingSetup, settings: TrainSettings, folder: Path) -> dict[str, Any]:
    """Calibrates the best checkpoint, writes its validation scores and answers, and returns the scores."""
    metrics = folder / "metrics.json"
    if "val" not in setup.data.collators:
        if setup.trainer.is_global_zero:
            metrics.write_text("{}\n", encoding="utf-8")
            best = _load(setup.saver.best, setup)
            best.assessor.novelty = fit_novelty(best, setup.data)
            best.save(setup.saver.best)
            log.info("There is no validation split, so the checkpoint's confidence is uncalibrated.")
        return {}
    # Training has logged every epoch's scores. A model without weights has no epochs, so this pass is logged.
    loggers = [] if setup.model.has_weights else setup.trainer.loggers
    whole_pass = settings.trainer | {"limit_val_batches": 1.0, "fast_dev_run": False}
    trainer = make_trainer(whole_pass, folder, [Calibrator(setup.saver.best)], loggers)
    setup.data.output_dir = folder
    _validate(setup.saver.best, setup, trainer)
    return json.loads(metrics.read_bytes())["val"] if trainer.is_global_zero else {}


def _validate(checkpoint: Path, setup: TrainingSetup, trainer: Trainer) -> float | None:
    trainer.validate(_load(checkpoint, setup), setup.data, verbose=False)
    return validation_accuracy(trainer)


def _load(checkpoint: Path, setup: TrainingSetup) -> Model:
    """With this run's pretrained network, which may have moved since the checkpoint was written."""
    source = (setup.model.config.backbone or {}).get("source")  # a list of files, for imported features
    moved = source if isinstance(source, str) and Path(source).is_absolute() else None
    return Model.load_from_checkpoint(checkpoint, trust=True, backbone_weights=moved)
