import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

from medseg_monai.evaluation import score_case, surface

from .helpers import BINARY_REGIONS, compute_metrics, make_mask


def test_surface_metrics_match_manual_calculation():
    # A line of 21 pixels against its first pixel: the directed distances are 0..20, and 0.
    line, point = make_mask((5, 30), np.s_[2, 0:21]), make_mask((5, 30), np.s_[2, 0])
    for metrics in (compute_metrics(line, point), compute_metrics(point, line)):
        assert metrics["hd95"] == pytest.approx(19)
        assert metrics["hd95_merged"] == pytest.approx(18.95)
        assert metrics["surface_dice"] == pytest.approx(4 / 22)
    metrics_in_mm = compute_metrics(line, point, spacing=(7, np.float32(0.4)))
    assert metrics_in_mm["hd95"] == pytest.approx(7.6)
    assert metrics_in_mm["surface_dice"] == pytest.approx(7 / 22)


def test_volume_distances_use_spacing_of_each_axis():
    prediction, target = make_mask((4, 5, 6), np.s_[0, 0, 0]), make_mask((4, 5, 6), np.s_[1, 2, 4])
    score = score_case("case", prediction, target, regions=BINARY_REGIONS, spacing=(3, 2, 3))
    assert (score.metrics["hd95"], score.distance_unit) == (pytest.approx(13), "mm")


@pytest.mark.parametrize("shape", [(50, 70), (9, 14, 17)])
@pytest.mark.parametrize("sigma", [0, 6])
def test_distances_match_brute_force_on_noisy_and_smooth_masks(shape, sigma):
    rng = np.random.default_rng(1)
    fields = [ndimage.gaussian_filter(rng.normal(size=shape), sigma) for _ in range(2)]
    prediction, target = (field > np.quantile(field, 0.8) for field in fields)
    spacing = rng.uniform(0.5, 2, len(shape))
    distances = cdist(*(np.argwhere(mask & ~ndimage.binary_erosion(mask)) * spacing for mask in (prediction, target)))
    directed_distances = distances.min(axis=0), distances.min(axis=1)
    metrics = compute_metrics(prediction, target, spacing=spacing)
    assert metrics["hd95"] == pytest.approx(max(np.percentile(values, 95) for values in directed_distances))
    assert metrics["surface_dice"] == pytest.approx(np.mean(np.concatenate(directed_distances) <= 2))


@pytest.mark.parametrize("shape", [(40, 30), (12, 10, 14)])
@pytest.mark.parametrize("density", [0.02, 0.5])
def test_chunked_queries_give_the_same_surface_metrics(monkeypatch, shape, density):
    target, prediction = np.random.default_rng(0).random((2, *shape)) < density
    target[: len(target) // 2] = False
    spacing = np.array([2.5, 0.7, 0.4][: len(shape)])
    expected = surface.compute_surface_metrics(target, prediction, spacing, 99)
    monkeypatch.setattr(surface, "_MAX_TRANSFORM_PIXELS", 0)
    monkeypatch.setattr(surface, "_MAX_POINTS", 5)
    assert surface.compute_surface_metrics(target, prediction, spacing, 99) == pytest.approx(expected, rel=1e-12)
