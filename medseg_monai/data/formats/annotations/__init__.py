"""Masks stored as polygon annotations. A format is one module that defines ``FORMAT``, and an entry in ``FORMATS``."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..geometry import Geometry
from ..raster import format_size
from ..sources import UnreadableFileError, split_suffix
from . import aperio, asap, ddti
from .base import AnnotationFormat
from .polygon import Polygon, rasterize_polygons

__all__ = ["ANNOTATION_SUFFIXES", "Polygon", "is_annotation_file", "read_annotation_mask", "read_region_names"]

FORMATS = (aperio.FORMAT, asap.FORMAT, ddti.FORMAT)
ANNOTATION_SUFFIXES = tuple(dict.fromkeys(entry.suffix for entry in FORMATS))


def is_annotation_file(path: Path) -> bool:
    """Return whether ``path`` has the suffix of an annotation format."""
    return split_suffix(path)[1] in ANNOTATION_SUFFIXES


def read_region_names(path: Path) -> list[str]:
    """Return the name of each polygon in an annotation file; an empty list for a format without names."""
    annotation_format, document = _load_document(path)
    if not annotation_format.has_names:
        return []
    return [polygon.name for polygon in annotation_format.read_polygons(document, None)]


def read_annotation_mask(
    path: Path, image: Path | None, geometry: Geometry, decode_name: Callable[[str], int]
) -> np.ndarray:
    """Rasterize an annotation file on its image's grid.

    Args:
        path: the annotation file.
        image: the image file. Its name selects the polygons where one file annotates several images.
        geometry: the image's grid.
        decode_name: returns the mask value for a polygon's name.

    Returns:
        A uint8 array of shape ``(H, W)``.

    Raises:
        UnreadableFileError: if the format is unknown, or the polygons do not fit the image.
    """
    image_name = image or "the image"
    if geometry.is_volume:
        raise UnreadableFileError(
            f"polygons need a 2D image, but {image_name} is a volume. Save a NIfTI or NRRD label map."
        )
    if geometry.is_exif_rotated:
        raise UnreadableFileError(
            f"{image_name} has an EXIF rotation, which some annotation tools ignore. Save it without the rotation."
        )
    annotation_format, document = _load_document(path)
    polygons = annotation_format.read_polygons(document, image)
    size = geometry.shape[::-1]
    if polygons and not any((ring < size).all(axis=1).any() for polygon in polygons for ring in polygon.rings):
        raise UnreadableFileError(
            f"all polygons lie outside {image_name}, of size {format_size(geometry)}. Check that the files correspond."
        )
    return rasterize_polygons(polygons, geometry.shape, decode_name)


def _load_document(path: Path) -> tuple[AnnotationFormat, Any]:
    """Parse the file once, and select its format by content. Formats with one suffix share their loader."""
    candidates = [entry for entry in FORMATS if entry.suffix == split_suffix(path)[1]]
    document = candidates[0].load(path)
    for candidate in candidates:
        if candidate.matches(document):
            return candidate, document
    names = ", ".join(candidate.name for candidate in candidates)
    raise UnreadableFileError(f"the annotation format is unknown; expected one of {names}. Export it as one of these.")
