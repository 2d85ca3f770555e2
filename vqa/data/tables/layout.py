"""Which files a setting names: one, a list, a pattern, or a folder as Hugging Face lays one out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from vqa.data.tables.image_folder import files_below
from vqa.data.tables.records import PARQUET_SUFFIXES, SUFFIXES
from vqa.data.tables.selection import SPLIT_NAMES, SplitNames
from vqa.errors import VQAError

Setting = str | Path | Sequence[str | Path]


def folder_of(setting: Setting) -> Path:
    """Where the setting's files lie, or below which."""
    path = _paths(setting)[0]
    if _is_pattern(path):
        return Path(*takewhile(lambda part: not re.search(r"[*?]", part), path.parts))
    return path if path.is_dir() else path.parent


def is_folder(setting: Setting) -> bool:
    return _paths(setting)[0].is_dir()


def tables_of(setting: Setting, names: SplitNames) -> list[Path]:
    return [file for path in _paths(setting) for file in _expanded(path, names)]


def tables_by_split(setting: Setting, names: SplitNames) -> dict[str | None, list[Path]]:
    """The files, by the split that their folder or name says if those differ; else all under None."""
    files = tables_of(setting, names)
    if len(_paths(setting)) > 1 or len(files) < 2:
        return {None: files}
    folder = folder_of(setting)
    words = {file: _split_word(file.relative_to(folder).as_posix(), names) for file in files}
    if len(set(words.values())) < 2:
        return {None: files}
    groups: dict[str | None, list[Path]] = defaultdict(list)
    for file, word in words.items():
        if word is None and "train" not in names.given.values():
            raise VQAError(
                f"The name of {file} does not say its split, as those of the others in {folder} do. "
                "Say it with data.splits.test=WORD, or name each split's files: data.train='DIR/train*'."
            )
        if word is not None and (split := names.of(word)):
            groups[split].append(file)
    return dict(groups)


def split_by_folder(image: str) -> str | None:
    """The split of `train/a.png`."""
    return SPLIT_NAMES.get(image.partition("/")[0].casefold())


def _split_word(name: str, names: SplitNames) -> str | None:
    """None also for a name with the words of two splits, such as `test_dev`."""

    def has(word: str) -> bool:
        return re.search(rf"(?<![a-z]){re.escape(word)}(?![a-z])", name.casefold()) is not None

    if given := list(filter(has, names.given)):
        return max(given, key=len)
    usual = {SPLIT_NAMES[word]: word for word in filter(has, SPLIT_NAMES)}
    if not usual and (has("eval") or has("evaluation")):  # as Hugging Face reads them
        return "test"
    return next(iter(usual.values())) if len(usual) == 1 else None


def _paths(setting: Setting) -> list[Path]:
    items = setting if isinstance(setting, Sequence) and not isinstance(setting, str) else [setting]
    paths = [Path(str(item)).expanduser() for item in items]
    if not paths:
        raise VQAError("A list of tables is empty. Name at least one file.")
    return paths


def _is_pattern(path: Path) -> bool:
    return re.search(r"[*?]", str(path)) is not None and not path.exists()


def _expanded(path: Path, names: SplitNames) -> list[Path]:
    if _is_pattern(path):
        folder = folder_of(path)
        matches = folder.glob(str(path.relative_to(folder)))
        return sorted(file for file in matches if file.is_file() and file.name[0] != ".") or [path]
    if not path.is_dir():
        return [path]
    tables = [Path(folder, name) for folder, name in files_below(path) if name.lower().endswith(SUFFIXES)]
    metadata = [file for file in tables if file.stem.lower() == "metadata"]
    shards = [file for file in tables if file.suffix.lower() in PARQUET_SUFFIXES]
    named = [file for file in tables if file.stem.lower() in SPLIT_NAMES]
    in_splits = [file for file in tables if file.parent.name.lower() in SPLIT_NAMES]
    is_one_each = len(in_splits) == len({file.parent for file in in_splits})
    # A table of the same kind whose name says no split is reported, not passed over.
    kinds = {file.suffix for file in tables if _split_word(file.relative_to(path).as_posix(), names)}
    worded = [file for file in tables if file.suffix in kinds]
    if found := metadata or shards or named or (in_splits if is_one_each else []) or worded:
        return found
    raise VQAError(
        f"{path} is a folder with no metadata table, Parquet file or table named after a split. "
        f"Name the table itself, or a pattern: data.questions=FILE or data.questions='{path}/*.json'."
    )
