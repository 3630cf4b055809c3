import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from medseg_monai.evaluation import score_case
from medseg_monai.evaluation.overlap import compute_case_dice, compute_confusion_matrix

from .helpers import BINARY_REGIONS, compute_metrics, make_mask

THREE_REGIONS = {"a": [1], "b": [2], "c": [3]}


def test_binary_metrics_match_manual_calculation():
    # Of 100 pixels, the target has 16, the prediction 12, and the intersection 8.
    metrics = compute_metrics(make_mask((5, 20), np.s_[0:4, 2:5]), make_mask((5, 20), np.s_[0:4, 0:4]))
    expected = {
        "dice": 16 / 28,
        "jaccard": 8 / 20,
        "miou": (8 / 20 + 80 / 92) / 2,
        "mae": 0.12,
        "accuracy": 0.88,
        "sensitivity": 8 / 16,
        "specificity": 80 / 84,
        "precision": 8 / 12,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_multiclass_metrics_match_scikit_learn():
    prediction, target = np.random.default_rng(2).integers(0, 4, (2, 30, 40), dtype=np.uint8)
    metrics = compute_metrics(prediction, target, THREE_REGIONS)
    pair, macro = (target.ravel(), prediction.ravel()), {"labels": [1, 2, 3], "average": "macro"}
    assert np.array_equal(compute_confusion_matrix(target, prediction), sklearn_metrics.confusion_matrix(*pair))
    assert metrics["dice"] == pytest.approx(sklearn_metrics.f1_score(*pair, **macro))
    assert metrics["precision"] == pytest.approx(sklearn_metrics.precision_score(*pair, **macro))
    assert metrics["miou"] == pytest.approx(sklearn_metrics.jaccard_score(*pair, average="macro"))
    assert metrics["accuracy"] == pytest.approx(sklearn_metrics.accuracy_score(*pair))


def test_mask_larger_than_one_chunk_is_counted_completely():
    prediction, target = make_mask((700, 900), np.s_[:, :600]), make_mask((700, 900), np.s_[:, 300:])
    counts = score_case("case", prediction, target, regions=BINARY_REGIONS).regions["lesion"].counts
    assert counts == (210_000, 210_000, 210_000, 0)


def test_slice_matrices_sum_to_volume_matrix_without_ignored_pixels():
    target = np.uint8([[0, 1, 255], [2, 2, 255], [255, 255, 255]])
    prediction = np.uint8([[0, 0, 3], [2, 1, 1], [1, 2, 3]])
    options = {"class_count": 4, "ignore_index": 255}
    total = sum(compute_confusion_matrix(*pair, **options) for pair in zip(target, prediction, strict=True))
    assert total.tolist() == [[1, 0, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    assert np.array_equal(total, compute_confusion_matrix(target, prediction, **options))


@pytest.mark.parametrize(
    ("prediction", "message"),
    [(np.uint8([0, 2]), "class index 2.*class_count=2"), (np.int64([0, 1]), "int64"), (np.uint8([0]), r"\(1,\)")],
)
def test_confusion_matrix_rejects_invalid_prediction(prediction, message):
    with pytest.raises(ValueError, match=message):
        compute_confusion_matrix(np.uint8([0, 1]), prediction, class_count=2)


@pytest.mark.parametrize(
    ("target", "prediction", "expected"),
    [([1, 1, 0], [1, 0, 0], 2 / 3), ([1, 1, 0], [1, 1, 3], 1 / 2), ([0, 0, 0], [0, 0, 0], 1)],
)
def test_case_dice_averages_present_regions_and_equals_score_case(target, prediction, expected):
    target, prediction = np.uint8([target]), np.uint8([prediction])
    dice = compute_case_dice(compute_confusion_matrix(target, prediction, class_count=4), THREE_REGIONS)
    assert dice == compute_metrics(prediction, target, THREE_REGIONS)["dice"] == pytest.approx(expected)


def test_threshold_averaged_metrics_match_manual_calculation():
    # Normalized, the map is 1, 0.4, 0.2, 0. Threshold 0 selects four pixels, 51 thresholds three, 51 two, 153 one.
    target = np.uint8([[1, 1, 0, 0]])
    metrics = compute_metrics(target, target, foreground=np.uint8([[150, 90, 70, 50]]))
    assert metrics["mdice"] == pytest.approx((4 / 6 + 51 * 4 / 5 + 51 + 153 * 2 / 3) / 256)
    assert metrics["mjaccard"] == pytest.approx((2 / 4 + 51 * 2 / 3 + 51 + 153 / 2) / 256)
    assert metrics["stretched_mae"] == pytest.approx((0.6 + 0.2) / 4)
    assert metrics["soft_mae"] == pytest.approx((105 + 165 + 70 + 50) / 255 / 4)


def test_constant_probability_map_is_not_normalized():
    empty, lesion = make_mask((2, 2)), make_mask((2, 2), np.s_[0, 0])
    assert compute_metrics(empty, lesion, foreground=empty)["mdice"] == pytest.approx(2 / 5 / 256)


def test_empty_target_has_soft_mae_but_no_mdice():
    empty = make_mask((2, 2))
    metrics = compute_metrics(empty, empty, foreground=empty + 51)
    assert "mdice" not in metrics
    assert metrics["soft_mae"] == pytest.approx(0.2)
