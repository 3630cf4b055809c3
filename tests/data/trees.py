"""Directory trees for the data tests. Pairing uses only names, so many trees consist of empty files."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from medseg_monai.data import find_cases, find_inputs

from ..helpers.datasets import make_mask, make_tumor_mask, save_image, save_pair, save_volume


def touch_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def find_pairs(root, source=None):
    def make_relative(path):
        return path and Path(path).relative_to(root).as_posix()

    return {
        make_relative(case["image"]): make_relative(case.get("label")) for case in find_cases(source or root, "folder")
    }


def find_input_ids(root, **options):
    return [case["id"] for case in find_inputs(root, "folder", **options)]


def index_by_id(cases):
    return {case["id"]: case for case in cases}


def write_pairs(root, names="abcd"):
    for name in names:
        save_pair(root / f"images/{name}.png", root / f"masks/{name}.png", name)


def write_dicom(path, series, z_position, extra_tags=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = sitk.GetImageFromArray(np.full((1, 6, 8), z_position, np.int16))
    tags = {"0008|0060": "CT", "0020|000e": series, "0020|0032": f"0\\0\\{z_position}", "0020|0037": "1\\0\\0\\0\\1\\0"}
    for tag, value in (tags | (extra_tags or {})).items():
        image.SetMetaData(tag, value)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetImageIO("GDCMImageIO")
    writer.SetFileName(str(path.with_name("new.dcm")))
    writer.Execute(image)
    path.with_name("new.dcm").rename(path)


def write_invalid_dataset(root):
    write_pairs(root, "abcdef")
    (root / "images/a.png").write_bytes(b"not an image")
    save_image(root / "masks/b.png", make_mask("b").T)
    save_volume(root / "images/volume.nii.gz", make_tumor_mask("v"))
    save_volume(root / "images/two.nii.gz", np.zeros((8, 8, 1, 2), np.uint8))
