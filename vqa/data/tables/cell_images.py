"""Images that a table holds in its cells. Each becomes one file in the cache, named by its content."""

import ast
import base64
import io
import posixpath
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vqa.data.tables.cells import flattened, is_filled, required_text
from vqa.digests import digest_bytes
from vqa.errors import VQAError
from vqa.files import cache_folder, replacing

_NAME = re.compile(r"cell-([0-9a-f]{32})")
# How JPEG, PNG, GIF, WebP, TIFF and BMP begin in base64. Any other format is told by its length.
_BASE64_START = re.compile(r"(/9j/|iVBORw0KGgo|R0lGOD|UklGR|SUkqA|TU0AK|Qk[0-3])[\w+/\s-]{28}")
_BASE64 = re.compile(r"[\w+/\s-]{1024}")
_DATA_URI = re.compile(r"data:[^,]{0,100};base64,")
_PRINTED = re.compile(r"""\[['"].*['"]\]|b['"].*['"]|\{['"](bytes|path)['"].*\}""", re.DOTALL)
_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n=")


class CellImages:
    def __init__(self, cache_dir: Path | None = None) -> None:
        self.cache_dir = cache_folder(cache_dir).absolute()
        self.folder = self.cache_dir / "pictures"

    def name_of(self, cell: Any) -> str | None:
        """`Example.image` for a cell that holds an image or names one; empty if blank, and None if null."""
        if not is_filled(cell):
            return "" if isinstance(cell, str) else None
        content = _content(cell)
        if isinstance(content, str):
            return content if "://" in content else posixpath.normpath(content.replace("\\", "/"))
        digest = digest_bytes(content)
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


def is_decoded_image(cell: Any) -> bool:
    return isinstance(cell, Image.Image) or (isinstance(cell, np.ndarray) and cell.ndim > 1)


def holds_image(cell: Any) -> bool:
    try:
        return isinstance(_content(cell), bytes)
    except VQAError:
        return False


def _content(cell: Any) -> bytes | str:
    """An image's bytes, or its name."""
    if is_decoded_image(cell):
        return _encoded(cell)
    if isinstance(cell, list):
        images = list(filter(is_filled, flattened(cell)))
        if len(images) > 1:
            raise VQAError(
                f"it has {len(images)} pictures, and a question takes one. "
                "Choose the first with data.columns.image=COLUMN.0."
            )
        return _content(images[0] if images else None)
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


def _encoded(image: Any) -> bytes | str:
    """An image's file if that still has its pixels, so that both are one image; else a lossless copy."""
    try:
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.load()
        with suppress(AttributeError, OSError), Image.open(image.filename) as original:
            original.load()
            if original == image:
                return str(Path(image.filename).absolute())
        buffer = io.BytesIO()
        kind = "TIFF" if image.mode in ("CMYK", "F", "I", "LAB", "YCbCr") else "PNG"  # PNG lacks these
        image.save(buffer, kind, exif=image.getexif(), compress_level=1)
    except (OSError, TypeError, ValueError) as error:
        raise VQAError(f"its picture cannot be read: {error}.") from None
    return buffer.getvalue()
