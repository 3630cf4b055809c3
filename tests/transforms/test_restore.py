import numpy as np
import pytest
import torch

from medseg_monai.data.formats import Geometry
from medseg_monai.transforms import (
    RestoreMaskd,
    Uncertaintyd,
)


def test_restore_keeps_uniform_mask_when_upsampling():
    case = {"pred": torch.tensor([0.0, 1]).view(2, 1, 1).expand(2, 4, 4), "geometry": Geometry((40, 30))}
    np.testing.assert_array_equal(RestoreMaskd()(case)["pred"], np.ones((40, 30)))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("shape", [(17, 23), (61, 45), (50, 5)])
def test_restore_equals_argmax_of_upsampled_logits(classes, shape):
    logits = torch.randn(classes, 6, 8, generator=torch.Generator().manual_seed(0))
    geometry = type("Geometry", (), {"shape": shape})
    case = Uncertaintyd(with_map=True)({"pred": logits, "geometry": geometry})
    case = RestoreMaskd(probabilities=True)(case)
    enlarged = torch.nn.functional.interpolate(logits[None], shape, mode="bilinear")[0]
    np.testing.assert_array_equal(case["pred"], enlarged.argmax(0))
    np.testing.assert_allclose(case["probabilities"], enlarged.softmax(0)[1:], atol=1e-6)
    assert case["uncertainty_map"].shape == shape


@pytest.mark.parametrize(
    ("foreground", "expected"), [([1, 1, 0, 0], 0), ([0.8, 0.6, 0.4, 0], 1 - 2.8 / 3.8), ([0.2, 0, 0, 0], 0.7)]
)
def test_uncertainty_is_one_minus_expected_dice(foreground, expected):
    foreground = torch.tensor(foreground).float()
    case = {"pred": torch.stack([1 - foreground, foreground]).log()[:, None], "geometry": Geometry((1, 4))}
    assert Uncertaintyd()(case)["uncertainty"] == pytest.approx(expected, abs=1e-6)
