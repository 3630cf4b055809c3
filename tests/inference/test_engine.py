"""Large inputs, imitated by lowering the size limits, give the results of small ones."""

import nibabel
import numpy as np
import pytest
import torch
from monai.transforms import Compose, Lambdad

from medseg_monai.data import find_cases
from medseg_monai.errors import InputError
from medseg_monai.inference import Segmenter, engine
from medseg_monai.transforms import disk_arrays

from ..helpers.bundles import evaluate_bundle, make_bundle, run_inference, train_bundle
from ..helpers.datasets import FAKES


@pytest.fixture(scope="module", params=[False, True], ids=["resized", "tiled"])
def root(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("volumes")
    FAKES["brats"](root / "data")
    train_bundle(make_bundle(root / "bundle", dataset="brats", tiled=request.param), root / "data", epochs=2)
    return root


@pytest.fixture
def paths(root):
    return find_cases(root / "data", "brats")[0]["image"]


def lower_limits(monkeypatch):
    monkeypatch.setattr(disk_arrays, "MAX_VALUES", 10000)
    monkeypatch.setattr(engine, "MAX_READ_AHEAD_VALUES", 0)


def test_streamed_inference_and_evaluation_give_the_same_outputs(tmp_path, root, paths, monkeypatch):
    def run_workflows(output_dir):
        run_inference(root / "bundle", (root / paths[0]).parent, output_dir, probabilities=True, uncertainty=True)
        volumes = {path.relative_to(output_dir): nibabel.load(path).get_fdata() for path in output_dir.rglob("*.gz")}
        return volumes, evaluate_bundle(root / "bundle", root / "data", output_dir=output_dir / "eval")

    expected_volumes, expected_metrics = run_workflows(tmp_path / "whole")
    lower_limits(monkeypatch)
    volumes, metrics = run_workflows(tmp_path / "streamed")
    assert volumes.keys() == expected_volumes.keys() and len(volumes) == 5
    for name, volume in volumes.items():
        np.testing.assert_allclose(volume, expected_volumes[name], atol=1e-5)
    for name in ("dice", "hd95", "soft_mae"):
        assert metrics[name] == pytest.approx(expected_metrics[name], abs=1e-6)


@pytest.mark.parametrize("index", [0, 1, 2])
def test_streamed_prediction_applies_added_transforms(root, paths, monkeypatch, index):
    segmenter = Segmenter.from_bundle(root / "bundle")
    steps = list(segmenter.postprocessing.transforms)
    steps.insert(index, Lambdad("pred", lambda pred: (torch if index < 2 else np).roll(pred, 1, -3), track_meta=False))
    segmenter.postprocessing = Compose(steps)
    expected = segmenter.predict(paths)
    expected_probabilities = expected.probabilities
    lower_limits(monkeypatch)
    actual = segmenter.predict(paths)
    np.testing.assert_array_equal(actual.mask, expected.mask)
    np.testing.assert_allclose(actual.probabilities, expected_probabilities, atol=1e-5)
    assert actual.uncertainty == pytest.approx(expected.uncertainty, abs=1e-5)


def test_streamed_prediction_runs_the_network_once_and_rejects_nan(root, paths, monkeypatch):
    segmenter, batch_sizes = Segmenter.from_bundle(root / "bundle"), []
    segmenter.network.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    segmenter.predict(paths)
    expected = batch_sizes.copy()
    lower_limits(monkeypatch)
    segmenter.predict(paths)
    assert expected and batch_sizes == expected * 2
    for parameter in segmenter.network.parameters():
        parameter.data.fill_(torch.nan)
    with pytest.raises(InputError, match="NaN"):
        segmenter.predict(paths)
