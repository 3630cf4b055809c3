"""Distances in the patient, from the attributes that each kind of DICOM object states them in (PS3.3)."""

from typing import Any

import numpy as np
from pydicom import Dataset

_CENTIMETERS = 3  # the code of PhysicalUnitsXDirection and PhysicalUnitsYDirection
_SPATIAL_2D = 1  # the RegionSpatialFormat of a tissue or flow image, as opposed to M-mode, spectra and waveforms
_TIME_ATTRIBUTES = ("FrameTime", "FrameTimeVector", "CineRate")


def list_frame_items(dataset: Dataset, sequence_name: str) -> list[Dataset]:
    """Return an enhanced object's items of one functional group: the shared one, else one for each frame."""
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        if items := [group[sequence_name][0] for group in dataset.get(name) or () if group.get(sequence_name)]:
            return items
    return []


def read_pixel_spacing(dataset: Dataset) -> tuple[float, float] | None:
    """Return the millimeters between rows and between columns, or None if they are unknown or not uniform.

    The first attribute that is present decides: an enhanced object's pixel measures; ultrasound regions; PixelSpacing;
    ImagerPixelSpacing, divided by the magnification where that is stated; ImagePlanePixelSpacing of a portal image;
    NominalScannedPixelSpacing.
    """
    if measures := [item for item in list_frame_items(dataset, "PixelMeasuresSequence") if item.get("PixelSpacing")]:
        return _find_common_spacing([item.PixelSpacing for item in measures])
    if regions := dataset.get("SequenceOfUltrasoundRegions"):
        return _read_region_spacing(regions)
    properties = list_frame_items(dataset, "FramePixelDataPropertiesSequence") or [dataset]
    detector_spacing = _find_common_spacing([item.get("ImagerPixelSpacing") for item in properties])
    spacing = _find_common_spacing([dataset.get("PixelSpacing")])
    # A PixelSpacing that only repeats the detector's is not calibrated (section 10.7.1.1).
    if spacing and (spacing != detector_spacing or dataset.get("PixelSpacingCalibrationType")):
        return spacing
    if detector_spacing:
        return _find_common_spacing([np.divide(detector_spacing, _read_magnification(dataset))])
    if spacing := _find_common_spacing([dataset.get("ImagePlanePixelSpacing")]):
        magnification = _divide_attributes(dataset, "RTImageSID", "RadiationMachineSAD")
        return _find_common_spacing([np.divide(spacing, magnification or 1)])
    return _find_common_spacing([dataset.get("NominalScannedPixelSpacing")])


def read_frame_distance(dataset: Dataset) -> float | None:
    """Return the millimeters between the frames of a file, or None unless they are evenly spaced slices."""
    for sequence_name, attribute in (
        ("PlanePositionSequence", "ImagePositionPatient"),
        ("PlanePositionVolumeSequence", "ImagePositionVolume"),
    ):
        positions = [item.get(attribute) for item in list_frame_items(dataset, sequence_name)]
        if positions and all(positions):
            return _compute_even_distance(np.array(positions, float))
    if len(offsets := _parse_numbers(dataset.get("GridFrameOffsetVector"))):
        return _compute_even_distance(offsets[:, None])
    # Nuclear medicine also stores time slots and projection angles as frames.
    is_tomogram = dataset.get("Modality") != "NM" or "RECON TOMO" in (dataset.get("ImageType") or ())
    if not is_tomogram or any(name in dataset for name in _TIME_ATTRIBUTES):
        return None
    measures = (list_frame_items(dataset, "PixelMeasuresSequence") or [dataset])[0]
    return float(np.abs(_parse_numbers(measures.get("SpacingBetweenSlices"))).max(initial=0)) or None


def _parse_numbers(value: Any) -> np.ndarray:
    """Return a flat float array, which is empty for an absent or malformed value."""
    try:
        numbers = np.array(value, float).ravel()
    except (TypeError, ValueError):
        return np.empty(0)
    return numbers if np.isfinite(numbers).all() else np.empty(0)


def _find_common_spacing(values: list[Any]) -> tuple[float, float] | None:
    spacings = [_parse_numbers(value) for value in values]
    if not spacings or any(len(spacing) != 2 or spacing.min() <= 0 for spacing in spacings):
        return None
    return (float(spacings[0][0]), float(spacings[0][1])) if np.allclose(spacings, spacings[0], rtol=1e-2) else None


def _read_region_spacing(regions: list[Dataset]) -> tuple[float, float] | None:
    """Regions such as an ECG trace or a Doppler spectrum have an axis in seconds, and do not calibrate the image."""
    deltas = [
        _parse_numbers([region.get("PhysicalDeltaY"), region.get("PhysicalDeltaX")])
        for region in regions
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETERS
        and region.get("RegionSpatialFormat", _SPATIAL_2D) == _SPATIAL_2D
    ]
    return _find_common_spacing([10 * np.abs(delta) for delta in deltas])


def _read_magnification(dataset: Dataset) -> float:
    """Return the ratio of a size at the detector to that in the patient, or 1 if it is unstated."""
    factor = _parse_numbers(dataset.get("EstimatedRadiographicMagnificationFactor")).max(initial=0)
    return max(1.0, float(factor) or _divide_attributes(dataset, "DistanceSourceToDetector", "DistanceSourceToPatient"))


def _divide_attributes(dataset: Dataset, numerator: str, denominator: str) -> float:
    """Return the ratio of two positive attributes, or 0 if either is missing."""
    top, bottom = (_parse_numbers(dataset.get(name)).max(initial=0) for name in (numerator, denominator))
    return float(top / bottom) if bottom else 0.0


def _compute_even_distance(positions: np.ndarray) -> float | None:
    """Time points repeat a position, and several stacks jump between positions."""
    steps = np.diff(positions, axis=0)
    if not len(steps):
        return None
    distance = float(np.linalg.norm(steps.mean(axis=0)))
    return distance if np.linalg.norm(steps - steps.mean(axis=0), axis=1).max() < 0.1 * distance else None
