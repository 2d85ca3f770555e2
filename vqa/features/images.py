"""Images as people save them, turned into upright 8-bit RGB."""

import contextlib
import io
import math
import os
import struct
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from vqa.errors import VQAError
from vqa.features import dicom
from vqa.features.greyscale import DeepGrey, own_levels, to_8_bits

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

VERSION = 2
MAX_PIXELS = 170_000_000
LARGE_PIXELS = 52_000_000  # a larger image is reduced as it is read, to about a quarter of this

if Image.MAX_IMAGE_PIXELS is not None:  # Pillow warns of an attack from 89 million
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Pillow opens many more, one of them (EPS) by running another program.
_FORMATS = {"JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000"}
_ADVICE = "Convert it to PNG or JPEG."
_REFUSED_SIGNATURES = (  # offset, bytes, name
    (4, b"ftyphei", "HEIC"),
    (0, b"%PDF", "PDF"),
    (0, b"%!PS", "PostScript"),
    (0, b"8BPS", "Photoshop"),
    (0, b"\x93NUMPY", "NumPy"),
    (344, b"n+1\0", "NIfTI"),
)
_REFUSED_SUFFIXES = {
    "NIfTI": (".nii", ".nii.gz"),
    "SVG": (".svg",),
    "HEIC": (".heic", ".heif"),
    "JPEG XL": (".jxl",),
    "OpenEXR": (".exr",),
    "video": (".mp4", ".mov", ".avi", ".mkv", ".webm"),
}
# These are TIFF files inside, of which Pillow would read only a thumbnail or one tile.
_TIFF_LOOKALIKES = {"camera raw": (".dng", ".nef", ".cr2", ".arw"), "whole-slide": (".svs", ".ndpi")}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_THUMBNAIL_OR_MASK = 0b101  # bits of a TIFF page's NewSubfileType
_DECODING_ERRORS = (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, struct.error)


@dataclass  # not frozen, which Lightning refuses in what it sends to a spawned rank
class Reading:
    """How a model turns images into pixels. Its checkpoint keeps this.

    Version 1, of formats 1 and 2, scales each image by its own extremes and takes the first of several pages.
    """

    version: int = VERSION
    levels: list[float] | None = None  # black and white of the data set's greyscale of over 8 bits

    def __post_init__(self) -> None:
        black, white = self.levels or (0, 1)
        if self.version not in (1, VERSION) or not -math.inf < black < white < math.inf:
            raise ValueError(f"there is no {self}")

    def open(self, source: ImageSource, needed_side: int | None = None) -> Image.Image:
        """A new RGB image. Whatever cannot be read raises `VQAError`.

        With `needed_side`, as for a thumbnail, a JPEG may be decoded smaller, down to sides of that length.
        """
        image = load(source, self.version, needed_side)
        if isinstance(image, Image.Image):
            return image
        if not (levels := self.levels):
            low, high = image.range() if self.version > 1 else _extremes(image.values)
            levels = own_levels(image.values, low, high, image.is_measurement)
        return Image.fromarray(image.to_8_bits(levels)).convert("RGB")


def open_image(source: ImageSource, needed_side: int | None = None) -> Image.Image:
    """For an image that no model is to see. A model's own are opened by its `Reading`."""
    return Reading().open(source, needed_side)


def load(
    source: ImageSource, version: int = VERSION, needed_side: int | None = None
) -> Image.Image | DeepGrey:
    """An RGB image, or greyscale that has yet to be given a scale."""
    name = "The image"
    if isinstance(source, Image.Image):
        image = _decode(source, name)
    elif isinstance(source, bytes):
        image = _read_file(io.BytesIO(source), name, version, needed_side)
    elif isinstance(source, str | os.PathLike):
        name = str(Path(source).expanduser())
        with _open_file(name) as file:
            image = _read_file(file, name, version, needed_side)
    else:
        image = _from_array(np.asarray(source))
    if isinstance(image, DeepGrey):
        _extremes(image.values, name)
    return image


def is_plain(path: Path) -> bool:
    """Whether every `Reading` treats the file alike. Only its header is read."""
    try:
        with _open_file(str(path)) as file:
            image = _identify(file, str(path))
            return dicom.is_plain(file) if image is None else not (_is_deep(image) or _has_more_pages(image))
    except VQAError:
        return True


def _open_file(name: str) -> IO[bytes]:
    try:
        return Path(name).open("rb")
    except FileNotFoundError:
        raise VQAError(f"{name} does not exist.") from None
    except (OSError, ValueError) as error:
        raise VQAError(f"{name} cannot be opened: {getattr(error, 'strerror', error)}.") from None


