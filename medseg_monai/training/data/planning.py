"""Deriving the preprocessing plan from the training cases."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ...data.formats import Geometry, Header, SlicePlane, read_header, read_image, reslice_geometry
from ...errors import InputError
from ...model import ModelInfo
from ...preprocessing import PreprocessingPlan
from ...preprocessing.intensity import (
    MAX_TAIL_FRACTION,
    IntensityFingerprint,
    has_negative_hounsfield_values,
    measure_intensity,
)
from ...preprocessing.symmetry import compute_class_centroids, find_fixed_axes
from ...threads import capture_input_error, read_ahead
from ...transforms import LoadScand, ResizeScand
from ...transforms.scale import is_ct_window, scale_image

# Pixels are read from this many cases, evenly spaced over the training set. Headers are read from all.
MAX_IMAGES, MAX_VOLUMES = 100, 12
_MAX_EXTENT_RATIO = 1.25  # An image up to this many times the median extent fits the network without tiling.


def plan_preprocessing(
    model: ModelInfo,
    cases: Sequence[Mapping[str, Any]],
    *,
    spacing: Literal["auto"] | list[float] | None = "auto",
    slice_plane: Literal["auto"] | SlicePlane = "auto",
    fixed_axes: str | Sequence[int] = "auto",
    padding: str = "zeros",
) -> PreprocessingPlan | None:
    """Fit the preprocessing to the training set. Unreadable cases are skipped, since the trainer lists them.

    Args:
        model: the other settings of the model.
        cases: the labeled training cases, without validation and test cases.
        spacing, slice_plane, fixed_axes: the plan's values, or ``"auto"`` to derive them.
        padding: that of the augmentation, which inference repeats.

    Returns:
        The plan, or None if no case can be read.
    """
    results = read_ahead(lambda case: read_header(case["image"]), cases)
    readable = [(case, header) for case, header in results if isinstance(header, Header)]
    if not readable:
        return None
    cases, headers = zip(*readable, strict=True)
    geometries = [header.geometry for header in headers]
    plane = _choose_slice_plane(geometries) if slice_plane == "auto" else slice_plane
    geometries = [reslice_geometry(geometry, plane) if plane else geometry for geometry in geometries]
    plan = PreprocessingPlan(
        size=model.size,
        tiled=model.tiled,
        median_shape=np.median([geometry.shape[-2:] for geometry in geometries], axis=0).round().tolist(),
        spacing=_choose_spacing(geometries, model) if spacing == "auto" else spacing,
        slice_plane=plane,
        padding=padding,
        has_negative_values=is_ct_window(model.intensity),
    )
    count = min(len(cases), MAX_VOLUMES if geometries[0].is_volume else MAX_IMAGES)
    sample = [cases[index] for index in np.linspace(0, len(cases) - 1, count).round().astype(int)]
    is_color = model.in_channels == 3 and all(header.is_color or header.channels == 1 for header in headers)
    # Three channels of more than 8 bits are more likely stains with ranges of their own than a photograph's colors.
    is_color = is_color and _is_8_bit(sample[0])
    measured = _measure_cases(model, plan, sample, is_color)
    return plan.model_copy(update=measured | ({} if fixed_axes == "auto" else {"fixed_axes": list(fixed_axes)}))


def _is_8_bit(case: Mapping[str, Any]) -> bool:
    scan = capture_input_error(read_image, case["image"])
    return isinstance(scan, InputError) or scan.pixels.dtype == np.uint8


def _choose_slice_plane(geometries: list[Geometry]) -> SlicePlane | None:
    planes = Counter(geometry.slice_plane for geometry in geometries if geometry.slice_plane)
    return planes.most_common(1)[0][0] if planes else None


def _choose_spacing(geometries: list[Geometry], model: ModelInfo) -> list[float] | None:
    """Return the median spacing for tiles, and otherwise the square pixels at which the images fit ``image_size``."""
    spacings = np.array([geometry.in_plane_spacing for geometry in geometries if geometry.in_plane_spacing])
    if 2 * len(spacings) <= len(geometries):
        return None
    if model.tiled:
        spacing = np.median(spacings, axis=0)
    else:
        extents = spacings * [geometry.shape[-2:] for geometry in geometries if geometry.in_plane_spacing]
        extent = np.minimum(extents.max(axis=0), _MAX_EXTENT_RATIO * np.median(extents, axis=0))
        spacing = np.full(2, (extent / model.size).max())
    return [float(f"{value:.6g}") for value in spacing]


def _measure_cases(model: ModelInfo, plan: PreprocessingPlan, cases: list[Any], is_color: bool) -> dict[str, Any]:
    """Return the fields of the plan that need pixels."""
    load = LoadScand(channels=model.in_channels, plan=plan, mask_coding=model.mask_coding, classes=model.classes)
    resize, class_count = ResizeScand(["image", "label"], size=None), len(model.classes)

    def measure_case(case: Any, tail_fraction: float) -> dict[str, Any]:
        loaded = resize(load(case))
        image, mask = loaded["image"], loaded["label"][0].numpy()
        measured = image if model.intensity == "robust" else scale_image(image, model.intensity)
        return {
            "statistics": measure_intensity(measured.numpy(), is_color=is_color, tail_fraction=tail_fraction),
            "foreground_fraction": np.mean((mask > 0) & (mask < class_count)),
            "centroids": compute_class_centroids(mask, class_count),
            "has_negative_values": plan.has_negative_values and has_negative_hounsfield_values(image.numpy()),
        }

    def measure_all(tail_fraction: float) -> list[dict[str, Any]]:
        results = read_ahead(lambda case: measure_case(case, tail_fraction), [c for c in cases if "label" in c])
        readable = [result for _, result in results if not isinstance(result, InputError)]
        # Blank images must not widen the limits that keep them from being stretched.
        return [result for result in readable if result["foreground_fraction"]]

    if not (results := measure_all(MAX_TAIL_FRACTION)):
        return {}
    # The quantiles must fall within the objects, however small these are.
    small_fraction = np.percentile([result["foreground_fraction"] for result in results], 10)
    tail_fraction = min(MAX_TAIL_FRACTION, float(f"{small_fraction / 4:.1g}"))
    if tail_fraction < MAX_TAIL_FRACTION and model.intensity == "robust":
        results = measure_all(tail_fraction)
    else:
        tail_fraction = MAX_TAIL_FRACTION
    statistics = [result["statistics"] for result in results]
    return {
        "fingerprint": IntensityFingerprint.from_statistics(statistics, is_color=is_color, tail_fraction=tail_fraction),
        "fixed_axes": find_fixed_axes([result["centroids"] for result in results]),
        "has_negative_values": 2 * sum(result["has_negative_values"] for result in results) > len(results),
    }
