import numpy as np
import pytest
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    infer_coding,
    read_mask,
)
from medseg_monai.data.labels import LabelSchema, detect_label_schema
from medseg_monai.errors import InputError

from ..formats.files import (
    BINARY,
    BLOB,
    BLOB_255,
    CLASSES,
    INSTANCES,
    write_image,
)


def write_masks(directory, arrays, suffix=".png", **options):
    return [write_image(directory / f"mask{i}{suffix}", array, **options) for i, array in enumerate(arrays)]


def create_instance_mask(values):
    """A separate square for each value."""
    mask = np.zeros((60, 60), np.uint8)
    for i, value in enumerate(values):
        mask[2 + i // 9 * 6 :, 2 + i % 9 * 6 :][:4, :4] = value
    return mask


def encode_classes(table):
    return np.array(table, np.uint8)[CLASSES]


@pytest.mark.parametrize(
    ("arrays", "values"),
    [
        ([encode_classes([0, 1, 2, 4]), encode_classes([0, 1, 0, 0])], [0, 1, 2, 4]),
        ([encode_classes([0, 128, 255, 0]), encode_classes([0, 255, 255, 0])], [0, 128, 255]),
        ([BLOB, BLOB * 2], [0, 1, 2]),
        ([BLOB * 7, BLOB * 0], [0, 7]),
        ([create_instance_mask([1, 2]), create_instance_mask([2, 1])], [0, 1, 2]),
        ([create_instance_mask([1, 1, 2, 2]), create_instance_mask([1, 1])], [0, 1, 2]),  # several pieces of one value
        ([encode_classes([0, 1, 2, 0]), encode_classes([0, 1, 1, 0])], [0, 1, 2]),  # one class inside the other
        ([encode_classes([255, 128, 0, 255])], [255, 0, 128]),  # a white background
    ],
)
def test_class_values_are_detected(tmp_path, arrays, values):
    coding, names = infer_coding(write_masks(tmp_path, arrays))
    assert coding == {"kind": "values", "values": values}
    assert (names[0], len(set(names))) == ("background", len(values))


def test_colors_are_detected_in_palette_order(tmp_path):
    colors = np.array([[0, 0, 0], [200, 0, 0], [0, 200, 0], [0, 0, 200]], np.uint8)
    paths = write_masks(tmp_path / "palette", [CLASSES, BLOB * 3], palette=colors)
    coding, _ = infer_coding(paths)
    assert coding == {"kind": "colors", "colors": colors.tolist()}
    assert_array_equal(read_mask(paths[0], coding), CLASSES)
    single_color_paths = write_masks(tmp_path / "rgb", [colors[BLOB], colors[BLOB * 2], colors[BLOB * 0]])
    assert infer_coding(single_color_paths)[0]["colors"] == [[0, 0, 0], [0, 200, 0], [200, 0, 0]]


def test_instance_ids_are_detected(tmp_path):
    arrays = [create_instance_mask(range(1, count)) for count in (2, 9, 50)]
    table = np.random.default_rng(0).integers(1, 256, (50, 3), np.uint8) * (np.arange(50) > 0)[:, None]
    for directory, options in {"gray": {}, "palette": {"palette": table}}.items():
        paths = write_masks(tmp_path / directory, arrays, **options)
        assert infer_coding(paths) == (INSTANCES, ["background", "foreground"])
        assert_array_equal(read_mask(paths[2], INSTANCES), arrays[2] > 0)


def create_mask_with_gray_line():
    mask = BLOB * 255
    mask[30, 5:50] = 128
    return mask


@pytest.mark.parametrize(
    ("arrays", "values", "binary_coding"),
    [
        ([create_instance_mask([1]), create_instance_mask([1, 2, 3])], [0, 1, 2, 3], INSTANCES),
        ([BLOB * 255, create_mask_with_gray_line()], [0, 128, 255], BINARY),
        ([255 - BLOB * 255] * 2, [255, 0], BINARY),
    ],
)
def test_ambiguous_masks_require_mask_values(tmp_path, arrays, values, binary_coding):
    paths = write_masks(tmp_path, arrays)
    with pytest.raises(InputError, match=r"mask\d\.png.*--mask-values binary"):
        infer_coding(paths)
    assert infer_coding(paths, meaning="classes")[0] == {"kind": "values", "values": values}
    assert infer_coding(paths, meaning="instances")[0] == INSTANCES
    assert infer_coding(paths, meaning="binary")[0] == binary_coding


@pytest.mark.parametrize("mask_values", [None, "classes", "binary", "instances"])
def test_multiclass_jpeg_raises(tmp_path, mask_values):
    with pytest.raises(InputError, match=r"mask0\.jpg.*JPEG"):
        infer_coding(write_masks(tmp_path, [encode_classes([0, 80, 160, 240])], ".jpg"), meaning=mask_values)


def test_unknown_mask_values_option_raises():
    with pytest.raises(InputError, match="binary, instances, classes"):
        infer_coding([], meaning="labels")


@pytest.mark.parametrize(
    ("declared_names", "mask_values", "coding", "classes"),
    [
        ({0: "bg", 4: "b", 1: "a"}, None, {"kind": "values", "values": [0, 1, 4]}, ["a", "b"]),
        ({0: "bg", 1: "liver"}, None, BINARY, ["liver"]),
        ({0: "bg", 1: "a", 2: "a"}, None, BINARY, ["foreground"]),
        ({0: "bg", 1: "a", 2: "b"}, "instances", INSTANCES, ["foreground"]),
        ({0: "bg", 1: "liver", 2: "ignore"}, None, {"kind": "values", "values": [0, 1], "ignore": 2}, ["liver"]),
        ({0: "ignore", 1: "bg", 2: "a"}, None, {"kind": "values", "values": [1, 2], "ignore": 0}, ["a"]),
        ({0: "bg", 1: "a", 2: "ignore"}, "instances", INSTANCES | {"ignore": 2}, ["foreground"]),
    ],
)
def test_declared_names_set_classes_and_ignore_value(tmp_path, declared_names, mask_values, coding, classes):
    paths = write_masks(tmp_path, [BLOB_255])
    schema = detect_label_schema(paths, mask_values=mask_values, declared_names=declared_names)
    assert schema == LabelSchema.from_config(coding, ["background", *classes])
