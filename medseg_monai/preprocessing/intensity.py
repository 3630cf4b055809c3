"""Robust intensity scaling, and the statistics that tell an input from the training images.

An image is scaled between two of its own extreme quantiles, so the result does not depend on exposure or bit depth.
That alone would stretch the noise of a blank image to full contrast. The training set therefore limits the stretch,
through two ratios that do not depend on gain either: the median, and the difference between adjacent pixels, each
over the range between the quantiles.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

MAX_TAIL_FRACTION = 1e-3  # of the pixels, clipped at each end
_MIN_TAIL_PIXELS = 8
_MAX_SAMPLED_PIXELS = 1 << 18  # of a channel
_MAX_RATIO = 1000.0  # stands for the ratios of a constant channel
_STRETCH_MARGIN = 1.2
_MIN_LEVEL_LIMIT = 0.5  # Background-subtracted training images must not rule out a camera's offset.
_OUTLIER_FACTOR = 3
_MAX_POSITION_SHIFT = 0.35
_GRAY_SATURATION, _COLOR_SATURATION = 0.002, 0.02
_MAX_FAT_HU = -20
_MIN_MEASURED_HU = -1500  # Scanners pad the field of view with lower values.


class IntensityStatistics(NamedTuple):
    """Statistics of one image. Arrays have an entry for each channel, or a single one for a color photograph.

    Attributes:
        low, span: the lower quantile, and its distance to the upper one.
        level: the magnitude of the median.
        position: where the median lies between the quantiles, from 0 to 1.
        roughness: the mean absolute difference between adjacent pixels.
        saturation: the mean absolute difference between color channels, over ``span``.
    """

    low: np.ndarray
    span: np.ndarray
    level: np.ndarray
    position: np.ndarray
    roughness: np.ndarray
    saturation: float

    def divide_by_span(self, values: np.ndarray) -> np.ndarray:
        """Return ``values / span``, which is large but finite for a constant channel."""
        ratios = np.divide(values, self.span, out=np.full(len(values), _MAX_RATIO), where=self.span > 0)
        return ratios.clip(max=_MAX_RATIO)


def _sample_rows(image: np.ndarray) -> np.ndarray:
    """Return evenly spaced rows of ``(C, ..., W)`` as ``(C, N, W)``."""
    rows = image.reshape(len(image), -1, image.shape[-1])
    return rows[:, :: -(-rows[0].size // _MAX_SAMPLED_PIXELS)]


def _compute_quantiles(rows: np.ndarray, tail_fraction: float) -> np.ndarray:
    """Return the lower quantile, the median and the upper quantile of each channel, as ``(3, C)``."""
    values = np.sort(rows.reshape(len(rows), -1))
    count = values.shape[1]
    tail = min(max(round(tail_fraction * count), _MIN_TAIL_PIXELS), count // 100)
    return values[:, [tail, count // 2, count - 1 - tail]].T.astype(float)


def measure_intensity(image: np.ndarray, *, is_color: bool, tail_fraction: float) -> IntensityStatistics:
    """Compute the statistics of a float ``(C, [D,] H, W)`` image.

    Args:
        image: the pixel values.
        is_color: treat the channels as one, so that scaling preserves hues.
        tail_fraction: the fraction of pixels beyond each quantile.
    """
    channels = _sample_rows(image)
    rows = channels.reshape(1, -1, image.shape[-1]) if is_color else channels
    low, median, high = _compute_quantiles(rows, tail_fraction)
    clipped = rows.clip(*(bound.astype(rows.dtype)[:, None, None] for bound in (low, high)))
    roughness = np.abs(np.diff(clipped)).mean((1, 2)) if image.shape[-1] > 1 else np.zeros(len(rows))
    span = high - low
    position = np.divide(median - low, span, out=np.zeros(len(span)), where=span > 0)
    saturation = np.abs(np.diff(channels, axis=0)).mean() / span[0] if is_color and span[0] else 0
    return IntensityStatistics(low, span, np.abs(median), position, roughness, float(saturation))


def remove_hot_pixels(image: np.ndarray, tail_fraction: float) -> None:
    """Replace values far above a channel's upper quantile by their 3 x 3 median, in a float ``(C, ..., H, W)`` array.

    Resizing would otherwise spread them into spots as bright as an object.
    """
    low, _, high = _compute_quantiles(_sample_rows(image), tail_fraction)
    for channel, limit, is_constant in zip(image, high + _OUTLIER_FACTOR * (high - low), low == high, strict=True):
        if is_constant or channel.max() <= limit:
            continue
        *slices, rows, columns = indices = np.nonzero(channel > limit)
        height, width = channel.shape[-2:]
        neighbors = [
            channel[(*slices, (rows + down).clip(0, height - 1), (columns + right).clip(0, width - 1))]
            for down in (-1, 0, 1)
            for right in (-1, 0, 1)
        ]
        channel[indices] = np.median(neighbors, axis=0)


def has_negative_hounsfield_values(image: np.ndarray) -> bool:
    """Return whether a ``(C, ..., W)`` image has the values of fat, lung or air, which MR and unshifted CT lack."""
    rows = _sample_rows(image)
    return bool(np.mean((rows > _MIN_MEASURED_HU) & (rows < _MAX_FAT_HU)) > MAX_TAIL_FRACTION)


def fill_scanner_padding(image: np.ndarray) -> None:
    """Raise the padding around a CT's field of view to the lowest measured value, in a float ``(C, ..., W)`` array.

    Resizing would otherwise blend it into values that pass for fat in a scan without its rescale intercept.
    """
    rows = _sample_rows(image)
    if (is_measured := rows > _MIN_MEASURED_HU).any() and not is_measured.all():
        np.maximum(image, rows[is_measured].min(), out=image)


def _round(values: np.ndarray) -> list[float]:
    """Keep three digits, so that the same data gives the same model.json on every CPU."""
    return [float(f"{value:.3g}") for value in values]


class IntensityFingerprint(BaseModel, frozen=True):
    """The range of the training images' statistics. Lists have the entries of ``IntensityStatistics``' arrays.

    Attributes:
        is_color, tail_fraction: the arguments of ``measure_intensity``.
        max_level, max_roughness: the 95th percentiles of these statistics over ``span``.
        min_position, median_position, max_position: of ``position``.
        min_saturation, max_saturation: of ``saturation``.
    """

    is_color: bool
    tail_fraction: float
    max_level: list[float]
    max_roughness: list[float]
    min_position: list[float]
    median_position: list[float]
    max_position: list[float]
    min_saturation: float
    max_saturation: float

    @classmethod
    def from_statistics(
        cls, images: Sequence[IntensityStatistics], *, is_color: bool, tail_fraction: float
    ) -> "IntensityFingerprint":
        """Summarize the statistics of the training images, which were measured with these arguments."""
        levels = [image.divide_by_span(image.level) for image in images]
        roughness = [image.divide_by_span(image.roughness) for image in images]
        positions = np.percentile([image.position for image in images], (0, 50, 100), axis=0)
        saturation = _round(np.percentile([image.saturation for image in images], (0, 100)))
        return cls(
            is_color=is_color,
            tail_fraction=tail_fraction,
            max_level=_round(np.percentile(levels, 95, axis=0, method="higher")),
            max_roughness=_round(np.percentile(roughness, 95, axis=0, method="higher")),
            min_position=_round(positions[0]),
            median_position=_round(positions[1]),
            max_position=_round(positions[2]),
            min_saturation=saturation[0],
            max_saturation=saturation[1],
        )

    def compute_statistics(self, image: np.ndarray) -> IntensityStatistics:
        """Compute the statistics of a float ``(C, [D,] H, W)`` image, as for the training images."""
        return measure_intensity(image, is_color=self.is_color, tail_fraction=self.tail_fraction)

    def compute_min_span(self, image: IntensityStatistics) -> np.ndarray:
        """Return the smallest span at which ``image`` is no brighter and no noisier than the training images."""
        level_limit = np.maximum(_STRETCH_MARGIN * np.array(self.max_level), _MIN_LEVEL_LIMIT)
        roughness_limit = np.maximum(_STRETCH_MARGIN * np.array(self.max_roughness), 1 / _MAX_RATIO)
        return np.maximum(image.level / level_limit, image.roughness / roughness_limit)

    def compute_window(self, image: IntensityStatistics) -> tuple[np.ndarray, np.ndarray]:
        """Return the value that maps to 0, and the range that maps to 1, for each channel."""
        span = np.maximum(image.span, self.compute_min_span(image))
        # A widened window puts the median where the training images have theirs, as far as it can without clipping.
        low = image.low + image.position * image.span - span * self.median_position
        return np.clip(low, image.low + image.span - span, image.low), span

    def list_deviations(self, image: IntensityStatistics) -> list[str]:
        """Return a phrase for each way in which ``image`` lies far outside the training images."""
        is_constant = (image.span == 0) & (np.array(self.max_level) < _MAX_RATIO)
        shift = np.maximum(self.min_position - image.position, image.position - self.max_position)
        is_low_contrast = (is_constant | (self.compute_min_span(image) > 2 * image.span)).any()
        checks = {
            "much lower contrast or more noise than the training images": is_low_contrast,
            "intensity distribution unlike the training images": not is_low_contrast
            and (shift > _MAX_POSITION_SHIFT).any(),
            "gray, but the training images are in color": image.saturation < _GRAY_SATURATION
            and self.min_saturation > _COLOR_SATURATION,
            "in color, but the training images are gray": image.saturation > _COLOR_SATURATION
            and self.max_saturation < _GRAY_SATURATION,
        }
        return [phrase for phrase, is_deviating in checks.items() if is_deviating]
