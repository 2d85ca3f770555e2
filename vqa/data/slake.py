"""SLAKE (Liu et al., 2021): questions about radiology scans, in English and in Chinese."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vqa.data.published_tables import PublishedTables, find_file

_ENGLISH = {"q_lang": "en"}  # the languages are split differently, so they must not be mixed


class Slake(PublishedTables):
    title = "SLAKE"
    home_page = "https://www.med-vqa.com/slake/"

    def __init__(
        self,
        data_dir: Path,
        train_on: str = "train",
        where: Mapping[str, Any] = _ENGLISH,
        fold: int | None = None,
        folds: int = 5,
    ) -> None:
        folder = Path(data_dir) / "slake"
        tables = {
            "train": find_file(folder, "train.json"),
            "val": find_file(folder, "validate.json", "validation.json"),
            "test": find_file(folder, "test.json"),
        }
        columns = {"image": "img_name", "question_id": "qid", "type": ["content_type", "answer_type"]}
        images = find_file(folder, "imgs")
        super().__init__(
            tables, images, train_on, fold, folds, columns=columns, where=where, answer_kind="text"
        )
