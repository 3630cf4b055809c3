"""A mask file's pixels as integers or colors, and their lookup as class indices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..formats.raster import Raster
from ..formats.sources import UnreadableFileError

IGNORE_INDEX = 255  # the value of ignored pixels in a decoded mask

_ROUNDING_TOLERANCE = 0.02  # NIfTI's intensity scaling leaves labels slightly off integers.


@dataclass(frozen=True)
class LabelValues:
    """A mask's pixels before an encoding is applied.

    Attributes:
        values: integers of shape ``(1, *shape)``, or RGB colors of shape ``(3, *shape)``.
        is_exact: False for lossy compression and fractional values, where an individual value has no meaning.
    """

    values: np.ndarray
    is_exact: bool = True

    @property
    def is_color(self) -> bool:
        return len(self.values) == 3

    def to_scalars(self) -> np.ndarray:
        """Return one integer for each pixel: ``0xRRGGBB`` for a color."""
        return pack_colors(self.values) if self.is_color else self.values[0]


def pack_colors(colors: np.ndarray) -> np.ndarray:
    """Convert RGB of shape ``(3, ...)`` to int32 ``0xRRGGBB`` of shape ``(...)``."""
    red, green, blue = colors.astype(np.int32)
    return red << 16 | green << 8 | blue


def unpack_color(packed: int) -> list[int]:
    """Convert ``0xRRGGBB`` to ``[red, green, blue]``."""
    return [packed >> 16, packed >> 8 & 255, packed & 255]


def find_unique_values(array: np.ndarray) -> list[int]:
    """Return the sorted distinct values. Faster than ``np.unique`` on masks: only the start of each run is sorted."""
    flat = array.ravel(order="K")
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[:1])).tolist()


def get_border_pixels(array: np.ndarray) -> np.ndarray:
    """Return the outermost pixels of an image, or of each slice, as a flat array."""
    return np.concatenate([array[..., [0, -1], :].ravel(), array[..., [0, -1]].ravel()])


def create_lookup_table(class_values: Iterable[int], ignore_value: int | None = None) -> dict[int, int]:
    """Map each of ``class_values`` to its index, and ``ignore_value``, unless it is among them, to ``IGNORE_INDEX``."""
    table = {value: index for index, value in enumerate(class_values)}
    if ignore_value is not None:
        table.setdefault(ignore_value, IGNORE_INDEX)
    return table


def apply_lookup_table(array: np.ndarray, table: Mapping[int, int], *, is_color: bool = False) -> np.ndarray:
    """Convert stored values to class indices.

    Args:
        array: integers of any shape.
        table: the class index of each stored value.
        is_color: whether the values are packed colors, which an error then shows as RGB.

    Returns:
        A uint8 array of the same shape.

    Raises:
        UnreadableFileError: if ``array`` has a value that ``table`` lacks.
    """
    present = find_unique_values(array)
    if unknown := [value for value in present if value not in table]:
        actual, expected = ([unpack_color(v) if is_color else v for v in group] for group in (unknown[:8], table))
        raise UnreadableFileError(
            f"the mask holds {actual}, but the classes are stored as {expected}. Correct the file, or mask_coding."
        )
    mask = np.zeros_like(array, np.uint8)
    for value in present:
        if table[value]:
            mask[array == value] = table[value]
    return mask


def read_label_values(raster: Raster) -> LabelValues:
    """Normalize a mask file's pixels: resolve its palette, inversion, fractions and alpha, and reduce gray RGB.

    Raises:
        UnreadableFileError: if the pixels are not a mask, or can be read in two ways.
    """
    values, is_exact = raster.apply_palette(), not raster.is_lossy
    if len(values) != 1 and not raster.header.is_color:
        raise UnreadableFileError(
            f"the mask has {len(values)} channels; expected one channel of label values, or RGB. Save it as either."
        )
    if raster.palette is not None and not raster.palette.any() and raster.alpha is None:  # a placeholder palette
        values = raster.values
    if raster.is_display_inverted:
        values = np.invert(values)
        border = get_border_pixels(values)
        if np.count_nonzero(border) > border.size / 2:
            raise UnreadableFileError(
                "the TIFF displays zero as white, so the background is ambiguous. Save it as PNG."
            )
    if values.dtype.kind == "f":
        values, is_exact = _round_to_integers(values)
    if raster.alpha is not None:
        values = _clear_transparent_pixels(values, raster.alpha)
    if len(values) == 3 and np.array_equal(values[0], values[1]) and np.array_equal(values[0], values[2]):
        values = values[:1]
    elif len(values) == 3 and values.max() > 255:
        values = values >> 8
    return LabelValues(values, is_exact)


def _round_to_integers(values: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return int32 values and whether they are exact. Fractions of 0..1 are scaled to 0..255."""
    if not np.isfinite(values).all():
        raise UnreadableFileError("the mask holds NaN or infinite values. Save it with 0 for the background.")
    is_exact = bool(np.abs(values - np.rint(values)).max() < _ROUNDING_TOLERANCE)
    if not is_exact and values.max() < 1 + _ROUNDING_TOLERANCE:
        values = values * 255
    return np.rint(values).astype(np.int32), is_exact


def _clear_transparent_pixels(values: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Image editors leave the background transparent, in any color, and may paint the foreground in black."""
    if alpha.min() == alpha.max():
        return np.zeros_like(values) if not alpha.max() and values.min() == values.max() else values
    is_visible = alpha > alpha.max() / 2
    if not values.any():
        return is_visible[None] * np.uint8(255)
    if not values[:, is_visible].any():
        raise UnreadableFileError("the mask's colors and alpha channel mark opposite regions. Save it without alpha.")
    return values * is_visible
