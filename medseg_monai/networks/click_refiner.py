"""A small network that corrects a predicted mask from clicks.

It refines one class at a time through that class's margin: its logit minus the largest other logit. Its input is
only the distance and the feature similarity of each position to the clicks, never the encoder features themselves.
It therefore cannot memorize the training images, and a few hundred steps train it.

Clicks are float tensors ``(B, N, 3)``: row and column, normalized to 0 to 1, then 1 for a positive click (on the
object) or -1 for a negative click.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .resize import get_spatial_size, resize

REFINER_STRIDE = 8
MAX_MARGIN = 6.0
# Radii are fractions of the image's side length.
GAUSSIAN_RADII = (0.03, 0.08, 0.2)
ENFORCEMENT_RADIUS = 0.15
ENFORCEMENT_MARGIN = 2.5
GUIDANCE_CHANNELS_PER_SIGN = len(GAUSSIAN_RADII) + 5
GUIDANCE_CHANNELS = 4 + 2 * GUIDANCE_CHANNELS_PER_SIGN


class ClickContext(NamedTuple):
    """The click-independent inputs of the refiner, computed once for each image.

    Attributes:
        embedding: ``(B, h * w, h, w)``, the cosine similarity between every two positions of the encoder features.
        colors: the image at the refiner's resolution, ``(B, C, H / 8, W / 8)``.
    """

    embedding: Tensor
    colors: Tensor

    def compute_similarity(self, weights: Tensor) -> Tensor:
        """Compute the similarity of every position to N weighted sums of positions.

        Args:
            weights: ``(B, N, h * w)``.

        Returns:
            Float32 ``(B, N, h, w)``.
        """
        return (weights @ self.embedding.flatten(2)).float().unflatten(2, get_spatial_size(self.embedding))


def downsample(maps: Tensor, stride: int) -> Tensor:
    """Average ``(B, C, H, W)`` maps down by ``stride``, to a height and width of at least 8."""
    return F.interpolate(maps, [max(side // stride, 8) for side in get_spatial_size(maps)], mode="area")


def compute_margin(logits: Tensor, class_indices: Tensor) -> Tensor:
    """Subtract the largest other logit from the logit of one class.

    Args:
        logits: ``(B, K, H, W)``.
        class_indices: int64, one class index for each of the B samples.

    Returns:
        ``(B, 1, H, W)``, positive where that class is predicted.
    """
    index = class_indices.view(-1, 1, 1, 1).expand(-1, 1, *logits.shape[2:])
    return logits.gather(1, index) - logits.scatter(1, index, -torch.inf).amax(1, keepdim=True)


def enforce_clicks(context: ClickContext, margin: Tensor, clicks: Tensor) -> Tensor:
    """Shift a margin toward ``ENFORCEMENT_MARGIN`` at each click, and at nearby positions with similar features.

    Training contains few predictions that are both confident and wrong, so the refiner undercorrects those.

    Args:
        context: the result of ``ClickRefiner.compute_context``.
        margin: the refined margin, ``(B, 1, H, W)``.
        clicks: ``(B, N, 3)``.

    Returns:
        The shifted margin, ``(B, 1, H, W)``.
    """
    distance, similarity = _compute_click_maps(context, clicks)
    influence = _compute_gaussian((distance / ENFORCEMENT_RADIUS).square()) * similarity.clamp_min(0)
    influence_at_click = _sample_at_clicks(influence, clicks).diagonal(dim1=1, dim2=2).clamp_min(0.1)
    sign = clicks[..., 2]
    deficit = (ENFORCEMENT_MARGIN - sign * _sample_at_clicks(margin, clicks)[..., 0]).clamp_min(0)
    correction = ((sign * deficit / influence_at_click)[..., None, None] * influence).sum(1, keepdim=True)
    return margin + resize(correction, get_spatial_size(margin))


def _compute_gaussian(squared_distance: Tensor) -> Tensor:
    return (-squared_distance).clamp_min(-12).exp()  # Smaller values would lead to denormal numbers, which are slow.


def _sample_at_clicks(maps: Tensor, clicks: Tensor) -> Tensor:
    """Sample ``(B, C, h, w)`` maps bilinearly at the click coordinates, giving ``(B, N, C)``."""
    grid = 2 * clicks[:, :, None, [1, 0]] - 1
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)[..., 0].transpose(1, 2)


def _compute_click_maps(context: ClickContext, clicks: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distance and the feature similarity of each position to each click, both ``(B, N, h, w)``."""
    size = get_spatial_size(context.colors)
    rows, columns = ((torch.arange(side, device=clicks.device) + 0.5) / side for side in size)
    click_row, click_column, _ = clicks[..., None, None].unbind(2)
    similarity = _sample_at_clicks(context.embedding, clicks).unflatten(2, get_spatial_size(context.embedding))
    return torch.hypot(rows[:, None] - click_row, columns - click_column), resize(similarity, size)


