"""Rendering of report.html from its template."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from ..case import CaseScore
from ..tables import format_distance
from .graphics import plot_dice_histogram, plot_training_curves, render_overlay, select_examples

_TEMPLATE_DIR = Path(__file__).parent / "templates"
_METRIC_LABELS = {
    "dice": "Dice",
    "jaccard": "Jaccard",
    "miou": "mIoU, with background",
    "mae": "MAE",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "hd95": "HD95",
    "hd95_mm": "HD95, cases in mm",
    "hd95_px": "HD95, cases in px",
    "surface_dice": "Surface Dice",
    "surface_dice_mm": "Surface Dice, cases in mm",
    "surface_dice_px": "Surface Dice, cases in px",
    "soft_mae": "MAE of the probabilities",
    "mdice": "mDice, threshold-averaged",
    "mjaccard": "Jaccard, threshold-averaged",
}
_COLUMN_LABELS = {
    "case": "Case",
    "subset": "Subset",
    **{name: _METRIC_LABELS[name] for name in ("dice", "jaccard", "sensitivity", "precision", "hd95")},
    "distance_unit": "Unit",
    "surface_dice": _METRIC_LABELS["surface_dice"],
    "uncertainty": "Uncertainty",
    "trained_on": "Trained on",
}


def render_report(
    title: str,
    metrics: Mapping[str, Any],
    scores: Sequence[CaseScore],
    rows: Sequence[Mapping[str, Any]],
    curves: Sequence[Mapping[str, Any]],
) -> str:
    """Render the report, with its styles, script and images inline.

    Args:
        title: the page's heading.
        metrics: the content of metrics.json.
        scores: the case scores.
        rows: the rows of cases.csv.
        curves: the training records to plot; may be empty.

    Returns:
        An HTML document.
    """
    columns = _COLUMN_LABELS | {f"{name}/dice": f"Dice, {name}" for name in metrics["regions"]}
    columns["warnings"] = "Warnings"
    columns = {
        key: label for key, label in columns.items() if any(_format_cell(row.get(key)) is not None for row in rows)
    }
    held_out = [score for score in scores if not score.trained_on]
    summarized = held_out or scores
    script = (_TEMPLATE_DIR / "table.js").read_text(encoding="utf-8")
    return _load_template().render(
        title=title,
        metrics=metrics,
        summary=metrics if held_out else metrics["training"],
        has_held_out=bool(held_out),
        metric_labels=_METRIC_LABELS,
        histogram=plot_dice_histogram([score.dice for score in summarized if score.has_foreground]),
        curves=plot_training_curves(curves),
        gallery={
            name: [(case, render_overlay(case)) for case in cases]
            for name, cases in select_examples(summarized).items()
        },
        columns=columns,
        rows=[[_format_cell(row.get(key)) for key in columns] for row in rows],
        script=script,
        script_hash=hashlib.sha256(script.encode()).digest(),
    )


def _format_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else None
    return round(value, 6) if isinstance(value, float) else value


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIR),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.globals["format_distance"] = format_distance
    return environment.get_template("report.html.jinja")
