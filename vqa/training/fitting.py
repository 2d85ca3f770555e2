"""One training run, from settings to a scored checkpoint."""

import hashlib
import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger

from vqa.batching.vocabulary import Vocabulary
from vqa.checkpoint import build_model, header, load_model, read_checkpoint, save_model
from vqa.data.dataset import scoring_of
from vqa.data.opening import open_dataset, with_absolute_paths
from vqa.datamodules import Loading, VQADataModule
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.text_model import TextModel
from vqa.models.base import Blueprint, Model
from vqa.models.guess import Guess
from vqa.models.network import Network
from vqa.models.recall import Recall
from vqa.models.recipe import Recipe
from vqa.runs.record import Outcome
from vqa.training.compatibility import refuse_unequal_widths, trial_model
from vqa.training.exemplars import ExemplarKeeper
from vqa.training.monitor import Monitor, clear_log, csv_logger
from vqa.training.preparation import prepare
from vqa.training.saving import Saver
from vqa.training.scoring import Scorer
from vqa.training.settings import TrainSettings
from vqa.training.trainer import make_trainer, refusals_of_ranks
from vqa.training.transfer import load_matching

log = logging.getLogger(__name__)


@dataclass
class Run:
    """All is built, and nothing trained yet."""

    model: Model
    data: VQADataModule
    trainer: Trainer
    resume_from: Path | None


@refusals_of_ranks()
def train(
    settings: TrainSettings, folder: Path, loggers: Sequence[Logger] = (), callbacks: Sequence[Callback] = ()
) -> Outcome:
    run = set_up(settings, folder, loggers, callbacks)
    best, last, seconds = folder / "checkpoints" / "best.ckpt", folder / "checkpoints" / "last.ckpt", 0.0
    if run.trainer.is_global_zero:
        _clear_earlier_run(folder, run.resume_from)
    if isinstance(run.model, Guess):
        split = run.data.collators["train"]
        run.model.count(split.type_ids[split.split.type], split.answer_ids[split.split.label])
        for path in (best, last):
            save_model(run.model, path)
    else:
        run.trainer.fit(run.model, datamodule=run.data, ckpt_path=run.resume_from, weights_only=True)
        run.trainer.strategy.barrier()  # where srun started the ranks, the first may still be saving
        seconds = read_checkpoint(last)["run"]["seconds"] if last.exists() else 0.0

    summary = {}
    if "val" in run.data.collators:
        # Training has logged every epoch's scores. The baseline has no epochs, so this pass is logged.
        logged = run.trainer.loggers if isinstance(run.model, Guess) else []
        scoring = make_trainer(
            settings.trainer | {"limit_val_batches": 1.0, "fast_dev_run": False},
            folder,
            [Scorer(folder)],
            logged,
        )
        scoring.validate(load_model(best, trust=True), datamodule=run.data, verbose=False)
        if scoring.is_global_zero:
            summary = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))["val"]
    elif run.trainer.is_global_zero:
        (folder / "metrics.json").write_text("{}\n", encoding="utf-8")
    log.info("Checkpoint: %s", best)
    digest = hashlib.sha256("".join(cache.digest for cache in run.data.caches.values()).encode()).hexdigest()
    parameters = sum(parameter.numel() for parameter in run.model.parameters())
    return Outcome(summary.get("accuracy"), summary, parameters, seconds, digest)


