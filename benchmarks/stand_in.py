"""VQA v1's and COCO's archives with made-up contents, and a host for them on the loopback address."""

import hashlib
import io
import json
import threading
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from vqa.data import coco, vqa_challenge

LOOPBACK = "127.0.0.1"
PICTURES = {**coco.PICTURES, "test-dev2015": vqa_challenge.VQA.image_counts["test-dev"]}
QUESTIONS_PER_PICTURE = 3

_CHOICES = 18
_WORDS = 13_000
_ANSWERS = 150_000  # people's answers have a long tail, which readers and scorers pay for
_QUESTION_TYPES = 65
_ANSWER_TYPES = ("yes/no", "number", "other")
_PIXELS = 16

Record = dict[str, Any]

_TASKS: dict[str, Record] = {
    "OpenEnded": {"task_type": "Open-Ended"},
    "MultipleChoice": {"task_type": "Multiple Choice", "num_choices": _CHOICES},
}


def scaled_pictures(part: str, scale: float) -> int:
    return max(1, round(PICTURES[part] * scale))


def write_archives(folder: Path, scale: float) -> None:
    """The eight archives under their official names, with that share of the pictures and questions."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    first = 1
    for part in coco.PICTURES:
        images = range(first, first + scaled_pictures(part, scale))
        first = images.stop
        _write_pictures(folder / f"{part}.zip", part, images, random)
        _write_questions(folder, part, images, scale, random)


def _write_pictures(path: Path, part: str, images: range, random: np.random.Generator) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for image in images:
            picture = Image.frombytes("RGB", (_PIXELS, _PIXELS), random.bytes(3 * _PIXELS**2))
            picture.save(file := io.BytesIO(), "JPEG")
            archive.writestr(f"{part}/COCO_{part}_{image:012d}.jpg", file.getvalue())


def _write_questions(
    folder: Path, part: str, images: range, scale: float, random: np.random.Generator
) -> None:
    ids = [(image, image * 10 + index) for image in images for index in range(QUESTIONS_PER_PICTURE)]
    lengths = (2 + random.gamma(4, 1.05, len(ids))).round().clip(max=23).astype(int)
    words = iter(_zipf("w", _WORDS, (lengths.sum(),), random))
    texts = [" ".join(islice(words, length)).capitalize() + "?" for length in lengths]
    answers = _zipf("a", _ANSWERS, (len(ids), 10), random)
    agreeing = np.arange(10) < random.integers(3, 11, (len(ids), 1))
    answers = np.where(agreeing, answers[:, :1], answers)
    decoys = _zipf("a", _ANSWERS, (len(ids), _CHOICES), random)
    popular = [f"a{rank}" for rank in range(_CHOICES)]

    def questions(with_choices: bool) -> Iterator[Record]:
        for row, (image, question_id) in enumerate(ids):
            record: Record = {"image_id": image, "question": texts[row], "question_id": question_id}
            if with_choices:
                distinct = dict.fromkeys([answers[row, 0], *decoys[row], *popular])
                record["multiple_choices"] = sorted(islice(distinct, _CHOICES))
            yield record

    def annotations() -> Iterator[Record]:
        for row, (image, question_id) in enumerate(ids):
            yield {
                "question_type": f"type {row % _QUESTION_TYPES}",
                "multiple_choice_answer": answers[row, 0],
                "answers": [
                    {"answer": answer, "answer_confidence": "yes", "answer_id": person}
                    for person, answer in enumerate(answers[row], 1)
                ],
                "image_id": image,
                "answer_type": _ANSWER_TYPES[row % len(_ANSWER_TYPES)],
                "question_id": question_id,
            }

    title = part.rstrip("0123456789").title()
    with _deflating(folder / f"Questions_{title}_mscoco.zip") as archive:
        for name in [part, "test-dev2015"] if title == "Test" else [part]:
            count = scaled_pictures(name, scale) * QUESTIONS_PER_PICTURE
            for task, header in _TASKS.items():
                records = islice(questions(with_choices="num_choices" in header), count)
                _add_json(
                    archive, f"{task}_mscoco_{name}", header | {"data_subtype": name}, "questions", records
                )
    if title != "Test":
        with _deflating(folder / f"Annotations_{title}_mscoco.zip") as archive:
            _add_json(archive, f"mscoco_{part}", {"data_subtype": part}, "annotations", annotations())


def _zipf(prefix: str, count: int, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """Names drawn with a chance that falls with their rank, as words' does."""
    weights = np.arange(1, count + 1) ** -1.2
    names = np.array([f"{prefix}{rank}" for rank in range(count)], dtype=object)
    return random.choice(names, shape, p=weights / weights.sum())


def _deflating(path: Path) -> zipfile.ZipFile:
    return zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)


def _add_json(
    archive: zipfile.ZipFile, stem: str, header: Record, key: str, records: Iterable[Record]
) -> None:
    """Streamed: all the annotations at once would take gigabytes."""
    opening = json.dumps({"info": {}, "license": {}, "data_type": "mscoco", **header, key: []}).removesuffix(
        "]}"
    )
    with io.TextIOWrapper(archive.open(f"{stem}_{key}.json", "w"), encoding="utf-8") as file:
        file.write(opening)
        for position, record in enumerate(records):
            file.write((", " if position else "") + json.dumps(record))
        file.write("]}")


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serving(folder: Path, scale: float) -> Iterator[Record]:
    """Serves the folder's archives. Gives what `in_place_of_hosts` needs, in a form that JSON can hold."""
    digests = {}
    for path in folder.glob("*.zip"):
        with path.open("rb") as file:
            algorithm = "md5" if path.stem in coco.PICTURES else "sha256"
            digests[path.stem.removesuffix("_mscoco")] = hashlib.file_digest(file, algorithm).hexdigest()
    with ThreadingHTTPServer((LOOPBACK, 0), partial(_QuietHandler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield {"port": server.server_port, "digests": digests, "scale": scale}
        finally:
            server.shutdown()


@contextmanager
def in_place_of_hosts(host: Mapping[str, Any]) -> Iterator[None]:
    """Within this, VQA's and COCO's addresses, digests and counts are the stand-in's."""
    address = f"http://{LOOPBACK}:{host['port']}/"
    digests = host["digests"]
    counts = vqa_challenge.VQA.image_counts
    patches: list[Any] = [
        mock.patch.object(coco, "HOME", address),
        mock.patch.object(vqa_challenge, "HOME", address),
        mock.patch.dict(coco.DIGESTS, {part: f"md5:{digests[part]}" for part in coco.DIGESTS}),
        mock.patch.dict(vqa_challenge.SHA256, digests),
        mock.patch.dict(
            coco.PICTURES, {part: scaled_pictures(part, host["scale"]) for part in coco.PICTURES}
        ),
        mock.patch.dict(counts, {part: round(count * host["scale"]) for part, count in counts.items()}),
        mock.patch.dict("os.environ", no_proxy=LOOPBACK),
    ]
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield
