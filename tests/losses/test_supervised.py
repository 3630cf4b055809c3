import math

import pytest
import torch
from monai.data import MetaTensor
from monai.losses import DiceCELoss

from medseg_monai.errors import InputError
from medseg_monai.losses import SupervisedLoss

from .helpers import make_logits


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32, torch.bool])
def test_loss_matches_manual_calculation(channels, dtype):
    target = torch.tensor([[[[1, 0]]]], dtype=dtype)
    dice = 1 - 2 * 0.8 / (0.8 + 0.4 + 1)
    cross_entropy = -(math.log(0.8) + math.log(0.6)) / 2
    loss = SupervisedLoss()(make_logits([[0.8, 0.4]], channels), MetaTensor(target))
    assert loss.item() == pytest.approx((dice + cross_entropy) / 2, abs=1e-5)


def test_batch_dice_pools_pixels_over_images():
    logits, target = make_logits([[0.8], [0.4]], 2), torch.tensor([1, 0]).view(2, 1, 1, 1)
    cross_entropy = -(math.log(0.8) + math.log(0.6)) / 2
    per_image, pooled = (1 - 1.6 / 1.8 + 1) / 2, 1 - 1.6 / 2.2
    assert SupervisedLoss()(logits, target).item() == pytest.approx((per_image + cross_entropy) / 2, abs=1e-4)
    assert SupervisedLoss(batch=True)(logits, target).item() == pytest.approx((pooled + cross_entropy) / 2, abs=1e-4)


@pytest.mark.parametrize("include_background", [False, True])
def test_multiclass_loss_is_half_of_monai_dice_ce(include_background):
    torch.manual_seed(0)
    logits, target = torch.randn(3, 4, 5, 6), torch.randint(4, (3, 1, 5, 6))
    expected = DiceCELoss(include_background, to_onehot_y=True, softmax=True)(logits, target) / 2
    torch.testing.assert_close(SupervisedLoss(include_background=include_background)(logits, target), expected)


@pytest.mark.parametrize(("channels", "value"), [(1, 255), (2, 2), (3, -1), (2, 0.5)])
def test_invalid_target_value_raises_input_error(channels, value):
    with pytest.raises(InputError, match=f"value {value}"):
        SupervisedLoss()(torch.zeros(1, channels, 1, 2), torch.tensor([[[[0, value]]]]))


def test_target_without_channel_dimension_raises_input_error():
    with pytest.raises(InputError, match=r"expected \(1, 1, 3, 3\)"):
        SupervisedLoss()(torch.zeros(1, 2, 3, 3), torch.zeros(1, 3, 3))


def test_loss_is_float32_under_autocast():
    logits, target = torch.randn(2, 3, 8, 8).bfloat16(), torch.randint(3, (2, 1, 8, 8))
    with torch.autocast("cpu", torch.bfloat16):
        actual = SupervisedLoss()(logits, target)
    torch.testing.assert_close(actual, SupervisedLoss()(logits.float(), target))


@pytest.mark.parametrize("channels", [1, 2, 4])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32])
@pytest.mark.parametrize("arguments", [{}, {"include_background": True, "batch": True}])
def test_ignored_pixels_are_equivalent_to_cropped_pixels(channels, dtype, arguments):
    torch.manual_seed(0)
    logits = torch.randn(2, channels, 4, 6, requires_grad=True)
    target = torch.randint(max(channels, 2), (2, 1, 4, 6)).to(dtype)
    target[..., 4:] = 255
    actual = SupervisedLoss(ignore_index=255, **arguments)(logits, target)
    expected = SupervisedLoss(**arguments)(logits[..., :4], target[..., :4])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits))


@pytest.mark.parametrize("channels", [1, 3])
def test_fully_ignored_batch_has_zero_loss_and_gradient(channels):
    logits = torch.randn(2, channels, 4, 6, requires_grad=True)
    loss = SupervisedLoss(ignore_index=255)(logits, torch.full((2, 1, 4, 6), 255))
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()


@pytest.mark.parametrize(("ignore_index", "value"), [(255, 7), (-1, 255)])
def test_ignore_index_does_not_hide_other_invalid_values(ignore_index, value):
    target = torch.tensor([[[[0, value]]]], dtype=torch.uint8)
    with pytest.raises(InputError, match=f"value {value}"):
        SupervisedLoss(ignore_index=ignore_index)(torch.zeros(1, 2, 1, 2), target)
