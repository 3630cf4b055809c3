import nibabel
import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from medseg_monai.inference import SegmentationInferer
from medseg_monai.transforms import (
    LoadScand,
    ResizeScand,
    RestoreMaskd,
    SaveMaskd,
    ScaleScand,
)

PROPERTY_SETTINGS = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def segment_bright_pixels(x):
    return torch.cat([torch.full_like(x[:, :1], 0.5), x[:, :1]], 1)


def run_pipeline(path, size, tile=None):
    """Run preprocessing, a thresholding network and postprocessing."""
    case = {"id": "mask", "image": str(path)}
    for step in (
        LoadScand(channels=1),
        ResizeScand("image", size=size),
        ScaleScand("image"),
    ):
        case = step(case)
    case["pred"] = SegmentationInferer(tile_size=tile)(case["image"][None], segment_bright_pixels)[0]
    SaveMaskd(output_dir=path.parent, mask_coding={"kind": "binary"}, class_count=2)(RestoreMaskd()(case))


@PROPERTY_SETTINGS
@given(
    st.integers(70, 300),
    st.integers(70, 300),
    st.sampled_from([("L", "png"), ("RGB", "jpg"), ("RGBA", "png"), ("CMYK", "jpg"), ("P", "png"), ("1", "bmp")]),
    st.integers(1, 8),
    st.booleans(),
)
def test_pipeline_preserves_position_of_off_center_shape(
    tmp_path_factory, height, width, file_format, orientation, tiled
):
    shape = np.zeros((height, width), bool)
    shape[height // 8 : height // 2, width // 2 : -width // 10] = True
    (mode, suffix), image, exif = file_format, Image.fromarray(shape), Image.Exif()
    if suffix == "jpg":
        exif[0x0112] = orientation
        stored = [None, None, 0, 3, 1, 5, 2, 6, 4][orientation]  # Pillow's Transpose that the tag undoes
        image = image if stored is None else image.transpose(stored)
    path = tmp_path_factory.mktemp("image") / f"a.{suffix}"
    image.convert("L").convert(mode).save(path, exif=exif)
    run_pipeline(path, None if tiled else 64, (48, 48) if tiled else None)
    mask = np.array(Image.open(path.parent / "mask.png")) > 0
    assert mask.shape == shape.shape
    assert (mask ^ shape).sum() < 0.02 * shape.sum()


@PROPERTY_SETTINGS
@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_pipeline_preserves_volume_orientation(tmp_path_factory, order, signs):
    shape = np.zeros((20, 26, 14), np.int16)
    shape[2:9, 12:24, 3:7] = 1
    affine = np.eye(4)
    affine[:3, :3] = np.diag(signs)[:, order]
    path = tmp_path_factory.mktemp("volume") / "a.nii.gz"
    nibabel.save(nibabel.Nifti1Image(900 * shape, affine), path)
    run_pipeline(path, 64)
    mask = nibabel.load(path.parent / "mask.nii.gz")
    np.testing.assert_array_equal(mask.get_fdata(), shape)
    np.testing.assert_allclose(mask.affine, affine)
