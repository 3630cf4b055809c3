"""NIfTI, through nibabel. The fourth or fifth axis holds channels."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError

from ..geometry import LPS_TO_RAS, MM_PER_UNIT, AffineRows, create_scan_geometry, to_affine_rows
from ..raster import Header, Raster
from ..sources import UnreadableFileError

# The ``descrip`` of an output whose affine only overlays its source, and whose scale is not millimeters.
NO_SPACING_DESCRIPTION = b"medseg-monai: no spacing"

_GRID_FIELDS = (
    "qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z",
    "sform_code", "srow_x", "srow_y", "srow_z",
)  # fmt: skip


def read_header(path: Path) -> Header:
    """Return the header of a NIfTI file."""
    return _create_header(nibabel.load(path))


def decode_file(path: Path) -> Raster:
    """Decode a NIfTI file, with its intensity scaling applied."""
    image: Any = nibabel.load(path, mmap=False)
    header = _create_header(image)
    stored = np.asarray(image.dataobj)
    if stored.dtype.names:
        stored = np.stack([stored[name] for name in "RGB"], axis=-1)
    elif stored.dtype == np.float64 and image.get_data_dtype().itemsize <= 2:
        stored = stored.astype(np.float32)  # sufficient for scaled 16-bit integers
    stored = stored.reshape(*header.geometry.native_shape, header.channels, order="F")
    return Raster(header, header.geometry.from_native(np.moveaxis(stored, -1, 0)))


def _create_header(image: Any) -> Header:
    size, channel_shape = (*image.shape, 1, 1)[:3], image.shape[3:]
    if sum(length > 1 for length in channel_shape) > 1:
        raise UnreadableFileError(
            f"its shape is {image.shape}; expected three spatial axes and at most one channel axis."
        )
    unit = image.header.get_xyzt_units()[0]
    unit = unit if unit in MM_PER_UNIT else "mm"  # nibabel's default is "unknown".
    has_spacing = image.header["descrip"].item() != NO_SPACING_DESCRIPTION
    spacing = (_find_voxel_size(image) * MM_PER_UNIT[unit]).tolist() if has_spacing else [None] * 3
    geometry = replace(
        create_scan_geometry(size, image.affine, unit=unit, spacing=spacing),
        nifti_header=_copy_grid(image.header),
        alternative_affines=_list_alternative_affines(image),
    )
    if image.get_data_dtype().names:
        return Header(geometry, 3, is_color=True)
    channels = math.prod(channel_shape)
    return Header(
        geometry, channels, is_color=channels == 3 and len(channel_shape) == 2 and image.get_data_dtype() == np.uint8
    )


def _copy_grid(source: Any) -> bytes:
    """Return a NIfTI-1 header that has only the spatial fields of ``source``, which may be NIfTI-2 or big-endian."""
    header = nibabel.Nifti1Header()
    for name in _GRID_FIELDS:
        header[name] = source[name]
    header["pixdim"][:4] = source["pixdim"][:4]
    header.set_xyzt_units(source.get_xyzt_units()[0])
    return bytes(header.binaryblock)


def _find_voxel_size(image: Any) -> np.ndarray:
    """The sform may map to a template, or be a placeholder, so pixdim overrides it unless pixdim is the default 1."""
    scale, pixdim = np.linalg.norm(image.affine[:3, :3], axis=0), np.abs(image.header["pixdim"][1:4]).astype(float)
    is_stated = np.isfinite(pixdim).all() and not np.allclose(pixdim, 1)
    return pixdim if is_stated and not np.allclose(pixdim, scale, rtol=1e-3, atol=0) else scale


def _list_alternative_affines(image: Any) -> tuple[AffineRows, ...]:
    """ITK, unlike nibabel, may prefer the qform, scales the sform to pixdim, and does not center without a form."""
    header, affines = image.header, []
    pixdim = np.diag([*np.abs(header["pixdim"][1:4]), 1.0])
    if header["sform_code"]:
        affines.append(image.affine / [*np.linalg.norm(image.affine[:3, :3], axis=0), 1] @ pixdim)
    if header["qform_code"]:
        with suppress(ValueError, HeaderDataError):  # An invalid qform does not invalidate the sform.
            affines.append(header.get_qform())
    elif not header["sform_code"]:
        affines.append(LPS_TO_RAS @ pixdim)
    return tuple(
        to_affine_rows(affine)
        for affine in affines
        if np.isfinite(affine).all() and not np.allclose(affine, image.affine, atol=1e-4)
    )
