"""From the network's logits to masks, probabilities and uncertainty on the input's grid."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor
from torch.nn.functional import threshold

from .blocks import Block, Logits, compute_row_coordinates, iterate_blocks, resize_to_shape
from .disk_arrays import allocate, release_pages


def _argmax_margins(margins: Iterable[Tensor]) -> Tensor:
    """Return uint8 class indices from the margins over the background, holding one margin at a time."""
    planes = iter(margins)
    best = next(planes)
    classes = (best > 0).to(torch.uint8)
    for index, margin in enumerate(planes, 2):
        classes.masked_fill_((margin > best) & (margin > 0), index)
        best = torch.maximum(best, margin)
    return classes


def convert_margins_to_mask(margins: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """Return the uint8 argmax at ``shape`` of ``(K - 1, [D,] h, w)`` foreground logits minus the background's."""
    if len(shape) > 2 or not margins.is_cpu or shape[0] < 4 * margins.shape[1]:
        return _argmax_margins(resize_to_shape(margin, shape) for margin in margins).cpu().numpy()
    # Upsample only the width. A class that wins in two adjacent rows wins between them, which leaves the boundaries.
    widened = resize_to_shape(margins, (*margins.shape[:2], shape[1]))
    coordinates = compute_row_coordinates(margins.shape[1], shape[0])
    above = coordinates.astype(int)
    coarse = _argmax_margins(widened).numpy()
    changes = np.diff(coarse, axis=0, append=coarse[-1:]) != 0
    rows, columns = np.divmod(np.flatnonzero(changes[above]), shape[1])
    weights = torch.from_numpy(coordinates - above).float()[rows]
    classes = coarse[above]
    between = widened[:, above[rows], columns].lerp(widened[:, above[rows] + 1, columns], weights)
    classes[rows, columns] = _argmax_margins(between).numpy()
    return classes


def _restore_mask(block: Block) -> np.ndarray:
    margins = block.logits[1:] - block.logits[:1]
    if block.coordinates is None:
        return convert_margins_to_mask(margins, block.shape)
    return _argmax_margins(map(block.resize, margins)).cpu().numpy()


def _restore_foreground(block: Block) -> np.ndarray:
    """Return ``(K - 1, *block.shape)`` probabilities. Logits are resized first, so that these agree with the mask."""
    logits = block.logits
    if len(logits) == 2:
        return block.resize(logits[1] - logits[0]).sigmoid()[None].cpu().numpy()
    return torch.stack([block.resize(plane) for plane in logits]).softmax(0)[1:].cpu().numpy()


