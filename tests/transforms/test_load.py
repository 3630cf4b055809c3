import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

from medseg_monai.errors import InputError
from medseg_monai.transforms import (
    LoadScand,
    ScaleScand,
)


def test_range_scaling_is_invariant_to_bit_depth():
    image = torch.randint(0, 256, (1, 8, 9)).float()
    scale = ScaleScand("image")
    torch.testing.assert_close(scale({"image": 257 * image})["image"], scale({"image": image})["image"])


def test_zscore_uses_nonzero_voxels_and_window_clips():
    volume = torch.tensor([0.0, 10, 30, 0]).view(1, 1, 2, 2)
    scaled = ScaleScand("image", intensity="zscore")({"image": volume})["image"]
    assert scaled.flatten().tolist() == pytest.approx([0, 0.5 - 1 / 6, 0.5 + 1 / 6, 0])
    assert ScaleScand("image", intensity=[5, 25])({"image": volume})["image"].flatten().tolist() == [0, 0.25, 1, 0]


def load_with_window(path, window):
    return ScaleScand("image", intensity=window)(LoadScand(channels=1)({"image": str(path)}))["image"]


@pytest.mark.parametrize(("mode", "suffix"), [("RGB", "jpg"), ("L", "png"), ("P", "png"), ("I;16", "tif")])
def test_ct_window_rejects_unsigned_files(tmp_path, mode, suffix):
    path = tmp_path / f"slice.{suffix}"
    Image.new("L", (8, 8), 51).convert(mode).save(path)
    with pytest.raises(InputError, match=rf"slice\.{suffix}.*Hounsfield"):
        load_with_window(path, [-200, 300])
    assert load_with_window(path, [0, 255]).mean() == pytest.approx(0.2, abs=0.01)


def test_ct_window_accepts_image_shifted_to_hounsfield_units(tmp_path):
    Image.fromarray(np.array([[32768 - 200, 32768 + 50]] * 2, np.uint16)).save(tmp_path / "slice.png")
    case = LoadScand(channels=1)({"image": str(tmp_path / "slice.png")})
    scaled = ScaleScand("image", intensity=[-200, 300])(case | {"image": case["image"] - 32768})
    assert scaled["image"].unique().tolist() == [0, 0.5]


@pytest.mark.parametrize(("stored", "intercept"), [(np.int16(50), 0), (np.uint16(1074), -1024)])
def test_ct_window_accepts_nonnegative_hounsfield_units(tmp_path, stored, intercept):
    scan = nibabel.Nifti1Image(np.full((4, 4, 4), stored), np.eye(4))
    scan.header.set_slope_inter(1, intercept)
    nibabel.save(scan, tmp_path / "ct.nii")
    assert load_with_window(tmp_path / "ct.nii", [-200, 300]).unique().tolist() == [0.5]
