import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, TiffImagePlugin

from vqa.errors import VQAError
from vqa.features import images
from vqa.features.images import open_image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)
GREY = PIXELS[:, :, 0]


def reopened(image, path, **options):
    image.save(path, **options)
    result = open_image(path)
    assert result.mode == "RGB"
    return np.asarray(result)


def as_rgb(grey):
    return np.stack([grey] * 3, axis=-1)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", "png"), ("RGB", "bmp"), ("RGB", "ppm"), ("RGBA", "png"), ("CMYK", "tiff"), ("RGBA", "webp")],
)
def test_lossless_colour_files_give_the_clean_pixels(tmp_path, mode, suffix):
    image = Image.fromarray(PIXELS).convert(mode)
    np.testing.assert_array_equal(reopened(image, tmp_path / f"a.{suffix}", lossless=True), PIXELS)


@pytest.mark.parametrize(("mode", "suffix"), [("L", "png"), ("LA", "png"), ("P", "png"), ("P", "gif")])
def test_greyscale_and_palette_files(tmp_path, mode, suffix):
    image = Image.fromarray(GREY).convert(mode)
    np.testing.assert_array_equal(reopened(image, tmp_path / f"a.{suffix}"), as_rgb(GREY))


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    image = Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK")
    np.testing.assert_allclose(reopened(image, tmp_path / "a.jpg")[8, 8], (200, 40, 90), atol=3)


def test_transparent_pixels_are_laid_on_white(tmp_path):
    rgba = Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 128], [9, 8, 7, 255]]], np.uint8))
    assert reopened(rgba, tmp_path / "a.png").tolist() == [[[255] * 3, [127] * 3, [9, 8, 7]]]
    palette = Image.fromarray(np.array([[0, 9]], np.uint8)).convert("P")
    deep = Image.fromarray(np.array([[0, 9]], np.uint16))
    for image in (palette, deep):
        assert reopened(image, tmp_path / "b.png", transparency=0).tolist() == [[[255] * 3, [9] * 3]]


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_deep_files_are_scaled_not_clipped(tmp_path, bits, suffix):
    deep = (GREY / 255 * (2**bits - 1)).round().astype(np.uint16)
    np.testing.assert_array_equal(reopened(Image.fromarray(deep), tmp_path / f"a.{suffix}"), as_rgb(GREY))


def test_a_deep_tiff_in_which_zero_is_white(tmp_path):
    scan = Image.fromarray(np.array([[0, 65_535]], np.uint16))
    assert reopened(scan, tmp_path / "a.tiff", tiffinfo={262: 0})[0, :, 0].tolist() == [255, 0]


def test_malformed_exif_does_not_spoil_a_picture(tmp_path):
    np.testing.assert_array_equal(
        reopened(Image.fromarray(PIXELS), tmp_path / "a.png", exif=b"junk" * 9), PIXELS
    )


def test_signed_values_are_stretched(tmp_path):
    scan = Image.fromarray(np.array([[-1000, 0, 4000]], np.int32))
    assert reopened(scan, tmp_path / "a.tiff")[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a.{suffix}"
    upright = reopened(Image.fromarray(PIXELS), path, exif=exif)
    assert upright.shape[:2] == ((9, 6) if orientation > 4 else (6, 9))
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        np.testing.assert_array_equal(open_image(open_image(image)), upright)
        np.testing.assert_array_equal(ImageOps.exif_transpose(image), upright)  # and the input is untouched


@pytest.mark.parametrize(
    "array",
    [
        PIXELS,
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.int64),
        PIXELS.astype(np.uint16) * 257,
        PIXELS.transpose(2, 0, 1),
        np.dstack([PIXELS, np.full_like(GREY, 255)]),
    ],
)
def test_arrays(array):
    np.testing.assert_array_equal(open_image(array), PIXELS)


