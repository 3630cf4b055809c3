"""The output files of an evaluation, and its terminal summary."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..storage import write_bytes, write_json
from .case import CaseScore
from .outputs import EVALUATION_FILENAMES, validate_output_dir
from .overlap import clear_undefined_metrics
from .report import render_report
from .summary import summarize_scores
from .tables import format_distance, write_csv


def write_results(
    scores: Iterable[CaseScore],
    output_dir: Path | str,
    *,
    title: str,
    curves: Sequence[Mapping[str, Any]] | None = None,
    notes: Sequence[str] = (),
    origin: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write metrics.json, cases.csv and report.html.

    Args:
        scores: the results of `score_case`. Cases whose pixels are all ignored are excluded, with a note.
        output_dir: the directory to write to; it is created if necessary.
        title: the report's heading.
        curves: training records, such as ``{"step": 120, "loss": 0.3, "val_dice": 0.8}``. Any key may be missing.
        notes: warnings for the top of the report. Cases that were trained on or have ``warnings`` add one.
        origin: additional keys for metrics.json, which identify what was scored.

    Returns:
        The content of metrics.json.

    Raises:
        InputError: if there is no case to score, or `validate_output_dir` rejects ``output_dir``.
    """
    validate_output_dir(output_dir, EVALUATION_FILENAMES)
    all_scores = sorted(scores, key=lambda score: (score.subset or "", score.id))
    cases = [score for score in all_scores if score.pixel_count]
    if not cases:
        raise InputError("There is no case to score; expected at least one mask with pixels that are not ignored.")
    metrics: dict[str, Any] = summarize_scores(cases) | {**(origin or {}), "notes": list(notes)}
    if ignored_count := len(all_scores) - len(cases):
        metrics["notes"].append(f"Excluded {ignored_count} of {len(all_scores)} cases, whose pixels are all ignored.")
    if training := metrics["training"]:
        metrics["notes"].append(
            f"The model was trained or validated on {training['cases']} of these {len(cases)} cases, or on copies or "
            "other images of their patients. They are left out of the main metrics. Their training Dice, which "
            f"overstates the accuracy on new images, is {_format_dice(training)}."
        )
    if flagged := [case for case in cases if case.warnings]:
        metrics["notes"].append(
            f"{len(flagged)} of {len(cases)} images differ from the training data; see the warnings in cases.csv. "
            f"The first is {flagged[0].id}: {flagged[0].warnings[0].rstrip('.')}."
        )
    rows = [_build_case_row(case) for case in cases]
    html = render_report(title, metrics, cases, rows, curves or ())
    output_dir = Path(output_dir).expanduser()
    write_csv(output_dir / "cases.csv", rows)
    write_bytes(output_dir / "report.html", html.encode(errors="backslashreplace"))
    write_json(output_dir / "metrics.json", metrics)  # last, because its presence marks a finished evaluation
    return metrics


def summary_text(metrics: Mapping[str, Any]) -> str:
    """Format the main metrics for a terminal.

    Args:
        metrics: the content of metrics.json, as `write_results` returns it.

    Returns:
        A few lines of text, without a trailing newline.
    """
    if metrics["trained_on"] == metrics["cases"]:
        lines = ["No held-out case was scored, so the accuracy on new images is unknown."]
    elif metrics["dice"] is None:
        lines = [f"Dice is undefined: all {metrics['cases'] - metrics['trained_on']} cases are correctly empty."]
    else:
        lines = _format_main_metrics(metrics)
    return "\n".join([*lines, *(f"Note: {note}" for note in metrics["notes"])])


def _format_main_metrics(metrics: Mapping[str, Any]) -> list[str]:
    interval, case_count = metrics["intervals"].get("dice"), metrics["dice_cases"]
    empty_count = metrics["cases"] - metrics["trained_on"] - case_count
    lines = [
        f"Dice {metrics['dice']:.4f}, the mean of {case_count} case{'s' * (case_count != 1)}"
        + (f" (95% interval {interval[0]:.4f} to {interval[1]:.4f})" if interval else "")
        + (f", without {empty_count} correctly empty" if empty_count else "")
    ]
    secondary = [f"Jaccard {metrics['jaccard']:.4f}", f"pixel-pooled Dice {metrics['pooled']['dice']:.4f}"]
    if metrics.get("mdice") is not None:
        secondary.append(f"threshold-averaged mDice {metrics['mdice']:.4f}")
    if "hd95" in metrics:
        secondary.append(f"HD95 {format_distance(metrics['hd95'])} {metrics['distance_unit']}")
    lines += [", ".join(secondary), f"Misses {metrics['misses']}, false alarms {metrics['false_alarms']}"]
    for groups in (metrics["regions"], metrics["subsets"]):
        if len(groups) > 1:
            lines.append("Dice of " + ", ".join(f"{name} {_format_dice(group)}" for name, group in groups.items()))
    return lines


def _format_dice(group: Mapping[str, Any]) -> str:
    return "undefined" if group["dice"] is None else f"{group['dice']:.4f}"


def _build_case_row(case: CaseScore) -> dict[str, Any]:
    row: dict[str, Any] = {"case": case.id, "subset": case.subset, **case.metrics}
    row |= {"distance_unit": case.distance_unit, "trained_on": case.trained_on, "uncertainty": case.uncertainty}
    for name, region in case.regions.items():
        if len(case.regions) == 1:
            row |= region.counts._asdict()
        else:
            metrics = clear_undefined_metrics(region.metrics, region.counts.is_present)
            row |= {f"{name}/{key}": value for key, value in (metrics | region.counts._asdict()).items()}
    return row | {"warnings": " | ".join(case.warnings) or None}
