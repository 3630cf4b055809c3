"""Correcting a proposal from clicks. No state is kept between calls, so removing a click undoes it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..networks.click_refiner import compute_margin, enforce_clicks
from ..transforms.restore import convert_margins_to_mask, resize_to_shape
from .model import AnnotationModel, Proposal

# The radius of a painted disk, as a fraction of the side of the network's field of view: the image or one tile.
MIN_RADIUS_FRACTION, MAX_RADIUS_FRACTION = 0.008, 0.08


class Click(NamedTuple):
    """A pixel on the grid of ``Proposal.geometry``.

    Attributes:
        slice_index: 0 for a 2D image.
        is_positive: whether the pixel belongs to the class that is being corrected.
    """

    slice_index: int
    row: int
    column: int
    is_positive: bool


def infer_clicked_class(proposal: Proposal, clicks: Sequence[Click]) -> int:
    """Return the most probable foreground class at the first positive click, or else at the first click."""
    click = max(clicks, key=lambda click: click.is_positive)
    logits = proposal.logits[1:, click.slice_index]
    row, column = np.array([click.row, click.column]) * logits.shape[1:] // proposal.geometry.shape[-2:]
    return 1 + int(logits[:, row, column].argmax())


@torch.inference_mode()
def apply_clicks(model: AnnotationModel, proposal: Proposal, clicks: Sequence[Click], class_index: int) -> np.ndarray:
    """Correct one class of a proposal, on every slice that has clicks.

    Args:
        model: the source of ``proposal``. Its click refiner is used if it has one.
        proposal: its mask is not modified.
        clicks: each holds at its own pixel in the result.
        class_index: the foreground class to correct.

    Returns:
        uint8 class indices of ``proposal.geometry.shape``.
    """
    shape = proposal.geometry.shape[-2:]
    mask = proposal.mask.reshape(-1, *shape).copy()
    tile_fraction = math.prod(model.info.size) / math.prod(proposal.image.shape[-2:]) if model.info.tiled else 1
    side = math.sqrt(math.prod(shape) * tile_fraction)
    for index in {click.slice_index for click in clicks}:
        slice_clicks = [click for click in clicks if click.slice_index == index]
        logits, class_mask = proposal.logits[:, index], mask[index] == class_index
        if (refiner := model.refiner) is not None:
            context, points = model.get_click_context(proposal, index), _normalize_clicks(slice_clicks, shape, logits)
            margin = compute_margin(logits[None], torch.tensor([class_index], device=logits.device))
            margin = enforce_clicks(context, refiner.refine(context, margin, points), points)
            class_mask = (resize_to_shape(margin[0, 0], shape) > 0).cpu().numpy()
        paint_disks(class_mask, slice_clicks, MIN_RADIUS_FRACTION * side, MAX_RADIUS_FRACTION * side)
        mask[index] = np.where(class_mask, class_index, _remove_class(logits, mask[index], class_index))
    return mask.reshape(proposal.geometry.shape)


def paint_disks(mask: np.ndarray, clicks: Sequence[Click], min_radius: float, max_radius: float) -> None:
    """Paint a disk at each click that ``mask`` contradicts, in place.

    A disk extends to the mask's boundary, and excludes the pixels that are nearer to a click of the opposite sign.

    Args:
        mask: bool ``(H, W)``.
        clicks: the clicks on this slice.
        min_radius, max_radius: the limits of the radius, in pixels.
    """
    half_width = int(max(min_radius, max_radius)) + 1
    for click in clicks:
        if mask[click.row, click.column] == click.is_positive:
            continue
        top, left = max(click.row - half_width, 0), max(click.column - half_width, 0)
        window = mask[top : click.row + half_width + 1, left : click.column + half_width + 1]
        rows, columns = np.indices(window.shape) + np.array([top, left])[:, None, None]
        distance = np.hypot(rows - click.row, columns - click.column)
        disk = distance <= max(distance[window == click.is_positive].min(initial=max_radius), min_radius)
        for other in clicks:
            if other.is_positive != click.is_positive:
                disk &= distance <= np.hypot(rows - other.row, columns - other.column)
        window[disk] = click.is_positive


def _normalize_clicks(clicks: Sequence[Click], shape: tuple[int, ...], reference: Tensor) -> Tensor:
    """Return the refiner's ``(1, N, 3)`` clicks, with the dtype and device of ``reference``."""
    height, width = shape
    points = [[(row + 0.5) / height, (column + 0.5) / width, 2 * positive - 1] for _, row, column, positive in clicks]
    return reference.new_tensor([points])


def _remove_class(logits: Tensor, mask: np.ndarray, class_index: int) -> np.ndarray:
    """Return a slice's ``(H, W)`` mask with ``class_index`` replaced by the second most probable class."""
    if len(logits) == 2:
        return np.zeros_like(mask)
    logits = logits.clone()
    logits[class_index] = logits.min() - 1
    return np.where(mask == class_index, convert_margins_to_mask(logits[1:] - logits[:1], mask.shape), mask)
