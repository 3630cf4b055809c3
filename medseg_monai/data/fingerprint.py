"""The dataset fingerprint: the properties of a dataset, and the preprocessing that they imply."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, compress
from pathlib import Path

import numpy as np
from scipy import ndimage

from .case import Case, raise_problems
from .checks import infer_channel_count, inspect_headers
from .datasets import DATASETS
from .discovery.datalist import Datalist, find_datalist
from .discovery.grouping import describe_groups
from .discovery.listing import list_directory, resolve_existing_path
from .discovery.tables import is_csv_file
from .formats import Header, read_image, read_mask
from .labels import IGNORE_INDEX, LabelSchema, detect_label_schema
from .readers import detect_reader, discover_cases

_DEFAULT_IMAGE_SIZE, _IMAGE_SIZE_MULTIPLE = 256, 32
_MAX_SQUARE_ASPECT_RATIO = 2
_SAMPLE_SIZE = 12
_TILING_OBJECT_COUNT = 10
_MIN_THICKNESS, _MIN_THICKNESS_IN_LARGE_IMAGE = 8, 24  # in pixels, after resizing
_LARGE_IMAGE_SIDE = 2048
_AIR_HOUNSFIELD, _PADDING_HOUNSFIELD = -900, -1500
_MIN_AIR_FRACTION = 1e-3
_CT_WINDOWS = {"soft-tissue": [-200, 300], "lung": [-1000, 400], "wide": [-1000, 2000]}


@dataclass
class Fingerprint:
    """The result of ``compute_fingerprint``.

    Attributes:
        reader: "folder", or a key of ``DATASETS``.
        in_channels: The number of input channels.
        label_schema: The meaning of the mask values.
        image_size: The network's input size in pixels: a side, or ``[height, width]`` for elongated images.
        tiled: Whether that input is a full-resolution crop, as opposed to the resized image.
        intensity: "robust", "zscore", or a fixed window ``[low, high]``.
        is_volume: Whether the cases are volumes.
        labeled: The number of cases with a mask.
        unlabeled: The number of cases without a mask, outside predefined validation and test splits.
        has_test_split: Whether a predefined test split has masks.
        reasons: One sentence per decision, for display only.
        has_spacing: Whether most images have a spacing.
        training_cases: The labeled cases outside a predefined test split.
    """

    reader: str
    in_channels: int
    label_schema: LabelSchema
    image_size: int | list[int]
    tiled: bool
    intensity: str | list[int]
    is_volume: bool
    labeled: int
    unlabeled: int
    has_test_split: bool
    reasons: list[str]
    has_spacing: bool = False
    training_cases: list[Case] = field(default_factory=list)


def compute_fingerprint(dataset_dir: str | Path, *, mask_values: str | None = None) -> Fingerprint:
    """Compute the fingerprint of a dataset from all of its headers and a sample of its cases.

    Args:
        dataset_dir: A directory, a CSV listing or a dataset.json.
        mask_values: See ``resolve_label_schema``.

    Returns:
        The fingerprint.

    Raises:
        InputError: Files are unpaired or unusable, or the mask values are ambiguous.
    """
    reader = detect_reader(dataset_dir)
    discovery = discover_cases(dataset_dir, reader)
    cases = discovery.cases
    optional_headers, header_problems = inspect_headers(cases, None)
    raise_problems([*discovery.problems, *chain(*header_problems)], "Correct or remove these files.")
    headers = [header for header in optional_headers if header]
    labeled_cases = [case for case in cases if "label" in case]
    unlabeled_count = sum("label" not in case and case.get("split") not in ("val", "test") for case in cases)
    is_volume, channels = headers[0].geometry.is_volume, infer_channel_count(headers)

    schema = resolve_label_schema(dataset_dir, reader, labeled_cases, mask_values)
    training_cases = [case for case in labeled_cases or cases if case.get("split") != "test"] or cases
    sample = training_cases[:: math.ceil(len(training_cases) / _SAMPLE_SIZE)]
    foregrounds = [_read_foreground(case, schema) for case in sample if "label" in case]
    image_size, tiled, size_reason = _choose_image_size(headers, foregrounds)
    datalist = _load_datalist(dataset_dir)
    modalities = datalist.modalities if datalist else []
    is_scan = is_volume and headers[0].geometry.affine is not None
    intensity, intensity_reason = _choose_intensity(sample, foregrounds, is_scan, channels, modalities)

    noun = "volumes" if is_volume else "images"
    reasons = [f"The directory has the layout of {DATASETS[reader].title}."] if reader in DATASETS else []
    reasons += [
        f"Found {len(labeled_cases)} labeled and {unlabeled_count} unlabeled {noun}.",
        f"The {noun} are read with {channels} channel{'s' * (channels > 1)}{', slice by slice' * is_volume}.",
        schema.describe() if labeled_cases else "There are no masks, so one foreground class is assumed.",
        size_reason,
        intensity_reason,
    ]
    reasons.append(describe_groups(cases))
    return Fingerprint(
        reader=reader,
        in_channels=channels,
        label_schema=schema,
        image_size=image_size,
        tiled=tiled,
        intensity=intensity,
        is_volume=is_volume,
        labeled=len(labeled_cases),
        unlabeled=unlabeled_count,
        has_test_split=any(case.get("split") == "test" for case in labeled_cases),
        reasons=reasons,
        has_spacing=2 * sum(bool(header.geometry.in_plane_spacing) for header in headers) > len(headers),
        training_cases=[case for case in training_cases if "label" in case],
    )


def resolve_label_schema(
    path: str | Path, reader: str, labeled_cases: Sequence[Case], mask_values: str | None = None
) -> LabelSchema:
    """Resolve the label schema from ``mask_values``, else the public dataset, else dataset.json, else the masks.

    Args:
        path: The dataset's directory, CSV listing or dataset.json.
        reader: "folder", or a key of ``DATASETS``.
        labeled_cases: Cases that have a ``label``.
        mask_values: "binary", "instances" or "classes", or None to detect it.

    Returns:
        The schema.

    Raises:
        InputError: A mask is unreadable, or the mask values are ambiguous.
    """
    if mask_values is None and reader in DATASETS:
        return DATASETS[reader].label_schema.select_edition([(case["image"], case["label"]) for case in labeled_cases])
    datalist = _load_datalist(path)
    return detect_label_schema(
        [case["label"] for case in labeled_cases],
        mask_values=mask_values,
        declared_names=datalist.class_names if datalist else None,
    )


def _load_datalist(path: str | Path) -> Datalist | None:
    path = resolve_existing_path(path)
    return None if is_csv_file(path) else find_datalist(list_directory(path if path.is_dir() else path.parent))


def _read_foreground(case: Case, schema: LabelSchema) -> np.ndarray:
    mask = read_mask(case["label"], schema, image=case["image"])
    return (mask > 0) & (mask != IGNORE_INDEX)


def _choose_image_size(headers: list[Header], foregrounds: list[np.ndarray]) -> tuple[int | list[int], bool, str]:
    """Return ``image_size``, ``tiled`` and the reason."""
    sides = [max(header.geometry.shape[-2:]) for header in headers]
    median_side = int(np.median(sides))
    size = min(_DEFAULT_IMAGE_SIZE, _IMAGE_SIZE_MULTIPLE * math.ceil(median_side / _IMAGE_SIZE_MULTIPLE))
    extents = [np.multiply(header.geometry.shape[-2:], header.geometry.in_plane_spacing or 1) for header in headers]
    aspect_ratio = float(np.median([height / width for height, width in extents]))
    height = width = size
    if not 1 / _MAX_SQUARE_ASPECT_RATIO <= aspect_ratio <= _MAX_SQUARE_ASPECT_RATIO:
        # At most the area of the default square, in the images' own proportions.
        long_side = min(median_side, _DEFAULT_IMAGE_SIZE * max(aspect_ratio, 1 / aspect_ratio) ** 0.5)
        lengths = long_side * np.minimum([aspect_ratio, 1 / aspect_ratio], 1)
        height, width = (_IMAGE_SIZE_MULTIPLE * max(round(side / _IMAGE_SIZE_MULTIPLE), 1) for side in lengths.tolist())
    masks = [mask for mask in foregrounds if mask.ndim == 2 and mask.any()]
    if masks and np.percentile(sides, 90) > 1.25 * max(height, width):
        object_count = np.median([_count_objects(mask) for mask in masks])
        thickness = np.median([_estimate_thickness(mask) * max(height, width) / max(mask.shape) for mask in masks])
        min_thickness = _MIN_THICKNESS_IN_LARGE_IMAGE if median_side > _LARGE_IMAGE_SIDE else _MIN_THICKNESS
        if object_count >= _TILING_OBJECT_COUNT or thickness < min_thickness:
            reason = (
                f"The median mask has {object_count:.0f} object(s), {thickness:.0f} pixels thick if resized, "
                f"so training uses {size} x {size} crops at full resolution."
            )
            return size, True, reason
    reason = f"The median longer side is {median_side} pixels; the network's input is {height} x {width}."
    return height if height == width else [height, width], False, reason


def _count_objects(mask: np.ndarray) -> int:
    """Count connected components, excluding those below 1/20 of the area-weighted mean area."""
    areas = np.bincount(ndimage.label(mask)[0].ravel())[1:]
    return int((areas > np.average(areas, weights=areas) / 20).sum())


def _estimate_thickness(mask: np.ndarray) -> float:
    """Return 4 * area / perimeter: approximately a disk's diameter, and twice a vessel's width."""
    return 4 * mask.sum() / (mask & ~ndimage.binary_erosion(mask)).sum()


def _choose_intensity(
    sample: list[Case], foregrounds: list[np.ndarray], is_scan: bool, channels: int, modalities: list[str]
) -> tuple[str | list[int], str]:
    """Return ``intensity`` and the reason."""
    is_ct = [channels == 1 and _is_ct(case, modalities) for case in sample]
    if 2 * sum(is_ct) > len(sample):
        ct_cases = compress(zip(sample, foregrounds, strict=False), is_ct)
        values = [read_image(case["image"]).pixels[0][mask] for case, mask in ct_cases]
        name = "wide"
        if any(map(len, values)):
            low, high = np.percentile(np.concatenate(values), (2, 98))
            name = next((key for key, (start, end) in _CT_WINDOWS.items() if start <= low and high <= end), name)
        window = _CT_WINDOWS[name]
        return list(window), f"The intensities are CT Hounsfield units, so the {name} window {window} is used."
    # Where air is noise and not zero, the mean and the deviation would change with the field of view.
    scans = (read_image(case["image"]).pixels for case in sample[:3])
    if is_scan and np.median([np.count_nonzero(pixels) / pixels.size for pixels in scans]) < 0.5:
        return "zscore", "The background is zero, so each channel is z-score normalized over its non-zero voxels."
    return "robust", "Each image is scaled between its extreme quantiles, no further than the training images are."


def _is_ct(case: Case, modalities: list[str]) -> bool:
    modality = modalities[0].upper() if modalities else ""
    if modality.startswith(("MR", "T1", "T2", "FLAIR")):
        return False
    pixels = read_image(case["image"]).pixels
    # A CT without negative values has already been windowed or shifted. Single outliers and padding do not count.
    is_air = (pixels < (0 if modality == "CT" else _AIR_HOUNSFIELD)) & (pixels > _PADDING_HOUNSFIELD)
    return bool(is_air.mean() > _MIN_AIR_FRACTION)
