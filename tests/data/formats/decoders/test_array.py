import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    read_image,
    scan_from_array,
)
from medseg_monai.errors import InputError

from ..files import (
    GRAY,
    GRAY16,
    RGB,
    RGB16,
    VOLUME,
    create_png16_writer,
    write_nifti,
)

RGBA = np.dstack([RGB, GRAY])
AFFINE = np.array([[0, -1.5, 0, 10], [1, 0, 0, -4], [0, 0, -2, 7], [0, 0, 0, 1]])


def assert_scans_equal(actual, expected):
    assert_array_equal(actual.pixels, expected.pixels, strict=True)
    assert actual.geometry == expected.geometry


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("array", [GRAY, GRAY16, RGB, RGB16, RGBA, RGB[..., :2], np.dstack([RGB16, GRAY16])])
def test_image_array_equals_png_file(tmp_path, array, channels):
    create_png16_writer(array)(tmp_path / "a.png")
    assert_scans_equal(scan_from_array(array, channels=channels), read_image(tmp_path / "a.png", channels=channels))


@pytest.mark.parametrize("channels", [1, 3])
def test_big_endian_float_array_with_nan_equals_tiff_file_and_is_unmodified(tmp_path, channels):
    array = np.where(RGB > 200, np.nan, RGB).astype(">f4")
    tifffile.imwrite(tmp_path / "a.tif", array, photometric="rgb")
    assert_scans_equal(scan_from_array(array, channels=channels), read_image(tmp_path / "a.tif", channels=channels))
    assert_array_equal(np.isnan(array), RGB > 200)


@pytest.mark.parametrize(
    ("array", "channels"),
    [(VOLUME, 1), (VOLUME, 3), (VOLUME[..., :1], 1), (VOLUME[:1], 1), (np.stack([VOLUME, -VOLUME] * 2, axis=-1), 4)],
)
def test_volume_array_equals_nifti_file(tmp_path, array, channels):
    expected = read_image(write_nifti(tmp_path / "a.nii", array, AFFINE), channels=channels)
    assert_scans_equal(scan_from_array(array, affine=AFFINE, channels=channels), expected)


@pytest.mark.parametrize("channels", [2, 4])
def test_last_channel_is_kept_when_model_needs_it(channels):
    array = RGBA[..., :channels]
    assert_array_equal(scan_from_array(array, channels=channels).pixels, array.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("array", "affine", "message"),
    [
        (GRAY[0], None, r"shape is \(20,\), without affine=; expected \(H, W\)"),
        (RGB[None], None, "without affine=.*batch axis"),
        (GRAY, AFFINE, "with affine="),
        (GRAY > 0, None, "dtype is bool"),
        (GRAY * 1j, None, "dtype is complex128"),
        (None, None, "dtype is object"),
        ([[1, 2], [3]], None, "cannot be converted"),
        (RGB.transpose(2, 0, 1), None, r"20 channel\(s\), but 3 are needed. It looks channels-first"),
        (np.stack([VOLUME] * 3), AFFINE, "looks channels-first"),
        (VOLUME, None, "looks like a volume: pass affine="),
        (RGBA / 255, None, r"4 channel\(s\), but 3 are needed"),
        (RGB[:0], None, "is empty"),
        (np.broadcast_to(np.uint8(0), (13_000, 13_000)), None, "the limit is 150,000,000 pixels"),
        (np.full((2, 2), np.nan), None, "all values are NaN"),
        (VOLUME, np.eye(3), r"affine has shape \(3, 3\)"),
        (VOLUME, np.diag([1, 0, 1, 1]), "invertible"),
        (VOLUME, AFFINE * np.nan, "finite"),
        (VOLUME, AFFINE.T, "last row"),
        (VOLUME, "RAS", "affine is 'RAS'"),
    ],
)
def test_invalid_array_or_affine_raises(array, affine, message):
    with pytest.raises(InputError, match=f"Cannot use the array: .*{message}"):
        scan_from_array(array, affine=affine, channels=3)
