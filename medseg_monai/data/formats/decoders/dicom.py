"""DICOM files and series. pydicom reads the metadata; GDCM, through SimpleITK, the pixels and the grid.

GDCM is kept for the pixels because it bundles every common codec, which pydicom does not. The affine is ITK's too, so
that masks from 3D Slicer and ITK-SNAP align. Its scale is not always a distance, so the spacing is read separately.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.uid import ExplicitVRBigEndian, RLELossless

from ..geometry import LPS_TO_RAS, create_scan_geometry, to_affine_rows
from ..raster import Header, Raster
from ..sources import UnreadableFileError, is_dicom, wrap_read_errors
from .dicom_metadata import list_frame_items, read_frame_distance, read_pixel_spacing
from .itk import ITK_LOCK, get_lps_affine, open_reader, orient_pixels

_NON_IMAGE_MODALITIES = {
    "SEG": "a DICOM segmentation object. Export it as a NIfTI or NRRD label map.",
    "RTSTRUCT": "a DICOM RT structure set. Export it as a NIfTI or NRRD label map.",
}


def read_header(path: Path) -> Header:
    """Return the header of a DICOM file, or of a directory with one series."""
    with ITK_LOCK:
        return _create_header(*_open_readers(path))


def decode_file(path: Path) -> Raster:
    """Decode a file or a series to modality values or RGB. MONOCHROME1 is inverted."""
    with ITK_LOCK:
        readers, dataset = _open_readers(path)
        header = _create_header(readers, dataset)
        # File by file, because ITK's series reader casts every slice to the first one's type, whatever its rescaling.
        arrays = [_read_pixels(reader, dataset) for reader in readers]
    return Raster(header, orient_pixels(arrays[0] if len(arrays) == 1 else np.concatenate(arrays), header))


def _open_readers(path: Path) -> tuple[list[sitk.ImageFileReader], Dataset]:
    """Return a reader for each file in slice order, and the first file's metadata."""
    paths = _list_series_files(path) if path.is_dir() else [path]
    with wrap_read_errors(paths[0]):
        dataset = pydicom.dcmread(paths[0], stop_before_pixels=True, force=True)
        if description := _NON_IMAGE_MODALITIES.get(str(dataset.get("Modality"))):
            raise UnreadableFileError(f"it is {description}")
        if "Rows" not in dataset:
            raise UnreadableFileError("it holds no DICOM image. Remove it or, if it is truncated, copy it again.")
    readers = []
    for file_path in paths:
        with wrap_read_errors(file_path):
            try:
                readers.append(open_reader(file_path, "GDCMImageIO"))
            except RuntimeError as error:  # GDCM's messages quote its own source code.
                raise UnreadableFileError(
                    "its DICOM header or pixel data is invalid, or of an unsupported kind. Export it again, "
                    "uncompressed, or convert it to NIfTI."
                ) from error
    return readers, dataset


def _list_series_files(directory: Path) -> list[Path]:
    series = sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(directory))
    if len(series) != 1:
        raise UnreadableFileError(f"the directory has {len(series)} DICOM series; expected 1. Separate the series.")
    paths = [Path(name) for name in sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory), series[0])]
    # GDCM silently skips corrupt files.
    unused = {entry.name for entry in directory.iterdir()} - {entry.name for entry in paths}
    if skipped := [name for name in unused if not name.startswith(".") and is_dicom(directory / name)]:
        raise UnreadableFileError(
            f"{min(skipped)} is corrupt, or is not a slice of this series. Replace or remove that file."
        )
    return paths


def _create_header(readers: list[sitk.ImageFileReader], dataset: Dataset) -> Header:
    first = readers[0]
    size, affine = (*first.GetSize(), 1)[:3], get_lps_affine(first)
    if len(readers) > 1:
        size, affine[:3, 2] = (*size[:2], len(readers)), _compute_slice_offset(readers)
        slice_distance: float | None = float(np.linalg.norm(affine[:3, 2]))
    else:
        slice_distance = read_frame_distance(dataset) if size[2] > 1 else None
    row_distance, column_distance = read_pixel_spacing(dataset) or (None, None)
    affine, spacing = LPS_TO_RAS @ affine, (column_distance, row_distance, slice_distance)
    geometry = create_scan_geometry(size, affine, spacing=spacing)
    # Some importers of 3D Slicer, and other versions of ITK, scale the grid to the true spacing.
    scale = np.linalg.norm(affine[:3, :3], axis=0)
    calibrated = affine * [*(value / step if value else 1 for value, step in zip(spacing, scale, strict=True)), 1]
    geometry = replace(geometry, alternative_affines=(to_affine_rows(calibrated),))
    channels = first.GetNumberOfComponents()
    return Header(geometry, channels, is_color=channels == 3)


