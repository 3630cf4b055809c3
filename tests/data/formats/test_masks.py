import subprocess
import sys

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    infer_coding,
    read_mask,
)
from medseg_monai.data.labels import IGNORE_INDEX
from medseg_monai.errors import InputError

from .files import (
    BINARY,
    BLOB,
    CLASSES,
    COLORED,
    GAPPED_VALUES,
    GEOMETRY,
    SPARSE_VALUES,
    write_image,
    write_itk,
    write_nifti,
    write_text,
)


def test_several_files_are_merged(tmp_path):
    paths = [write_image(tmp_path / f"{value}.PNG", value == CLASSES) for value in (1, 2, 3)]
    write_text(tmp_path / "._1.PNG", "unrelated"), write_text(tmp_path / "Thumbs.db", "unrelated")
    assert_array_equal(read_mask(paths, BINARY), CLASSES > 0)
    assert_array_equal(read_mask(tmp_path, BINARY), CLASSES > 0)


def test_mask_is_aligned_to_exif_rotated_image(tmp_path):
    stored = np.rot90(BLOB)
    image = write_image(tmp_path / "rotated.jpg", stored, orientation=6)
    for mask in (
        write_image(tmp_path / "as_displayed.png", BLOB),
        write_image(tmp_path / "as_stored.png", stored),
        write_image(tmp_path / "tagged.png", stored, orientation=6),
        write_nifti(tmp_path / "slicer.nii", stored.T[..., None]),
    ):
        assert_array_equal(read_mask(mask, BINARY, image=image), BLOB)
    upside_down = write_image(tmp_path / "upside_down.jpg", BLOB, orientation=3)
    with pytest.raises(InputError, match=r"as_displayed\.png.*upside_down\.jpg has an EXIF"):
        read_mask(tmp_path / "as_displayed.png", BINARY, image=upside_down)
    assert not read_mask(write_image(tmp_path / "empty.png", BLOB * 0), BINARY, image=upside_down).any()
    assert_array_equal(read_mask(write_nifti(tmp_path / "s.nii", BLOB.T), BINARY, image=upside_down), BLOB[::-1, ::-1])


def test_slicer_label_map_is_read_as_class_indices(tmp_path):
    label = write_itk(tmp_path / "a.nrrd", CLASSES[None])
    for coding in (GAPPED_VALUES, COLORED, {"kind": "values", "values": [0, 50, 100, 200]}):
        assert_array_equal(read_mask(label, coding, geometry=GEOMETRY), CLASSES)
    with pytest.raises(InputError, match="may be class indices"):
        read_mask(label, SPARSE_VALUES, geometry=GEOMETRY)


def test_slicer_segmentation_resolves_crop_layers_and_names(tmp_path):
    volume = np.stack([CLASSES * 0, CLASSES, CLASSES])
    image = write_itk(tmp_path / "image.nrrd", volume, spacing=(2, 2, 3))
    layers = np.stack([np.isin(volume, (1, 2)) + 2 * (volume == 3), volume == 2], axis=-1).astype(np.uint8)
    tags = {}
    for i, (name, layer, value) in enumerate([("Cup", 1, 1), ("Vessel", 0, 2), ("Disc", 0, 1)]):
        tags |= {f"Segment{i}_Name": name, f"Segment{i}_Layer": layer, f"Segment{i}_LabelValue": value}
    names = ["background", "disc", "cup", "vessel"]
    label = write_itk(
        tmp_path / "a.seg.nrrd", layers[1:, 4:, 6:], spacing=(2, 2, 3), origin=(12, 8, 3), tags=tags, vector=True
    )
    assert_array_equal(read_mask(label, SPARSE_VALUES, image=image, classes=names), volume)
    flat = write_itk(tmp_path / "b.seg.nrrd", layers[1:2, 4:, 6:], origin=(6, 4, 0), tags=tags, vector=True)
    assert_array_equal(read_mask(flat, SPARSE_VALUES, geometry=GEOMETRY, classes=names), CLASSES)
    assert infer_coding([label])[1] == ["background", "Cup", "Disc", "Vessel"]


def test_submitted_label_with_ambiguous_decathlon_values_raises(tmp_path):
    label = tmp_path / "labels" / "final" / "BRATS_001.nii.gz"
    label.parent.mkdir(parents=True)
    nibabel.save(nibabel.Nifti1Image(np.arange(64, dtype=np.uint8).reshape(4, 4, 4) % 4, np.eye(4)), label)
    with pytest.raises(InputError, match="class indices"):
        read_mask(label, {"kind": "brats"})


def test_merged_ignored_pixels_override_only_background(tmp_path):
    paths = [
        write_image(tmp_path / "a.png", np.array([[0, 9, 9, 9, 2]], np.uint8)),
        write_image(tmp_path / "b.png", np.array([[0, 0, 1, 9, 1]], np.uint8)),
    ]
    assert read_mask(paths, GAPPED_VALUES | {"ignore": 9}).tolist() == [[0, IGNORE_INDEX, 1, IGNORE_INDEX, 2]]


@pytest.mark.parametrize("package", ["formats", "labels"])
def test_package_imports_first_without_a_cycle(package):
    # The parent package is replaced by an empty one, so that its import order cannot hide a cycle.
    code = (
        "import sys, types, medseg_monai; parent = types.ModuleType('medseg_monai.data');"
        "parent.__path__ = [medseg_monai.__path__[0] + '/data']; sys.modules[parent.__name__] = parent;"
        f"from medseg_monai.data.{package} import *"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
