"""What a saved folder's author says of the model: a description, and example questions with their images."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pydantic
from PIL import Image

from vqa.errors import VQAError
from vqa.sharing.download import download_folder, is_hub_name
from vqa.sharing.folder import EXAMPLES, read_config

ABOUT = "about.json"


class ExampleQuestion(NamedTuple):
    image: Path
    question: str


@dataclass
class About:
    description: str | None = None
    examples: list[ExampleQuestion] = field(default_factory=list)


def about_files(description: str | None, examples: Sequence[tuple[Image.Image, str]]) -> dict[str, bytes]:
    """The files by their names in the folder. An image keeps only its pixels: no name, no metadata."""
    texts = [description or "", *(question for _, question in examples)]
    if not all(isinstance(text, str) for text in texts):
        raise VQAError("The description must be text, and each example a pair of a picture and a question.")
    if not any(texts):
        return {}
    files = {}
    for number, (image, _) in enumerate(examples, start=1):
        encoded = io.BytesIO()
        Image.frombytes(image.mode, image.size, image.tobytes()).save(encoded, "PNG")
        files[f"{EXAMPLES}/{number}.png"] = encoded.getvalue()
    about = {"description": description, "examples": list(zip(files, texts[1:], strict=True))}
    return files | {ABOUT: json.dumps(about, indent=1).encode()}


def read_about(model: Path) -> About:
    """Of a saved folder, or of its name on the hub. A checkpoint file gives an empty one."""
    folder = download_folder(model.as_posix()) if is_hub_name(model) else model
    files = read_config(folder)["files"] if folder.is_dir() else {}
    if ABOUT not in files:
        return About()
    try:
        about = pydantic.TypeAdapter(About).validate_json((folder / ABOUT).read_bytes())
    except pydantic.ValidationError:
        raise VQAError(f"{folder / ABOUT} is damaged: copy the whole folder again.") from None
    # An image counts only if the folder lists it, so that a stranger's folder cannot show other files.
    listed = [example for example in about.examples if example.image.as_posix() in files]
    return About(about.description, [ExampleQuestion(folder / image, question) for image, question in listed])
