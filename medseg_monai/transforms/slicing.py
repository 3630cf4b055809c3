"""Volumes as batches of 2D slices, for training, inference and clicks."""

from collections.abc import Sequence

from torch import Tensor


def as_volume(tensor: Tensor) -> Tensor:
    """Return a ``(C, H, W)`` image as a ``(C, 1, H, W)`` view. A volume is returned unchanged."""
    return tensor if tensor.ndim == 4 else tensor[:, None]


def find_nonblank_slices(volume: Tensor) -> Tensor:
    """Return the int64 indices of the slices of a ``(C, D, H, W)`` volume that have a non-zero value."""
    return volume.flatten(2).any(2).any(0).nonzero()[:, 0]


def get_slices(volume: Tensor, indices: Tensor | Sequence[int]) -> Tensor:
    """Return the slices at ``indices`` of a ``(C, D, H, W)`` volume, as a ``(N, C, H, W)`` batch."""
    return volume.transpose(0, 1)[indices if isinstance(indices, Tensor) else list(indices)]
