import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter

from medseg_monai.data.formats import (
    infer_coding,
    read_mask,
)
from medseg_monai.errors import InputError

from ..formats.files import (
    BINARY,
    BLOB,
    BLOB_255,
    CLASSES,
    COLORS,
    GEOMETRY,
    INSTANCES,
    write_image,
    write_itk,
    write_nifti,
)

SOFT_BLOB = np.where(BLOB, np.maximum(gaussian_filter(BLOB_255, 1), 128), np.minimum(gaussian_filter(BLOB_255, 1), 127))


BINARY_VARIANTS = {
    "one.png": lambda p: write_image(p, BLOB),
    "white.bmp": lambda p: write_image(p, BLOB_255),
    "bits.png": lambda p: write_image(p, BLOB > 0),
    "uint16.png": lambda p: write_image(p, BLOB * np.uint16(65535)),
    "white_in_16_bits.png": lambda p: write_image(p, BLOB * np.uint16(255)),
    "ringing.jpg": lambda p: write_image(p, BLOB_255, mode="RGB"),
    "ringing_as_png.png": lambda p: Image.open(write_image(p, BLOB_255, format="JPEG")).copy().save(p),
    "soft.png": lambda p: write_image(p, SOFT_BLOB),
    "artifact.png": lambda p: write_image(p, BLOB_255 + np.pad(np.full((3, 3), 11, np.uint8), ((30, 7), (40, 13)))),
    "fractions.tif": lambda p: tifffile.imwrite(p, SOFT_BLOB / 255),
    "rgba.png": lambda p: write_image(p, BLOB_255, mode="RGBA"),
    "red.png": lambda p: write_image(p, COLORS[BLOB] // 2),
    "on_transparent_white.png": lambda p: write_image(p, np.dstack([BLOB_255 | 255] * 3 + [BLOB * 100])),
    "black_on_transparent.png": lambda p: write_image(p, np.dstack([BLOB_255 * 0] * 3 + [BLOB_255])),
    "palette.png": lambda p: write_image(p, BLOB, palette=[0, 0, 0, 128, 0, 0]),
    "white_first_palette.png": lambda p: write_image(p, 1 - BLOB, palette=[255, 255, 255, 0, 0, 0]),
    "viridis_palette.png": lambda p: write_image(p, BLOB, palette=[68, 1, 84, 253, 231, 37]),
    "transparent_palette.png": lambda p: write_image(p, BLOB, palette=[255, 255, 255, 255, 0, 0], transparency=0),
    "booleans.tif": lambda p: tifffile.imwrite(p, BLOB > 0),
    "white_is_zero.tif": lambda p: tifffile.imwrite(p, 255 - BLOB_255, photometric="miniswhite"),
    "slicer.nii.gz": lambda p: write_nifti(p, BLOB.T[..., None].astype(float)),
    "slicer.nrrd": lambda p: write_itk(p, BLOB[None], spacing=(0.26, 0.26, 1)),
}


@pytest.mark.parametrize("name", BINARY_VARIANTS)
def test_binary_variant_decodes_to_same_mask(tmp_path, name):
    BINARY_VARIANTS[name](tmp_path / name)
    assert_array_equal(read_mask(tmp_path / name, BINARY, geometry=GEOMETRY), BLOB, strict=True)
    coding, names = infer_coding([tmp_path / name])
    assert names == ["background", "foreground"]
    assert_array_equal(read_mask(tmp_path / name, coding), BLOB)


def test_mixed_binary_variants_are_detected_as_binary(tmp_path):
    paths = [tmp_path / name for name in BINARY_VARIANTS if "red" not in name and "palette" not in name]
    for path in paths:
        BINARY_VARIANTS[path.name](path)
    assert infer_coding(paths)[0] == BINARY


def test_noisy_empty_jpeg_decodes_to_empty_mask(tmp_path):
    path = write_image(tmp_path / "a.jpg", np.random.default_rng(0).integers(0, 12, (40, 56, 3), np.uint8), quality=95)
    assert not read_mask(path, BINARY).any() and not read_mask(path, INSTANCES).any()
    with pytest.raises(InputError, match="nearly black"):
        infer_coding([write_image(tmp_path / "b.jpg", BLOB, quality=100)])


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("sigma", [0.5, 3, 8])
def test_soft_edges_are_thresholded_at_half(tmp_path, sigma, suffix):
    path = write_image(tmp_path / f"a{suffix}", gaussian_filter(np.kron(BLOB_255, np.ones((4, 4), np.uint8)), sigma))
    assert infer_coding([path])[0] == BINARY
    assert_array_equal(read_mask(path, BINARY), np.asarray(Image.open(path)) > 127)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("table", [[0, 40, 80, 120], [0, 128, 255, 255], [0, 128, 128, 128], COLORS])
def test_multiclass_mask_raises_under_binary_encoding(tmp_path, table, suffix):
    with pytest.raises(InputError, match=r"invalid.*binary mask is expected"):
        read_mask(write_image(tmp_path / f"invalid{suffix}", np.array(table, np.uint8)[CLASSES]), BINARY)


@pytest.mark.parametrize("table", [[0, 1, 2, 3], [0, 1, 1, 255]])
def test_low_class_values_are_not_treated_as_noise(tmp_path, table):
    path = write_image(tmp_path / "invalid.png", np.array(table, np.uint8)[CLASSES])
    with pytest.raises(InputError, match="invalid"):
        read_mask(path, BINARY)
    assert_array_equal(read_mask(path, INSTANCES), CLASSES > 0)
