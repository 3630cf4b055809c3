"""``finetune_from`` and ``teacher`` with bundle directories and packed zips."""

import shutil

import numpy as np
import pytest
import torch

from medseg_monai.storage import read_json

from ..helpers.bundles import evaluate_bundle, get_error_message, make_bundle, read_weights, run_inference, train_bundle
from ..helpers.datasets import make_image, make_mask, save_image
from ..helpers.packing import pack_and_extract

# The weights remain at their initial values, within the tolerance of find_changed_parameters.
NEGLIGIBLE_RATE = {"learning_rate": 1e-9}
THREE_CLASSES = {
    "reader": "folder",
    "classes": ["background", "upper", "lower"],
    "mask_coding": {"kind": "values", "values": [0, 1, 2]},
}


@pytest.fixture(scope="module")
def three_classes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("three_classes")
    for name in "abcd":
        save_image(directory / "images" / f"{name}.png", make_image(name))
        save_image(
            directory / "masks" / f"{name}.png",
            (make_mask(name) * (1 + (np.arange(48)[:, None] > 24))).astype(np.uint8),
        )
    return directory


@pytest.fixture(scope="module")
def packed_dir(tmp_path_factory, trained):
    return pack_and_extract(trained, tmp_path_factory.mktemp("packed_dir"))


def find_changed_parameters(before, after):
    """Return the names of the parameters that differ, excluding batch normalization buffers."""
    parameter_names = [name for name in before if "running_" not in name and "num_batches" not in name]
    return {
        name
        for name in parameter_names
        if before[name].shape != after[name].shape or not torch.allclose(before[name], after[name], atol=1e-6)
    }


def test_finetune_adopts_network_and_weights_of_packed_bundle(tmp_path, packed_dir, kvasir):
    source = shutil.copytree(packed_dir, tmp_path / "source", ignore=shutil.ignore_patterns("medseg_*"))
    bundle = make_bundle(tmp_path / "bundle", model="dino")
    train_bundle(bundle, kvasir, finetune_from=source, pretrained=True, **NEGLIGIBLE_RATE)
    assert read_json(bundle / "models" / "model.json")["network"]["_target_"] == "medseg_monai.networks.FMBFFNet"
    assert find_changed_parameters(read_weights(packed_dir), read_weights(bundle)) == set()
    assert evaluate_bundle(bundle, kvasir, part="all")["dice"] > 0.7


def test_finetune_from_accepts_zip(tmp_path, packed_dir, kvasir):
    bundle = make_bundle(tmp_path / "bundle", model="dino")
    train_bundle(bundle, kvasir, finetune_from=packed_dir.with_suffix(".zip"), **NEGLIGIBLE_RATE)
    assert read_json(bundle / "models" / "model.json")["network"]["_target_"] == "medseg_monai.networks.FMBFFNet"
    assert find_changed_parameters(read_weights(packed_dir), read_weights(bundle)) == set()


def test_teacher_zip_equals_teacher_directory(tmp_path, packed_dir, trained, kvasir):
    teachers = {"zip": packed_dir.with_suffix(".zip"), "directory": trained, "none": None}
    weights = {}
    for name, teacher in teachers.items():
        bundle = make_bundle(tmp_path / name)
        train_bundle(bundle, kvasir, method="weak_to_strong", teacher=teacher, labeled_fraction=0.5, epochs=3)
        weights[name] = read_weights(bundle)
    assert find_changed_parameters(weights["zip"], weights["directory"]) == set()
    assert "head.weight" in find_changed_parameters(weights["zip"], weights["none"])


@pytest.mark.parametrize("model", ["fmbff", "fused_attention", "dino"])
def test_different_class_count_reinitializes_only_head(tmp_path, kvasir, three_classes, model):
    source, bundle = (make_bundle(tmp_path / name, model=model) for name in ("source", "bundle"))
    train_bundle(source, kvasir)
    train_bundle(bundle, three_classes, finetune_from=source, seed=1, **THREE_CLASSES, **NEGLIGIBLE_RATE)
    assert find_changed_parameters(read_weights(source), read_weights(bundle)) == {"head.weight", "head.bias"}
    assert len(read_weights(bundle)["head.bias"]) == 3


def test_packed_bundle_finetunes_in_place_and_repacks(tmp_path, packed_dir, three_classes):
    bundle = shutil.copytree(packed_dir, tmp_path / "bundle")
    train_bundle(bundle, three_classes, finetune_from=bundle, **THREE_CLASSES, **NEGLIGIBLE_RATE)
    assert find_changed_parameters(read_weights(packed_dir), read_weights(bundle)) == {"head.weight", "head.bias"}

    repacked = pack_and_extract(bundle, tmp_path, "repacked")
    metadata = read_json(repacked / "configs" / "metadata.json")
    assert list(metadata["network_data_format"]["outputs"]["pred"]["channel_def"].values()) == THREE_CLASSES["classes"]
    assert metadata["name"] == "Segmentation of upper, lower with FMBFFNet"
    assert metadata["data_source"] == "the bundle author's own data"
    previous_package = next(packed_dir.glob("medseg_*")).name
    assert not any(previous_package in path.read_text("utf-8") for path in repacked.glob("*/*.json"))
    assert len(list(run_inference(repacked, three_classes / "images", tmp_path / "out").glob("*.png"))) == 4


def test_different_in_channels_is_rejected(tmp_path, trained, three_classes):
    bundle = make_bundle(tmp_path / "bundle", in_channels=1)
    assert "--in_channels 3" in get_error_message(
        train_bundle, bundle, three_classes, finetune_from=trained, **THREE_CLASSES
    )


def test_shape_mismatch_outside_head_is_rejected(tmp_path, trained, three_classes):
    source = shutil.copytree(trained, tmp_path / "source")
    name = "encoder.conv_stem.weight"
    torch.save(read_weights(source) | {name: read_weights(source)[name][:4]}, source / "models" / "model.pt")
    assert name in get_error_message(
        train_bundle, make_bundle(tmp_path / "bundle"), three_classes, finetune_from=source, **THREE_CLASSES
    )
