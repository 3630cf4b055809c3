import math

import pytest
import torch

from medseg_monai.errors import InputError
from medseg_monai.losses import CrossLevelContrastiveLoss, CrossLevelTotalLoss, PatchConsistencyLoss

from .helpers import make_logits


def test_contrastive_loss_matches_manual_calculation():
    regions = torch.tensor([[[2.0, 0.0], [0.0, 5.0]]])
    patches = torch.tensor([[[7.0, 0.0], [3.0, 4.0]]])
    # The cosines are [[1, 0.6], [0, 0.8]], and each row is one softmax.
    expected = (math.log(1 + math.exp(-0.4 / 0.5)) + math.log(1 + math.exp(-0.8 / 0.5))) / 2
    loss = CrossLevelContrastiveLoss(temperature=0.5)
    assert loss(regions, patches).item() == pytest.approx(expected)
    # Duplicating the image would increase the loss if other images contributed negatives.
    assert loss(regions.repeat(2, 1, 1), patches.repeat(2, 1, 1)).item() == pytest.approx(expected)


@pytest.mark.parametrize("channels", [1, 2])
def test_consistency_loss_sums_mean_error_of_each_patch(channels):
    whole = make_logits([[0.5] * 4], channels).repeat(2, 1, 2, 1)
    stitched = make_logits([[0.9, 0.5, 0.3, 0.3]], channels).repeat(2, 1, 2, 1)
    assert PatchConsistencyLoss(grid=2)(stitched, whole).item() == pytest.approx(2 * (0.16 / 2 + 0.04))
    assert PatchConsistencyLoss(grid=2)(stitched[..., :3], whole[..., :3]).item() == pytest.approx(0.24)


@pytest.mark.parametrize("detach", [False, True])
def test_detach_stops_gradient_of_second_input_only(detach):
    torch.manual_seed(0)
    for loss, shape in [
        (CrossLevelContrastiveLoss(detach_patches=detach), (2, 4, 4)),
        (PatchConsistencyLoss(detach_whole=detach), (1, 2, 4, 4)),
    ]:
        first, second = torch.randn(shape, requires_grad=True), torch.randn(shape, requires_grad=True)
        loss(first, second).backward()
        assert first.grad.abs().sum() > 0
        assert (second.grad is None) == detach


def test_losses_are_float32_under_autocast():
    torch.manual_seed(0)
    first, second = torch.randn(2, 2, 3, 8, 8).bfloat16()
    for loss, inputs in [
        (CrossLevelContrastiveLoss(), (first[0], second[0])),
        (PatchConsistencyLoss(), (first, second)),
    ]:
        with torch.autocast("cpu", torch.bfloat16):
            mixed = loss(*inputs)
        torch.testing.assert_close(mixed, loss(*(tensor.float() for tensor in inputs)))


def test_total_loss_switches_weights_between_stages():
    weights = [CrossLevelTotalLoss().compute_weights(progress) for progress in (0, 0.33, 1 / 3, 1)]
    assert weights == [(1, 0), (1, 0), (0, 1), (0, 1)]
    assert CrossLevelTotalLoss(contrastive_share=0).compute_weights(0) == (0, 1)
    assert CrossLevelTotalLoss(contrastive_share=1).compute_weights(1) == (1, 0)
    total = CrossLevelTotalLoss(0.5, contrastive_weight=2, consistency_weight=3)
    term = torch.tensor(10.0, requires_grad=True)
    assert total(torch.tensor(1.0), term, None, 0.4) == 21
    second_stage_loss = total(torch.tensor(1.0), torch.tensor(math.nan), term, 0.6)
    second_stage_loss.backward()
    assert (second_stage_loss, term.grad) == (31, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CrossLevelContrastiveLoss(temperature=0), "temperature"),
        (lambda: CrossLevelContrastiveLoss()(torch.zeros(1, 4, 2), torch.zeros(2, 4, 2)), "same shape"),
        (lambda: PatchConsistencyLoss(grid=0), "grid"),
        (lambda: PatchConsistencyLoss()(torch.zeros(1, 2, 3, 8), torch.zeros(1, 2, 3, 8)), "smaller grid"),
        (lambda: CrossLevelTotalLoss(contrastive_share=33), "contrastive_share"),
        (lambda: CrossLevelTotalLoss(consistency_weight=-1), "negative"),
        (lambda: CrossLevelTotalLoss()(torch.tensor(1.0), None, None, 0), "contrastive is None"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()
