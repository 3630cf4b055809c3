"""The types that every decoder returns, and the size limits."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .geometry import Geometry
from .sources import UnreadableFileError

MAX_PIXELS = 150_000_000  # of a 2D image or a slice
MAX_VOXELS = 1_000_000_000  # of a file, over all its channels
PIXEL_LIMIT_MESSAGE = f"the limit is {MAX_PIXELS:,} pixels. Split it into tiles."


@dataclass(frozen=True)
class Header:
    """An image's grid and channels. Creating one above the size limits raises ``UnreadableFileError``.

    Attributes:
        geometry: the grid.
        channels: the channel count, without alpha.
        is_color: whether the channels are RGB, as opposed to three modalities.
    """

    geometry: Geometry
    channels: int
    is_color: bool = False

    def __post_init__(self) -> None:
        shape = self.geometry.shape
        if min(*shape, self.channels) < 1:
            raise UnreadableFileError(f"its size is {format_size(self.geometry)}, so it is empty. Export it again.")
        if math.prod(shape[-2:]) > MAX_PIXELS:
            raise UnreadableFileError(f"its size is {format_size(self.geometry)}, and {PIXEL_LIMIT_MESSAGE}")
        if math.prod(shape) * self.channels > MAX_VOXELS:
            raise UnreadableFileError(
                f"its size is {format_size(self.geometry)} in {self.channels} channel(s), and the limit is "
                f"{MAX_VOXELS:,} voxels. Crop or resample it."
            )


class Segment(NamedTuple):
    """A named region of a 3D Slicer segmentation: where channel ``layer`` equals ``value``."""

    name: str
    layer: int
    value: int


@dataclass(frozen=True)
class Raster:
    """A decoded file, with the metadata needed to interpret it as an image or as a mask."""

    header: Header
    values: np.ndarray  # (C, *shape), without alpha; indices where there is a palette
    alpha: np.ndarray | None = None
    palette: np.ndarray | None = None  # (n, 3) uint8
    is_lossy: bool = False
    is_prediction: bool = False  # written by write_mask
    is_display_inverted: bool = False  # zero is the background, but the file displays it as white
    segments: tuple[Segment, ...] = ()

    def apply_palette(self) -> np.ndarray:
        """Return ``values``, converted to RGB of shape ``(3, *shape)`` if there is a palette."""
        return self.values if self.palette is None else np.moveaxis(self.palette[self.values[0]], -1, 0)


def format_size(geometry: Geometry) -> str:
    """Format the size with the width first, as viewers do: ``"640 x 480"``."""
    return " x ".join(map(str, geometry.native_shape if geometry.is_volume else geometry.shape[::-1]))
