import errno
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from medseg_monai.bundling.run import run_bundle
from medseg_monai.data import compute_fingerprint
from medseg_monai.errors import InputError
from medseg_monai.model import ModelInfo
from medseg_monai.storage import read_json
from medseg_monai.workflows.new import plan_training
from medseg_monai.workflows.settings import create_dataset_split

from ..helpers.bundles import TINY, TINY_NETWORKS, run_inference
from ..helpers.cli import TINY_OPTIONS, run_medseg


def test_new_bundle_trains_evaluates_and_predicts(tmp_path, dataset_dir):
    bundle = tmp_path / "bundle"
    output = run_medseg("new", bundle, "--data", dataset_dir)
    assert "4 labeled and 2 unlabeled" in output
    assert [line for line in output.splitlines() if " test" in line] == [
        "While there are fewer than 50 masks, all are used for training and none for testing. Measure the accuracy "
        "with medseg evaluate --cross-validate 5."
    ]
    config = read_json(bundle / "configs" / "train.json")
    assert (config["in_channels"], config["mask_coding"]) == (1, {"kind": "values", "values": [0, 100, 200]})
    tiny = TINY | {f"network_def#{name}": value for name, value in TINY_NETWORKS["dino"].items()}
    run_bundle(bundle, "training", epochs=2, unfrozen_blocks=2, **tiny)
    assert len(read_json(next(bundle.glob("runs/*/split.json")))["train"]) == 4
    run_bundle(bundle, "evaluation", part="train")
    evaluated = read_json(bundle / "eval" / "metrics.json")
    assert evaluated["trained_on"] == 4
    with Image.open(run_inference(bundle, dataset_dir / "images", tmp_path / "out") / "5.png") as mask:
        assert (mask.mode, mask.size) == ("P", (56, 40))
    run_medseg("score", tmp_path / "out", dataset_dir, "--output", tmp_path / "scores")
    assert read_json(tmp_path / "scores" / "metrics.json")["dice"] == pytest.approx(evaluated["training"]["dice"])
    with pytest.raises(InputError, match="exists already"):
        run_medseg("new", bundle, "--data", dataset_dir)


def test_class_names_are_not_interpreted_as_config_syntax(tmp_path, dataset_dir):
    names = ["background", "$1 / 0", "@run #1 'é' 5%"]
    for source, destination in (("images", "imagesTr"), ("masks", "labelsTr")):
        shutil.move(dataset_dir / source, dataset_dir / destination)
    cases = [{"image": f"./imagesTr/{index}.png", "label": f"./labelsTr/{index}.png"} for index in range(4)]
    datalist = {"labels": dict(zip(("0", "100", "200"), names, strict=True)), "training": cases}
    (dataset_dir / "dataset.json").write_text(json.dumps(datalist))
    bundle = tmp_path / "bundle"
    run_medseg("new", bundle, "--data", dataset_dir, "--model", "fused_attention")
    run_bundle(bundle, "training", epochs=1, **TINY)
    assert ModelInfo.read(bundle).classes == names
    run_bundle(bundle, "evaluation", part="train")
    assert list(read_json(bundle / "eval" / "metrics.json")["regions"]) == names[1:]


@pytest.mark.parametrize(
    ("properties", "arguments", "expected_model", "expected_settings"),
    [
        ({"labeled": 49}, {}, "dino", {"split": {"min_cases_for_test": 50}, "batch_size": 2}),
        ({"labeled": 50}, {}, "dino", {}),
        ({"labeled": 20, "has_test_split": True}, {}, "dino", {"batch_size": 2}),
        ({"labeled": 0, "unlabeled": 900}, {}, "dino", {"split": {"min_cases_for_test": 50}}),
        ({"labeled": 60}, {"has_gpu": True}, "dino", {"unfrozen_blocks": 12, "cached_views": 0}),
        (
            {"labeled": 20, "unlabeled": 880},
            {},
            "dino",
            {"split": {"min_cases_for_test": 50}, "method": "weak_to_strong"},
        ),
        ({"labeled": 900, "unlabeled": 100}, {}, "fmbff", {}),
        ({"labeled": 60, "is_volume": True}, {}, "fmbff", {}),
        ({"labeled": 60}, {"requested": {"tiled": True}}, "fmbff", {}),
        ({"labeled": 900}, {"model": "dino"}, "dino", {}),
    ],
)
def test_plan_follows_fingerprint(dataset_dir, properties, arguments, expected_model, expected_settings):
    plan = plan_training(replace(compute_fingerprint(dataset_dir), **properties), **{"has_gpu": False, **arguments})
    assert (plan.model, plan.settings) == (expected_model, {"method": "supervised"} | expected_settings)


def test_plan_omits_requested_settings_and_their_reasons(dataset_dir):
    fingerprint = compute_fingerprint(dataset_dir)
    requested = {"method": "weak_to_strong", "test_fraction": 0.25}
    plan = plan_training(fingerprint, has_gpu=False, model="dino", requested=requested)
    assert (plan.settings, plan.reasons[:-1]) == ({}, list(fingerprint.reasons))
    assert "no flips" in plan.reasons[-1]


def test_bundle_with_few_masks_gains_a_test_split(tmp_path, dataset_dir):
    bundle = tmp_path / "bundle"
    run_medseg("new", bundle, "--data", dataset_dir, "--model", "fmbff")
    run_medseg("train", bundle, *TINY_OPTIONS, "--epochs", "1", "--test-fraction", "0.25")
    assert read_json(bundle / "eval" / "metrics.json")["cases"] == 1
    generator = np.random.default_rng(0)
    for index in range(6, 52):
        Image.fromarray(generator.integers(0, 256, (40, 56), np.uint8)).save(dataset_dir / "images" / f"{index}.png")
        shutil.copy(dataset_dir / "masks" / "0.png", dataset_dir / "masks" / f"{index}.png")
    assert len(create_dataset_split(bundle, read_json(bundle / "configs" / "train.json")).parts.test) == 10


def test_full_disk_leaves_no_bundle(tmp_path, monkeypatch):
    descriptors = []

    def fail_on_third_file(descriptor):
        descriptors.append(descriptor)
        if len(descriptors) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_on_third_file)
    with pytest.raises(InputError, match="No space left"):
        run_medseg("new", "parent/bundle", "--dataset", "busi")
    assert not list(tmp_path.iterdir())
    run_medseg("new", "parent/bundle", "--dataset", "busi")


def test_masks_of_a_predefined_test_split_do_not_count_as_training_labels(dataset_dir):
    fingerprint = replace(compute_fingerprint(dataset_dir), labeled=600, has_test_split=True)
    plan = plan_training(fingerprint, has_gpu=False)
    assert (plan.model, plan.settings["batch_size"]) == ("dino", 2)
