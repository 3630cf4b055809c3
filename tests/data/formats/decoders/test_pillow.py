import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from medseg_monai.data.formats import (
    infer_coding,
    read_header,
    read_image,
    read_mask,
)
from medseg_monai.errors import InputError

from ..files import (
    BINARY,
    BLOB,
    BLOB_255,
    CLASSES,
    COLORED,
    COLORS,
    GRAY,
    write_image,
)


def test_jpeg_is_reduced_to_at_least_min_size(tmp_path):
    path = write_image(tmp_path / "a.jpg", np.zeros((80, 320), np.uint8), orientation=6)
    scan = read_image(path, min_size=(70, 20))
    assert (scan.pixels.shape, scan.geometry.shape) == ((1, 80, 20), (320, 80))
    assert read_image(path, min_size=(20, 70)).pixels.shape == (1, 320, 80)


@pytest.mark.parametrize(("name", "options"), [("a.gif", {}), ("a.webp", {"lossless": True})])
def test_lossless_gif_and_webp_equal_png(tmp_path, name, options):
    assert_array_equal(read_image(write_image(tmp_path / name, GRAY, **options), channels=1).pixels[0], GRAY)
    for stored, expected in ((BLOB, BLOB), (BLOB_255, BLOB), (CLASSES, CLASSES), (CLASSES * 60, CLASSES)):
        path = write_image(tmp_path / name, stored, **options)
        coding = infer_coding([path])[0]
        assert coding == infer_coding([write_image(tmp_path / "a.png", stored)])[0]
        assert_array_equal(read_mask(path, coding), expected)
    assert_array_equal(read_mask(write_image(tmp_path / name, COLORS[CLASSES], **options), COLORED), CLASSES)


@pytest.mark.parametrize("options", [{}, {"orientation": 1}])  # EXIF selects the extended container.
def test_lossy_webp_is_valid_only_for_binary_masks(tmp_path, options):
    path = write_image(tmp_path / "a.webp", BLOB_255, **options)
    assert infer_coding([path])[0] == BINARY
    assert_array_equal(read_mask(path, BINARY), BLOB)
    with pytest.raises(InputError, match="lossy WebP"):
        read_mask(write_image(path, COLORS[CLASSES], **options), COLORED)
    assert_array_equal(read_mask(write_image(path, COLORS[CLASSES], lossless=True, **options), COLORED), CLASSES)


@pytest.mark.parametrize("name", ["a.gif", "a.webp"])
def test_animation_raises(tmp_path, name):
    write_image(tmp_path / name, GRAY, save_all=True, append_images=[Image.fromarray(255 - GRAY)])
    with pytest.raises(InputError, match="animation"):
        read_header(tmp_path / name)
