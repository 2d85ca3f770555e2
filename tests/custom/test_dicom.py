import sys

import numpy as np
import pytest

from tests import support
from vqa import Answerer
from vqa.errors import VQAError
from vqa.features.images import open_image

pydicom = pytest.importorskip("pydicom")

STORED = np.array([[0, 1000, 1040, 1080, 3000]], np.uint16)
CT = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": [40, 300], "WindowWidth": [80, 2000]}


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


def test_colour_and_the_first_frame(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (2, 4, 6, 3), dtype=np.uint8)
    np.testing.assert_array_equal(open_image(saved(tmp_path / "a.dcm", frames, "RGB")), frames[0])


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


@pytest.mark.slow
def test_a_model_sees_the_scan_as_it_is_displayed(tmp_path, shapes):
    run = support.train(tmp_path / "run", "model=san", *shapes)
    answerer = Answerer.load(run / "checkpoints/best.ckpt")
    pixels = np.random.default_rng(0).integers(1000, 1080, (32, 32), dtype=np.uint16)
    scans = [saved(tmp_path / name, pixels, name, **CT) for name in ("MONOCHROME2", "MONOCHROME1")]
    plain, negative, displayed = (answerer.ask(i, "Is it red?").top for i in (*scans, open_image(scans[0])))
    assert plain == displayed != negative
