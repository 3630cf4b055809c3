"""Scoring one case, and the record of the result."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ..data.formats import Geometry, SlicePlane
from ..errors import InputError
from .overlap import (
    ConfusionCounts,
    average_region_metrics,
    compute_confusion_matrix,
    compute_multiclass_metrics,
    compute_overlap_metrics,
    compute_region_counts,
    compute_soft_metrics,
)
from .surface import compute_bounding_box, compute_surface_metrics

THUMBNAIL_SIZE = 256
_MAX_MICROSCOPY_PIXEL_MM = 0.02


@dataclass(frozen=True)
class Thumbnail:
    """A case's two masks, downsampled and compressed to a few kilobytes, for the report's overlays."""

    shape: tuple[int, int]
    compressed_masks: bytes
    slice_index: int | None

    @classmethod
    def from_masks(cls, target: np.ndarray, prediction: np.ndarray) -> "Thumbnail":
        """Downsample two masks to at most `THUMBNAIL_SIZE` pixels a side.

        Args:
            target: uint8 class indices, (H, W) or (D, H, W).
            prediction: uint8 class indices, of the shape of ``target``.

        Returns:
            The thumbnail. For a volume it holds the slice with the most errors; ties go to the most foreground.
        """
        slice_index = None
        if target.ndim == 3:
            slice_index = max(
                range(len(target)),
                key=lambda z: (np.count_nonzero(prediction[z] != target[z]), np.count_nonzero(target[z])),
            )
            target, prediction = target[slice_index], prediction[slice_index]
        scale = min(1, THUMBNAIL_SIZE / max(target.shape))
        rows, columns = (_compute_sample_indices(length, max(1, round(length * scale))) for length in target.shape)
        masks = np.stack([mask[rows].take(columns, axis=1) for mask in (target, prediction)])
        return cls((len(rows), len(columns)), zlib.compress(masks.tobytes(), 1), slice_index)

    def decompress_masks(self) -> np.ndarray:
        """Return the target and the prediction, as uint8 of shape (2, H, W)."""
        return np.frombuffer(zlib.decompress(self.compressed_masks), np.uint8).reshape(2, *self.shape)


@dataclass(frozen=True)
class RegionScore:
    """The pixel counts and the metrics of one region in one case."""

    counts: ConfusionCounts
    metrics: dict[str, float]


@dataclass(frozen=True)
class CaseScore:
    """The result of `score_case`.

    Attributes:
        metrics: ``dice``, ``hd95`` and the other metrics of the whole case, as docs/scores.md defines them.
        regions: the score of each region, by name.
        distance_unit: "mm" or "px".
        image_channels, slice_plane: how ``image`` was read for scoring, so that the report reads it the same way.
    """

    id: str
    metrics: dict[str, float]
    regions: dict[str, RegionScore]
    distance_unit: str
    thumbnail: Thumbnail
    subset: str | None = None
    image: Any = None
    image_channels: int | None = None
    slice_plane: SlicePlane | None = None
    trained_on: bool = False
    uncertainty: float | None = None
    warnings: tuple[str, ...] = ()

    @property
    def dice(self) -> float:
        """The case's Dice, from 0 to 1."""
        return self.metrics["dice"]

    @property
    def has_foreground(self) -> bool:
        """Whether any region occurs in the ground truth or the prediction."""
        return any(region.counts.is_present for region in self.regions.values())

    @property
    def pixel_count(self) -> int:
        """The number of pixels that were scored, which excludes ignored pixels."""
        return sum(next(iter(self.regions.values())).counts)


def select_scoring_spacing(geometry: Geometry) -> tuple[float, ...] | None:
    """Return the ``spacing`` argument of `score_case` for an image's grid.

    A microscopy TIFF gives None, so its distances are in pixels: the surface Dice tolerance of 2 mm would span over
    100 pixels, and accept almost any boundary.
    """
    is_microscopy = geometry.affine is None and geometry.spacing and min(geometry.spacing) < _MAX_MICROSCOPY_PIXEL_MM
    return None if is_microscopy else geometry.spacing


