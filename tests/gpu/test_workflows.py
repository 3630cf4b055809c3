"""Training, evaluation and prediction with each network, method and kind of data."""

from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest
import torch

from medseg_monai.bundling.run import run_bundle
from medseg_monai.inference import Segmenter
from medseg_monai.storage import read_json
from medseg_monai.workflows.new import create_bundle

from .datasets import read_class_indices
from .helpers import METHODS, NETWORKS, count_graph_replays, run_training

STEP_COUNT = 200
MIN_DICE = 0.85
MIN_PIXEL_AGREEMENT = 0.995

# The kind of data, the network, the method and an optional variant.
SCENARIOS = [
    *(f"images-{network}-{method}" for method in METHODS for network in NETWORKS),
    *(f"tiles-{network}-{method}" for network, method in zip(NETWORKS, METHODS, strict=True)),
    *(f"volumes-{network}-{method}" for network, method in zip(NETWORKS, np.roll(METHODS, -1), strict=True)),
    *(f"images-{network}-supervised-float16" for network in NETWORKS),
    "images-dino-weak_to_strong-cached_views",
]


class TrainedBundle(NamedTuple):
    bundle: Path
    kind: str
    test_directory: Path
    replay_count: int
    expected_replay_count: int


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in SCENARIOS])
def trained(request, data_root, tmp_path_factory):
    kind, network, method, *variants = request.param.split("-")
    bundle = tmp_path_factory.mktemp("trained") / "bundle"
    create_bundle(bundle, data_root / kind, network)
    settings = {"unfrozen_blocks": 0, "cached_views": 4} if "cached_views" in variants else {}
    uses_graphs = method != "cross_level" and "cached_views" not in variants
    # GPUs before Ampere have no bfloat16, and use float16 with loss scaling.
    has_bfloat16 = "float16" not in variants and torch.cuda.is_bf16_supported(including_emulation=False)
    with patch.object(torch.cuda, "is_bf16_supported", return_value=has_bfloat16):
        with count_graph_replays() as replay:
            run_training(bundle, STEP_COUNT, method=method, **settings)
        yield TrainedBundle(bundle, kind, data_root / kind / "test", replay.call_count, 2 * STEP_COUNT * uses_graphs)


def compute_min_class_dice(prediction, target):
    pairs = [(prediction == index, target == index) for index in range(1, target.max() + 1)]
    return min(2 * (first & second).sum() / (first.sum() + second.sum()) for first, second in pairs)


def get_first_image(trained):
    return min((trained.test_directory / "images").iterdir())


def test_training_replays_graphs_and_saves_cpu_float32_weights(trained):
    assert trained.replay_count == trained.expected_replay_count
    assert read_json(trained.bundle / "models" / "model.json")["tiled"] == (trained.kind == "tiles")
    weights = torch.load(trained.bundle / "models" / "model.pt", weights_only=True).values()
    assert {tensor.device.type for tensor in weights} == {"cpu"}
    assert {tensor.dtype for tensor in weights if tensor.is_floating_point()} == {torch.float32}


def test_evaluation_reaches_min_dice(trained, tmp_path, record_property):
    run_bundle(trained.bundle, "evaluation", output_dir=tmp_path)
    dice = read_json(tmp_path / "metrics.json")["dice"]
    record_property("dice", dice)
    assert dice > MIN_DICE


@pytest.mark.parametrize("runtime", ["torch", "cuda_graph"])
def test_inference_writes_accurate_masks_equal_to_segmenter(trained, runtime, tmp_path, record_property):
    images = trained.test_directory / "images"
    with count_graph_replays() as replay:
        settings = {"runtime": runtime, "probabilities": True, "uncertainty": True}
        run_bundle(trained.bundle, "inference", dataset_dir=images, output_dir=tmp_path, **settings)
    assert replay.called == (runtime == "cuda_graph")
    segmenter, scores = Segmenter.from_bundle(trained.bundle, runtime=runtime), []
    assert segmenter.device.type == "cuda"
    for image in images.iterdir():
        mask = read_class_indices(tmp_path / image.name)
        np.testing.assert_array_equal(segmenter.predict(image).mask, mask)
        scores.append(compute_min_class_dice(mask, read_class_indices(trained.test_directory / "masks" / image.name)))
    record_property("dice", np.mean(scores))
    assert np.mean(scores) > MIN_DICE


def test_runtimes_agree_with_cpu_float32(trained, record_property):
    image = get_first_image(trained)
    expected = Segmenter.from_bundle(trained.bundle, device="cpu", amp=False).predict(image)
    for runtime in ("torch", "cuda_graph"):
        actual = Segmenter.from_bundle(trained.bundle, runtime=runtime).predict(image)
        assert_predictions_agree(actual, expected, runtime, record_property)


def test_runtimes_agree_with_flip_and_ensemble(trained, record_property):
    settings = {"flip": True, "ensemble": [trained.bundle] * 2}
    expected, actual = (
        Segmenter.from_bundle(trained.bundle, runtime=runtime, **settings).predict(get_first_image(trained))
        for runtime in ("torch", "cuda_graph")
    )
    assert_predictions_agree(actual, expected, "cuda_graph", record_property)


def assert_predictions_agree(actual, expected, runtime, record_property):
    agreement, error = (
        (actual.mask == expected.mask).mean(),
        np.abs(actual.probabilities - expected.probabilities).mean(),
    )
    record_property(f"{runtime}_agreement", agreement)
    record_property(f"{runtime}_probability_error", error)
    assert agreement > MIN_PIXEL_AGREEMENT
    assert error < 0.005


def test_student_learns_from_offline_teacher(data_root, tmp_path, record_property):
    teacher, student = tmp_path / "teacher", tmp_path / "student"
    create_bundle(teacher, data_root / "images", "dino")
    create_bundle(student, data_root / "images", "fused_attention")
    run_training(teacher, STEP_COUNT, method="supervised")
    run_training(student, STEP_COUNT, method="weak_to_strong", teacher=teacher)
    run_bundle(student, "evaluation")
    dice = read_json(student / "eval" / "metrics.json")["dice"]
    record_property("dice", dice)
    assert dice > MIN_DICE
