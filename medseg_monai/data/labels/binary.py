"""Thresholding of binary masks, whose edges may be soft or noisy."""

import numpy as np

from ..formats.sources import UnreadableFileError
from .values import LabelValues, find_unique_values

_NOISE_FRACTION = 1 / 8  # JPEG ringing stays within this fraction of the range from black and from white.
_MAX_DISCRETE_VALUES = 6  # Noise has more distinct values than this.
_MAX_SAMPLES = 20_000


def binarize_mask(labels: LabelValues) -> np.ndarray:
    """Threshold a mask at half of its white level.

    Returns:
        The foreground, as a bool array of the mask's spatial shape.

    Raises:
        UnreadableFileError: if the mask appears to hold several classes.
    """
    brightness = labels.values.max(axis=0) if labels.is_color else labels.values[0]
    maximum = int(brightness.max())
    if brightness.min() < 0:
        raise _create_not_binary_error("negative values")
    if not labels.is_exact and maximum <= 255 * _NOISE_FRACTION:
        return np.zeros(brightness.shape, bool)
    white = maximum if labels.is_color or maximum <= 1 else 255 if maximum <= 255 else 65535
    if not white / 2 <= maximum <= white:
        raise _create_not_binary_error(f"values up to {maximum}")
    if maximum > 1 and (value := _find_uniform_gray_value(brightness, white, labels.is_exact)) is not None:
        raise _create_not_binary_error(f"an area of value {value}")
    foreground = brightness > white // 2
    if labels.is_color and _has_several_hues(labels, foreground):
        raise _create_not_binary_error("several colors")
    return foreground


def compute_median_hue(labels: LabelValues, foreground: np.ndarray) -> np.ndarray:
    """Return the median RGB color of the bool ``foreground``, of shape ``(3,)``, scaled to a maximum of 1."""
    return np.median(_sample_hues(labels, foreground), axis=1) if labels.is_color else np.ones(3)


def is_artifact_value(value: int) -> bool:
    """Return whether ``value`` is near black but too high for a likely class. CVC-ClinicDB has artifacts of 9 to 23."""
    return 8 < value <= 255 * _NOISE_FRACTION


def _create_not_binary_error(content: str) -> UnreadableFileError:
    return UnreadableFileError(
        f"the file holds {content}, but a binary mask is expected (0/1, 0/255, or one color on black). Correct it, "
        "or declare its values with `medseg new --mask-values classes` or `--mask-values instances`."
    )


def _find_uniform_gray_value(brightness: np.ndarray, white: int, is_exact: bool) -> int | None:
    """Find a value between black and white that fills an area, as a class does and a soft edge does not."""
    brightness = np.ascontiguousarray(brightness)
    flat = brightness.ravel()
    indices = np.flatnonzero((flat > 0) & (flat < white * (1 - _NOISE_FRACTION)))
    is_discrete = is_exact and len(find_unique_values(flat[indices])) <= _MAX_DISCRETE_VALUES
    if not is_discrete:
        indices = indices[flat[indices] > white * _NOISE_FRACTION]
    indices = indices[:: len(indices) // _MAX_SAMPLES + 1]
    height, width = brightness.shape[-2:]
    rows, columns, centers = indices // width % height, indices % width, flat[indices].astype(np.int64)
    radius, tolerance = 1 if is_discrete else 2, 0 if is_exact else white // 64
    is_uniform = np.ones(len(indices), bool)
    for dy in (-radius, 0, radius):
        for dx in (-radius, 0, radius):
            offsets = ((rows + dy).clip(0, height - 1) - rows) * width + (columns + dx).clip(0, width - 1) - columns
            is_uniform &= np.abs(flat[indices + offsets] - centers) <= tolerance
    if not is_discrete:  # The ridge of a blurred thin line is uniform too, but is a small fraction of the gray pixels.
        max_count = len(indices) / 20
    elif all(map(is_artifact_value, find_unique_values(centers[is_uniform]))):
        max_count = np.count_nonzero(flat) / 50
    else:
        max_count = 0
    return int(centers[is_uniform][0]) if is_uniform.sum() > max_count else None


def _sample_hues(labels: LabelValues, foreground: np.ndarray) -> np.ndarray:
    colors = labels.values[:, foreground]
    colors = colors[:, :: colors.shape[1] // _MAX_SAMPLES + 1]
    return colors / colors.max(axis=0)


def _has_several_hues(labels: LabelValues, foreground: np.ndarray) -> bool:
    distance = np.abs(_sample_hues(labels, foreground) - compute_median_hue(labels, foreground)[:, None]).max(axis=0)
    return bool(distance.max() > 0.2 if labels.is_exact else np.mean(distance > 0.6) > 0.02)
