import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from medseg_monai.evaluation import score_case
from medseg_monai.evaluation.summary import summarize_scores

from .helpers import make_score


def test_bootstrap_interval_matches_binomial_interval():
    scores = [make_score("hit", 5, 5)] * 50 + [make_score("miss", 0, 5)] * 50
    assert summarize_scores(scores)["intervals"]["dice"] == pytest.approx([0.40, 0.60], abs=0.011)


def test_intervals_are_independent_of_case_order():
    scores = [make_score(str(length), length, 40) for length in range(0, 90, 7)]
    assert summarize_scores(scores[5:] + scores[:5])["intervals"] == summarize_scores(scores)["intervals"]


@pytest.mark.filterwarnings("error")
def test_constant_metrics_give_point_intervals_and_no_correlation():
    summary = summarize_scores([make_score(str(index), 10, 30, uncertainty=index) for index in range(5)])
    assert summary["intervals"]["dice"] == [0.5, 0.5]
    assert np.isfinite(list(summary["intervals"].values())).all()
    assert summary["uncertainty"]["spearman"] is None


def test_bootstrap_memory_is_bounded_for_many_cases():
    scores = [make_score("hit", 5, 5), make_score("miss", 0, 5)]
    summarize_scores(scores)  # imports scipy.stats before tracing starts
    tracemalloc.start()
    try:
        summarize_scores(scores * 5000)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 60e6  # the indices of all resamples at once would take 160 MB


@pytest.mark.filterwarnings("error")
def test_uncertainty_ranking_matches_manual_calculation():
    uncertainties = [9, 1, 8, 7, 5, 5, 4, 3, 2, 0]
    scores = [make_score(str(index), 5 * index, 50, uncertainty=value) for index, value in enumerate(uncertainties)]
    ranking = summarize_scores(scores)["uncertainty"]
    expected = np.corrcoef([10, 2, 9, 8, 6.5, 6.5, 5, 4, 3, 1], range(10, 0, -1))[0, 1]
    assert (ranking["spearman"], ranking["worst_fifth_found"]) == (pytest.approx(expected), 0.5)
    constant = summarize_scores([replace(score, uncertainty=1.0) for score in scores])["uncertainty"]
    assert (constant["spearman"], constant["worst_fifth_found"]) == (None, pytest.approx(0.2))


def test_pooled_metrics_average_present_regions():
    target = np.uint8([[1, 2, 2, 2]])
    score = score_case("case", np.full_like(target, 2), target, regions={"a": [1], "b": [2], "absent": [3]})
    pooled = summarize_scores([score])["pooled"]
    assert pooled["dice"] == pytest.approx((0 + 6 / 7) / 2)
    assert "miou" not in pooled
