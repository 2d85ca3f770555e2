"""Writes an export: refuses what cannot be one, stages it, checks it, and only then puts it in place."""

import filecmp
import json
import logging
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vqa.answerer import Answerer
from vqa.batching import inputs
from vqa.batching.fusion_input import FusionInput
from vqa.batching.picture import Picture
from vqa.batching.vocabulary import RESERVED
from vqa.data.example import Example
from vqa.errors import VQAError
from vqa.exporting import graphs
from vqa.exporting.answer import SETTINGS
from vqa.exporting.checking import NEW_WORDS, check
from vqa.exporting.sources import write_sources
from vqa.exporting.tokenizing import write_caption_tokenizer, write_text_tokenizer
from vqa.features.backbone import Backbone
from vqa.features.precision import BFLOAT16, FLOAT32
from vqa.files import new_earlier_folder
from vqa.models.classifier import Classifier
from vqa.progress import say

TOLERANCE = 0.02
_WEIGHTS = (".onnx", ".data", ".npy")
_KNOWN_INPUTS = (
    inputs.GridInput,
    inputs.PictureIdInput,
    inputs.WordStateInput,
    inputs.AnswerEmbeddingInput,
    inputs.WordCaptionInput,
    FusionInput,
)

log = logging.getLogger(__name__)


def export(answerer: Answerer, folder: Path) -> tuple[int, float]:
    """Returns what `check` does. `answerer` must be on the CPU, and computes in float32 from here on."""
    model = _exportable(answerer)
    earlier = earlier_files(folder)
    if (backbone := answerer.networks.backbone) and backbone.precision == BFLOAT16:
        say("This model's image network ran in bfloat16. The export runs it, and is checked, in float32.")
        _ = answerer.networks.text_tower  # made first, it keeps the precision in which training cached words
        backbone.precision = model.config.backbone["precision"] = FLOAT32  # type: ignore[index]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".exporting-", dir=folder.parent) as temporary:
        staged = Path(temporary)
        write_sources(staged)
        settings = _settings(answerer, model) | _write_graphs(staged, answerer, model)
        files = sorted(path for path in staged.rglob("*") if path.is_file())
        # Only the weights have a size to keep: a user may edit the code, and Git may change its line ends.
        settings["files"] = {
            path.relative_to(staged).as_posix(): path.stat().st_size if path.suffix in _WEIGHTS else None
            for path in files
        }
        (staged / SETTINGS).write_text(json.dumps(settings), encoding="utf-8")
        say("Checking the export against the checkpoint")
        outcome = check(staged, answerer, TOLERANCE)
        _put_in_place(staged, folder, [*settings["files"], SETTINGS], earlier)
    return outcome


def earlier_files(folder: Path) -> list[str]:
    """The files of an export that is in `folder` already. A folder of anything else is refused."""
    if folder.is_file():
        raise VQAError(f"{folder} is a file. Name a folder to export to.")
    if not folder.exists() or all(path.name.startswith(".") for path in folder.iterdir()):
        return []
    try:
        listed = {*json.loads((folder / SETTINGS).read_bytes())["files"], SETTINGS}
    except (OSError, ValueError, LookupError, TypeError):
        raise VQAError(
            f"{folder} holds something other than an export. Name a new or empty folder."
        ) from None
    return [name for name in listed if ".." not in name and not Path(name).is_absolute()]


def _exportable(answerer: Answerer) -> Classifier:
    model, backbone = answerer.model, answerer.networks.backbone
    name = f"model={model.config.parts['model'].get('name', type(model).__name__)}"
    unknown = [item.name for item in model.inputs(model.config.parts) if type(item) not in _KNOWN_INPUTS]
    if not isinstance(model, Classifier) or type(model).answer is not Classifier.answer:
        reason = "it writes its answers with code of its own, and an export chooses from a table of answers"
    elif unknown:
        reason = f"an export cannot compute its input {unknown[0]!r}"
    elif backbone and not backbone.needs_images:
        reason = "with backbone=imported it has no network to read a picture with"
    elif backbone and type(backbone) is not Backbone:
        reason = f"an export cannot run backbone={backbone.library}"  # type: ignore[attr-defined]
    else:
        return model
    raise VQAError(f"Cannot export {name}: {reason}.")


def _settings(answerer: Answerer, model: Classifier) -> dict[str, Any]:
    """Only what answering needs. The data's settings, question types and memory's records stay behind."""
    assessor = model.assessor
    return {
        "reading": asdict(answerer.networks.reading),
        "vocabulary": asdict(answerer.vocabulary) | {"types": []},
        "calibrations": {task: asdict(fitted) for task, fitted in assessor.calibrations.items()},
        "taught_since": assessor.taught_since,
        "reads_any_word": model.reads_any_word,
        "has_memory": model.retrieval is not None,
    }


def _write_graphs(folder: Path, answerer: Answerer, model: Classifier) -> dict[str, Any]:
    """Returns the settings that go with them."""
    networks = answerer.networks
    question = Example(0, "", "what is it", choices=("yes", "no"))
    with model.evaluating():
        example = model.with_grids(next(answerer.batches(Picture(Image.new("RGB", (8, 8))), [question])))
    say("Tracing the classifier")
    settings: dict[str, Any] = {
        "warnings": graphs.write_classifier(folder / "classifier.onnx", model, example)
    }
    if networks.backbone and "grids" in example.inputs:
        say("Tracing the image network")
        graphs.write_image(folder / "image.onnx", networks.backbone, model.backbone_tail)
        described = networks.backbone.describe()
        settings |= {"size": described["size"], "resampling": described["interpolation"].upper()}
    if example.inputs.keys() & {"word_states", "answer_embeddings"}:
        say("Tracing the sentence encoder")
        tokenizer, encoder, _ = networks.text_model.loaded
        graphs.write_text(folder / "text.onnx", encoder)
        write_text_tokenizer(folder / "text.tokenizer.json", tokenizer)
    if example.inputs.get("word_captions") is not None:
        say("Tracing the text tower")
        tokenizer, tower = networks.text_tower.loaded
        words = model.vocabulary.words[len(RESERVED) :]
        graphs.write_captions(folder / "captions.onnx", tower)
        write_caption_tokenizer(folder / "captions.tokenizer.json", tokenizer, [*words, *NEW_WORDS])
        np.save(folder / "captions.npy", np.pad(networks.embed_captions(words), [(len(RESERVED), 0), (0, 0)]))
    if networks.fusion_description:
        say("Tracing the fusion network")
        network, size = networks.fusion_model.network, networks.fusion_description["size"]
        graphs.write_fusion(folder / "patches.onnx", folder / "fusion.onnx", network, size)
        settings["fusion_size"] = size
        write_text_tokenizer(folder / "fusion.tokenizer.json", network.tokenizer)
    return settings | {"graphs": sorted(path.stem for path in folder.glob("*.onnx"))}


def _put_in_place(staged: Path, folder: Path, names: list[str], earlier: list[str]) -> None:
    """As for a saved folder, `earlier-N/` lies outside, so that shipping the folder ships one model."""
    replaced = [name for name in {*names, *earlier} if (folder / name).exists()]
    if any(name not in names or not filecmp.cmp(staged / name, folder / name, False) for name in replaced):
        aside = new_earlier_folder(folder.parent) / folder.name
        _move(replaced, folder, aside)
        log.warning("The export that was in %s is now in %s", folder, aside)
    _move(names, staged, folder)


def _move(names: list[str], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source / name, target / name)
