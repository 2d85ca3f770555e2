"""Answers questions about an image with the model in this folder, and prints a line of JSON for each.

    pip install -r requirements.txt
    python answer.py shoe.jpg "What colour is it?"

From Python: `Model().ask("shoe.jpg", "What colour is it?")["answer"]`.
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Resampling
from tokenizers import Tokenizer

from vqa.batching.picture import Picture
from vqa.batching.vocabulary import Vocabulary
from vqa.confidence.calibration import Calibration
from vqa.confidence.verdict import Judge
from vqa.errors import VQAError
from vqa.features import pieces
from vqa.features.images import ImageSource, Reading
from vqa.result import Answer, rank_choices
from vqa.text import typing_mistake

SETTINGS = "export.json"
KEPT_CAPTIONS = 10_000  # of words that training never met


class Graph:
    """NAME.onnx as a function of arrays, which loads on its first call and ignores what it has no use for."""

    def __init__(self, folder: Path, name: str, threads: int) -> None:
        self.path = folder / f"{name}.onnx"
        self.threads = threads

    def __call__(self, **inputs: Any) -> dict[str, np.ndarray]:
        names = [output.name for output in self.session.get_outputs()]
        needed = {item.name: np.asarray(inputs[item.name]) for item in self.session.get_inputs()}
        return dict(zip(names, self.session.run(names, needed), strict=True))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.path.with_suffix(".tokenizer.json")))

    @cached_property
    def session(self) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it as it is imported
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the next graph needs the cores
        options.log_severity_level = 3  # errors only
        return onnxruntime.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])


class Model:
    """`threads=0` takes every core."""

    def __init__(self, folder: str | os.PathLike[str] = Path(__file__).parent, threads: int = 0) -> None:
        folder = Path(folder).absolute()
        self.settings = settings = json.loads((folder / SETTINGS).read_bytes())
        for name, size in settings["files"].items():
            if not (folder / name).is_file() or size not in (None, (folder / name).stat().st_size):
                raise VQAError(f"{folder / name} is missing or cut short. Copy the whole folder again.")
        self.reading = Reading(**settings["reading"])
        self.vocabulary = Vocabulary(**settings["vocabulary"])
        calibrations = {task: Calibration(**fitted) for task, fitted in settings["calibrations"].items()}
        self.judge = Judge(calibrations, settings["taught_since"])
        self.graphs = {name: Graph(folder, name, threads) for name in settings["graphs"]}
        self._captions = np.load(folder / "captions.npy", mmap_mode="r") if "captions" in self.graphs else []
        self._caption = lru_cache(KEPT_CAPTIONS)(self._embed_caption)
        self._last_picture: Picture | None = None

    def ask(
        self,
        image: ImageSource,
        question: str,
        choices: Sequence[str] | None = None,
        top: int = 5,
        risk: float | None = None,
    ) -> dict[str, Any]:
        """`image` is a path, a file's bytes, a PIL image or an array.

        With a `risk`, such as 0.1, it abstains wherever it must to keep its error rate under that.
        """
        self.judge.check_risk(risk)
        if top < 1:
            raise VQAError("top must be 1 or more.")
        if isinstance(choices, str) or not all(isinstance(c, str) and c.strip() for c in choices or ()):
            raise VQAError("choices must be a list of answers as text.")
        choices = list(dict.fromkeys(choices or ()))
        if not isinstance(question, str) or not (words := self.vocabulary.tokenize(question)):
            raise VQAError("The question is empty: it needs at least one word.")

        inputs = self._see(image) | self._read(words, choices or ["?"])  # the graph takes one choice at least
        if fusion := self.graphs.get("fusion"):
            ids = fusion.tokenizer.encode(pieces.fusion_prompt(words)).ids
            inputs |= fusion(patches=inputs["patches"], ids=np.array([ids], np.int64))
        found = {name: values[0] for name, values in self.graphs["classifier"](**inputs).items()}
        answer = self._answer(found, question, choices, top)
        ranked = answer.choices or answer.top
        known = words if self.settings["reads_any_word"] else self.vocabulary.word_index
        return {
            "question": question,
            "answer": ranked[0][0],
            **asdict(self.judge.assess(answer, True, risk)),
            "top": ranked,
            "words": words,
            "unknown_words": [word for word in dict.fromkeys(words) if word not in known],
            "word_attention": found["word_attention"].tolist() if "word_attention" in found else None,
            "attention": found["attention"].tolist() if "attention" in found else [],
        }

    def _see(self, image: ImageSource) -> dict[str, Any]:
        """The classifier's inputs from the image. The last one's are kept, as more questions often follow."""
        picture = self._last_picture
        opened = Picture(self.reading.open(image))
        if picture is None or picture.digest != opened.digest:
            picture = opened
            if "image" in self.graphs:
                size, resampling = self.settings["size"], Resampling[self.settings["resampling"]]
                pixels = np.asarray(picture.image.resize((size, size), resampling))
                picture.computed = self.graphs["image"](pixels=pixels[None])
            if "patches" in self.graphs:
                resized = picture.image.resize((self.settings["fusion_size"],) * 2, Resampling.BICUBIC)
                picture.computed |= self.graphs["patches"](pixels=np.asarray(resized)[None])
            self._last_picture = picture
        return {"picture_ids": np.array([picture.id], np.int64), **picture.computed}

    def _read(self, words: list[str], choices: list[str]) -> dict[str, Any]:
        """The classifier's inputs from the text."""
        inputs: dict[str, Any] = {
            "tokens": self.vocabulary.word_ids(words)[None],
            "choice_ids": self.vocabulary.choice_ids(choices)[None],
        }
        if "text" in self.graphs:
            inputs["word_states"] = self._encode(words)["word_states"]
            texts = [pieces.answer_words(choice, self.vocabulary.reading) for choice in choices]
            inputs["answer_embeddings"] = np.stack([self._encode(text)["vector"] for text in texts], 1)
        if "captions" in self.graphs:
            inputs["word_captions"] = np.stack([self._caption(word) for word in words])[None]
        return inputs

    def _encode(self, words: list[str]) -> dict[str, np.ndarray]:
        graph, reading = self.graphs["text"], self.vocabulary.reading
        text = pieces.tokenizer_input(words, reading)
        encoded = graph.tokenizer.encode(text, is_pretokenized=isinstance(text, list))
        is_owner = np.arange(len(words))[:, None] == pieces.piece_owners(words, encoded, reading)
        return graph(ids=np.array([encoded.ids], np.int64), is_owner=is_owner[None])

    def _embed_caption(self, word: str) -> np.ndarray:
        """Training's words are in a table, so the large network loads only for a new word."""
        if word in self.vocabulary.word_index:
            return self._captions[self.vocabulary.word_index[word]]
        graph = self.graphs["captions"]
        caption = pieces.CAPTION.format(pieces.caption_subject(word))
        return graph(ids=np.array([graph.tokenizer.encode(caption).ids], np.int64))["vector"][0]

    def _answer(self, found: dict[str, np.ndarray], question: str, choices: list[str], top: int) -> Answer:
        best = np.argsort(-found["open_ended"], kind="stable")[:top]
        answer = Answer([(self.vocabulary.answers[i], float(found["open_ended"][i])) for i in best])
        if choices:
            (answer.choices,) = rank_choices([question], [choices], found["multiple_choice"][None], top)
        answer.taught_share = float(found.get("taught_share", 0))
        for task in ("open_ended", "multiple_choice"):
            if found.get(f"untaught_{task}", -1) >= 0:
                answer.untaught_probabilities[task] = float(found[f"untaught_{task}"])
        answer.warnings = [sentence for name, sentence in self.settings["warnings"].items() if found[name]]
        if choices:
            self.vocabulary.remark_on_choices(answer, choices, self.settings["has_memory"])
        return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("image", metavar="IMAGE")
    parser.add_argument("questions", nargs="+", metavar="QUESTION", help="one or more, each in quotes")
    parser.add_argument("--choices", nargs="+", metavar="ANSWER", help="pick among these answers only")
    parser.add_argument("--top", type=int, default=5, metavar="N", help="answers to list (default 5)")
    parser.add_argument("--risk", type=float, metavar="R", help="abstain to keep the error rate under R")
    parser.add_argument("--threads", type=int, default=0, metavar="N", help="cores to use (default: all)")
    options = parser.parse_intermixed_args()
    if mistake := typing_mistake(options.questions):
        parser.error(mistake)
    try:
        model = Model(threads=options.threads)
        for question in options.questions:
            print(json.dumps(model.ask(options.image, question, options.choices, options.top, options.risk)))
    except (VQAError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
