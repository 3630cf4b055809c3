"""Reading images from files and from arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError
from .alignment import align_to_geometry
from .decoders import decode_file, get_decoder
from .decoders.array import decode_array
from .geometry import Geometry
from .raster import Header
from .sources import Source, UnreadableFileError, get_paths, wrap_read_errors


@dataclass(frozen=True)
class Scan:
    """A decoded image.

    Attributes:
        pixels: ``(C, H, W)`` or ``(C, D, H, W)`` in the source's dtype. May be a read-only view with negative strides.
        geometry: the grid of the full-size image.
    """

    pixels: np.ndarray
    geometry: Geometry


def read_header(source: Source) -> Header:
    """Return the geometry and channel count of an image without decoding its pixels. See ``read_image``."""
    first_path, *other_paths = get_paths(source)
    with wrap_read_errors(first_path):
        header = get_decoder(first_path).read_header(first_path)
    for path in other_paths:
        with wrap_read_errors(path):
            other = get_decoder(path).read_header(path)
            align_to_geometry(np.empty((0, *other.geometry.shape)), other.geometry, header.geometry, str(first_path))
            header = Header(header.geometry, header.channels + other.channels)
    return header


def read_image(source: Source, *, channels: int | None = None, min_size: tuple[int, int] | None = None) -> Scan:
    """Read an image in its stored dtype.

    Args:
        source: a file, a directory with one DICOM series, or several of these that are the image's channels.
        channels: the required channel count. Grayscale is repeated to make 3, and color becomes luma to make 1.
            It also decides whether the planes of a TIFF without axis metadata are channels or slices.
        min_size: lets a JPEG be decoded at a reduced size of at least ``(H, W)``. The geometry stays full-size.

    Returns:
        The pixels, without alpha and with non-finite values replaced, and their geometry.

    Raises:
        InputError: if a file is unreadable, the files' grids differ, or the channels cannot be converted.
    """
    first_path, *other_paths = get_paths(source)
    with wrap_read_errors(first_path):
        raster = decode_file(first_path) if other_paths else decode_file(first_path, min_size, channels)
        geometry, arrays = raster.header.geometry, [_replace_nonfinite(raster.apply_palette())]
    for path in other_paths:
        with wrap_read_errors(path):
            other = decode_file(path)
            pixels = _replace_nonfinite(other.apply_palette())
            arrays.append(align_to_geometry(pixels, other.header.geometry, geometry, str(first_path)))
    pixels = np.concatenate(arrays) if other_paths else arrays[0]
    with wrap_read_errors(first_path):
        return Scan(_convert_channels(pixels, channels, raster.header.is_color and not other_paths), geometry)


def scan_from_array(array: ArrayLike, *, affine: ArrayLike | None = None, channels: int) -> Scan:
    """Convert an array to the ``Scan`` that ``read_image`` returns for a file with the same values.

    Args:
        array: integers or floats, channels last. Without ``affine``, ``(H, W)`` or ``(H, W, C)``; three channels are
            RGB, and the alpha of uint8 or uint16 RGBA and gray-alpha is dropped unless ``channels`` includes it. With
            ``affine``, ``(X, Y, Z)`` or ``(X, Y, Z, C)`` in nibabel's index order. It is never modified.
        affine: the 4 x 4 matrix from voxel indices to RAS millimeters, as nibabel's ``image.affine``.
        channels: the required channel count, converted as in ``read_image``.

    Returns:
        The scan, whose pixels may be a view of ``array``. ``geometry.to_native`` restores a volume's index order.

    Raises:
        InputError: if the rank, dtype, size, channel count or affine is invalid.
    """
    try:
        raster = decode_array(array, affine, channels)
        pixels = _convert_channels(_replace_nonfinite(raster.values), channels, raster.header.is_color)
    except UnreadableFileError as error:
        raise InputError(f"Cannot use the array: {error}") from None
    return Scan(pixels, raster.header.geometry)


def _replace_nonfinite(pixels: np.ndarray) -> np.ndarray:
    """Replace NaN, which some tools write outside the body, with zero, and clip infinities to the finite range."""
    if pixels.dtype.kind != "f" or (is_finite := np.isfinite(pixels)).all():
        return pixels
    finite = pixels[is_finite]
    if not finite.size:
        raise UnreadableFileError("all values are NaN or infinite; expected finite intensities. Export it again.")
    return np.nan_to_num(pixels, nan=0, posinf=finite.max(), neginf=finite.min())


def _convert_channels(pixels: np.ndarray, channels: int | None, is_color: bool) -> np.ndarray:
    if channels in (None, len(pixels)):
        return pixels
    if channels == 3 and len(pixels) == 1:
        return np.broadcast_to(pixels, (3, *pixels.shape[1:]))
    if channels == 1 and is_color:
        red, green, blue = pixels.astype(np.result_type(pixels.dtype, np.float32))
        luma = green + 0.299 * (red - green) + 0.114 * (blue - green)  # This form is exact for gray pixels.
        return (luma if pixels.dtype.kind == "f" else np.rint(luma)).astype(pixels.dtype)[None]
    raise UnreadableFileError(
        f"the image has {len(pixels)} channel(s), but {channels} are needed. "
        "Give images with the channels that the model was trained on."
    )
