"""Aggregation of case scores into the content of metrics.json."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

import numpy as np

from .case import CaseScore, RegionScore
from .overlap import ConfusionCounts, clear_undefined_metrics, compute_overlap_metrics
from .surface import SURFACE_DICE_TOLERANCE, SURFACE_METRICS

FORMAT_VERSION = 2
_RESAMPLE_COUNT = 2000
_RESAMPLE_BATCH_SIZE = 100  # bounds the bootstrap's memory


def summarize_scores(scores: Sequence[CaseScore]) -> dict[str, Any]:
    """Aggregate case scores overall, by region and by subset.

    Cases that the model was trained on are summarized under ``training``, and enter no other metric.

    Args:
        scores: at least one case score, in any order.

    Returns:
        The JSON-serializable summary that docs/scores.md defines. An undefined statistic is None.
    """
    training_scores = [replace(score, trained_on=False) for score in scores if score.trained_on]
    summary = {
        "format_version": FORMAT_VERSION,
        **_summarize_with_subsets(scores),
        "surface_dice_tolerance": SURFACE_DICE_TOLERANCE,
        "training": _summarize_with_subsets(training_scores) if training_scores else None,
    }
    if scores_with_uncertainty := [score for score in scores if score.uncertainty is not None and not score.trained_on]:
        summary["uncertainty"] = _summarize_uncertainty(scores_with_uncertainty)
    return summary


def _summarize_with_subsets(scores: Sequence[CaseScore]) -> dict[str, Any]:
    subsets = {
        subset: _summarize_cases([score for score in scores if score.subset == subset])
        for subset in dict.fromkeys(score.subset for score in scores if score.subset)
    }
    return _summarize_cases(scores) | {"subsets": subsets}


def _summarize_cases(scores: Sequence[CaseScore]) -> dict[str, Any]:
    held_out = [score for score in scores if not score.trained_on]
    units = {score.distance_unit for score in scores}
    regions = {
        name: _summarize_region(name, [score for score in scores if name in score.regions])
        for name in dict.fromkeys(name for score in scores for name in score.regions)
    }
    dice_values = [score.dice for score in held_out if score.has_foreground]
    means = _average_metrics(scores, [clear_undefined_metrics(s.metrics, s.has_foreground) for s in scores])
    return {
        "cases": len(scores),
        **means,
        "dice_cases": len(dice_values),
        "dice_median": median(dice_values) if dice_values else None,
        "dice_where_present": _compute_dice_where_present([list(score.regions.values()) for score in held_out]),
        "pooled": _average_pooled_metrics(list(regions.values())),
        **{
            name: sum(region[name] for region in regions.values())
            for name in ("misses", "false_alarms", "correctly_empty")
        },
        "distance_unit": min(units) if len(units) == 1 else "mixed",
        "trained_on": len(scores) - len(held_out),
        "dice_not_trained_on": means["dice"],
        "regions": regions,
    }


def _summarize_region(name: str, scores: Sequence[CaseScore]) -> dict[str, Any]:
    regions = [score.regions[name] for score in scores]
    held_out = [score.regions[name] for score in scores if not score.trained_on]
    case_counts = [region.counts for region in held_out]
    total = ConfusionCounts(*map(sum, zip(ConfusionCounts(0, 0, 0, 0), *case_counts, strict=True)))
    pooled = clear_undefined_metrics(compute_overlap_metrics(total), total.is_present)
    return {
        "cases": len(scores),
        **_average_metrics(scores, [clear_undefined_metrics(r.metrics, r.counts.is_present) for r in regions]),
        "dice_cases": sum(counts.is_present for counts in case_counts),
        "dice_where_present": _compute_dice_where_present([[region] for region in held_out]),
        "pooled": pooled if held_out else dict.fromkeys(pooled),
        "misses": sum(counts.in_target and not counts.tp for counts in case_counts),
        "false_alarms": sum(counts.in_prediction and not counts.in_target for counts in case_counts),
        "correctly_empty": sum(not counts.is_present for counts in case_counts),
    }


def _average_pooled_metrics(regions: list[dict[str, Any]]) -> dict[str, float | None]:
    present = [region["pooled"] for region in regions if region["dice_cases"]] or [regions[0]["pooled"]]
    # With several regions, a case's mIoU, MAE and accuracy are not means over regions, so they are not comparable.
    names = [name for name in present[0] if len(regions) == 1 or name not in ("miou", "mae", "accuracy")]
    return {name: None if present[0][name] is None else fmean(pooled[name] for pooled in present) for name in names}


def _compute_dice_where_present(cases: Sequence[Sequence[RegionScore]]) -> float | None:
    dice_by_case = ([region.metrics["dice"] for region in regions if region.counts.in_target] for regions in cases)
    case_means = [fmean(dice_values) for dice_values in dice_by_case if dice_values]
    return fmean(case_means) if case_means else None


def _average_metrics(scores: Sequence[CaseScore], case_metrics: Sequence[Mapping[str, float | None]]) -> dict[str, Any]:
    """Average each metric over the held-out cases that define it, and add the confidence intervals."""
    has_mixed_units = len({score.distance_unit for score in scores}) > 1  # mm and pixels are averaged separately
    columns: dict[str, list[float]] = {}
    for score, metrics in zip(scores, case_metrics, strict=True):
        for name, value in metrics.items():
            key = f"{name}_{score.distance_unit}" if has_mixed_units and name in SURFACE_METRICS else name
            columns.setdefault(key, []).extend([] if value is None or score.trained_on else [value])
    intervals: dict[str, list[float]] = {}
    for case_count in sorted({len(values) for values in columns.values()} - {0, 1}):
        names = [name for name, values in columns.items() if len(values) == case_count]
        table = np.array([columns[name] for name in names])
        intervals |= dict(zip(names, _compute_confidence_intervals(table), strict=True))
    return {**{name: fmean(values) if values else None for name, values in columns.items()}, "intervals": intervals}


def _compute_confidence_intervals(table: np.ndarray) -> list[list[float]]:
    """Compute the 95% percentile bootstrap interval of each row's mean, for a (metrics, cases) table."""
    from scipy import stats  # slow to import, and inference and validation do not need it

    table = np.sort(table, axis=1)  # makes the result independent of case order
    case_count = table.shape[1]

    def compute_means(case_indices: np.ndarray, axis: int) -> np.ndarray:
        # One matrix product is many times faster than resampling each metric, and needs less memory.
        weights = np.apply_along_axis(np.bincount, axis, case_indices, minlength=case_count)
        return table @ weights.T / case_count

    result = stats.bootstrap(
        (np.arange(case_count),),
        compute_means,
        n_resamples=_RESAMPLE_COUNT,
        batch=_RESAMPLE_BATCH_SIZE,
        method="percentile",
        rng=0,
    )
    return np.column_stack(result.confidence_interval).tolist()


def _summarize_uncertainty(scores: Sequence[CaseScore]) -> dict[str, Any]:
    """Measure how well uncertainty ranks the cases by their error, 1 - Dice."""
    from scipy import stats

    uncertainties = np.array([score.uncertainty for score in scores])
    errors = np.array([1 - score.dice for score in scores])
    is_constant = np.ptp(uncertainties) == 0 or np.ptp(errors) == 0
    most_uncertain, worst = _compute_top_quintile_weights(uncertainties), _compute_top_quintile_weights(errors)
    return {
        "cases": len(scores),
        "spearman": None if is_constant else float(stats.spearmanr(uncertainties, errors).statistic),
        "worst_fifth_found": float(worst @ most_uncertain / worst.sum()) if len(scores) >= 5 else None,
    }


def _compute_top_quintile_weights(values: np.ndarray) -> np.ndarray:
    """Compute each value's probability of being in the highest fifth, if ties are broken at random."""
    sorted_values = np.sort(values)
    tie_start, tie_stop = (np.searchsorted(sorted_values, values, side) for side in ("left", "right"))
    remaining_count = len(values) // 5 - (len(values) - tie_stop)
    return np.clip(remaining_count / (tie_stop - tie_start), 0, 1)