def set_up(
    settings: TrainSettings, folder: Path, loggers: Sequence[Logger] = (), callbacks: Sequence[Callback] = ()
) -> Run:
    """Everything that can be refused quickly is refused before the data is read."""
    plan = {key: getattr(settings, key) for key in ("seed", "batch_size", "questions_per_image", "targets")}
    plan["optim.name"] = settings.optim["name"]
    scorer, exemplars = Scorer(), ExemplarKeeper()
    saver = Saver(folder / "checkpoints", settings.save_every, scorer, exemplars, plan)
    ours = [Monitor(settings.trainer["log_every_n_steps"]), exemplars, scorer, saver]
    trainer = make_trainer(settings.trainer, folder, [*ours, *callbacks], [csv_logger(folder), *loggers])
    if 0 in (trainer.max_epochs, trainer.max_steps, trainer.limit_train_batches):
        raise VQAError(
            "These trainer settings leave no step to train. To score a checkpoint, use evaluate.py."
        )
    recipe, trial = Recipe(**settings.optim), trial_model(settings, trainer)
    backbone = Backbone(**settings.backbone) if trial.needs_image else None
    if backbone:
        refuse_unequal_widths(settings, backbone)
    resume_from = _resume_path(settings.resume, folder) if isinstance(trial, Network) else None
    source = (
        read_checkpoint(settings.init_from.expanduser()) if settings.init_from and not resume_from else None
    )
    if source and not isinstance(trial, Network):
        raise VQAError("model=guess has no weights, so it takes no init_from.")

    data = with_absolute_paths(settings.data)
    dataset = open_dataset(data, settings.data_dir)
    splits = [split for split in ("train", "val") if split == "train" or split in dataset.splits]
    text_model, text_description = None, None
    if trial.needs_word_states or trial.needs_answer_vectors:
        text_model = TextModel(settings.text_model)
        text_description = text_model.describe(settings.cache_dir)
        text_model.digest = text_description["digest"]
    prepared = prepare(dataset, data, splits, backbone, settings, trainer)
    vocabulary = Vocabulary.of(prepared.parsed["train"], settings.answers, scoring_of(dataset).key)
    blueprint = Blueprint(
        parts=settings.parts,
        vocabulary=vocabulary,
        channels=prepared.grids.channels if prepared.grids else 0,
        backbone=backbone.describe() if backbone else None,
        text_model=text_description,
        data=data,
        data_dir=str(settings.data_dir.expanduser().absolute()),
    )
    if resume_from:
        _refuse_other_run(read_checkpoint(resume_from), resume_from, blueprint, plan)

    torch.manual_seed(settings.seed)
    model, per_image = build_model(blueprint, trust=True), settings.questions_per_image
    if isinstance(model, Network):
        model.recipe, model.seed, model.compiles = recipe, settings.seed, settings.compile
        per_image = 1 if model.memory.sequential or not model.needs_image else per_image
        if isinstance(model, Recall):
            assert text_model is not None
            prepared.start_recall(model, text_model)
        if source:
            left = load_matching(model, source)
            log.info("init_from did not load:\n  %s", "\n  ".join(left) or "(nothing)")
    loading = Loading(
        settings.batch_size, per_image, settings.seed, settings.workers, settings.grids_on_device
    )
    datamodule = prepared.datamodule(model, text_model, loading, "val", settings.targets == "soft")
    counts = len(prepared.parsed["train"]), len(vocabulary.words), vocabulary.classes, len(vocabulary.answers)
    log.info("%d training questions, %d words, %d of %d answers", *counts)
    return Run(model, datamodule, trainer, resume_from)


def _resume_path(resume: Any, folder: Path) -> Path | None:
    """`true` continues the run in `folder` if there is one, so that a job script can always say it."""
    if not resume:
        return None
    if resume is True:
        last = folder / "checkpoints" / "last.ckpt"
        if not last.exists():
            log.warning("%s has no checkpoint to resume from, so training starts afresh.", folder)
        return last if last.exists() else None
    path = Path(str(resume)).expanduser()
    path = path / "checkpoints" / "last.ckpt" if path.is_dir() else path
    if "run" not in read_checkpoint(path):
        raise VQAError(
            f"{path} holds a model but no training state. Resume from last.ckpt, or use init_from."
        )
    return path


def _refuse_other_run(
    checkpoint: dict[str, Any], path: Path, blueprint: Blueprint, plan: dict[str, Any]
) -> None:
    def identity(stored: dict[str, Any], plan: dict[str, Any]) -> dict[str, Any]:
        backbone = {key: (stored["backbone"] or {}).get(key) for key in ("digest", "size", "layer")}
        return {**stored["parts"], **plan, "data or answers": stored["vocabulary"], "backbone": backbone}

    then, now = identity(checkpoint["vqa"], checkpoint["run"]["plan"]), identity(header(blueprint), plan)
    if changed := [key for key in then if then[key] != now[key]]:
        raise VQAError(
            f"{path} was trained with other settings ({', '.join(changed)}). Resume with the same ones, or "
            "start a new run from its weights with init_from."
        )


def _clear_earlier_run(folder: Path, resume_from: Path | None) -> None:
    """No file of an earlier run in this folder may pass for this run's."""
    checkpoints = folder / "checkpoints"
    continues_here = resume_from is not None and resume_from.parent.resolve() == checkpoints.resolve()
    clear_log(folder, keep=continues_here)
    for name in ("metrics.json", "predictions.jsonl"):
        (folder / name).unlink(missing_ok=True)
    if continues_here:
        return
    checkpoints.mkdir(parents=True, exist_ok=True)
    for name in ("best.ckpt", "last.ckpt"):
        (checkpoints / name).unlink(missing_ok=True)
    if resume_from:
        best = resume_from.with_name("best.ckpt")
        shutil.copyfile(best if best.exists() else resume_from, checkpoints / "best.ckpt")
