import unicodedata
from pathlib import Path

import pytest

from medseg_monai.data import find_cases, find_inputs

from ..trees import find_input_ids, find_pairs, touch_files

LAYOUTS = [
    ("images/{}.jpg", "masks/{}.png"),
    ("Img/{}.JPG", "Ground Truth/{}_GT.PNG"),
    ("study/set/ct/{}.nii.gz", "study/set/labels/{}.nii.gz"),
    ("liver_images/{}.png", "liver_masks/{}.png"),
    ("images/{}.png", "lesion masks/{}.png"),
    ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
    ("train/{}.png", "train_masks/{}_mask.png"),
    ("images/train/{}.png", "annotations/training/{}.png"),
    ("segmentation/images/{}.png", "segmentation/masks/{}.png"),
    ("skin_segmentation/{}.jpg", "skin_segmentation/{}_mask.png"),
    ("{}.tif", "{}-seg.tif"),
    ("{}.png", "mask_{}.png"),
    ("{}.png", "masks/{}.png"),
    ("{}.nrrd", "{}.seg.nrrd"),
    ("img/img{}.nii", "label/label{}.nii"),
    ("volume-{}.nii", "segmentation-{}.nii"),
    ("images/{}_seg.png", "masks/{}_seg.png"),
    ("images/{}.jpg", "masks/{}.jpg.png"),
    ("case{}/image.png", "case{}/mask.png"),
    ("case{}/ct.nii.gz", "case{}/segmentation.nii.gz"),
    ("case{}/images/scan.png", "case{}/masks/scan.png"),
    ("imagesTr/la_{}_0000.nii.gz", "labelsTr/la_{}.nii.gz"),
    ("{}.png", "labels/final/{}.nii.gz"),
]


@pytest.mark.parametrize(("image", "mask"), LAYOUTS)
def test_layout_is_paired_by_name(tmp_path, image, mask):
    expected = {image.format(n): mask.format(n) for n in (1, 2, 10)}
    touch_files(tmp_path, *expected, *expected.values(), image.format(0), ".DS_Store", "Thumbs.db", "__MACOSX/a.png")
    touch_files(
        tmp_path, Path(mask.format(1)).with_name("._1.png"), "bundle/configs/metadata.json", "bundle/eval/a.png"
    )
    assert find_pairs(tmp_path) == {**expected, image.format(0): None}
    assert [case["image"] for case in find_inputs(tmp_path)] == [case["image"] for case in find_cases(tmp_path)]


def test_pairing_ignores_unicode_normalization_and_letter_case(tmp_path):
    decomposed = unicodedata.normalize("NFD", "images/lésion 1.PNG")
    touch_files(tmp_path, decomposed, "masks/Lésion 1.png")
    (case,) = find_cases(tmp_path)
    assert case["id"] == "images/lésion 1"
    assert Path(case["image"]).exists()
    assert Path(case["label"]).exists()


def test_monai_label_proposals_are_not_labels(tmp_path):
    touch_files(tmp_path, "a.png", "b.png", "labels/original/a.nii.gz", "labels/original/b.nii.gz")
    assert find_pairs(tmp_path) == {"a.png": None, "b.png": None}
    touch_files(tmp_path, "labels/final/a.seg.nrrd")
    assert find_pairs(tmp_path) == {"a.png": "labels/final/a.seg.nrrd", "b.png": None}
    assert find_input_ids(tmp_path) == ["a", "b"]
