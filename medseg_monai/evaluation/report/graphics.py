"""The report's graphics: charts as SVG, and overlays of example cases as JPEG."""

import io
import logging
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ...data.formats import read_image, reslice_geometry
from ...data.formats.geometry import convert_to_volume_geometry
from ...data.overlay import draw_overlay
from ...errors import InputError
from ..case import THUMBNAIL_SIZE, CaseScore

if TYPE_CHECKING:
    from matplotlib.axes import Axes

logger = logging.getLogger(__name__)

_CHART_COLOR = "#2563a8"
_X_AXIS_KEYS = ("step", "minutes", "epoch", "progress")  # in order of preference
_EXAMPLES_PER_ROW = 4


def plot_dice_histogram(dice_values: Sequence[float]) -> bytes:
    """Plot the distribution of Dice.

    Args:
        dice_values: the Dice of each case, from 0 to 1.

    Returns:
        An SVG document.
    """
    axes = _create_axes(9, "Dice", "cases")
    axes.hist(dice_values, bins=50, range=(0, 1), color=_CHART_COLOR, rwidth=0.9)
    axes.set_xlim(0, 1)
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return _encode_svg(axes)


def plot_training_curves(records: Sequence[Mapping[str, Any]]) -> dict[str, bytes]:
    """Plot each recorded quantity against the step, or against the elapsed time if no step was recorded.

    Args:
        records: training records, such as ``{"step": 120, "loss": 0.3}``. Only finite numbers are plotted.

    Returns:
        An SVG document for each quantity, by name.
    """
    finite_records = [
        {name: value for name, value in record.items() if isinstance(value, numbers.Real) and math.isfinite(value)}
        for record in records
    ]
    names = dict.fromkeys(name for record in finite_records for name in record)
    x_key = next((name for name in _X_AXIS_KEYS if name in names), "record")
    charts = {}
    for name in names:
        points = [
            (record.get(x_key, index), record[name])
            for index, record in enumerate(finite_records)
            if name in record and (x_key in record or x_key not in names)
        ]
        if points and name not in _X_AXIS_KEYS:
            axes = _create_axes(4.4, x_key, "")
            axes.plot(*zip(*points, strict=True), color=_CHART_COLOR, marker="." if len(points) < 50 else None)
            charts[name] = _encode_svg(axes)
    return charts


def select_examples(scores: Sequence[CaseScore]) -> dict[str, list[CaseScore]]:
    """Select the worst, typical and best cases by Dice.

    Args:
        scores: the candidates. Cases whose masks are both empty are skipped.

    Returns:
        Up to four cases for each row heading, without repetition. Fewer than three cases form one row, "All".
    """
    candidates = [score for score in scores if score.has_foreground]
    ranked = sorted(candidates, key=lambda score: score.dice)
    count = min(_EXAMPLES_PER_ROW, len(ranked) // 3)
    if not count:
        return {"All": ranked} if ranked else {}
    middle = (len(ranked) - count) // 2
    return {"Worst": ranked[:count], "Typical": ranked[middle : middle + count], "Best": ranked[::-1][:count]}


def render_overlay(score: CaseScore) -> bytes:
    """Draw the target and predicted boundaries on a case's image, or on black if the image is unavailable.

    Args:
        score: the case. With several regions, the target and the prediction are drawn side by side.

    Returns:
        A JPEG image.
    """
    target, prediction = score.thumbnail.decompress_masks()
    pixels = np.zeros((1, *target.shape), np.uint8)
    if score.image is not None:
        try:
            pixels = _read_thumbnail_slice(score)
        except InputError as error:  # the metrics are still valid, so the report is written
            logger.warning("The report shows %s without its image. %s", score.id, error)
    if len(score.regions) == 1:
        overlay = draw_overlay(pixels, target, prediction, size=THUMBNAIL_SIZE)
    else:  # two boundaries per class are illegible in one image
        panels = [np.asarray(draw_overlay(pixels, mask, size=THUMBNAIL_SIZE)) for mask in (target, prediction)]
        overlay = Image.fromarray(np.hstack(panels))
    buffer = io.BytesIO()
    overlay.save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()


def _read_thumbnail_slice(score: CaseScore) -> np.ndarray:
    """Read the ``(C, H, W)`` pixels under the thumbnail. A 2D file may have been scored as a volume of depth 1."""
    scan = read_image(score.image, channels=score.image_channels, min_size=(THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    pixels = scan.pixels
    if score.thumbnail.slice_index is not None and scan.geometry.affine is not None:
        geometry = convert_to_volume_geometry(scan.geometry)
        geometry = reslice_geometry(geometry, score.slice_plane) if score.slice_plane else geometry
        pixels = geometry.from_native(scan.geometry.to_native(pixels).reshape(-1, *geometry.native_shape))
    return pixels[:, score.thumbnail.slice_index] if pixels.ndim == 4 else pixels


def _create_axes(width: float, x_label: str, y_label: str) -> "Axes":
    from matplotlib.figure import Figure  # slow to import, and validation during training needs no chart

    figure = Figure(figsize=(width, 2.5))
    figure.subplots_adjust(left=0.7 / width, right=1 - 0.2 / width, bottom=0.2, top=0.92)
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _encode_svg(axes: "Axes") -> bytes:
    buffer = io.BytesIO()
    axes.figure.canvas.print_figure(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