def restore_probabilities(logits: Logits, shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 probabilities ``(K, *shape)``, file-backed if large, from logits ``(K, [D,] h, w)``."""
    probabilities = allocate((logits.shape[0], *shape))
    for block in iterate_blocks(logits, shape, resizes_all_classes=True):
        foreground = _restore_foreground(block)
        probabilities[(0, *block.region)] = (1 - foreground.sum(0)).clip(0)
        probabilities[(slice(1, None), *block.region)] = foreground
    return probabilities


def quantize_foreground(probabilities: np.ndarray) -> np.ndarray:
    """Return the sum of ``(N, [D,] H, W)`` foreground probabilities as uint8 from 0 to 255."""
    foreground = np.empty(probabilities.shape[1:], np.uint8)
    row_count = max((1 << 22) // probabilities[:, 0].size, 1)
    for start in range(0, len(foreground), row_count):
        foreground[start : start + row_count] = np.rint(probabilities[:, start : start + row_count].sum(0) * 255)
        release_pages()
    return foreground


class Reduction(Protocol):
    """Accumulates the blocks of one case's logits into entries of the case."""

    def add_block(self, block: Block) -> None: ...

    def get_entries(self) -> dict[str, Any]: ...


class LogitTransform(Transform):
    """A transform that reads the logits in ``pred`` block by block, so that several can share one pass."""

    resizes_all_classes = False

    def start_reduction(self, data: Mapping[Any, Any]) -> Reduction:
        """Return the empty accumulator for a case."""
        raise NotImplementedError

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return reduce_logits(data, [self])


def reduce_logits(data: Mapping[Any, Any], transforms: Sequence[LogitTransform]) -> dict[Any, Any]:
    """Return the case after ``transforms``, which share a single pass over the tensor or lazy logits in ``pred``."""
    reductions = [transform.start_reduction(data) for transform in transforms]
    resizes_all_classes = any(transform.resizes_all_classes for transform in transforms)
    for block in iterate_blocks(data["pred"], data["geometry"].shape, resizes_all_classes=resizes_all_classes):
        for reduction in reductions:
            reduction.add_block(block)
    return {**data, **{key: value for reduction in reductions for key, value in reduction.get_entries().items()}}


class _MaskReduction:
    def __init__(self, shape: tuple[int, ...], map_count: int, directory: Path | None) -> None:
        self.mask = np.empty(shape, np.uint8)
        self.maps = allocate((map_count, *shape), directory)

    def add_block(self, block: Block) -> None:
        self.mask[block.region] = _restore_mask(block)
        if len(self.maps):
            foreground = _restore_foreground(block)
            is_merged = len(foreground) > len(self.maps)
            self.maps[(slice(None), *block.region)] = foreground.sum(0) if is_merged else foreground

    def get_entries(self) -> dict[str, Any]:
        return {"pred": self.mask} | ({"probabilities": self.maps} if len(self.maps) else {})


class RestoreMaskd(LogitTransform):
    """Converts ``pred`` from logits ``(K, [D,] h, w)`` to a uint8 array of class indices at the input's size.

    Args:
        probabilities: also add ``probabilities``, ``(K - 1, [D,] H, W)``, one map for each foreground class, or only
            their sum if the case's ``merges_classes`` is set. Large maps are backed by a file in its ``temporary_dir``.
    """

    def __init__(self, *, probabilities: bool = False) -> None:
        self.probabilities = self.resizes_all_classes = probabilities

    def start_reduction(self, data: Mapping[Any, Any]) -> Reduction:
        map_count = 1 if data.get("merges_classes") else data["pred"].shape[0] - 1
        return _MaskReduction(data["geometry"].shape, map_count if self.probabilities else 0, data.get("temporary_dir"))


class _UncertaintyReduction:
    def __init__(self, entropy: np.ndarray | None) -> None:
        self.entropy = entropy
        self.area = self.expected_area = self.expected_overlap = self.max_foreground = 0.0

    def add_block(self, block: Block) -> None:
        probabilities = block.logits.softmax(0)
        if self.entropy is not None:
            entropy = torch.special.entr(probabilities).sum(0) / math.log(len(probabilities))
            self.entropy[block.region] = block.resize(entropy).clamp_(0, 1).cpu().numpy()
        probabilities = probabilities[:, block.repeated_rows :]
        confidence, foreground = probabilities[1:].amax(0), 1 - probabilities[0]
        is_foreground = confidence > probabilities[0]
        self.area += int(is_foreground.count_nonzero())
        # Low probabilities that an underconfident network spreads over the background say nothing about this case.
        self.expected_area += float(threshold(foreground, 0.1, 0).sum())
        self.expected_overlap += float(confidence.where(is_foreground, 0).sum())
        if not self.area:
            self.max_foreground = max(self.max_foreground, float(foreground.max()))

    def get_entries(self) -> dict[str, Any]:
        if self.area:
            score = 1 - 2 * self.expected_overlap / (self.area + self.expected_area)
        else:
            score = min(0.5 + self.max_foreground, 1.0)
        return {"uncertainty": score} | ({} if self.entropy is None else {"uncertainty_map": self.entropy})


class Uncertaintyd(LogitTransform):
    """Adds ``uncertainty``, a score from 0 to 1 for the case. It reads logits, so it precedes ``RestoreMaskd``.

    The score is one minus the expected Dice of the predicted mask. An empty mask has no expected Dice, so it scores
    0.5 plus the largest foreground probability.

    Args:
        with_map: also add ``uncertainty_map``, each pixel's entropy as a fraction of the maximum.
    """

    def __init__(self, *, with_map: bool = False) -> None:
        self.with_map = with_map

    def start_reduction(self, data: Mapping[Any, Any]) -> Reduction:
        entropy = allocate(data["geometry"].shape, data.get("temporary_dir")) if self.with_map else None
        return _UncertaintyReduction(entropy)
