"""Training of a network's click refiner, with simulated prediction errors and simulated clicks."""

from typing import Any

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate, one_hot

from ...networks.click_refiner import MAX_MARGIN, ClickContext, ClickRefiner, compute_margin, downsample
from ...networks.resize import get_spatial_size, resize
from ..data.dataset import Sample

MAX_BATCH_SIZE = 4
CLICK_COUNT = 3
TARGET_STRIDE = 4
# The magnitudes, in logits, of the simulated errors that follow feature similarity and of the smooth random noise.
MAX_SIMILARITY_ERROR, NOISE_STD = 10, 1


def compute_error_depth(prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Compute each pixel's distance to the boundary of its false negative or false positive region.

    An annotator clicks near the maximum.

    Args:
        prediction, target: boolean masks ``(H, W)``.

    Returns:
        float64 distances in pixels ``(H, W)``, 0 where the masks agree.
    """
    errors = (target & ~prediction, prediction & ~target)
    false_negative_depth, false_positive_depth = (distance_transform_edt(np.pad(error, 1)) for error in errors)
    return (false_negative_depth + false_positive_depth)[1:-1, 1:-1]


def simulate_clicks(margin: Tensor, target: Tensor, annotated: Tensor | None = None) -> Tensor:
    """Simulate one click for each sample, near the center of its largest error.

    Args:
        margin: ``(B, 1, H, W)``, positive where the object is predicted.
        target: ``(B, 1, H, W)``, the fraction of each pixel that the object covers.
        annotated: boolean ``(B, 1, H, W)``. Other pixels are not errors and are not clicked. The default is all.

    Returns:
        ``(B, 1, 3)``: the row and the column from 0 to 1, then 1 for the object or -1 for the background.
    """
    is_predicted, is_object = (margin[:, 0] > 0).cpu(), (target[:, 0] > 0.5).cpu()
    is_annotated = torch.ones_like(is_object) if annotated is None else annotated[:, 0].cpu()
    mask_pairs = zip((is_predicted & is_annotated).numpy(), (is_object & is_annotated).numpy(), strict=True)
    depth = torch.from_numpy(np.stack([compute_error_depth(*pair) for pair in mask_pairs])).float()
    indices = ((depth + 0.01) * torch.empty_like(depth).uniform_(0.7, 1) * is_annotated).flatten(1).argmax(1)
    height, width = depth.shape[1:]
    signs = 2.0 * is_object.flatten(1)[torch.arange(len(indices)), indices] - 1
    clicks = torch.stack([(indices // width + 0.5) / height, (indices % width + 0.5) / width, signs], dim=1)
    return clicks[:, None].to(margin.device)


def _perturb_margin(margin: Tensor, context: ClickContext) -> Tensor:
    """Remove and add regions of similar features, as on unseen images. Training images have too few errors."""
    size = get_spatial_size(margin)
    # Without nan_to_num, a diverged run would fail in multinomial before the trainer reports the NaN loss.
    weights = resize(margin, get_spatial_size(context.embedding)).sigmoid().flatten(1).nan_to_num() + 1e-6
    batch_size, token_count = weights.shape
    strengths = MAX_SIMILARITY_ERROR * weights.new_empty(batch_size, 3, 1, 1).uniform_().square()
    removed, added = torch.multinomial(weights, 1), torch.randint(token_count, (batch_size, 2), device=weights.device)
    seeds = one_hot(torch.cat([removed, added], dim=1), token_count).float()
    offsets = strengths * context.compute_similarity(seeds).clamp_min(0)
    offset = resize(offsets[:, 1:].sum(1, keepdim=True) - offsets[:, :1], size)
    noise = interpolate(weights.new_empty(batch_size, 1, 6, 6).normal_(0, NOISE_STD), size, mode="bicubic")
    return MAX_MARGIN * (margin / MAX_MARGIN).tanh() + offset + noise


def _compute_margin_loss(margin: Tensor, target: Tensor, annotated: Tensor | None) -> Tensor:
    """Soft Dice loss plus binary cross-entropy, over the annotated pixels. ``target`` is 0 elsewhere."""

    def compute_probability() -> Tensor:
        return margin.sigmoid() if annotated is None else margin.sigmoid() * annotated

    overlap, total = (x.sum((1, 2, 3)) for x in (compute_probability() * target, compute_probability() + target))
    weight = None if annotated is None else annotated / annotated.float().mean().clamp_min(1e-6)
    return 1 - ((2 * overlap + 1) / (total + 1)).mean() + binary_cross_entropy_with_logits(margin, target, weight)


def _compute_refiner_loss(
    refiner: ClickRefiner, context: ClickContext, logits: Tensor, label: Tensor, ignore_index: int | None
) -> Tensor:
    is_present = torch.stack([(label == index).flatten(1).any(1) for index in range(1, logits.shape[1])], dim=1)
    class_indices = 1 + torch.multinomial(is_present + 1e-6, 1)
    target, annotated = downsample((label == class_indices[..., None, None]).float(), TARGET_STRIDE), None
    if ignore_index is not None:
        annotated_fraction = downsample((label != ignore_index).float(), TARGET_STRIDE)
        target, annotated = target / annotated_fraction.clamp_min(1e-6), annotated_fraction > 0
    proposal = _perturb_margin(compute_margin(resize(logits.float(), get_spatial_size(target)), class_indices), context)
    margin, clicks, losses = proposal, [], []
    for _ in range(CLICK_COUNT):
        clicks.append(simulate_clicks(margin.detach(), target, annotated))
        margin = refiner.refine(context, proposal, torch.cat(clicks, dim=1))
        losses.append(_compute_margin_loss(margin, target, annotated))
    return torch.stack(losses).mean()


def compute_click_loss(network: Any, batch: Sample, ignore_index: int | None = None) -> Tensor:
    """Compute the refiner's mean loss over ``CLICK_COUNT`` successive simulated clicks.

    Only the refiner receives gradients. The proposal is computed in eval mode, so running statistics do not change.

    Args:
        network: implements ``SupportsClicks`` and has a refiner.
        batch: a labeled batch. Only its first ``MAX_BATCH_SIZE`` samples are used.
        ignore_index: the label of pixels that are neither clicked nor counted in the loss.

    Returns:
        A scalar tensor.
    """
    image, label = batch["image"][:MAX_BATCH_SIZE], batch["label"][:MAX_BATCH_SIZE]
    network.eval()
    with torch.no_grad():
        features = network.encoder(batch["frozen"][:MAX_BATCH_SIZE]) if "frozen" in batch else network.encode(image)
        logits = network.decode(features, image)[0]
    network.train()
    context = network.refiner.compute_context(features, image)
    return _compute_refiner_loss(network.refiner, context, logits, label, ignore_index)
