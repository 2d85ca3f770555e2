"""A DICOM file's first frame as a viewer shows it (DICOM PS3.3, C.11)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from vqa.errors import VQAError


def displayed_pixels(path: Path, reduction: Callable[[int, int], int]) -> np.ndarray:
    """uint8 [height, width] or [height, width, 3]. `reduction(width, height)` gives the stride."""
    try:
        import pydicom
    except ImportError:
        raise VQAError(f"{path} is in DICOM format, which needs pydicom: pip install 'pydicom>=3'.") from None
    try:
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        if "Rows" not in header:
            raise ValueError("it holds no picture")
        step = reduction(header.Columns, header.Rows)
        return (
            (255 * _brightness(_first_frame(path, header)[::step, ::step], header)).round().astype(np.uint8)
        )
    except VQAError:
        raise
    except Exception as error:  # pydicom and its decoders fail in many ways; some name a package to install
        raise VQAError(f"{path} cannot be read as DICOM: {' '.join(str(error).split())}") from None


def _first_frame(path: Path, header: Any) -> np.ndarray:
    import pydicom

    syntax = header.file_meta.get("TransferSyntaxUID")
    if syntax is not None and not syntax.is_deflated:
        return pydicom.pixels.pixel_array(path, index=0)  # reads no other frame
    whole = pydicom.dcmread(path, force=True)
    whole.file_meta.TransferSyntaxUID = syntax or pydicom.uid.ImplicitVRLittleEndian  # the standard's default
    return pydicom.pixels.pixel_array(whole, index=0)


def _brightness(stored: np.ndarray, header: Any) -> np.ndarray:
    """From 0, black, to 1."""
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, header)[..., :3]
        return colours / np.iinfo(colours.dtype).max
    if stored.ndim == 3:  # pydicom has turned YBR into RGB
        return stored / (2**header.BitsStored - 1)
    values = apply_modality_lut(stored, _group(header, "PixelValueTransformationSequence"))
    grey = _windowed(values, _group(header, "FrameVOILUTSequence")).clip(0, 1)
    return 1 - grey if header.PhotometricInterpretation == "MONOCHROME1" else grey


def _group(header: Any, name: str) -> Any:
    """Enhanced files keep a frame's rescaling and window in a sequence, and older ones in the header."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if header.get(groups) and header[groups][0].get(name):
            return header[groups][0][name][0]
    return header


def _windowed(values: np.ndarray, header: Any) -> np.ndarray:
    """Under the file's first window or table; with neither, from the smallest value to the largest."""
    from pydicom.pixels import apply_voi

    if header.get("WindowCenter") is not None and header.get("WindowWidth"):
        centre = float(np.ravel(header.WindowCenter)[0])
        width = float(np.ravel(header.WindowWidth)[0])
        function = header.get("VOILUTFunction")
        if function == "SIGMOID":
            return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
        if function == "LINEAR_EXACT":
            return (values - centre) / width + 0.5
        return (values - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5
    if header.get("VOILUTSequence"):
        bits = header.VOILUTSequence[0].LUTDescriptor[2]
        return apply_voi(values.astype(np.int64), header) / (2**bits - 1)
    if values.dtype == np.uint8:
        return values / 255
    low = float(values.min())
    return (values - low) / (float(values.max()) - low or 1)