@torch.no_grad()
def _compute_guidance(context: ClickContext, margin: Tensor, clicks: Tensor) -> Tensor:
    """Return the refiner's input, ``(B, GUIDANCE_CHANNELS, h, w)``, at the resolution of ``context.colors``."""
    image, size = context.colors, get_spatial_size(context.colors)
    margin = F.interpolate(margin, size, mode="area")
    distance, similarity = _compute_click_maps(context, clicks)
    sign = clicks[..., 2, None, None]
    color_difference = image[:, None] - _sample_at_clicks(image, clicks)[..., None, None]
    color_similarity = _compute_gaussian(100 * color_difference.square().mean(2))
    # Users click at the center of an error, so the distance to the predicted boundary estimates the error's radius.
    error_radius = distance.masked_fill(margin * sign <= 0, 0.3).amin((2, 3), keepdim=True).clamp_min(0.02)
    gaussians = [_compute_gaussian((distance / radius).square()) for radius in GAUSSIAN_RADII]
    click_maps = torch.stack(
        [
            *gaussians,
            _compute_gaussian((distance / error_radius / 2).square()),
            similarity,
            similarity * gaussians[-1],
            color_similarity * gaussians[-1],
            (4 - 4 * distance / error_radius).clamp_min(-12).sigmoid(),  # A soft disk of radius error_radius.
        ],
        dim=2,
    )
    maps_by_sign = [(click_maps * (sign == value)[..., None]).amax(1) for value in (1, -1)]

    probabilities = resize(margin, get_spatial_size(context.embedding)).sigmoid().flatten(2)
    mask_similarity = context.compute_similarity(probabilities)
    mask_similarity = resize(mask_similarity / mask_similarity.abs().amax((2, 3), keepdim=True).clamp_min(1e-6), size)
    edges = (image - F.avg_pool2d(image, 3, 1, 1, count_include_pad=False)).mean(1, keepdim=True)
    return torch.cat([margin / MAX_MARGIN, margin.tanh(), mask_similarity, 10 * edges, *maps_by_sign], dim=1)


def _make_conv_block(in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, dilation, dilation)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.ReLU(inplace=True))


class ClickRefiner(nn.Module):
    """Predict a per-pixel scale and shift of a margin from guidance maps of the clicks.

    Args:
        width: channels of the dilated branch, ``far``. The full-resolution branch, ``near``, has half as many.
    """

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.near = _make_conv_block(GUIDANCE_CHANNELS, width // 2)
        self.far = nn.Sequential(
            _make_conv_block(width // 2, width, stride=2),
            _make_conv_block(width, width, dilation=2),
            _make_conv_block(width, width, dilation=3),
            nn.Conv2d(width, width // 2, 1),
        )
        self.merge = _make_conv_block(width // 2, width // 2)
        self.head = nn.Conv2d(width // 2 + GUIDANCE_CHANNELS, 2, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        # At initialization, the shift is the soft disk that extends from each click to the predicted boundary.
        self.head.weight.data[1, [-GUIDANCE_CHANNELS_PER_SIGN - 1, -1], 0, 0] = torch.tensor([1.0, -1.0])

    @staticmethod
    def compute_context(encoder_features: Tensor, image: Tensor) -> ClickContext:
        """Compute the click-independent inputs of ``refine``.

        Args:
            encoder_features: ``(B, F, h, w)``, the result of the network's ``encode``.
            image: ``(B, C, H, W)``.

        Returns:
            The context, in float32.
        """
        centered = encoder_features.float().flatten(2).transpose(1, 2)
        centered = centered - centered.mean(1, keepdim=True)
        gram = (centered @ centered.transpose(1, 2)).float()
        inverse_norm = gram.diagonal(dim1=1, dim2=2).clamp_min(1e-6).rsqrt()
        cosines = gram * inverse_norm[:, None] * inverse_norm[..., None]
        embedding = cosines.unflatten(2, get_spatial_size(encoder_features))
        return ClickContext(embedding, downsample(image.float(), REFINER_STRIDE))

    def refine(self, context: ClickContext, margin: Tensor, clicks: Tensor) -> Tensor:
        """Correct a margin from clicks.

        Args:
            context: the result of ``compute_context``.
            margin: ``(B, 1, H, W)``, from ``compute_margin``, at any resolution.
            clicks: ``(B, N, 3)``.

        Returns:
            The corrected margin, ``(B, 1, H, W)``.
        """
        margin = MAX_MARGIN * (margin / MAX_MARGIN).tanh()
        with torch.autocast(margin.device.type, enabled=False):
            guidance = _compute_guidance(context, margin, clicks)
        local_features = self.near(guidance)
        features = self.merge(local_features + resize(self.far(local_features), get_spatial_size(local_features)))
        output = self.head(torch.cat([features, guidance], dim=1)).float()
        scale_logit, shift = resize(output, get_spatial_size(margin)).split(1, dim=1)
        return 2 * scale_logit.sigmoid() * margin + MAX_MARGIN * shift
