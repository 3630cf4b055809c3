import pytest
import torch
from torch.nn import functional as F

from medseg_monai.networks.click_refiner import ENFORCEMENT_MARGIN, ClickRefiner, compute_margin, enforce_clicks


@pytest.fixture
def context():
    """The context of a 64 x 64 image whose left and right halves have opposite features."""
    features = torch.ones(1, 4, 8, 8)
    features[..., 4:] = -1
    return ClickRefiner.compute_context(features, torch.zeros(1, 3, 64, 64))


def test_margin_subtracts_largest_other_logit():
    logits = torch.tensor([1.0, 5.0, 3.0]).view(1, 3, 1, 1).expand(3, -1, -1, -1)
    assert compute_margin(logits, torch.arange(3)).flatten().tolist() == [-4, 2, -2]


def test_context_holds_cosine_similarity_of_centered_features():
    features = torch.randn(1, 6, 3, 4)
    context = ClickRefiner.compute_context(features, torch.rand(1, 3, 96, 128))
    centered = features - features.mean((2, 3), keepdim=True)
    expected = F.cosine_similarity(centered, centered[:, :, 1:2, 1:2])
    torch.testing.assert_close(context.embedding[:, 5], expected)
    torch.testing.assert_close(context.compute_similarity(torch.eye(12)[None, 5:6])[:, 0], expected)
    assert context.colors.shape == (1, 3, 12, 16)


@pytest.mark.parametrize("sign", [1, -1])
def test_untrained_refiner_flips_margin_near_click_only(context, sign):
    margin = torch.full((1, 1, 64, 64), -2.0 * sign)
    refined = ClickRefiner().refine(context, margin, torch.tensor([[[0.25, 0.25, sign]]]))
    assert sign * refined[0, 0, 16, 16] > 0
    assert sign * refined[0, 0, 56, 56] < 0


@pytest.mark.parametrize("sign", [1, -1])
def test_enforce_clicks_shifts_only_similar_positions(context, sign):
    margin = torch.full((1, 1, 8, 8), -6.0 * sign)
    enforced = enforce_clicks(context, margin, torch.tensor([[[3.5 / 8, 3.5 / 8, sign]]]))
    assert enforced[0, 0, 3, 3].item() == pytest.approx(sign * ENFORCEMENT_MARGIN, abs=1e-4)
    assert torch.equal(enforced[..., 4:], margin[..., 4:])


def test_enforce_clicks_keeps_margin_that_satisfies_click(context):
    margin = torch.full((1, 1, 8, 8), 4.0)
    assert torch.equal(enforce_clicks(context, margin, torch.tensor([[[0.3, 0.3, 1]]])), margin)
