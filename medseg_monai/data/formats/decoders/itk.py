"""NRRD and MetaImage, through SimpleITK, and the access to SimpleITK that the DICOM decoder shares."""

import itertools
import re
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ..geometry import LPS_TO_RAS, create_scan_geometry
from ..raster import Header, Raster, Segment
from ..sources import split_suffix

ITK_LOCK = threading.Lock()  # The C libraries under ITK keep global state.

_META_SUFFIXES = (".mha", ".mhd")
_MM_PER_UNIT_PATTERN = {
    r"|\?+|mm|millimet(er|re)s?": 1.0,
    r"[uµμ]m|microns?|micromet(er|re)s?": 1e-3,
    r"nm|nanomet(er|re)s?": 1e-6,
    r"cm|centimet(er|re)s?": 10.0,
    r"m|met(er|re)s?": 1e3,
}


def read_header(path: Path) -> Header:
    """Return the header of a NRRD or MetaImage file."""
    with ITK_LOCK:
        return _open_file(path)[1]


def decode_file(path: Path) -> Raster:
    """Decode a NRRD or MetaImage file."""
    with ITK_LOCK:
        reader, header = _open_file(path)
        stored = sitk.GetArrayFromImage(reader.Execute())
    if reader.GetDimension() == 4:
        stored = np.moveaxis(stored, 0, -1)
    return Raster(header, orient_pixels(stored, header), segments=_read_segments(reader))


def open_reader(path: Path, image_io: str) -> sitk.ImageFileReader:
    """Return a reader that has read the header of ``path`` with the ITK class ``image_io``. Hold ``ITK_LOCK``."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def orient_pixels(stored: np.ndarray, header: Header) -> np.ndarray:
    """Convert ITK's ``([z, ]y, x[, C])`` to ``(C, *header.geometry.shape)``."""
    return header.geometry.from_native(stored.reshape(*header.geometry.native_shape[::-1], header.channels).T)


def get_lps_affine(reader: sitk.ImageFileReader) -> np.ndarray:
    """Return the 4 x 4 matrix from voxel indices to LPS coordinates at which ITK places the reader's file."""
    ndim = min(reader.GetDimension(), 3)
    spacing = [step or 1 for step in reader.GetSpacing()]  # It is 0 between DICOM frames at one position.
    steps = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1)) * spacing
    affine = np.eye(4)
    affine[:ndim, :ndim], affine[:ndim, 3] = steps[:ndim, :ndim], reader.GetOrigin()[:ndim]
    return affine


def _open_file(path: Path) -> tuple[sitk.ImageFileReader, Header]:
    is_meta = split_suffix(path)[1] in _META_SUFFIXES
    reader = open_reader(path, "MetaImageIO" if is_meta else "NrrdImageIO")
    fields = _read_fields(path)
    units = _list_meta_units(fields) if is_meta else _list_nrrd_units(fields)
    spacing = [_convert_to_mm(step, unit) for step, unit in zip(reader.GetSpacing(), units, strict=False)]
    geometry = create_scan_geometry(
        (*reader.GetSize(), 1)[:3], LPS_TO_RAS @ get_lps_affine(reader), spacing=(*spacing, None, None, None)[:3]
    )
    components = reader.GetNumberOfComponents()
    channels = components * (reader.GetSize()[3] if reader.GetDimension() == 4 else 1)
    return reader, Header(geometry, channels, is_color=components == 3 and reader.GetPixelID() == sitk.sitkVectorUInt8)


def _read_fields(path: Path) -> dict[str, str]:
    """Parse the text header, because ITK ignores its units and reports a missing spacing as 1."""
    fields = {}
    with path.open(encoding="utf-8", errors="replace") as file:
        for line in file:
            if not line.strip() or line.startswith("ElementDataFile"):
                break
            if match := re.match(r"([\w ]+?)(?:: | *= *)(.*)", line):
                fields[match[1].lower()] = match[2].strip()
    return fields


def _list_meta_units(fields: dict[str, str]) -> Sequence[str | None]:
    return [fields.get("distanceunits", "")] * 3 if fields.keys() & {"elementspacing", "elementsize"} else []


def _list_nrrd_units(fields: dict[str, str]) -> Sequence[str | None]:
    """Return the unit of each of ITK's axes: empty if unstated, and None for an axis that has no distance."""
    kinds = fields.get("kinds", "domain " * 4).split()
    if "space directions" in fields:
        steps = re.findall(r"none|\(.*?\)", fields["space directions"])
        # These are the units of the world axes, which an oblique image axis combines.
        world_units = set(re.findall(r'"(.*?)"', fields.get("space units", ""))[:3]) or {""}
        units = [world_units.pop() if len(world_units) == 1 else None] * len(steps)
    else:
        steps = fields.get("spacings", "").lower().split()
        units = re.findall(r'"(.*?)"', fields.get("units", "")) or [""] * len(steps)
    return [
        None if kind == "time" or step in ("none", "nan") else unit
        for kind, step, unit in zip(kinds, steps, units, strict=False)
        if kind in ("domain", "space", "time") or (kind in ("???", "none") and step != "none")
    ]


def _convert_to_mm(step: float, unit: str | None) -> float | None:
    if unit is None:
        return None
    scales = (scale for pattern, scale in _MM_PER_UNIT_PATTERN.items() if re.fullmatch(pattern, unit.lower()))
    return next((abs(step) * scale for scale in scales), None)


def _get_tag(reader: sitk.ImageFileReader, key: str) -> str:
    return reader.GetMetaData(key).strip() if reader.HasMetaDataKey(key) else ""


def _read_segments(reader: sitk.ImageFileReader) -> tuple[Segment, ...]:
    """Early versions of 3D Slicer wrote no layer or value: each segment had its own layer, and the value 1."""
    indices = itertools.takewhile(lambda i: reader.HasMetaDataKey(f"Segment{i}_Name"), itertools.count())
    return tuple(
        Segment(
            _get_tag(reader, f"Segment{i}_Name"),
            int(_get_tag(reader, f"Segment{i}_Layer") or i),
            int(_get_tag(reader, f"Segment{i}_LabelValue") or 1),
        )
        for i in indices
    )
