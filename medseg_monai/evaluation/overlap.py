"""Metrics computed from pixel counts, and the Dice reduction that evaluation and validation share."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

# The metrics that stay meaningful for two empty masks. All others are 0/0 there.
PIXEL_METRICS = ("mae", "accuracy", "specificity", "soft_mae")
_UINT8_VALUE_COUNT = 256
_CHUNK_SIZE = 1 << 18  # np.bincount widens its input to int64, so large images are counted in chunks


class ConfusionCounts(NamedTuple):
    """The true positive, false positive, false negative and true negative pixel counts of one region."""

    tp: int
    fp: int
    fn: int
    tn: int

    @property
    def in_target(self) -> bool:
        """Whether the region occurs in the target."""
        return self.tp + self.fn > 0

    @property
    def in_prediction(self) -> bool:
        """Whether the region occurs in the prediction."""
        return self.tp + self.fp > 0

    @property
    def is_present(self) -> bool:
        """Whether the region occurs in either mask."""
        return self.in_target or self.in_prediction


def compute_confusion_matrix(
    target: np.ndarray, prediction: np.ndarray, *, class_count: int | None = None, ignore_index: int | None = None
) -> np.ndarray:
    """Count the pixels of each (target class, predicted class) pair.

    Args:
        target: uint8 class indices, of any shape.
        prediction: uint8 class indices, of the shape of ``target``.
        class_count: K, the background included. Matrices with the same K can be added, such as those of the slices
            of one volume. By default K is the largest counted class index plus 1.
        ignore_index: the target value whose pixels are not counted.

    Returns:
        An int64 array of shape (K, K), with target classes as rows and predicted classes as columns.

    Raises:
        ValueError: if the shapes differ, a dtype is not uint8, or a counted class index is ``class_count`` or more.
    """
    if target.shape != prediction.shape or not target.dtype == prediction.dtype == np.uint8:
        raise ValueError(
            f"target is {target.dtype} {target.shape} and prediction is {prediction.dtype} {prediction.shape}; "
            "expected two uint8 arrays of the same shape."
        )
    histogram = _compute_joint_histogram(target, prediction, ignore_index)
    rows, columns = np.flatnonzero(histogram.any(axis=1)), np.flatnonzero(histogram.any(axis=0))
    largest_index = int(max(rows.max(initial=0), columns.max(initial=0)))
    if class_count is None:
        class_count = largest_index + 1
    if largest_index >= class_count:
        raise ValueError(f"The masks hold class index {largest_index}; expected less than class_count={class_count}.")
    confusion = np.zeros((class_count, class_count), np.int64)
    confusion[rows] = histogram[rows, :class_count]
    return confusion


def compute_region_counts(confusion: np.ndarray, class_indices: Sequence[int]) -> ConfusionCounts:
    """Count one region against all other classes.

    Args:
        confusion: a (K, K) matrix from `compute_confusion_matrix`.
        class_indices: the classes whose union is the region. Indices of K or more have no pixels.

    Returns:
        The region's pixel counts.
    """
    indices = [index for index in set(class_indices) if index < len(confusion)]
    target_rows = confusion[indices]
    tp = int(target_rows[:, indices].sum())
    fp = int(confusion[:, indices].sum()) - tp
    fn = int(target_rows.sum()) - tp
    return ConfusionCounts(tp, fp, fn, int(confusion.sum()) - tp - fp - fn)


def compute_case_dice(confusion: np.ndarray, regions: Mapping[str, Sequence[int]]) -> float:
    """Compute the Dice of one case: the mean over the regions that occur in its target or its prediction.

    Args:
        confusion: the case's (K, K) matrix from `compute_confusion_matrix`; for a volume, the sum over its slices.
        regions: the class indices of each region, such as ``{"polyp": [1]}``.

    Returns:
        Dice from 0 to 1. It is 1 if no region occurs in either mask.
    """
    all_counts = [compute_region_counts(confusion, class_indices) for class_indices in regions.values()]
    return average_region_metrics((counts, compute_overlap_metrics(counts)) for counts in all_counts)["dice"]


def average_region_metrics(regions: Iterable[tuple[ConfusionCounts, Mapping[str, float]]]) -> dict[str, float]:
    """Average each metric over the regions that occur in either mask, or over all regions if none occurs.

    An absent region has perfect metrics, so counting many rare classes would hide the errors in the others.

    Args:
        regions: the pixel counts and the metrics of each region; at least one.

    Returns:
        The mean of each metric.
    """
    regions = list(regions)
    selected = [metrics for counts, metrics in regions if counts.is_present] or [metrics for _, metrics in regions]
    return {name: fmean(metrics[name] for metrics in selected) for name in selected[0]}


def clear_undefined_metrics(metrics: Mapping[str, float], is_present: bool) -> dict[str, float | None]:
    """Replace with None the metrics that two empty masks leave undefined, so that no mean includes them.

    Args:
        metrics: the metrics of a case or a region.
        is_present: whether either mask has foreground.

    Returns:
        A copy of ``metrics``.
    """
    return {name: value if is_present or name in PIXEL_METRICS else None for name, value in metrics.items()}


def compute_overlap_metrics(counts: ConfusionCounts) -> dict[str, float]:
    """Compute the overlap metrics of one region. 0/0 is 1 if the masks are equal, and 0 otherwise.

    Args:
        counts: the region's pixel counts.

    Returns:
        ``dice``, ``jaccard``, ``miou``, ``mae``, ``accuracy``, ``sensitivity``, ``specificity`` and ``precision``.
    """
    tp, fp, fn, tn = counts

    def divide(numerator: int, denominator: int) -> float:
        return numerator / denominator if denominator else float(fp + fn == 0)

    jaccard = divide(tp, tp + fp + fn)
    return {
        "dice": divide(2 * tp, 2 * tp + fp + fn),
        "jaccard": jaccard,
        "miou": (jaccard + divide(tn, tn + fp + fn)) / 2,
        "mae": (fp + fn) / max(sum(counts), 1),
        "accuracy": divide(tp + tn, sum(counts)),
        "sensitivity": divide(tp, tp + fn),
        "specificity": divide(tn, tn + fp),
        "precision": divide(tp, tp + fp),
    }


def compute_multiclass_metrics(confusion: np.ndarray) -> dict[str, float]:
    """Compute the metrics that are defined over all classes at once, the background included.

    Args:
        confusion: a (K, K) matrix from `compute_confusion_matrix`.

    Returns:
        ``miou``, ``mae`` and ``accuracy``; an empty dict if no pixel was counted.
    """
    pixel_count = confusion.sum()
    if not pixel_count:
        return {}
    intersection = confusion.diagonal()
    union = confusion.sum(axis=0) + confusion.sum(axis=1) - intersection
    return {
        "miou": float(np.mean(intersection[union > 0] / union[union > 0])),
        "mae": float((confusion[0, 1:].sum() + confusion[1:, 0].sum()) / pixel_count),
        "accuracy": float(intersection.sum() / pixel_count),
    }


def compute_soft_metrics(
    target: np.ndarray, probabilities: np.ndarray, *, ignore_index: int | None = None
) -> dict[str, float]:
    """Score a foreground probability map, both directly and by the protocol of PraNet (Fan et al. 2020).

    That protocol min-max normalizes each map and averages over the thresholds 0, 1/255, ..., 1. It gives 0 to every
    map of an empty target, so its metrics are omitted for such a target.

    Args:
        target: uint8 class indices, of any shape.
        probabilities: the foreground probability as uint8 0..255, of the shape of ``target``.
        ignore_index: the target value whose pixels are excluded, from the normalization too.

    Returns:
        ``soft_mae``, and for a non-empty target ``mdice``, ``mjaccard`` and ``stretched_mae``. An empty dict if every
        pixel is ignored.
    """
    histogram = _compute_joint_histogram(target, probabilities, ignore_index)
    background, foreground = histogram[0], histogram[1:].sum(axis=0)
    pixel_count = histogram.sum()
    if not pixel_count:
        return {}
    values = np.arange(_UINT8_VALUE_COUNT)

    def compute_mae(probability_by_value: np.ndarray) -> float:
        return float((background @ probability_by_value + foreground @ (1 - probability_by_value)) / pixel_count)

    metrics = {"soft_mae": compute_mae(values / 255)}
    if not foreground.any():
        return metrics
    low, high = np.flatnonzero(background + foreground)[[0, -1]]
    if low == high:  # a constant map cannot be normalized
        low, high = 0, 255
    # Integer ceiling division, so that a value exactly on a threshold is positive.
    lowest_positive_value = low - (-values * (high - low) // 255)
    tp = foreground[::-1].cumsum()[::-1][lowest_positive_value]
    fp = background[::-1].cumsum()[::-1][lowest_positive_value]
    return metrics | {
        "mdice": float(np.mean(2 * tp / (tp + fp + foreground.sum()))),
        "mjaccard": float(np.mean(tp / (fp + foreground.sum()))),
        "stretched_mae": compute_mae((values - low) / (high - low)),
    }


def _compute_joint_histogram(target: np.ndarray, values: np.ndarray, ignore_index: int | None) -> np.ndarray:
    """Count the value pairs of two uint8 arrays, into shape (target.max() + 1, 256)."""
    target, values = target.ravel(), values.ravel()
    histogram = np.zeros((int(target.max(initial=0)) + 1, _UINT8_VALUE_COUNT), np.int64)
    for start in range(0, target.size, _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        pair_indices = target[chunk].astype(np.uint16) << 8 | values[chunk]
        histogram += np.bincount(pair_indices, minlength=histogram.size).reshape(histogram.shape)
    if ignore_index is not None:
        histogram[ignore_index : ignore_index + 1] = 0
    return histogram
