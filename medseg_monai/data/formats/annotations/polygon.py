"""The polygon type of all annotation formats, and its rasterization."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_ELLIPSE_VERTEX_COUNT = 128


class Polygon(NamedTuple):
    """An annotated region.

    Attributes:
        name: the class name in the annotation tool; may be empty.
        rings: ``(N, 2)`` arrays of ``(x, y)``, with pixel centers at integers. A ring inside another is a hole.
        is_negative: whether the region is background, erased from the larger regions around it.
    """

    name: str
    rings: list[np.ndarray]
    is_negative: bool = False


def create_ellipse_ring(points: np.ndarray) -> np.ndarray:
    """Return the ring of the axis-aligned ellipse inscribed in the bounding box of the ``(N, 2)`` ``points``."""
    low, high = points.min(axis=0), points.max(axis=0)
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
    return (low + high) / 2 + (high - low) / 2 * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def rasterize_polygons(
    polygons: Sequence[Polygon], shape: tuple[int, ...], decode_name: Callable[[str], int]
) -> np.ndarray:
    """Fill the pixels whose centers are in or on each polygon. Larger polygons come first, so nested ones remain.

    Args:
        polygons: the regions, which may extend beyond the image.
        shape: ``(H, W)``.
        decode_name: returns the mask value for a polygon's name.

    Returns:
        A uint8 array of ``shape``.
    """
    regions = [(polygon, _find_polygon_pixels(polygon, shape)) for polygon in polygons]
    mask = np.zeros(shape, np.uint8)
    for polygon, indices in sorted(regions, key=lambda region: -len(region[1])):
        mask.flat[indices] = 0 if polygon.is_negative else decode_name(polygon.name)
    return mask


def _find_polygon_pixels(polygon: Polygon, shape: tuple[int, ...]) -> np.ndarray:
    """Return the flat indices of the pixels in an odd number of rings."""
    indices = np.empty(0, np.intp)
    for ring in polygon.rings:
        indices = np.setxor1d(indices, _find_ring_pixels(ring, shape), assume_unique=True)
    return indices


def _find_ring_pixels(ring: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    # shapely classifies some pixel centers on an edge differently, which would change the masks of stored runs.
    from skimage.draw import polygon

    return np.ravel_multi_index(polygon(ring[:, 1], ring[:, 0], shape), shape)
