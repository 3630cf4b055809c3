import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from medseg_monai.data.formats import (
    infer_coding,
    read_mask,
    write_map,
    write_mask,
)
from medseg_monai.data.labels import BRATS_SCHEMA, IGNORE_INDEX, LabelSchema
from medseg_monai.errors import InputError

from .files import (
    BINARY,
    BLOB,
    BLOB_255,
    CLASSES,
    COLORED,
    COLORS,
    GAPPED_VALUES,
    GEOMETRY,
)


def test_png_outputs_hold_binary_palette_or_probability_values(tmp_path):
    write_mask(tmp_path / "a.png", BLOB, GEOMETRY, {"kind": "values", "values": [0, 7]}, class_count=2)
    write_mask(tmp_path / "b.png", CLASSES, GEOMETRY, COLORED, class_count=4)
    write_map(tmp_path / "c.png", CLASSES / 3, GEOMETRY)
    assert_array_equal(Image.open(tmp_path / "a.png"), BLOB_255)
    assert_array_equal(Image.open(tmp_path / "b.png"), CLASSES)
    assert_array_equal(Image.open(tmp_path / "b.png").convert("RGB"), COLORS[CLASSES])
    assert_array_equal(Image.open(tmp_path / "c.png"), CLASSES * 85)
    write_mask(tmp_path / "d.png", BLOB * 3, GEOMETRY, GAPPED_VALUES, class_count=4)
    assert infer_coding([tmp_path / "d.png"])[0] == {"kind": "values", "values": [0, 1, 2, 3]}


@pytest.mark.parametrize("value", [-1, 4, IGNORE_INDEX])
def test_write_mask_rejects_values_that_are_not_class_indices(tmp_path, value):
    with pytest.raises(ValueError, match=f"from 0 to 3 .* got {value} to {value}"):
        write_mask(tmp_path / "a.png", np.full(GEOMETRY.shape, value), GEOMETRY, BRATS_SCHEMA)


def test_write_mask_validates_class_count_and_suffix(tmp_path):
    with pytest.raises(InputError, match=r"3 classes.*has 2"):
        write_mask(tmp_path / "a.png", BLOB, GEOMETRY, BINARY, class_count=3)
    with pytest.raises(InputError, match=r"must end in \.png"):
        write_mask(tmp_path / "a.jpg", BLOB, GEOMETRY, BINARY)


def test_binary_prediction_is_not_read_as_ignore_value(tmp_path):
    schema = LabelSchema.from_config(BINARY | {"ignore": 255})
    write_mask(tmp_path / "a.png", BLOB, GEOMETRY, schema)
    assert_array_equal(read_mask(tmp_path / "a.png", schema), BLOB)
