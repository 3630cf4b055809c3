"""The statistics of one mask file, from which a dataset's label schema is detected."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..formats.annotations import is_annotation_file, read_region_names
from ..formats.decoders import decode_mask
from ..formats.sources import UnreadableFileError, wrap_read_errors
from .binary import binarize_mask, compute_median_hue
from .names import BACKGROUND, is_default_name, normalize_name
from .values import find_unique_values, get_border_pixels, pack_colors, read_label_values

BORDER_FRACTION = 0.9  # A value that fills more than this fraction of the border pixels is the background.


@dataclass
class MaskStatistics:
    """What one mask file contains. Colors are packed as ``0xRRGGBB``."""

    path: Path
    names: list[str] = field(default_factory=list)  # of polygons or segments, without default names
    values: list[int] = field(default_factory=list)
    border_fractions: dict[int, float] = field(default_factory=dict)  # value -> its fraction of the border pixels
    palette: dict[int, int] = field(default_factory=dict)  # color -> index
    predicted_class_count: int = 0  # of a palette PNG from write_mask
    hue: np.ndarray | None = None  # of a non-empty binary mask
    has_foreground_border: bool = False
    is_binary: bool = True
    is_color: bool = False
    is_exact: bool = True
    is_volume: bool = False


def compute_mask_statistics(path: Path) -> MaskStatistics:
    """Read one mask file and summarize it. Raises ``InputError`` if it is unreadable."""
    with wrap_read_errors(path):
        if is_annotation_file(path):
            return MaskStatistics(path, _select_class_names(read_region_names(path)))
        raster = decode_mask(path)
        if names := _select_class_names([segment.name for segment in raster.segments]):
            return MaskStatistics(path, names)
        if raster.is_prediction and raster.palette is not None:
            return MaskStatistics(path, predicted_class_count=len(raster.palette))
        labels = read_label_values(raster)
        scalars = labels.to_scalars()
        border_values, counts = np.unique(get_border_pixels(scalars), return_counts=True)
        statistics = MaskStatistics(
            path,
            values=find_unique_values(scalars),
            border_fractions=dict(zip(border_values.tolist(), counts / counts.sum(), strict=True)),
            is_color=labels.is_color,
            is_exact=labels.is_exact,
            is_volume=raster.header.geometry.is_volume,
        )
        if raster.palette is not None and labels.is_color:
            indices = find_unique_values(raster.values)
            statistics.palette = dict(zip(pack_colors(raster.palette[indices].T).tolist(), indices, strict=True))
        try:
            foreground = binarize_mask(labels)
        except UnreadableFileError:
            statistics.is_binary = False
        else:
            statistics.hue = compute_median_hue(labels, foreground) if foreground.any() else None
            border_fraction = get_border_pixels(foreground).mean()
            statistics.has_foreground_border = border_fraction > BORDER_FRACTION and not foreground.all()
        return statistics


def count_components(mask: MaskStatistics) -> tuple[int, int, int]:
    """Return a mask's counts of nonzero values, of connected components of equal value, and of nonzero components."""
    from skimage.measure import label

    with wrap_read_errors(mask.path):
        scalars = read_label_values(decode_mask(mask.path)).to_scalars()
    return len(set(mask.values) - {0}), label(scalars).max(), label(scalars != 0).max()


def _select_class_names(names: list[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if not is_default_name(name) and normalize_name(name) != BACKGROUND]
