"""Conversion between image or mask files and arrays. Thread-safe, and imports no torch. See docs/file-formats.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .annotations.ddti import get_ddti_annotation_state
from .geometry import Geometry, SlicePlane, reslice_geometry
from .images import Scan, read_header, read_image, scan_from_array
from .mask_files import MASK_SUFFIXES
from .raster import MAX_PIXELS, MAX_VOXELS, Header
from .sources import IMAGE_SUFFIXES, Source, is_dicom, split_suffix

if TYPE_CHECKING:
    from ..labels.detection import infer_coding
    from .masks import read_mask
    from .writers import get_output_suffix, write_map, write_mask

# These modules import data.labels, which imports this package's decoders. Deferring them prevents an import cycle.
_DEFERRED_EXPORTS = {
    "get_output_suffix": ".writers",
    "infer_coding": "..labels.detection",
    "read_mask": ".masks",
    "write_map": ".writers",
    "write_mask": ".writers",
}

__all__ = [
    "IMAGE_SUFFIXES",
    "MASK_SUFFIXES",
    "MAX_PIXELS",
    "MAX_VOXELS",
    "Geometry",
    "Header",
    "Scan",
    "SlicePlane",
    "Source",
    "get_ddti_annotation_state",
    "get_output_suffix",
    "infer_coding",
    "is_dicom",
    "read_header",
    "read_image",
    "read_mask",
    "reslice_geometry",
    "scan_from_array",
    "split_suffix",
    "write_map",
    "write_mask",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _DEFERRED_EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_DEFERRED_EXPORTS[name], __name__), name)
