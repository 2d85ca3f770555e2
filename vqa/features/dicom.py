"""A DICOM file as a viewer shows it (DICOM PS3.3, C.11). pydicom decodes and rescales the pixels.

The tests compare this with highdicom, which cannot replace it: it refuses big-endian files and 12-bit tables.
Version 1 is the reading of checkpoints of formats 1 and 2, and must not change.
"""

from collections.abc import Callable
from typing import IO, Any

import numpy as np

from vqa.errors import VQAError
from vqa.features.greyscale import DeepGrey


def read(
    file: IO[bytes], name: str, version: int, stride: Callable[[int, int], int]
) -> np.ndarray | DeepGrey:
    """uint8 [height, width] or [height, width, 3]; or the values, if the file gives them no scale."""
    try:
        header = _header(file)
        if version > 1 and (frames := int(header.get("NumberOfFrames") or 1)) > 1:
            raise VQAError(f"{name} has {frames} frames, and a model sees one. Save that one on its own.")
        step = stride(header.Columns, header.Rows)
        shown = _shown(_first_frame(file)[::step, ::step], header, version)
        return shown if isinstance(shown, DeepGrey) else (255 * shown).round().astype(np.uint8)
    except VQAError:
        raise
    except ImportError:
        raise VQAError(f"{name} is in DICOM format, which needs pydicom: pip install 'pydicom>=3'.") from None
    except Exception as error:  # pydicom and its decoders fail in many ways; some name a package to install
        raise VQAError(f"{name} cannot be read as DICOM: {' '.join(str(error).split())}") from None


def is_plain(file: IO[bytes]) -> bool:
    """Whether the header shows that both versions give the same pixels."""
    try:
        header = _header(file)
        voi = _group(header, "FrameVOILUTSequence")
        is_windowed = _has_window(voi) and not voi.get("VOILUTSequence")
        return int(header.get("NumberOfFrames") or 1) == 1 and (
            not header.PhotometricInterpretation.startswith("MONOCHROME")
            or (is_windowed and _is_negative(header, 1) == _is_negative(header, 2))
        )
    except Exception:  # reading the file will say what is wrong
        return False


def _header(file: IO[bytes]) -> Any:
    import pydicom

    file.seek(0)
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)  # type: ignore[arg-type]
    if "Rows" not in header:
        raise ValueError("it holds no picture")
    return header


def _first_frame(file: IO[bytes]) -> np.ndarray:
    import pydicom

    file.seek(0)
    whole = pydicom.dcmread(file, force=True)  # type: ignore[arg-type]
    if not whole.file_meta.get("TransferSyntaxUID"):
        whole.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian  # the standard's default
    return pydicom.pixels.pixel_array(whole, index=0)


def _shown(stored: np.ndarray, header: Any, version: int) -> np.ndarray | DeepGrey:
    """Brightness from 0 to 1, where the file decides it."""
    from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi

    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, header)[..., :3]
        return colours / np.iinfo(colours.dtype).max
    if stored.ndim == 3:  # pydicom has turned YBR into RGB
        return stored / (2**header.BitsStored - 1)
    values = apply_modality_lut(stored, _group(header, "PixelValueTransformationSequence"))
    voi = _group(header, "FrameVOILUTSequence")
    table = (voi.get("VOILUTSequence") or [None])[0]
    is_negative = _is_negative(header, version)
    if table and version > 1:
        grey = _looked_up(values, table)
    elif _has_window(voi):
        grey = _windowed(values, voi)
    elif table:
        grey = apply_voi(values.astype(np.int64), voi) / (2 ** table.LUTDescriptor[2] - 1)
    elif version == 1:
        low, high = (0, 255) if values.dtype == np.uint8 else (float(values.min()), float(values.max()))
        grey = (values - low) / (high - low or 1)
    elif stored.dtype == np.uint8 and not header.get("ModalityLUTSequence"):
        grey = stored / (2**header.BitsStored - 1)  # a rescale moves the values and their range alike
    else:
        return DeepGrey(values, is_negative, _is_padding(stored, header), is_measurement=True)
    return 1 - grey.clip(0, 1) if is_negative else grey.clip(0, 1)


def _group(header: Any, name: str) -> Any:
    """Enhanced files keep a frame's rescaling and window in a sequence, and older ones in the header."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if header.get(groups) and header[groups][0].get(name):
            return header[groups][0][name][0]
    return header


def _is_negative(header: Any, version: int) -> bool:
    if version > 1 and header.get("PresentationLUTShape"):
        return header.PresentationLUTShape == "INVERSE"
    return header.PhotometricInterpretation == "MONOCHROME1"


def _is_padding(stored: np.ndarray, header: Any) -> np.ndarray | None:
    ends = [header.get(tag) for tag in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # The cast reads an unsigned 63536 as the -2000 that its writer meant.
    padding = np.array([end for end in ends if isinstance(end, int)], np.int64).astype(stored.dtype)
    return (stored >= padding.min()) & (stored <= padding.max()) if len(padding) else None


def _has_window(voi: Any) -> bool:
    return voi.get("WindowCenter") is not None and bool(voi.get("WindowWidth"))


def _windowed(values: np.ndarray, voi: Any) -> np.ndarray:
    centre, width = float(np.ravel(voi.WindowCenter)[0]), float(np.ravel(voi.WindowWidth)[0])
    if voi.get("VOILUTFunction") == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if voi.get("VOILUTFunction") == "LINEAR_EXACT":
        return (values - centre) / width + 0.5
    return (values - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5


def _looked_up(values: np.ndarray, table: Any) -> np.ndarray:
    """pydicom wraps the indices of an 8-bit table at 256, and highdicom refuses a 12-bit table."""
    count, first, bits = table.LUTDescriptor
    count, entries = count or 2**16, table.LUTData
    if isinstance(entries, bytes):
        word = ">u2" if table.original_encoding[1] is False else "<u2"
        entries = np.frombuffer(entries, word if len(entries) >= 2 * count else "u1")
    return np.ravel(entries)[(values.astype(np.int64) - first).clip(0, count - 1)] / (2**bits - 1)
