import shutil

import pytest
import torch
from monai.transforms import Compose, Lambdad

from medseg_monai.networks import DinoSegNet
from medseg_monai.training import Batches
from medseg_monai.transforms import RandColord, RandWarpd, augment

from ...helpers.bundles import evaluate_bundle, make_bundle, train_bundle
from ..helpers import assert_same_weights, load_dataset, read_training_record, record_calls


class NegateImage(RandColord):
    def __call__(self, data):
        return {**data, "image": -data["image"]}


@pytest.mark.parametrize(
    ("extra_transforms", "widths", "expected_batch_sizes"),
    [
        ([], (8, 8), {2}),
        ([], (8, 12), {1}),
        ([Lambdad("image", torch.neg)], (8, 8), {1}),
        ([NegateImage("image")], (8, 8), {1}),
    ],
)
def test_augmentation_is_batched_only_for_equal_shapes_and_batch_transforms(
    store, monkeypatch, extra_transforms, widths, expected_batch_sizes
):
    cases = [{"image": torch.full((1, 8, width), 0.5), "label": torch.ones(1, 8, width).byte()} for width in widths]
    dataset = load_dataset(store, cases)
    augmentation = Compose([RandWarpd(["image", "label"], size=4), *extra_transforms])
    batches = Batches(labeled=dataset, unlabeled=dataset, augmentation=augmentation, batch_size=2, seed=0)
    resampling_calls = record_calls(monkeypatch, augment, "grid_sample")
    batch = batches.get_labeled_batch(0)
    assert {len(args[0]) for args in resampling_calls} == expected_batch_sizes
    torch.testing.assert_close(batch["image"], torch.full((2, 1, 4, 4), -0.5 if extra_transforms else 0.5))
    torch.testing.assert_close(batch["label"], torch.ones(2, 1, 4, 4).byte())


def test_cached_views_are_encoded_once_and_do_not_change_weights(tmp_path, kvasir, monkeypatch):
    cached = make_bundle(tmp_path / "cached", model="dino", cached_views=2)
    uncached = shutil.copytree(cached, tmp_path / "uncached")
    calls = record_calls(monkeypatch, DinoSegNet, "compute_frozen_features")
    train_bundle(cached, kvasir, epochs=12)
    cached_call_count, record = len(calls), read_training_record(cached)
    calls.clear()
    train_bundle(uncached, kvasir, epochs=12, **{"train#batches#cache_gb": 0})
    assert len(calls) - cached_call_count == 4 * record["steps"] - 2 * len(record["split"]["train"])
    assert_same_weights(cached, uncached)
    assert evaluate_bundle(cached, kvasir)["cases"]
