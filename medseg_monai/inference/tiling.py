"""Sliding-window inference that holds one row of tiles at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
import torch
from monai.data.utils import compute_importance_map
from torch import Tensor
from torch.nn.functional import pad

from ..transforms.blocks import Band

OVERLAP = 0.25


def _list_starts(length: int, tile_length: int) -> list[int]:
    return [*range(0, length - tile_length, max(int(tile_length * (1 - OVERLAP)), 1)), length - tile_length]


def infer_tiles(
    images: Tensor, predict: Callable[[Tensor], Tensor], tile_size: Sequence[int], batch_size: int, padding: str
) -> Iterator[Band]:
    """Yield the logits of MONAI's ``sliding_window_inference`` with Gaussian weights, as soon as rows are final.

    MONAI's function allocates the logits of all images whole.

    Args:
        images: ``(B, C, H, W)``. A side that is shorter than the tile's is padded at both ends.
        predict: maps ``(N, C, *tile_size)`` to logits ``(N, K, *tile_size)``.
        tile_size: the window's height and width.
        batch_size: the number of tiles in one call of ``predict``.
        padding: ``zeros``, or ``reflection`` about the image's edges.
    """
    (height, width), (tile_height, tile_width) = images.shape[2:], tile_size
    extra_rows, extra_columns = max(tile_height - height, 0), max(tile_width - width, 0)
    above, before = extra_rows // 2, extra_columns // 2
    if padding == "reflection" and (extra_rows or extra_columns):  # torch's pad reflects at most once.
        row_indices = np.pad(np.arange(height), (above, extra_rows - above), "symmetric")
        column_indices = np.pad(np.arange(width), (before, extra_columns - before), "symmetric")
        images = images[:, :, row_indices[:, None], column_indices]
    elif extra_rows or extra_columns:
        images = pad(images, (before, extra_columns - before, above, extra_rows - above))
    tops, lefts = _list_starts(images.shape[2], tile_height), _list_starts(images.shape[3], tile_width)
    weights = compute_importance_map(tuple(tile_size), mode="gaussian", device=images.device)

    def predict_tiles() -> Iterator[Tensor]:
        origins = product(images, tops, lefts)
        tiles = [image[:, top : top + tile_height, left : left + tile_width] for image, top, left in origins]
        for start in range(0, len(tiles), batch_size):
            yield from predict(torch.stack(tiles[start : start + batch_size]))

    tile_logits = predict_tiles()
    for index in range(len(images)):
        sums = weight_sums = torch.empty(0)
        for top, next_top in zip(tops, [*tops[1:], images.shape[2]], strict=True):
            for left, logits in zip(lefts, tile_logits, strict=False):
                if not (top or left):
                    sums = logits.new_zeros(len(logits), tile_height, images.shape[3])
                    weight_sums = logits.new_zeros(sums.shape[1:])
                sums[..., left : left + tile_width] += logits * weights
                weight_sums[:, left : left + tile_width] += weights
            step = next_top - top
            rows, columns = slice(above, above + min(step, height)), slice(before, before + width)
            yield Band(index, top, sums[:, rows, columns] / weight_sums[rows, columns])
            if top != tops[-1]:
                sums, weight_sums = (pad(total[..., step:, :], (0, 0, 0, step)) for total in (sums, weight_sums))