def _read_file(file: IO[bytes], name: str, version: int, needed_side: int | None) -> Image.Image | DeepGrey:
    image = _identify(file, name)
    if image is None:
        scan = dicom.read(file, name, version, lambda width, height: _reduction(width, height, name))
        return scan if isinstance(scan, DeepGrey) else Image.fromarray(scan).convert("RGB")
    if version > 1 and _has_more_pages(image):
        raise VQAError(f"{name} has several pages or frames, and a model sees one. Save that one on its own.")
    step = _reduction(*image.size, name)
    if needed_side:
        step = max(step, min(image.size) // needed_side)
    if step > 1:  # JPEG can be decoded at 1/2, 1/4 or 1/8 of its size; other formats ignore this
        image.draft(None, (image.width // step, image.height // step))
    return _decode(image, name)


def _identify(file: IO[bytes], name: str) -> Image.Image | None:
    """The image with only its header read, or None for DICOM."""
    head = file.read(348)
    if head.startswith(b"DICM", 128):
        return None
    _refuse_formats(
        name, [kind for at, signature, kind in _REFUSED_SIGNATURES if head.startswith(signature, at)]
    )
    _refuse_formats(name, [kind for kind, ends in _TIFF_LOOKALIKES.items() if name.lower().endswith(ends)])
    Image.init()
    try:
        return Image.open(file, formats=[kind for kind in Image.ID if kind in _FORMATS])
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except UnidentifiedImageError:
        if head and name.lower().endswith((".dcm", ".dicom")):  # older files have no signature
            return None
        _refuse_formats(
            name, [kind for kind, ends in _REFUSED_SUFFIXES.items() if name.lower().endswith(ends)]
        )
        problem = f"corrupt, or not in a supported image format. {_ADVICE}" if head else "empty."
        raise VQAError(f"{name} is {problem}") from None
    except _DECODING_ERRORS as error:
        raise VQAError(f"{name} is corrupt: {error}.") from None


def _refuse_formats(name: str, formats: list[str]) -> None:
    if formats:
        raise VQAError(f"{name} is in {formats[0]} format, which is not supported. {_ADVICE}") from None


def _has_more_pages(image: Image.Image) -> bool:
    """Thumbnails and masks do not count, nor do the previews and depth maps in a camera's JPEG (MPO)."""
    with contextlib.suppress(*_DECODING_ERRORS, KeyError):  # the last page is followed by EOFError
        if image.format != "TIFF":
            return image.format != "MPO" and getattr(image, "is_animated", False)
        pages = Image.open(image.fp)  # type: ignore[attr-defined]  # a failed seek would spoil `image`
        for page in count(1):
            pages.seek(page)
            if not pages.getexif().get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
                return True
    return False


def _reduction(width: int, height: int, name: str) -> int:
    """By how much to divide each side."""
    if width * height > MAX_PIXELS:
        raise _too_large(name)
    if width * height <= LARGE_PIXELS:
        return 1
    return min(round(math.sqrt(4 * width * height / LARGE_PIXELS)), width, height)


def _too_large(name: str) -> VQAError:
    return VQAError(f"{name} has more than {MAX_PIXELS // 1_000_000} million pixels. Scale it down.")


def _decode(image: Image.Image, name: str) -> Image.Image | DeepGrey:
    step = _reduction(*image.size, name)
    if not image.width or not image.height:
        raise VQAError(f"{name} has no pixels.")
    try:
        image.load()  # before the orientation is read: loading a TIFF applies it and drops the tag
        turn = _turn(image)
        upright = _reduced(image, step) if turn is None else _reduced(image, step).transpose(turn)
        if not _is_deep(image):
            return _to_rgb(upright)
    except _DECODING_ERRORS as error:
        raise VQAError(f"{name} is corrupt: {error}.") from None
    values = np.asarray(upright)
    # Pillow heeds a TIFF in which 0 is white only up to 8 bits.
    is_negative = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    is_transparent = values == image.info["transparency"] if "transparency" in image.info else None
    return DeepGrey(values, is_negative, is_transparent, blank_grey=255)


def _is_deep(image: Image.Image) -> bool:
    """Pillow's own conversion would clip these modes at 255."""
    return image.mode.startswith(("I", "F"))


def _reduced(image: Image.Image, step: int) -> Image.Image:
    """Done before the conversion to RGB, which makes several copies."""
    if step == 1:
        return image
    if image.mode in ("L", "RGB", "CMYK"):
        return image.reduce(step)
    # Averaging the other modes would need a converted copy at full size.
    return image.resize((image.width // step, image.height // step), Image.Resampling.NEAREST)


def _turn(image: Image.Image) -> Image.Transpose | None:
    # Not ImageOps.exif_transpose, which also rewrites the other tags and fails on malformed ones.
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _DECODING_ERRORS:
        return None  # as viewers do: the pixels are sound


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    rgb = image.convert("RGB")
    rgb.info = {}  # or opening the result would turn it a second time
    return rgb


def _from_array(values: np.ndarray) -> Image.Image | DeepGrey:
    if values.ndim == 3 and values.shape[2] > 4 and values.shape[0] <= 4:
        values = values.transpose(1, 2, 0)  # channels first, as torch has them
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    is_image = values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)
    if not is_image or not values.size or values.dtype.kind not in "buif":
        raise VQAError(
            "An image is a path, a file's bytes, a PIL image, or an array of numbers shaped [height, width] "
            f"or [height, width, 1 to 4 channels]; got {values.dtype} values shaped {list(values.shape)}."
        )
    if values.shape[0] * values.shape[1] > MAX_PIXELS:
        raise _too_large("The array")
    if values.ndim == 2 and values.dtype not in (np.uint8, bool):
        return DeepGrey(values)
    if values.dtype != np.uint8:
        values = to_8_bits(values, own_levels(values, *_extremes(values)))
    return _to_rgb(Image.fromarray(values))


def _extremes(values: np.ndarray, name: str = "The image") -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise VQAError(f"{name} has NaN or infinite pixels. Replace them with numbers.")
    return low, high
