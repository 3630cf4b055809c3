"""Metrics computed from the distances between two boundaries."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

SURFACE_DICE_TOLERANCE = 2.0  # millimetres if the spacing is known, else pixels
SURFACE_METRICS = ("hd95", "hd95_merged", "surface_dice")
_PIXELS_PER_QUERY = 16  # a distance transform of this many pixels costs about as much as one KD-tree query
_MAX_TRANSFORM_PIXELS = 1 << 25  # a distance transform takes up to 60 bytes for each pixel
_MAX_POINTS = 1 << 22  # in one KD-tree or one query, which take about 100 bytes for each point


def compute_bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """Compute the smallest box that contains every nonzero pixel.

    Args:
        mask: a boolean or unsigned integer array, of any shape.

    Returns:
        One slice for each axis. The slices are empty if ``mask`` is all zero.
    """
    box = []
    for axis in range(mask.ndim):
        other_axes = tuple(other for other in range(mask.ndim) if other != axis)
        indices = np.flatnonzero(mask.max(axis=other_axes, initial=0))
        box.append(slice(indices[0], indices[-1] + 1) if indices.size else slice(0, 0))
        mask = mask[(slice(None),) * axis + (box[-1],)]
    return tuple(box)


def compute_surface_metrics(
    target: np.ndarray, prediction: np.ndarray, spacing: np.ndarray, max_distance: float
) -> dict[str, float]:
    """Compare the boundaries of two binary masks.

    Args:
        target: a boolean mask, (H, W) or (D, H, W).
        prediction: a boolean mask, of the shape of ``target``.
        spacing: the pixel size along each axis.
        max_distance: the distance to report if exactly one mask is empty.

    Returns:
        A value for each name in `SURFACE_METRICS`. Distances have the unit of ``spacing``.
    """
    box = compute_bounding_box(target | prediction)
    target, prediction = target[box], prediction[box]
    if not target.size:
        return {"hd95": 0.0, "hd95_merged": 0.0, "surface_dice": 1.0}
    if not (target.any() and prediction.any()):
        return {"hd95": max_distance, "hd95_merged": max_distance, "surface_dice": 0.0}
    target_boundary, predicted_boundary = _extract_boundary(target), _extract_boundary(prediction)
    directed_distances = (
        _compute_nearest_distances(predicted_boundary, target_boundary, spacing),
        _compute_nearest_distances(target_boundary, predicted_boundary, spacing),
    )
    all_distances = np.concatenate(directed_distances)
    return {
        "hd95": float(max(np.percentile(distances, 95) for distances in directed_distances)),
        "hd95_merged": float(np.percentile(all_distances, 95, overwrite_input=True)),
        # File headers store the spacing as float32, and 5 pixels of 0.4 mm must still be within 2 mm.
        "surface_dice": float(np.mean(all_distances <= SURFACE_DICE_TOLERANCE * (1 + 1e-6))),
    }


def _extract_boundary(mask: np.ndarray) -> np.ndarray:
    """Keep the pixels with a face neighbor outside the mask. Slicing is many times faster than ``binary_erosion``."""
    inner = (slice(1, -1),) * mask.ndim
    interior = mask[inner].copy()
    for axis in range(mask.ndim):
        for shifted in (slice(None, -2), slice(2, None)):
            interior &= mask[(*inner[:axis], shifted, *inner[axis + 1 :])]
    boundary = mask.copy()
    boundary[inner] ^= interior
    return boundary


def _iterate_coordinates(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the (N, ndim) coordinates of the nonzero pixels in order, about `_MAX_POINTS` at a time."""
    bounds = [0, len(mask)]
    if np.count_nonzero(mask) > _MAX_POINTS:
        chunk_indices = np.cumsum([np.count_nonzero(part) for part in mask]) // _MAX_POINTS
        bounds[1:1] = (np.flatnonzero(np.diff(chunk_indices)) + 1).tolist()
    for start, stop in pairwise(bounds):
        indices = np.flatnonzero(mask[start:stop]) + start * mask[0].size
        if indices.size:
            yield np.column_stack(np.unravel_index(indices, mask.shape))


def _compute_nearest_distances(source: np.ndarray, destination: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Compute the distance from each pixel of ``source`` to the nearest pixel of ``destination``."""
    point_count = np.count_nonzero(source)
    is_noisy = point_count * _PIXELS_PER_QUERY > source.size  # such as an untrained network's mask
    if is_noisy and source.size <= _MAX_TRANSFORM_PIXELS:
        nearest = distance_transform_edt(~destination, sampling=spacing, return_distances=False, return_indices=True)
        coordinates = np.concatenate(list(_iterate_coordinates(source)))
        return np.linalg.norm((nearest[:, source].T - coordinates) * spacing, axis=1)
    distances = np.full(point_count, np.inf)
    for tree_coordinates in _iterate_coordinates(destination):
        tree, start = KDTree(tree_coordinates * spacing, leafsize=32, balanced_tree=False), 0
        for coordinates in _iterate_coordinates(source):
            best = distances[start : start + len(coordinates)]
            # The bound ends a query early where an earlier tree had nearer points.
            np.minimum(best, tree.query(coordinates * spacing, distance_upper_bound=best.max())[0], out=best)
            start += len(coordinates)
    return distances
