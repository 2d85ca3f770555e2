"""Pictures as people save them, turned into upright 8-bit RGB."""

import math
import os
import struct
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from vqa.errors import VQAError
from vqa.features import dicom

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray

MAX_PIXELS = 170_000_000
LARGE_PIXELS = 52_000_000  # a larger picture is reduced as it is read, to about a quarter of this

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
_DECODING_ERRORS = (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, struct.error)


def open_image(source: ImageSource, needed_side: int | None = None) -> Image.Image:
    """A new RGB image from a file, a PIL image or an array. Whatever cannot be read raises `VQAError`.

    With `needed_side`, as for a thumbnail, a JPEG file may be decoded smaller, down to sides of that length.
    """
    if isinstance(source, Image.Image):
        return _decode(source, "The image")
    if isinstance(source, str | os.PathLike):
        return _open_file(Path(source).expanduser(), needed_side)
    return _from_array(np.asarray(source))


def _open_file(path: Path, needed_side: int | None) -> Image.Image:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        raise VQAError(f"{path} does not exist.") from None
    except (OSError, ValueError) as error:
        raise VQAError(f"{path} cannot be opened: {getattr(error, 'strerror', error)}.") from None
    with file:
        head = file.read(348)
        if head.startswith(b"DICM", 128):
            return _open_dicom(path)
        for offset, signature, name in _REFUSED_SIGNATURES:
            if head.startswith(signature, offset):
                raise _unsupported(path, name)
        _refuse_suffixes(path, _TIFF_LOOKALIKES)
        Image.init()
        try:
            image = Image.open(file, formats=[name for name in Image.ID if name in _FORMATS])
        except Image.DecompressionBombError:
            raise _too_large(str(path)) from None
        except UnidentifiedImageError:
            if head and path.suffix.lower() in (".dcm", ".dicom"):  # older files have no signature
                return _open_dicom(path)
            _refuse_suffixes(path, _REFUSED_SUFFIXES)
            if not head:
                raise VQAError(f"{path} is empty.") from None
            raise VQAError(f"{path} is corrupt, or not in a supported image format. {_ADVICE}") from None
        except _DECODING_ERRORS as error:
            raise VQAError(f"{path} is corrupt: {error}.") from None
        step = _reduction(*image.size, str(path))
        if needed_side:
            step = max(step, min(image.size) // needed_side)
        if step > 1:  # JPEG can be decoded at 1/2, 1/4 or 1/8 of its size; other formats ignore this
            image.draft(None, (image.width // step, image.height // step))
        return _decode(image, str(path))


def _open_dicom(path: Path) -> Image.Image:
    pixels = dicom.displayed_pixels(path, lambda width, height: _reduction(width, height, str(path)))
    return Image.fromarray(pixels).convert("RGB")


def _reduction(width: int, height: int, name: str) -> int:
    """By how much to divide each side."""
    if width * height > MAX_PIXELS:
        raise _too_large(name)
    if width * height <= LARGE_PIXELS:
        return 1
    return min(round(math.sqrt(4 * width * height / LARGE_PIXELS)), width, height)


def _refuse_suffixes(path: Path, suffixes: dict[str, tuple[str, ...]]) -> None:
    for name, endings in suffixes.items():
        if path.name.lower().endswith(endings):
            raise _unsupported(path, name) from None


def _unsupported(path: Path, name: str) -> VQAError:
    return VQAError(f"{path} is in {name} format, which is not supported. {_ADVICE}")


def _too_large(name: str) -> VQAError:
    return VQAError(f"{name} has more than {MAX_PIXELS // 1_000_000} million pixels. Scale it down.")


def _decode(image: Image.Image, name: str) -> Image.Image:
    step = _reduction(*image.size, name)
    if not image.width or not image.height:
        raise VQAError(f"{name} has no pixels.")
    try:
        image.load()  # before the orientation is read: loading a TIFF applies it and drops the tag
        turn = _turn(image)
        # Pillow heeds a TIFF in which 0 is white only up to 8 bits.
        is_negative = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
        rgb = _to_rgb(_reduced(image, step), name, is_negative)
    except _DECODING_ERRORS as error:
        raise VQAError(f"{name} is corrupt: {error}.") from None
    rgb.info = {}  # or opening the result would turn it a second time
    return rgb if turn is None else rgb.transpose(turn)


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


def _to_rgb(image: Image.Image, name: str, is_negative: bool = False) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.asarray(image)
        grey = _to_8_bits(values, name)
        if is_negative:
            grey = 255 - grey
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey).convert("RGB")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")


def _from_array(values: np.ndarray) -> Image.Image:
    if values.ndim == 3 and values.shape[2] > 4 and values.shape[0] <= 4:
        values = values.transpose(1, 2, 0)  # channels first, as torch has them
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    is_picture = values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)
    if not is_picture or not values.size or values.dtype.kind not in "buif":
        raise VQAError(
            "An image is a path, a PIL image, or an array of numbers shaped [height, width] or "
            f"[height, width, 1 to 4 channels]; got {values.dtype} values shaped {list(values.shape)}."
        )
    if values.shape[0] * values.shape[1] > MAX_PIXELS:
        raise _too_large("The array")
    if values.dtype != np.uint8:
        values = _to_8_bits(values, "The array")
    return _to_rgb(Image.fromarray(values), "The array")


def _to_8_bits(values: np.ndarray, name: str) -> np.ndarray:
    black, white = _value_range(values, name)
    scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    return scaled.round().clip(0, 255).astype(np.uint8)


def _value_range(values: np.ndarray, name: str) -> tuple[float, float]:
    """The values that stand for black and for white."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise VQAError(f"{name} has NaN or infinite pixels. Replace them with numbers.")
    if low >= 0 and high <= 1 and values.dtype.kind in "bf":
        return 0, 1
    if low >= 0 and (values.dtype.kind != "f" or (values == values.round()).all()):
        # Scanners and microscopes store 10 to 14 bits in 16; dividing by 65,535 would leave them black.
        for bits in (8, 10, 12, 14, 16):
            if high < 2**bits:
                return 0, 2**bits - 1
    return low, high if high > low else low + 1
