"""In-memory arrays, interpreted as the image or NIfTI file with the same values would be."""

import numpy as np
from numpy.typing import ArrayLike

from ..geometry import create_image_geometry, create_scan_geometry
from ..raster import Header, Raster
from ..sources import UnreadableFileError

_MAX_IMAGE_CHANNELS = 4  # RGBA
_LAYOUTS = "(H, W) or (H, W, C), or a volume (X, Y, Z) or (X, Y, Z, C) with affine="


def decode_array(array: ArrayLike, affine: ArrayLike | None, channels: int) -> Raster:
    """Validate and orient an array. The arguments are those of ``scan_from_array``.

    Returns:
        A raster whose channel count is ``channels`` or can be converted to it.

    Raises:
        UnreadableFileError: if the rank, dtype, size, channel count or affine is invalid.
    """
    values = _to_numeric_array(array)
    shape, spatial_dims = values.shape, 2 if affine is None else 3
    if values.ndim not in (spatial_dims, spatial_dims + 1):
        raise UnreadableFileError(
            f"its shape is {shape}, {'without' if affine is None else 'with'} affine=; expected {_LAYOUTS}. "
            "Pass one image, without a batch axis."
        )
    if not values.size:
        raise UnreadableFileError(f"its shape is {shape}, so it is empty; expected at least one pixel.")
    if values.ndim == spatial_dims:
        values = values[..., None]
    if affine is None:
        geometry = create_image_geometry(shape[1], shape[0], None)
        if values.shape[-1] in {2, 4} - {channels} and values.dtype in (np.uint8, np.uint16):
            values = values[..., :-1]
        native = values.T
    else:
        geometry = create_scan_geometry(shape[:3], _to_affine(affine))
        native = np.moveaxis(values, -1, 0).reshape(-1, *geometry.native_shape)
    # As in NIfTI, a volume's fourth axis holds modalities, which have no luma.
    is_color = affine is None and len(native) == 3
    if not (len(native) == channels or (len(native), channels) == (1, 3) or (is_color and channels == 1)):
        raise UnreadableFileError(
            f"its shape is {shape}, which has {len(native)} channel(s), but {channels} are needed. "
            + _suggest_layout(shape, spatial_dims, channels)
        )
    return Raster(Header(geometry, len(native), is_color), geometry.from_native(native))


def _to_numeric_array(array: ArrayLike) -> np.ndarray:
    try:
        values = np.asarray(array)
    except (TypeError, ValueError, RuntimeError) as error:  # a ragged list, or a tensor on a GPU or with gradients
        raise UnreadableFileError(f"it cannot be converted to a NumPy array: {error}") from None
    if values.dtype.kind not in "uif":
        raise UnreadableFileError(
            f"its dtype is {values.dtype}; expected integers or real floats. Pass the intensities as the file has them."
        )
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _to_affine(affine: ArrayLike) -> np.ndarray:
    expectation = "expected an invertible, finite 4 x 4 matrix whose last row is [0, 0, 0, 1], as nibabel's affine."
    try:
        matrix = np.asarray(affine, float)
    except (TypeError, ValueError, RuntimeError):
        raise UnreadableFileError(f"affine is {affine!r}; {expectation}") from None
    if matrix.shape != (4, 4):
        raise UnreadableFileError(f"affine has shape {matrix.shape}; {expectation}")
    is_affine = np.isfinite(matrix).all() and np.allclose(matrix[3], [0, 0, 0, 1])
    if not is_affine or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
        raise UnreadableFileError(f"affine is {matrix.tolist()}; {expectation}")
    return matrix


def _suggest_layout(shape: tuple[int, ...], spatial_dims: int, channels: int) -> str:
    if len(shape) > spatial_dims and shape[-1] > _MAX_IMAGE_CHANNELS:
        if shape[0] == channels or shape[0] <= _MAX_IMAGE_CHANNELS:
            return "It looks channels-first: pass np.moveaxis(array, 0, -1)."
        if spatial_dims == 2:
            return "It looks like a volume: pass affine= as well."
    return "Pass the channels that the model was trained on, along the last axis."
