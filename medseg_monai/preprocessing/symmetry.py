"""Whether a class is identified by its side of the image, so that flips and large rotations change its meaning."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

MAX_UPRIGHT_DEGREES = 15  # A rotation up to this leaves a class on its side.
_MIN_OFFSET = 0.03  # as a fraction of the image's side
_MIN_AGREEMENT = 0.85  # the fraction of cases on one side


def compute_class_centroids(mask: np.ndarray, class_count: int) -> np.ndarray:
    """Return ``(class_count, 2)`` centroids of a ``([D,] H, W)`` mask, as row and column from 0 to 1.

    The background's is the image's center, and an absent class's is NaN.
    """
    centroids = np.full((class_count, 2), np.nan)
    indices = np.nonzero((mask > 0) & (mask < class_count))
    classes = mask[indices]
    counts = np.bincount(classes, minlength=class_count)
    for axis, (coordinates, side) in enumerate(zip(indices[-2:], mask.shape[-2:], strict=True)):
        sums = np.bincount(classes, (coordinates + 0.5) / side, class_count)
        np.divide(sums, counts, out=centroids[:, axis], where=counts > 0)
    centroids[0] = 0.5
    return centroids


def find_fixed_axes(centroids: Sequence[np.ndarray]) -> list[int]:
    """Return the axes (0 is vertical) along which a class keeps to one side of the center or of another class.

    Args:
        centroids: the result of ``compute_class_centroids`` for each training case.
    """
    stacked, is_fixed = np.array(centroids), np.zeros(2, bool)
    for first, second in combinations(range(stacked.shape[1]), 2):
        offsets = stacked[:, first] - stacked[:, second]
        if len(offsets := offsets[~np.isnan(offsets[:, 0])]):
            agreement = np.maximum((offsets > _MIN_OFFSET).mean(0), (offsets < -_MIN_OFFSET).mean(0))
            is_fixed |= agreement >= _MIN_AGREEMENT
    return np.flatnonzero(is_fixed).tolist()
