from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from medseg_monai.data import check_cases, compute_digest, find_cases, find_inputs
from medseg_monai.data.formats import read_image

from ...helpers.datasets import save_image
from ..trees import find_input_ids, find_pairs, touch_files, write_dicom


def test_nnunet_channels_are_stacked_and_video_frames_are_not(tmp_path):
    touch_files(tmp_path / "nn", *(f"imagesTr/{n}_000{c}.png" for n in "ab" for c in (1, 0)), "labelsTr/a.png")
    first, second = find_cases(tmp_path / "nn")
    assert [Path(path).name for path in first["image"]] == ["a_0000.png", "a_0001.png"]
    assert ("label" in first, "label" in second) == (True, False)
    touch_files(tmp_path / "video", *(f"{n}_000{c}.png" for n in "ab" for c in range(3)))
    assert len(find_input_ids(tmp_path / "video")) == len(find_input_ids(tmp_path / "video", channels=3)) == 6
    touch_files(tmp_path / "one", "x_0000.nii.gz", "x_0001.nii.gz")
    assert find_input_ids(tmp_path / "one", channels=2) == ["x"]
    assert find_input_ids(tmp_path / "one", channels=1) == ["x_0000", "x_0001"]


def test_dicom_series_is_stacked_and_independent_images_are_not(tmp_path):
    for z_position in range(3):
        write_dicom(tmp_path / f"ct/p1/IM{z_position}", "1.2.3", z_position)
        write_dicom(tmp_path / f"xrays/{z_position}.dcm", f"1.2.{z_position}", 0)
    assert find_input_ids(tmp_path) == ["ct/p1", "xrays/0", "xrays/1", "xrays/2"]
    (unlabeled,) = find_cases(tmp_path / "ct")
    before = compute_digest(unlabeled)
    sitk.WriteImage(sitk.GetImageFromArray(np.ones((3, 6, 8), np.uint8)), tmp_path / "ct/p1/mask.nii.gz")
    assert find_pairs(tmp_path / "ct") == {"p1": "p1/mask.nii.gz"}
    check_cases(find_cases(tmp_path / "ct"), channels=1)
    assert compute_digest(unlabeled) == before


@pytest.mark.parametrize("template", ["IM000{}", "1.2.840.{}", "img.00{}"])
def test_dicom_files_without_suffix_are_paired_and_read(tmp_path, template):
    names = [template.format(number) for number in (1, 2)]
    for number, name in enumerate(names):
        write_dicom(tmp_path / "images" / name, f"1.2.{number}", 0)
        save_image(tmp_path / f"masks/{name}.png", np.ones((6, 8), bool))
    assert find_pairs(tmp_path) == {f"images/{name}": f"masks/{name}.png" for name in names}
    check_cases(find_cases(tmp_path), channels=1)
    assert find_input_ids(tmp_path / "images") == names
    (case,) = find_inputs(tmp_path / "images" / names[0])
    assert (case["id"], read_image(case["image"]).pixels.shape) == (names[0], (1, 6, 8))
    (tmp_path / "list.csv").write_text(f"file,mask\nimages/{names[0]},masks/{names[0]}.png")
    assert len(find_pairs(tmp_path)) == 1
