"""`init_from`: trained weights as the start of a run on other data."""

import logging
from collections.abc import Mapping
from typing import Any

import torch

from vqa.checkpoint import ModelConfig
from vqa.errors import VQAError
from vqa.models.base import Model

log = logging.getLogger(__name__)


@torch.no_grad()
def load_matching(model: Model, checkpoint: Mapping[str, Any]) -> list[str]:
    """Copies what fits, words and answers by their text. Returns a line for each thing not loaded."""
    source = ModelConfig.from_header(checkpoint["vqa"])
    stored = checkpoint["state_dict"]
    ours = model.vocabulary
    theirs = source.vocabulary
    words = [(i, theirs.word_index[word]) for i, word in enumerate(ours.words) if word in theirs.word_index]
    ids = ours.answer_ids(theirs.answers[: theirs.classes]).tolist()
    answers = list({i: j for j, i in reversed(list(enumerate(ids))) if 0 <= i < ours.classes}.items())
    row_pairs = {"words": words, "answers": answers}  # our row, and the checkpoint's
    matched = model.rows_by_text()

    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    left = []
    loaded = 0
    for name, parameter in parameters.items():
        old = stored.get(name)
        by_text = int(name in matched)
        if old is None:
            left.append(f"{name}: not in the checkpoint")
        elif old.shape[by_text:] != parameter.shape[by_text:]:
            left.append(f"{name}: {list(old.shape)} in the checkpoint, {list(parameter.shape)} here")
        elif by_text:
            kind = matched[name]
            pairs = row_pairs[kind]
            parameter[[i for i, _ in pairs]] = old[[j for _, j in pairs]]
            loaded += 1
            if len(pairs) < len(parameter):
                left.append(f"{name}: {len(parameter) - len(pairs)} of {len(parameter)} {kind} are new")
        else:
            parameter.copy_(old)
            loaded += 1
    if not loaded:
        raise VQAError("No weight in the init_from checkpoint fits this model. Use its model and its sizes.")
    for name in stored.keys() - parameters.keys():
        left.append(
            f"{name}: {'belongs to the other data' if name in model.state_dict() else 'not in this model'}"
        )
    if (source.backbone or {}).get("digest") != (model.config.backbone or {}).get("digest"):
        log.warning("init_from: the checkpoint was trained on another backbone's grids.")
    return sorted(left)
