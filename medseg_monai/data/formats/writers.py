"""Writing masks and probability maps on their input's grid."""

import gzip
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from ...errors import InputError
from ...storage import atomic_write
from ..labels.schema import LabelSchema, to_label_schema
from .decoders.pillow import PREDICTION_KEY
from .geometry import LPS_TO_RAS, MM_PER_UNIT, Geometry
from .sources import Source, get_paths, split_suffix

_COMPRESSION_LEVEL = 1  # Masks compress well at any level, and this is the fastest.


def get_output_suffix(geometry: Geometry) -> str:
    """Return ``.nii.gz`` for a volume and ``.png`` for a 2D image."""
    return ".nii.gz" if geometry.is_volume else ".png"


def write_mask(
    path: str | Path,
    classes_array: np.ndarray,
    geometry: Geometry,
    coding: LabelSchema | Mapping[str, Any],
    *,
    class_count: int | None = None,
    image: Source | None = None,
) -> None:
    """Write a mask atomically, so that ``read_mask`` returns it unchanged under the same schema.

    A 2D mask becomes a PNG: 0/255 for one foreground class, else class indices with a palette. A volume becomes
    NIfTI with its input's shape and grid (of a NIfTI input, both forms and codes), and the dataset's label values.

    Args:
        path: the output file, with the suffix from ``get_output_suffix``.
        classes_array: integer or bool class indices of ``geometry.shape``, without ignored pixels.
        geometry: the input's grid.
        coding: the dataset's label schema, or its ``mask_coding``.
        class_count: the expected number of classes, background included. Validated against the schema if given.
        image: the image's source. Its name, else that of ``path``, selects BraTS's label values.

    Raises:
        InputError: if the suffix or ``class_count`` is wrong.
        ValueError: if ``classes_array`` has another shape, or a value that is not a class index.
    """
    schema, path = to_label_schema(coding), Path(path)
    _validate_output(path, classes_array, geometry)
    if class_count is not None:
        schema.validate_class_count(class_count)
    low, high = classes_array.min(), classes_array.max()
    if low < 0 or high >= schema.class_count:
        raise ValueError(f"Expected class indices from 0 to {schema.class_count - 1} for {path}, got {low} to {high}.")
    indices = classes_array.astype(np.uint8, copy=False)
    if geometry.is_volume:
        values = schema.encoding.get_volume_values([*(get_paths(image) if image else []), path])
        dtype = np.uint8 if min(values) >= 0 and max(values) < 256 else np.int32
        _write_nifti(path, np.array(values, dtype)[indices], geometry)
        return
    png = Image.fromarray(indices * np.uint8(255) if schema.class_count == 2 else indices)
    if schema.class_count > 2:
        png.putpalette([channel for color in schema.encoding.get_palette() for channel in color])
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(PREDICTION_KEY, "class indices, format 1")
    _write_png(path, png, metadata)


def write_map(path: str | Path, values: np.ndarray, geometry: Geometry) -> None:
    """Write a probability or uncertainty map atomically, as an 8-bit PNG or a float32 NIfTI volume.

    Args:
        path: the output file, with the suffix from ``get_output_suffix``.
        values: floats of ``geometry.shape``, which are clipped to 0..1.
        geometry: the input's grid.
    """
    path = Path(path)
    _validate_output(path, values, geometry)
    values = values.astype(np.float32, copy=False).clip(0, 1)
    if geometry.is_volume:
        _write_nifti(path, values, geometry)
    else:
        _write_png(path, Image.fromarray(np.rint(values * 255).astype(np.uint8)))


def _validate_output(path: Path, array: np.ndarray, geometry: Geometry) -> None:
    if array.shape != geometry.shape:
        raise ValueError(f"Expected an array of shape {geometry.shape} for {path}, got {array.shape}.")
    if split_suffix(path)[1] != get_output_suffix(geometry):
        raise InputError(f"Cannot write {path}: its name must end in {get_output_suffix(geometry)}.")


def _write_png(path: Path, image: Image.Image, metadata: PngImagePlugin.PngInfo | None = None) -> None:
    with atomic_write(path) as file:
        image.save(file, "PNG", compress_level=_COMPRESSION_LEVEL, compress_type=zlib.Z_RLE, pnginfo=metadata)


def _write_nifti(path: Path, array: np.ndarray, geometry: Geometry) -> None:
    import nibabel

    from .decoders.nifti import NO_SPACING_DESCRIPTION

    # A TIFF stack has no affine. ITK-based viewers display it under the identity in LPS.
    affine = LPS_TO_RAS if geometry.affine is None else geometry.affine
    if geometry.nifti_header:  # Readers differ in the form that they prefer, so both are copied, with their codes.
        header = nibabel.Nifti1Header(geometry.nifti_header)
        volume = nibabel.Nifti1Image(geometry.to_native(array), None, header, dtype=array.dtype)
    else:
        volume = nibabel.Nifti1Image(geometry.to_native(array), affine)
        volume.set_qform(affine, code="scanner")
        volume.set_sform(affine, code="scanner")
        volume.header.set_xyzt_units(geometry.unit)
    scale = np.linalg.norm(affine[:3, :3], axis=0)[list(geometry.axes)] * MM_PER_UNIT[geometry.unit]
    if not geometry.spacing or not (geometry.nifti_header or np.allclose(scale, geometry.spacing, rtol=1e-3, atol=0)):
        volume.header["descrip"] = NO_SPACING_DESCRIPTION
    with atomic_write(path) as file, gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file, mtime=0) as stream:
        volume.to_stream(stream)  # slice by slice, without a copy of the volume
