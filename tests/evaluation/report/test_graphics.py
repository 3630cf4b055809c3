import io

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from medseg_monai.data.formats import read_header, reslice_geometry
from medseg_monai.evaluation import score_case
from medseg_monai.evaluation.report.graphics import render_overlay, select_examples

from ..helpers import BINARY_REGIONS, make_mask, make_score


def decode_overlay(score):
    return Image.open(io.BytesIO(render_overlay(score)))


def test_examples_are_worst_typical_and_best_cases():
    scores = [make_score(str(length), length, 20) for length in range(20)] + [make_score("empty", 0, 0)]
    selected = {heading: [int(score.id) for score in cases] for heading, cases in select_examples(scores).items()}
    assert selected == {"Worst": [0, 1, 2, 3], "Typical": [8, 9, 10, 11], "Best": [19, 18, 17, 16]}


def test_overlay_background_is_image_or_black_if_image_is_missing(tmp_path):
    path = tmp_path / "image.png"
    Image.new("RGB", (64, 32), (200, 50, 50)).save(path)
    target = make_mask((32, 64), np.s_[:8, :8])
    score = score_case("case", target, target, regions=BINARY_REGIONS, image=path)
    assert decode_overlay(score).getpixel((200, 100)) == pytest.approx((200, 50, 50), abs=3)
    path.unlink()
    assert decode_overlay(score).getpixel((200, 100)) == (0, 0, 0)


def test_multiclass_overlay_has_target_left_and_prediction_right():
    target = np.repeat(np.uint8([[1, 2, 2, 2]]), 4, axis=0)
    overlay = np.asarray(decode_overlay(score_case("case", 0 * target, target, regions={"a": [1], "b": [2]})))
    assert overlay.shape == (256, 512, 3)
    assert (overlay[:, :256].any(), overlay[:, 256:].any()) == (True, False)


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_overlay_shows_the_slice_in_the_scored_plane(tmp_path, plane):
    voxels = np.zeros((32, 64, 48), np.uint8)
    voxels[4:20, 10:40, 36:46] = 255
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([2.0, 1, 1, 1])), tmp_path / "a.nii")
    target = reslice_geometry(read_header(tmp_path / "a.nii").geometry, plane).from_native(voxels > 0)
    score = score_case("case", target, target, regions=BINARY_REGIONS, image=tmp_path / "a.nii", slice_plane=plane)
    expected = target[score.thumbnail.slice_index]
    actual = np.asarray(decode_overlay(score).convert("L").resize(expected.shape[::-1])) > 127
    assert (actual & expected).sum() / (actual | expected).sum() > 0.8


@pytest.mark.parametrize("plane", [None, "axial"])
def test_overlay_of_single_slice_scored_as_volume(tmp_path, plane):
    voxels = np.zeros((32, 32, 1), np.uint8)
    voxels[:16, :16] = 255  # left and posterior, which is the bottom right of an axial slice
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / "a.nii")
    target = make_mask((1, 32, 32), np.s_[:, :8, :8])
    score = score_case("case", target, target, regions=BINARY_REGIONS, image=tmp_path / "a.nii", slice_plane=plane)
    assert decode_overlay(score).getpixel((200, 200)) == pytest.approx((255, 255, 255), abs=3)


def test_overlay_of_tiff_pages_scored_as_channels(tmp_path):
    pages = np.zeros((5, 32, 32), np.uint8)
    pages[:, 16:] = 255
    tifffile.imwrite(tmp_path / "a.tif", pages)
    target = make_mask((32, 32), np.s_[:8, :8])
    score = score_case("case", target, target, regions=BINARY_REGIONS, image=tmp_path / "a.tif", image_channels=5)
    assert decode_overlay(score).getpixel((200, 200)) == pytest.approx((255, 255, 255), abs=3)
