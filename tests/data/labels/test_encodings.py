import nibabel
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    read_header,
    read_mask,
    write_mask,
)
from medseg_monai.data.labels import IGNORE_INDEX, LabelSchema
from medseg_monai.errors import InputError

from ..formats.files import (
    BINARY,
    BLOB,
    BLOB_255,
    BRATS,
    CLASSES,
    COLORED,
    COLORS,
    GAPPED_VALUES,
    GEOMETRY,
    INSTANCES,
    write_image,
    write_itk,
    write_nifti,
)


def test_multiclass_variants_decode_to_same_mask(tmp_path):
    stored = np.array(GAPPED_VALUES["values"], np.uint8)[CLASSES]
    for path, coding in [
        (write_image(tmp_path / "gray.png", stored), GAPPED_VALUES),
        (write_image(tmp_path / "rgb.png", stored, mode="RGB"), GAPPED_VALUES),
        (write_image(tmp_path / "indices.png", stored, palette=[*COLORS, [9, 9, 0]]), GAPPED_VALUES),
        (write_nifti(tmp_path / "floats.nii", stored.T * 0.99999), GAPPED_VALUES),
        (write_image(tmp_path / "colors.png", COLORS[CLASSES], mode="RGBA"), COLORED),
        (write_image(tmp_path / "reordered.png", 3 - CLASSES, palette=COLORS[::-1]), COLORED),
    ]:
        assert_array_equal(read_mask(path, coding), CLASSES, strict=True)


def test_unknown_values_and_colors_raise(tmp_path):
    with pytest.raises(InputError, match=r"a\.png.*\[3\].*\[0, 1, 2, 4\]"):
        read_mask(write_image(tmp_path / "a.png", CLASSES), GAPPED_VALUES)
    with pytest.raises(InputError, match=r"\[127, 0, 0\]"):
        read_mask(write_image(tmp_path / "b.png", COLORS[BLOB] // 2), COLORED)
    with pytest.raises(InputError, match="JPEG"):
        read_mask(write_image(tmp_path / "c.jpg", CLASSES), GAPPED_VALUES)
    with pytest.raises(InputError, match="not valid"):
        read_mask(tmp_path / "a.png", {"kind": "value"})


@pytest.mark.parametrize(
    ("image", "mask", "values"),
    [
        ("Brats18_2013_3_1_flair.nii.gz", "out.nii.gz", [0, 1, 2, 4]),
        ("BraTS-GLI-00001-000-t2f.nii.gz", "out.nii.gz", [0, 1, 2, 3]),
        ("BRATS_001.nii.gz", "out.nii.gz", [0, 2, 1, 3]),
        ("stacked.nii.gz", "out.nii.gz", [0, 1, 2, 4]),
        (None, "BraTS-GLI-00001-000-seg.nii.gz", [0, 1, 2, 3]),
        (None, "BRATS_001.nii.gz", [0, 2, 1, 3]),
        (None, "BraTS2021_00001_seg.nii.gz", [0, 1, 2, 4]),
    ],
)
def test_brats_values_are_selected_by_file_name(tmp_path, image, mask, values):
    volume, path = np.stack([CLASSES] * 2), tmp_path / mask
    geometry = read_header(write_nifti(tmp_path / "grid.nii", volume.T)).geometry
    write_mask(path, volume, geometry, BRATS, class_count=4, image=image)
    assert_array_equal(nibabel.load(path).dataobj, np.array(values)[volume.T])
    assert_array_equal(read_mask(path, BRATS, image=image, geometry=geometry), volume)


@pytest.mark.parametrize(
    ("coding", "table", "expected"),
    [
        (BINARY | {"ignore": 128}, [0, 255, 255, 128], [0, 1, 1, IGNORE_INDEX]),
        (BINARY | {"ignore": 255}, [0, 1, 1, 255], [0, 1, 1, IGNORE_INDEX]),
        (BINARY | {"ignore": 128}, [[0, 0, 0], [200, 0, 0], [200, 0, 0], [128] * 3], [0, 1, 1, IGNORE_INDEX]),
        (INSTANCES | {"ignore": 9}, [0, 1, 2, 9], [0, 1, 1, IGNORE_INDEX]),
        (GAPPED_VALUES | {"ignore": 3}, [0, 1, 4, 3], [0, 1, 3, IGNORE_INDEX]),
        ({"kind": "values", "values": [1, 2, 255], "ignore": 0}, [0, 1, 2, 255], [IGNORE_INDEX, 0, 1, 2]),
        (BRATS | {"ignore": 5}, [0, 1, 4, 5], [0, 1, 3, IGNORE_INDEX]),
        (COLORED | {"ignore": [9, 8, 7]}, [*COLORS[:3], [9, 8, 7]], [0, 1, 2, IGNORE_INDEX]),
    ],
)
def test_ignore_value_decodes_to_ignore_index(tmp_path, coding, table, expected):
    path = write_image(tmp_path / "a.png", np.array(table, np.uint8)[CLASSES])
    assert_array_equal(read_mask(path, coding), np.array(expected, np.uint8)[CLASSES], strict=True)


@pytest.mark.parametrize("coding", [BINARY, INSTANCES, GAPPED_VALUES])
def test_ignore_value_matches_palette_index(tmp_path, coding):
    path = write_image(tmp_path / "a.png", np.array([0, 1, 1, 3], np.uint8)[CLASSES], palette=COLORS)
    assert_array_equal(read_mask(path, coding | {"ignore": 3}), np.array([0, 1, 1, IGNORE_INDEX])[CLASSES])


def test_ignore_value_is_kept_in_slicer_class_indices(tmp_path):
    label = write_itk(tmp_path / "a.nrrd", np.array([0, 1, 3, 9], np.uint8)[CLASSES[None]])
    mask = read_mask(label, GAPPED_VALUES | {"ignore": 9}, geometry=GEOMETRY)
    assert_array_equal(mask, np.array([0, 1, 3, IGNORE_INDEX])[CLASSES])


def test_jpeg_raises_with_ignore_value(tmp_path):
    with pytest.raises(InputError, match="JPEG"):
        read_mask(write_image(tmp_path / "a.jpg", BLOB_255), BINARY | {"ignore": 128})


@pytest.mark.parametrize(
    ("coding", "message"),
    [
        ("binary", "kind is one of"),
        ({}, "kind is one of"),
        ({"kind": "values"}, "values: Field required"),
        ({"kind": "values", "values": [0]}, "2 to 256 distinct values"),
        ({"kind": "values", "values": [0, 1, 1]}, "got 2 in 3"),
        ({"kind": "values", "values": [0, 0.5]}, "values: .*integer"),
        ({"kind": "values", "values": list(range(256)), "ignore": 300}, "2 to 255"),
        ({"kind": "colors", "colors": [[0, 0, 0], [256, 0, 0]]}, "colors: .*255"),
        (GAPPED_VALUES | {"ignore": 4}, "also the value of a class"),
        (BINARY | {"ignore": 0}, "also the value of a class"),
        (BRATS | {"ignore": 3}, "ignore: .*greater than 4"),
        (COLORED | {"ignore": 7}, "ignore: "),
    ],
)
def test_invalid_mask_coding_raises(coding, message):
    with pytest.raises(InputError, match=f"is not valid: .*{message}"):
        LabelSchema.from_config(coding)
