import sys
from pathlib import Path

import numpy as np
import pytest

from vqa.errors import VQAError
from vqa.features.images import Reading, is_plain, open_image

pydicom = pytest.importorskip("pydicom")

STORED = np.array([[0, 1000, 1040, 1080, 3000]], np.uint16)
CT = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": [40, 300], "WindowWidth": [80, 2000]}


SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
RELEASED = Reading(version=1)


def saved(path, pixels, photometric="MONOCHROME2", **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    scan.update(tags)
    scan.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize(
    ("photometric", "tags", "grey"),
    [
        ("MONOCHROME2", CT, [0, 0, 129, 255, 255]),
        ("MONOCHROME1", CT, [255, 255, 126, 0, 0]),
        ("MONOCHROME2", CT | {"VOILUTFunction": "SIGMOID"}, [0, 30, 128, 225, 255]),
        ("MONOCHROME2", {}, [0, 85, 88, 92, 255]),
    ],
)
def test_the_window_and_the_photometric_interpretation(tmp_path, photometric, tags, grey):
    image = open_image(saved(tmp_path / "IM0001", STORED, photometric, **tags))
    assert np.asarray(image)[0].tolist() == [[value] * 3 for value in grey]


def test_several_frames_are_refused_but_for_a_released_checkpoint(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (2, 4, 6, 3), dtype=np.uint8)
    path = saved(tmp_path / "a.dcm", frames, "RGB")
    np.testing.assert_array_equal(RELEASED.open(path), frames[0])
    assert not is_plain(path)
    with pytest.raises(VQAError, match=r"a\.dcm has 2 frames"):
        open_image(path)


def table(entries, bits, representation):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries) % 2**16, 0, bits])
    item.add_new("LUTData", representation, entries.tobytes() if representation == "OW" else entries.tolist())
    return {"VOILUTSequence": [item]}


RAMP = np.arange(4096)
BYTES = np.array([[50, 60, 100]], np.uint8)
PADDED = np.array([[-30_000, 0, 400, 2000]], np.int16)
ONE_BIT = {"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PixelData": b"\x05\0"}
CASES = {  # the stored values, the tags, the grey, and a released checkpoint's grey
    "padding": (PADDED, {"PixelPaddingValue": -30_000}, [0, 0, 51, 255], [0, 239, 242, 255]),
    "a range of padding": (
        PADDED,
        {"PixelPaddingValue": -32_000, "PixelPaddingRangeLimit": -9},
        [0, 0, 51, 255],
        None,
    ),
    "an 8-bit table": (STORED, table(RAMP // 16, 8, "US"), [0, 62, 65, 67, 187], [0, 14, 1, 3, 11]),
    "a table of bytes": (STORED, table((RAMP // 16).astype("u1"), 8, "OW"), [0, 62, 65, 67, 187], None),
    "a 12-bit table": (
        STORED,
        table(RAMP.astype("<u2"), 12, "OW"),
        [0, 62, 65, 67, 187],
        [0, 62, 65, 67, 187],
    ),
    "a full table": (STORED, table(np.arange(2**16, dtype="<u2"), 16, "OW"), [0, 4, 4, 4, 12], None),
    "an identity rescale": (BYTES, {"RescaleSlope": 1, "RescaleIntercept": 0}, [50, 60, 100], [0, 51, 255]),
    "one bit": (BYTES, ONE_BIT, [255, 0, 255], [1, 0, 1]),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_files_without_a_window(tmp_path, case):
    stored, tags, grey, released = CASES[case]
    path = saved(tmp_path / "a.dcm", stored, **tags)
    assert np.asarray(open_image(path.read_bytes()))[0, :, 0].tolist() == grey
    assert not is_plain(path)
    if released:
        assert np.asarray(RELEASED.open(path))[0, :, 0].tolist() == released


def shown_by_highdicom(path):
    """From 0 to 255, or None if highdicom cannot read the file or it has several frames."""
    highdicom = pytest.importorskip("highdicom")
    try:
        scan = highdicom.imread(path)
        frame = scan.get_frame(
            1, apply_real_world_transform=False, apply_voi_transform=None, apply_icc_profile=False
        )
    except Exception:
        return None
    if scan.number_of_frames > 1:
        return None
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return 255 * frame / (2 ** scan.RedPaletteColorLookupTableDescriptor[2] - 1)
    if frame.ndim == 2 and ("WindowWidth" in scan or "VOILUTSequence" in scan):
        return 255 * frame
    if frame.ndim == 3 or scan.BitsStored <= 8:
        return 255 * frame / (2**scan.BitsStored - 1)
    return 255 * (frame - frame.min()) / np.ptp(frame)  # the standard leaves this scale to the viewer


@pytest.mark.filterwarnings("ignore")
def test_pydicoms_sample_files_are_shown_as_highdicom_shows_them(tmp_path):
    made = [
        saved(tmp_path / "table.dcm", STORED, **CT | table(RAMP // 16, 8, "US") | {"RescaleIntercept": 0})
    ]
    made += [saved(tmp_path / "inverse.dcm", STORED, **CT, PresentationLUTShape="INVERSE")]
    expected = {path: shown_by_highdicom(path) for path in [*SAMPLES.glob("*.dcm"), *made]}
    expected = {path: frame for path, frame in expected.items() if frame is not None}
    assert len(expected) >= 30 and expected.keys() >= set(made)
    for path, frame in expected.items():
        found = np.asarray(open_image(path))
        np.testing.assert_allclose(
            found if frame.ndim == 3 else found[..., 0], frame, atol=0.51, err_msg=path.name
        )
        if is_plain(path):
            np.testing.assert_array_equal(RELEASED.open(path), found)


def test_a_huge_or_cut_file_and_a_missing_pydicom_are_named(tmp_path, monkeypatch):
    with pytest.raises(VQAError, match="170 million pixels"):
        open_image(saved(tmp_path / "a.dcm", STORED, Rows=20_000, Columns=20_000))
    path = saved(tmp_path / "b.dcm", STORED)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(VQAError, match=r"b\.dcm cannot be read as DICOM"):
        open_image(path)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(VQAError, match=r"pip install.*pydicom"):
        open_image(path)