def test_one_channel_arrays():
    np.testing.assert_array_equal(open_image(GREY[:, :, None]), as_rgb(GREY))
    np.testing.assert_array_equal(open_image(GREY > 99), as_rgb((GREY > 99) * 255))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "An image is a path"),
        (np.zeros((2, 6, 9, 3)), r"shaped \[2, 6, 9, 3\]"),
        (np.zeros((0, 4)), "An image is a path"),
        (np.full((2, 2), np.nan), "NaN"),
        (Image.new("RGB", (0, 0)), "no pixels"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "170 million pixels"),
    ],
)
def test_other_objects_are_refused(source, message):
    with pytest.raises(VQAError, match=message):
        open_image(source)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGB", "jpg"), ("RGB", "png"), ("RGBA", "png"), ("P", "png"), ("I;16", "tiff")]
)
def test_a_large_picture_is_reduced(tmp_path, monkeypatch, mode, suffix):
    image = Image.linear_gradient("L").convert(mode)
    whole = reopened(image, tmp_path / f"a.{suffix}")
    monkeypatch.setattr(images, "LARGE_PIXELS", 128 * 128)
    np.testing.assert_allclose(open_image(tmp_path / f"a.{suffix}"), whole[2::4, 2::4], atol=3)


@pytest.mark.filterwarnings("error")
def test_no_warning_below_the_limit(tmp_path):
    (tmp_path / "a.png").write_bytes(png_claiming(13_000)[:60])
    with pytest.raises(VQAError, match="corrupt"):
        open_image(tmp_path / "a.png")


def encoded(kind):
    buffer = io.BytesIO()
    Image.fromarray(PIXELS).save(buffer, kind)
    return buffer.getvalue()


def png_claiming(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    data = encoded("PNG")
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


REFUSED = {
    "IM0001": (bytes(128) + b"DICM" + bytes(99), "DICOM"),
    "old.dcm": (b"\x08\x00\x05\x00" * 9, "DICOM"),
    "phone.jpg": (b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"),
    "scan.png": (b"%PDF-1.7", "PDF"),
    "plot.eps": (encoded("EPS"), "PostScript"),
    "plot.svg": (b"<svg/>", "SVG"),
    "brain.nii.gz": (b"\x1f\x8b\x08", "NIfTI"),
    "shot.NEF": (encoded("TIFF"), "camera raw"),
    "empty.jpg": (b"", "is empty"),
    "page.jpg": (b"<html>404</html>", "not in a supported image format"),
    "half.png": (encoded("PNG")[:120], "corrupt"),
    "large.png": (png_claiming(13_100), "170 million pixels"),
    "huge.png": (png_claiming(90_000), "170 million pixels"),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", REFUSED)
def test_files_are_refused_with_their_name_and_the_cause(tmp_path, name):
    content, cause = REFUSED[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(VQAError, match=f"{name} .*{cause}"):
        open_image(str(tmp_path / name))


@pytest.mark.parametrize("suffix", ["tiff", "gif", "webp", "png"])
def test_several_pages_are_refused(tmp_path, suffix):
    Image.fromarray(PIXELS).save(
        tmp_path / f"a.{suffix}", save_all=True, append_images=[Image.fromarray(~PIXELS)]
    )
    with pytest.raises(VQAError, match=f"a.{suffix} has several pages or frames"):
        open_image(tmp_path / f"a.{suffix}")


def test_a_thumbnail_or_a_cameras_preview_is_no_further_page(tmp_path):
    image, small = Image.fromarray(PIXELS), Image.fromarray(PIXELS[:2, :3])
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tiff", new=True) as file:
        for page, kind in ((image, 0), (small, 1)):
            page.save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()
    np.testing.assert_array_equal(open_image(tmp_path / "a.tiff"), PIXELS)
    image.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[small])
    assert open_image(tmp_path / "a.jpg").size == image.size


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(VQAError, match="does not exist"):
        open_image(tmp_path / "a.png")
    with pytest.raises(VQAError, match="cannot be opened"):
        open_image(tmp_path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.sampled_from(["PNG", "JPEG", "WEBP", "TIFF"]), st.integers(0, 10_000), st.integers(0, 255))
def test_a_damaged_file_gives_a_picture_or_a_message(tmp_path_factory, kind, position, byte):
    data = bytearray(encoded(kind))
    data[position % len(data)] = byte
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data)
    try:
        assert open_image(path).mode == "RGB"
    except VQAError as error:
        assert "damaged" in str(error)
