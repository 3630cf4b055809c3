"""Logits in blocks of bounded size, for inputs whose logits do not fit in memory.

A 512 x 512 x 600 volume with 30 classes has 19 GB of logits. They are produced as bands of rows, regrouped into blocks
that each cover a region of the input's grid, and reduced one block at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from . import disk_arrays
from .slicing import as_volume

_BLOCKS_PER_ARRAY = 8  # A reduction makes several temporary copies of its block.


class Band(NamedTuple):
    """The ``(K, rows, w)`` logits from row ``top`` of the slice or image at ``slice_index``."""

    slice_index: int
    top: int
    logits: Tensor


@dataclass(frozen=True)
class LazyLogits:
    """Logits of ``shape``, ``(K, [D,] h, w)``, that each call of ``compute_bands`` computes anew."""

    shape: tuple[int, ...]
    compute_bands: Callable[[], Iterator[Band]]


Logits = Tensor | LazyLogits


def resize_to_shape(plane: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resize ``(h, w)`` or ``(D, h, w)`` in its last two axes to ``shape``."""
    if plane.shape == shape:
        return plane
    return interpolate(plane.reshape(-1, 1, *plane.shape[-2:]), shape[-2:], mode="bilinear").reshape(shape)


def compute_row_coordinates(source_height: int, height: int) -> np.ndarray:
    """Return the fractional source row that bilinear resizing samples for each of ``height`` rows."""
    return ((np.arange(height) + 0.5) * source_height / height - 0.5).clip(0, source_height - 1)


@dataclass(frozen=True)
class Block:
    """The logits that determine one region of the input's grid.

    Attributes:
        logits: float32 ``(K, [D,] h, w)``.
        region: an index into an array of ``geometry.shape``. ``()`` is the whole grid.
        shape: the shape of that region.
        coordinates: for a part of a slice that is resized vertically, the row of ``logits`` of each output row.
        repeated_rows: the number of leading rows of ``logits`` that the previous block also had.
    """

    logits: Tensor
    region: tuple[int | slice, ...]
    shape: tuple[int, ...]
    coordinates: np.ndarray | None = None
    repeated_rows: int = 0

    def resize(self, plane: Tensor) -> Tensor:
        """Resize a tensor of the shape of one class's logits to ``shape``."""
        if self.coordinates is None:
            return resize_to_shape(plane, self.shape)
        widened = resize_to_shape(plane, (len(plane), self.shape[1]))
        above = self.coordinates.astype(int)
        weights = plane.new_tensor(self.coordinates - above)[:, None]
        return widened[above].lerp_(widened[(above + 1).clip(max=len(plane) - 1)], weights)


def iterate_bands(logits: Logits) -> Iterator[Band]:
    """Yield the bands of lazy logits, or views of a tensor in bands of bounded size."""
    if isinstance(logits, LazyLogits):
        yield from logits.compute_bands()
        return
    row_count = max(disk_arrays.MAX_VALUES // (len(logits) * logits.shape[-1]), 1)
    for index, planes in enumerate(as_volume(logits).unbind(1)):
        for top in range(0, planes.shape[1], row_count):
            yield Band(index, top, planes[:, top : top + row_count])
            disk_arrays.release_pages()


def assemble_bands(bands: Iterable[Band], shape: tuple[int, ...], directory: Path | None = None) -> Tensor:
    """Return ``(N, K, h, w)`` logits from the bands of ``shape``, ``(N, h, w)``.

    On a CPU, large logits are backed by a temporary file in ``directory``.
    """
    assembled = torch.empty(0)
    for index, top, logits in bands:
        if not assembled.numel():
            size = (shape[0], len(logits), *shape[1:])
            is_on_disk = logits.is_cpu and disk_arrays.is_large(size)
            assembled = (
                torch.from_numpy(disk_arrays.allocate(size, directory)) if is_on_disk else logits.new_empty(size)
            )
        assembled[index, :, top : top + logits.shape[1]] = logits
        disk_arrays.release_pages()
    return assembled


def iterate_blocks(logits: Logits, shape: tuple[int, ...], *, resizes_all_classes: bool) -> Iterator[Block]:
    """Yield blocks that cover a grid of ``shape`` once: the whole grid if it fits, else slices, else groups of rows.

    Args:
        logits: ``(K, [D,] h, w)``.
        shape: the input's ``([D,] H, W)``.
        resizes_all_classes: whether the caller holds all K classes at the input's size at once, instead of one.
    """
    class_count, (height, width) = logits.shape[0], logits.shape[-2:]
    plane_values = max(
        class_count * height * width, math.prod(shape[-2:]) * (class_count if resizes_all_classes else 1)
    )
    if isinstance(logits, Tensor) and not disk_arrays.is_large((*shape[:-2], plane_values)):
        yield Block(logits.float(), (), shape)
        return
    is_split = disk_arrays.is_large((plane_values,))
    row_count = max(height * disk_arrays.MAX_VALUES // (plane_values * _BLOCKS_PER_ARRAY), 1) if is_split else height
    coordinates = compute_row_coordinates(height, shape[-2])
    last_row = torch.empty(0)
    for index, top, rows in _regroup_rows(iterate_bands(logits), row_count, height):
        prefix, bottom = (index,) if len(shape) == 3 else (), top + rows.shape[1]
        if not is_split:
            yield Block(rows, prefix, shape[-2:])
        elif height == shape[-2]:
            yield Block(rows, (*prefix, slice(top, bottom)), (bottom - top, shape[-1]))
        else:
            # Output rows between two blocks are interpolated from the last row of one and the first row of the next.
            rows, last_row = torch.cat([last_row, rows], 1) if top else rows, rows[:, -1:]
            start, stop = np.searchsorted(coordinates, [top - 1, bottom - 1], side="right").tolist()
            relative = coordinates[start:stop] - max(top - 1, 0)
            yield Block(rows, (*prefix, slice(start, stop)), (stop - start, shape[-1]), relative, min(top, 1))
        disk_arrays.release_pages()


def _regroup_rows(bands: Iterable[Band], row_count: int, height: int) -> Iterator[Band]:
    """Yield float32 bands: whole slices if ``row_count`` is ``height``, else of at most that many rows."""
    pending: list[Tensor] = []
    for index, top, logits in bands:
        if row_count < height:
            for offset in range(0, logits.shape[1], row_count):
                yield Band(index, top + offset, logits[:, offset : offset + row_count].float().contiguous())
            continue
        pending.append(logits)
        if top + logits.shape[1] == height:
            yield Band(index, 0, torch.cat(pending, 1).float())
            pending = []
