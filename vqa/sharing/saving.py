"""Saving a model as a folder that is fit to upload."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from vqa.features.frozen import FrozenNetworks
from vqa.sharing.about import about_files
from vqa.sharing.card import model_card
from vqa.sharing.folder import write_folder
from vqa.sharing.paths import portable
from vqa.sharing.privacy import WITHHELD, is_public, withhold_data

log = logging.getLogger(__name__)


def save_folder(
    folder: Path,
    contents: Mapping[str, Any],
    networks: FrozenNetworks,
    holds_examples: bool,
    description: str | None = None,
    examples: Sequence[tuple[Image.Image, str]] = (),
) -> None:
    """`contents` are a checkpoint's. `holds_examples` says whether they have the training questions' text."""
    about = about_files(description, examples)
    shared, copies = portable(contents, networks)
    if not is_public(contents["vqa"]["data"]):
        _withhold_own_data(shared)
    write_folder(folder, shared, model_card(shared, holds_examples, description), {**copies, **about})
    if copies:
        log.warning(
            "%s holds a copy of frozen networks that are not on the hub: mind their licences.", folder
        )


def _withhold_own_data(contents: dict[str, Any]) -> None:
    """Drops the names of the data's files, and the labels that came from a table's type columns."""
    header = contents["vqa"]
    header["data"] = header["data"] and withhold_data(header["data"])
    if isinstance((header["backbone"] or {}).get("source"), list):  # files of imported features
        header["backbone"]["source"] = [WITHHELD]
    if contents["state_dict"].get("_extra_state", {}) is not None:  # only format 1's guess reads these labels
        header["vocabulary"] = header["vocabulary"] | {
            "types": [WITHHELD] * len(header["vocabulary"]["types"])
        }
    contents["assessor"]["validation"] = _without_breakdowns(contents["assessor"]["validation"])


def _without_breakdowns(scores: Any) -> Any:
    if not isinstance(scores, Mapping):
        return scores
    kept = [key for key in scores if not key.startswith("by_") or key in ("by_frequency", "by_wording")]
    return {key: _without_breakdowns(scores[key]) for key in kept}
