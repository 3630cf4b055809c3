"""TIFF, through tifffile. The metadata states which axes are channels and slices; without it, the shape decides."""

import math
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ..geometry import Geometry, create_image_geometry
from ..raster import Header, Raster
from ..sources import UnreadableFileError

_ORIENTATION_TAG = 274
_MAX_THUMBNAIL_FRACTION = 1 / 3  # of the largest series' size. The first level of a pyramid has a quarter.
_MAX_TRAILING_CHANNELS = 8  # No stack is this narrow.
_POSITION_AXES = "RM"  # stage positions and mosaic tiles
_JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_SUPPORTED_PHOTOMETRICS = (
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.SEPARATED,
)
# Inches are omitted: ImageJ derives that unit from the DPI of an uncalibrated file.
_MM_PER_UNIT = {
    "nm": 1e-6,
    # The micro sign, the Greek letter, and ImageJ's ASCII escape of each.
    **dict.fromkeys(("um", "\u00b5m", "\u03bcm", r"\u00b5m", r"\u03bcm"), 1e-3),
    **dict.fromkeys(("micron", "microns", "micrometer", "micrometre"), 1e-3),
    "mm": 1.0,
    "cm": 10.0,
    "m": 1e3,
}

_Calibration = tuple[float | None, ...]  # millimeters along x, y and z, each None unless the file states it


class _Layout(NamedTuple):
    axes: str  # tifffile's codes, for the stacked series: C or S for channels, Y and X, and any other for slices
    shape: tuple[int, ...]
    has_alpha: bool


def read_header(path: Path) -> Header:
    """Return the header of a TIFF file."""
    with tifffile.TiffFile(path) as tiff:
        series_list = _find_full_size_series(tiff)
        return _create_header(series_list[0], _find_layout(series_list, None))


def decode_file(path: Path, channels: int | None = None) -> Raster:
    """Decode a TIFF file. CMYK becomes RGB, and white-is-zero is inverted. ``channels`` resolves undeclared axes."""
    with tifffile.TiffFile(path) as tiff:
        series_list = _find_full_size_series(tiff)
        page, layout = series_list[0].keyframe, _find_layout(series_list, channels)
        header, axes = _create_header(series_list[0], layout), layout.axes
        stored = np.stack([series.asarray(maxworkers=1) for series in series_list])
        order = sorted(range(len(axes)), key=lambda i: (axes[i] not in "CS", axes[i] in "YX"))
        geometry = header.geometry
        stored = stored.transpose(order).reshape(-1, *geometry.native_shape[::-1])
        values = geometry.from_native(np.moveaxis(stored.T, -1, 0))

        is_bilevel, palette, alpha = values.dtype == bool, None, None
        white = 255 if is_bilevel else 2**page.bitspersample - 1
        if layout.has_alpha:
            values, alpha = values[:-1], values[-1]
        if page.photometric == PHOTOMETRIC.PALETTE:
            values, colors = values.astype(np.uint16), np.asarray(page.colormap).T
            palette = (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)
        elif is_bilevel:
            values = values * np.uint8(255)
        is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
        if is_inverted:
            values = (white if values.dtype.kind == "u" else values.max()) - values
        elif page.photometric == PHOTOMETRIC.SEPARATED:
            values = np.rint((white - values[:3]) * (1 - values[3] / white)).astype(values.dtype)
        return Raster(
            header,
            values,
            alpha,
            palette,
            is_lossy=page.compression in _JPEG_COMPRESSIONS,
            # ImageJ's binary masks, and boolean arrays saved by tifffile.
            is_display_inverted=is_inverted and (tiff.is_imagej or (is_bilevel and tiff.is_shaped)),
        )


