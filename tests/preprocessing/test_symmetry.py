import numpy as np
import pytest
import torch

from medseg_monai.inference import SegmentationInferer
from medseg_monai.preprocessing.symmetry import compute_class_centroids, find_fixed_axes
from medseg_monai.transforms import RandWarpd

from .helpers import make_disk


@pytest.mark.parametrize(
    ("make_mask", "expected"),
    [
        (lambda row, column: make_disk(row, column, 5), []),
        (lambda row, column: make_disk(32, 32, 5), []),
        (lambda row, column: make_disk(row, 18, 5), [1]),
        (lambda row, column: make_disk(50, column, 5), [0]),
        (lambda row, column: make_disk(row, column - 5, 4) + 2 * make_disk(row, column + 5, 4), [1]),
        (lambda row, column: make_disk(row, column, 8) + 1 * make_disk(row, column, 3), []),
    ],
)
def test_axis_is_fixed_if_a_class_keeps_to_one_side(make_mask, expected):
    masks = [make_mask(*center).astype(np.uint8) for center in np.random.default_rng(0).integers(12, 52, (30, 2))]
    assert find_fixed_axes([compute_class_centroids(mask, 3) for mask in [*masks, 0 * masks[0]]]) == expected


def test_warp_keeps_a_class_on_its_side_of_a_fixed_axis():
    labels = torch.from_numpy(make_disk(32, 14, 5)).to(torch.uint8).expand(50, 1, 64, 64)
    warp = RandWarpd("label", size=64, flip_axes=[0, 1], fixed_axes=[1], degrees=180).set_random_state(0)
    warped = warp.on_batch({"label": labels})["label"]
    assert warped[..., :32].flatten(1).any(1).all()
    assert not warped[..., 32:].any()


def test_flip_averaging_skips_fixed_axes():
    def segment_left_column(image):
        return torch.tensor([[[0.0, 0], [0, 0]], [[9, -9], [9, -9]]])[None]

    logits = SegmentationInferer(flip=True, fixed_axes=[1])(torch.rand(1, 1, 2, 2), segment_left_column)
    torch.testing.assert_close(logits.softmax(1)[0, 1], torch.tensor([[1.0, 0], [1, 0]]), atol=1e-3, rtol=0)