def _compute_slice_offset(readers: list[sitk.ImageFileReader]) -> np.ndarray:
    """Return the offset between slices, along their normal as in ITK, so that labels from ITK viewers align."""
    affines = np.array([get_lps_affine(reader) for reader in readers])
    sizes = {reader.GetSize() for reader in readers}
    if len(sizes) > 1 or sizes.pop()[2] > 1 or not np.allclose(affines[:, :3, :2], affines[0, :3, :2], atol=1e-2):
        raise UnreadableFileError(
            "its files are not parallel slices of equal size. Keep the slices of only one stack in the directory."
        )
    steps = np.diff(affines[:, :3, 3], axis=0)
    gaps = np.linalg.norm(steps, axis=1)
    if gaps.min() <= gaps.max() * 0.75:
        raise UnreadableFileError(
            f"its slices are {gaps.min():g} to {gaps.max():g} mm apart, so some are missing, duplicated or without a "
            "position. Complete the series, or resample it to NIfTI."
        )
    normal = affines[0, :3, 2] / np.linalg.norm(affines[0, :3, 2])
    return normal * np.copysign(gaps.mean(), normal @ steps[0])


def _read_pixels(reader: sitk.ImageFileReader, first: Dataset) -> np.ndarray:
    """Return ``(frames, rows, columns[, 3])``. ``first`` is the metadata of the series' first file."""
    path = Path(reader.GetFileName())
    with wrap_read_errors(path):
        syntax, bits = first.file_meta.get("TransferSyntaxUID"), first.get("BitsAllocated", 8)
        # GDCM misorders the bytes of these two layouts, without an error.
        if (syntax == RLELossless and bits > 8 and first.get("SamplesPerPixel") == 3) or (
            syntax == ExplicitVRBigEndian and bits > 16
        ):
            return _read_pixels_with_pydicom(path, reader.GetSize()[::-1])
        pixels = sitk.GetArrayFromImage(reader.Execute())
        if first.get("ModalityLUTSequence") and "RescaleSlope" not in first and pixels.ndim == 3:
            return _apply_modality_lut(pixels, pydicom.dcmread(path, stop_before_pixels=True, force=True))
        return _rescale_frames(pixels, first)


def _read_pixels_with_pydicom(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    dataset = pydicom.dcmread(path, force=True)
    if (color_space := dataset.PhotometricInterpretation) not in ("RGB", "MONOCHROME2"):
        raise UnreadableFileError(
            f"its color space is {color_space} in {dataset.BitsAllocated} bits; expected RGB or MONOCHROME2 for its "
            "transfer syntax. Convert it to uncompressed little-endian DICOM."
        )
    pixels = dataset.pixel_array.reshape(*shape, -1)
    slope, intercept = _get_rescaling(dataset)
    return pixels if (slope, intercept) == (1, 0) else pixels * slope + intercept


def _get_rescaling(item: Dataset) -> tuple[float, float]:
    return float(item.get("RescaleSlope") or 1), float(item.get("RescaleIntercept") or 0)


def _apply_modality_lut(pixels: np.ndarray, dataset: Dataset) -> np.ndarray:
    """GDCM ignores the lookup table that can replace the slope and intercept, but has inverted MONOCHROME1."""
    apply_lut = (pydicom.pixels if hasattr(pydicom, "pixels") else pydicom.pixel_data_handlers).apply_modality_lut
    if dataset.PhotometricInterpretation != "MONOCHROME1":
        return apply_lut(pixels, dataset)
    stored = ~pixels if dataset.PixelRepresentation else 2**dataset.BitsStored - 1 - pixels
    return 2 ** dataset.ModalityLUTSequence[0].LUTDescriptor[2] - 1 - apply_lut(stored, dataset)


def _rescale_frames(pixels: np.ndarray, dataset: Dataset) -> np.ndarray:
    """GDCM applies the first frame's slope and intercept to all frames of an enhanced object."""
    rescalings = [_get_rescaling(item) for item in list_frame_items(dataset, "PixelValueTransformationSequence")]
    if len(set(rescalings)) < 2:
        return pixels
    slopes, intercepts = np.array(rescalings, np.float32).T[..., None, None]
    return np.rint((pixels - intercepts[0]) / slopes[0]).astype(np.float32) * slopes + intercepts