def _find_full_size_series(tiff: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    """Exclude thumbnails. A stack that was appended page by page has one series for each page."""
    if not _has_all_pages(tiff):
        raise UnreadableFileError("the file is truncated. Copy it again.")
    candidates = tiff.series
    if tiff.is_ome and len(candidates) > 1:  # Each file of a multi-file set also lists the other files' series.
        candidates = [series for series in candidates if any(page and page.parent is tiff for page in series)]
    largest = max(candidates, key=lambda series: series.size)
    images = [series for series in candidates if series.size > largest.size * _MAX_THUMBNAIL_FRACTION]
    if len(images) > 1 and (tiff.is_ome or any(series.shape != largest.shape for series in images)):
        raise UnreadableFileError(
            f"it holds {len(images)} separate images (series), the largest of shape {largest.shape}; expected 1. "
            "Save each series in its own file."
        )
    return images


def _has_all_pages(tiff: tifffile.TiffFile) -> bool:
    """tifffile only logs a broken chain of pages, and returns the pages before the break."""
    if not len(tiff.pages):
        return False
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    next_offset = tiff.filehandle.read(tiff.tiff.offsetsize)
    last_page = tiff.pages[-1]
    end = max(map(sum, zip(last_page.dataoffsets, last_page.databytecounts, strict=False)))
    return next_offset == struct.pack(tiff.tiff.offsetformat, 0) and end <= tiff.filehandle.size


def _find_layout(series_list: list[tifffile.TiffPageSeries], channels: int | None) -> _Layout:
    """Interpret the axes that tifffile's defaults and plain multi-page files leave undeclared."""
    series, page = series_list[0], series_list[0].keyframe
    axes, shape = "I" + series.axes, (len(series_list), *series.shape)
    has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED
    long_axes = "".join(axis for axis, size in zip(axes, shape, strict=True) if size > 1)
    # tifffile tags any four planes as RGBA.
    if has_alpha and page.photometric == PHOTOMETRIC.RGB and page.software.startswith("tifffile"):
        if channels == 1 and long_axes == "SYX" and not _has_opacity_values(page):
            return _Layout(axes.replace("S", "Z"), shape, False)
        return _Layout(axes, shape, channels != 4 and (channels in (1, 3) or _has_opacity_values(page)))
    if long_axes in ("QYX", "IYX") and page.photometric == PHOTOMETRIC.MINISBLACK and not page.parent.is_imagej:
        page_count, height, width = (size for size in shape if size > 1)
        if width <= _MAX_TRAILING_CHANNELS < min(page_count, height):  # tifffile writes (H, W, C) as H pages.
            axes = axes.translate({ord(long_axes[0]): "Y", ord("Y"): "X", ord("X"): "C"})
        elif page_count == (channels or 2):
            axes = axes.replace(long_axes[0], "C")
    return _Layout(axes, shape, has_alpha)


def _has_opacity_values(page: tifffile.TiffPage) -> bool:
    """Whether the last sample is mostly opaque, or interleaved and only opaque or transparent, unlike a stain."""
    Header(Geometry((page.imagelength, page.imagewidth)), page.samplesperpixel)  # Validates the size before decoding.
    alpha = page.asarray(maxworkers=1).take(-1, axis=page.axes.index("S"))
    is_opaque = alpha == (1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max)
    is_cutout = page.axes.endswith("S") and is_opaque.any() and not alpha[~is_opaque].any()
    return bool(is_opaque.mean() > 0.5 or is_cutout)


def _convert_to_mm(length: Any, unit: Any) -> float | None:
    try:
        distance = float(length) * _MM_PER_UNIT[str(unit).strip().lower()]
    except (KeyError, TypeError, ValueError):
        return None
    return distance if 0 < distance < math.inf else None


def _read_ome_calibration(series: tifffile.TiffPageSeries) -> _Calibration:
    """The metadata also describes thumbnails, and the images in the other files of a multi-file set."""
    page = series.keyframe
    calibrations = {
        tuple(
            _convert_to_mm(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um"))
            for axis in "XYZ"
        )
        for image in ElementTree.fromstring(page.parent.ome_metadata or "").iterfind("{*}Image")
        for pixels in image.iterfind("{*}Pixels")
        if image.get("Name", "") == series.name and pixels.get("SizeX") == str(page.imagewidth)
    }
    return calibrations.pop() if len(calibrations) == 1 else (None,) * 3


def _read_imagej_calibration(series: tifffile.TiffPageSeries) -> _Calibration:
    """The resolution tags hold pixels per unit, and the description holds the unit and the slice distance."""
    metadata = series.keyframe.parent.imagej_metadata or {}
    resolutions = (series.keyframe.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY")
    lengths = [denominator / numerator if numerator else None for numerator, denominator in resolutions]
    units = (metadata.get(key, metadata.get("unit")) for key in ("unit", "yunit", "zunit"))
    return tuple(map(_convert_to_mm, [*lengths, metadata.get("spacing")], units))


def _apply_calibration(geometry: Geometry, series: tifffile.TiffPageSeries) -> Geometry:
    """Add the OME or ImageJ calibration, without an affine. A plain TIFF's DPI is a print size, not a spacing."""
    x, y, z = _read_ome_calibration(series) if series.kind == "ome" else (None,) * 3
    if not (x and y) and series.keyframe.parent.is_imagej:
        x, y, z = _read_imagej_calibration(series)
    if not (x and y):
        return geometry
    if not geometry.is_volume:
        return replace(geometry, spacing=tuple((x, y)[axis] for axis in geometry.axes))
    if z and {"Z", "I"}.intersection(series.axes):
        return replace(geometry, spacing=(z, y, x))
    return replace(geometry, frame_spacing=(y, x))  # a time series, or slices at an unknown distance


def _create_header(series: tifffile.TiffPageSeries, layout: _Layout) -> Header:
    page = series.keyframe
    if page.photometric not in _SUPPORTED_PHOTOMETRICS and not (
        page.photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS
    ):
        raise UnreadableFileError(
            f"its color space is {PHOTOMETRIC(page.photometric).name}. Save it as grayscale or RGB."
        )
    sizes = [(axis, size) for axis, size in zip(layout.axes, layout.shape, strict=True) if size > 1]
    depths = [size for axis, size in sizes if axis not in "CSYX"]
    if len(depths) > 1 or any(axis in _POSITION_AXES for axis, _ in sizes):
        raise UnreadableFileError(
            f"its axes are {layout.axes[1:]} with shape {layout.shape[1:]}; expected one stage position and at most "
            "one stack axis. Save each image or stack in its own file, with its axes in ImageJ or OME metadata."
        )
    height, width = (dict(sizes).get(axis, 1) for axis in "YX")
    if depths:
        geometry = Geometry((depths[0], height, width))
    else:
        geometry = create_image_geometry(width, height, page.tags.valueof(_ORIENTATION_TAG))
    geometry = _apply_calibration(geometry, series)
    if page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED):
        return Header(geometry, 3, is_color=True)
    channels = math.prod(size for axis, size in sizes if axis in "CS") - layout.has_alpha
    # Three samples are RGB even if the photometric tag says grayscale, as it does throughout CVC-ClinicDB.
    return Header(geometry, channels, is_color=channels == 3 and page.samplesperpixel >= 3)
