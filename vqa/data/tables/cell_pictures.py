"""Pictures that a table holds in its cells. Each becomes one file in the cache, named by its content."""

import ast
import base64
import hashlib
import os
import posixpath
import re
from pathlib import Path
from typing import Any

import platformdirs

from vqa.data.tables.cells import flattened, is_filled, required_text
from vqa.errors import VQAError
from vqa.files import replacing

_NAME = re.compile(r"cell-([0-9a-f]{32})")
# How JPEG, PNG, GIF, WebP, TIFF and BMP begin in base64. Any other format is told by its length.
_BASE64_START = re.compile(r"(/9j/|iVBORw0KGgo|R0lGOD|UklGR|SUkqA|TU0AK|Qk[0-3])[\w+/\s-]{28}")
_BASE64 = re.compile(r"[\w+/\s-]{1024}")
_DATA_URI = re.compile(r"data:[^,]{0,100};base64,")
_PRINTED = re.compile(r"""\[['"].*['"]\]|b['"].*['"]|\{['"](bytes|path)['"].*\}""", re.DOTALL)
_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n=")


class CellPictures:
    def __init__(self, cache_dir: Path | None = None) -> None:
        cache_dir = cache_dir or Path(os.environ.get("VQA_CACHE_DIR") or platformdirs.user_cache_dir("vqa"))
        self.folder = cache_dir.expanduser() / "pictures"

    def name_of(self, cell: Any) -> str:
        """`Example.image` for a cell that holds a picture or names one; empty for a null."""
        if cell is None or cell == []:  # unlike a blank cell, which often means "as above"
            return ""
        content = _content(cell)
        if isinstance(content, str):
            return content if "://" in content else posixpath.normpath(content.replace("\\", "/"))
        digest = hashlib.sha256(content).hexdigest()[:32]
        path = self.folder / digest[:2] / digest
        try:
            if not path.is_file() or path.stat().st_size != len(content):
                with replacing(path) as temporary:
                    temporary.write_bytes(content)
        except OSError as error:
            raise VQAError(
                f"its picture cannot be written to {self.folder}: {error.strerror}. "
                "Set cache_dir to a writable folder with room."
            ) from None
        return f"cell-{digest}"

    def path(self, image: str) -> Path | None:
        """None for the name of an ordinary file."""
        name = _NAME.fullmatch(image)
        return self.folder / name[1][:2] / name[1] if name else None


def is_in_cell(image: str) -> bool:
    return _NAME.fullmatch(image) is not None


def holds_picture(cell: Any) -> bool:
    try:
        return isinstance(_content(cell), bytes)
    except VQAError:
        return False


def _content(cell: Any) -> bytes | str:
    """A picture's bytes, or its name."""
    if isinstance(cell, list):
        pictures = list(filter(is_filled, flattened(cell)))
        if len(pictures) > 1:
            raise VQAError(
                f"it has {len(pictures)} pictures, and a question takes one. "
                "Choose the first with data.columns.image=COLUMN.0."
            )
        return _content(pictures[0] if pictures else None)
    if isinstance(cell, dict) and (keys := [key for key in ("bytes", "path", "url") if key in cell]):
        return _content(next((cell[key] for key in keys if cell[key]), None))
    if isinstance(cell, bytes) and cell:
        is_text = cell[:2048].isascii() and cell[:2048].decode().isprintable()  # a name, or base64
        return _content(cell.decode("utf-8", errors="replace")) if is_text else cell
    text = required_text(cell, "image")
    try:
        if _PRINTED.fullmatch(text):  # as pandas writes lists, bytes and objects into a CSV
            return _content(ast.literal_eval(text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    uri = _DATA_URI.match(text)
    if not uri and not _BASE64.match(text) and not (_BASE64_START.match(text) and "." not in text):
        return text
    encoded = text[uri.end() if uri else 0 :].translate(_URL_SAFE)
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise VQAError(f"its picture is not valid base64: {text[:30]}... Was the cell cut short?") from None