def score_case(
    case_id: str,
    pred: np.ndarray,
    truth: np.ndarray,
    *,
    regions: Mapping[str, Sequence[int]],
    spacing: Sequence[float] | None = None,
    foreground: np.ndarray | None = None,
    ignore_index: int | None = None,
    subset: str | None = None,
    image: Any = None,
    image_channels: int | None = None,
    slice_plane: SlicePlane | None = None,
    trained_on: bool = False,
    uncertainty: float | None = None,
    warnings: Sequence[str] = (),
) -> CaseScore:
    """Score a predicted mask against the ground truth. This function is thread-safe.

    Args:
        case_id: the case's name in the outputs.
        pred: the predicted class indices at the original resolution; uint8 or bool, (H, W) or (D, H, W).
        truth: the ground-truth class indices; uint8 or bool, of the shape of ``pred``.
        regions: the class indices of each region, such as ``{"polyp": [1]}``.
        spacing: the pixel size in millimetres along each axis. Without it, distances are in pixels.
        foreground: the probability of any class but the background, as uint8 0..255, of the shape of ``pred``.
        ignore_index: the value in ``truth`` whose pixels are not scored. They are not counted, and are removed from
            both masks before boundaries are extracted. Elsewhere in ``pred``, this value counts as background.
        subset: the source dataset, by which the summary groups cases.
        image: the image's source, which is read only if the report shows this case.
        image_channels: the ``channels`` with which ``image`` was read. It resolves a TIFF's undeclared axes.
        slice_plane: the plane of the (H, W) slices of ``pred``. The default is the plane that ``read_image`` selects.
        trained_on: whether the model was trained or validated on this image, a copy of it, or its patient.
        uncertainty: the model's uncertainty about this prediction; higher is less certain.
        warnings: the ways in which the image differs from the model's training data.

    Returns:
        The metrics of the case and of each region.

    Raises:
        InputError: if an array has the wrong dtype or shape, ``spacing`` is invalid, or ``regions`` is empty.
    """
    target = _validate_array(case_id, "the ground truth", truth, truth.shape)
    prediction = _validate_array(case_id, "the prediction", pred, target.shape)
    pixel_size = np.ones(target.ndim) if spacing is None else np.asarray(spacing, float)
    if pixel_size.shape != (target.ndim,) or not np.all(np.isfinite(pixel_size) & (pixel_size > 0)):
        raise InputError(f"{case_id}: spacing is {spacing}; expected {target.ndim} positive numbers, or None.")
    if not regions:
        raise InputError(f"{case_id}: regions is empty; expected at least one region, such as {{'lesion': [1]}}.")

    soft_metrics = {}
    if foreground is not None:
        probabilities = _validate_array(case_id, "the foreground probability map", foreground, target.shape)
        soft_metrics = compute_soft_metrics(target, probabilities, ignore_index=ignore_index)
    pixel_count = target.size
    if ignore_index is not None:
        is_scored = target != ignore_index
        pixel_count = int(np.count_nonzero(is_scored))
        target, prediction = target * is_scored, prediction * (is_scored & (prediction != ignore_index))

    box = compute_bounding_box(target | prediction)
    confusion = compute_confusion_matrix(target[box], prediction[box])
    confusion[0, 0] += pixel_count - target[box].size  # add the pixels outside the box, subtract the ignored ones
    diagonal = float(np.linalg.norm(pixel_size * target.shape))
    region_scores = {}
    for name, class_indices in regions.items():
        counts = compute_region_counts(confusion, class_indices)
        surface_metrics = compute_surface_metrics(
            _select_classes(target[box], class_indices),
            _select_classes(prediction[box], class_indices),
            pixel_size,
            max_distance=diagonal,
        )
        region_scores[name] = RegionScore(counts, compute_overlap_metrics(counts) | surface_metrics)

    metrics = average_region_metrics((region.counts, region.metrics) for region in region_scores.values())
    return CaseScore(
        id=str(case_id),
        metrics=metrics | compute_multiclass_metrics(confusion) | soft_metrics,
        regions=region_scores,
        distance_unit="px" if spacing is None else "mm",
        thumbnail=Thumbnail.from_masks(target, prediction),
        subset=subset,
        image=image,
        image_channels=image_channels,
        slice_plane=slice_plane,
        trained_on=bool(trained_on),
        uncertainty=float(uncertainty) if uncertainty is not None and math.isfinite(uncertainty) else None,
        warnings=tuple(warnings),
    )


def _validate_array(case_id: str, description: str, array: np.ndarray, expected_shape: tuple[int, ...]) -> np.ndarray:
    if array.ndim not in (2, 3) or not array.size or array.dtype not in (np.uint8, np.bool_):
        raise InputError(
            f"{case_id}: {description} has dtype {array.dtype} and shape {array.shape}; "
            "expected a non-empty uint8 or bool array of shape (H, W) or (D, H, W)."
        )
    if array.shape != expected_shape:
        raise InputError(
            f"{case_id}: {description} has shape {array.shape}; expected the ground truth's shape {expected_shape}. "
            "Save predictions at the original resolution."
        )
    return np.ascontiguousarray(array, np.uint8)


def _select_classes(mask: np.ndarray, class_indices: Sequence[int]) -> np.ndarray:
    return reduce(np.logical_or, (mask == index for index in class_indices))


def _compute_sample_indices(length: int, sample_count: int) -> np.ndarray:
    """Compute the source indices of nearest-neighbor resampling."""
    return ((np.arange(sample_count) + 0.5) * length / sample_count).astype(np.intp)
