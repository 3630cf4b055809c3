import math
import pickle

import numpy as np
import pytest

from medseg_monai.errors import InputError
from medseg_monai.evaluation import score_case

from .helpers import BINARY_REGIONS, compute_metrics, make_mask


def test_miss_and_false_alarm_get_worst_metrics():
    empty, lesion = make_mask((30, 40)), make_mask((30, 40), np.s_[3:6, 3:6])
    for metrics in (compute_metrics(empty, lesion), compute_metrics(lesion, empty)):
        assert [metrics[name] for name in ("dice", "jaccard", "sensitivity", "precision", "surface_dice")] == [0] * 5
        assert metrics["hd95"] == 50
    assert compute_metrics(empty, lesion, spacing=(2, 2))["hd95"] == 100


@pytest.mark.parametrize("value", [0, 1])
def test_equal_constant_masks_get_perfect_metrics(value):
    mask = np.full((3, 4), value, np.uint8)
    metrics = compute_metrics(mask, mask)
    assert len(metrics) == 11
    assert metrics == {name: 0 if name in ("mae", "hd95", "hd95_merged") else 1 for name in metrics}


def test_absent_class_is_excluded_from_case_mean():
    prediction, target = make_mask((4, 4), np.s_[0, 0]), make_mask((4, 4), np.s_[0, 0:3])
    score = score_case("case", prediction, target, regions={"a": [1], "b": [2], "c": [255]})
    assert score.dice == 0.5
    assert score.regions["b"].metrics["dice"] == 1


def test_region_is_union_of_its_classes():
    target, prediction = np.uint8([[[1, 2, 3, 3, 0]]]), np.uint8([[[3, 1, 3, 2, 0]]])
    score = score_case("case", prediction, target, regions={"whole": [1, 2, 3], "core": [1, 3], "enhancing": [3]})
    assert [region.metrics["dice"] for region in score.regions.values()] == pytest.approx([1, 2 / 3, 1 / 2])
    assert score.dice == pytest.approx(13 / 18)


@pytest.mark.parametrize("shape", [(20, 30), (4, 20, 30)])
def test_ignoring_a_margin_equals_cropping_it_for_every_metric(shape):
    rng = np.random.default_rng(0)
    prediction, target = rng.integers(0, 3, (2, *shape), dtype=np.uint8)
    probabilities = rng.integers(40, 200, shape, dtype=np.uint8)
    target[..., 18:], probabilities[..., 18:] = 255, 255
    regions, crop = {"a": [1], "b": [2]}, np.s_[..., :18]
    score = score_case("case", prediction, target, regions=regions, foreground=probabilities, ignore_index=255)
    expected = score_case("case", prediction[crop], target[crop], regions=regions, foreground=probabilities[crop])
    assert len(score.metrics) == 15
    assert (score.metrics, score.regions) == (expected.metrics, expected.regions)
    assert (target[..., 18:] == 255).all()


def test_prediction_inside_ignored_area_is_no_false_alarm():
    target = 255 * make_mask((9, 9), np.s_[3:6, 3:6])
    score = score_case("case", make_mask((9, 9), np.s_[4, 4]), target, regions=BINARY_REGIONS, ignore_index=255)
    assert (score.regions["lesion"].counts, score.dice, score.metrics["hd95"]) == ((0, 0, 0, 72), 1, 0)
    assert not score.thumbnail.decompress_masks().any()


def test_predicted_ignore_index_counts_as_background():
    metrics = compute_metrics(np.uint8([[1, 255, 255]]), np.uint8([[1, 1, 0]]), ignore_index=255)
    assert (metrics["dice"], metrics["accuracy"]) == pytest.approx((2 / 3, 2 / 3))


def test_volume_thumbnail_holds_only_slice_with_most_errors():
    target = make_mask((5, 600, 300), np.s_[1, :500], np.s_[3, :300, :150])
    prediction = make_mask(target.shape, np.s_[1, :500])
    serialized = pickle.dumps(score_case("case", prediction, target, regions=BINARY_REGIONS))
    thumbnail = pickle.loads(serialized).thumbnail
    assert len(serialized) < 4000
    assert thumbnail.slice_index == 3
    expected = [make_mask((256, 128), np.s_[:128, :64]), make_mask((256, 128))]
    assert np.array_equal(thumbnail.decompress_masks(), expected)


@pytest.mark.parametrize(
    ("prediction", "options", "message"),
    [
        (make_mask((3, 2)), {}, r"shape \(3, 2\); expected .* \(2, 3\)"),
        (np.full((2, 3), 0.9), {}, "prediction has dtype float64"),
        (make_mask((2, 3)), {"spacing": (1, math.nan)}, r"spacing is \(1, nan\)"),
        (make_mask((2, 3)), {"spacing": (1, 1, 1)}, "expected 2 positive"),
        (make_mask((2, 3)), {"foreground": np.full((2, 3), 0.9)}, "probability map has dtype float64"),
        (make_mask((2, 3)), {"regions": {}}, "regions is empty"),
    ],
)
def test_invalid_argument_error_names_value(prediction, options, message):
    with pytest.raises(InputError, match=message):
        compute_metrics(prediction, make_mask((2, 3)), **options)
