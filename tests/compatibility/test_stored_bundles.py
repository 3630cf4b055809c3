"""Bundles that the released version trained still predict, evaluate, resume, fine-tune and pack."""

import csv
import shutil
import sys
import zipfile

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from medseg_monai.cli import app

from .support import FIXTURES_DIR, compute_checksums, read_array, read_json, run_workflow

# Rounding differs between CPUs, which can change the class of a pixel whose logits are nearly equal.
MAX_DIFFERENT_PIXELS = 3
DICE_TOLERANCE = 0.005


@pytest.fixture(params=["images", "volumes"])
def root(request, tmp_path):
    """A writable copy of a stored bundle with its data, inputs and predictions."""
    return shutil.copytree(FIXTURES_DIR / request.param, tmp_path / request.param)


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def read_column(path, column):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["case"]: float(row[column]) for row in csv.DictReader(file)}


def read_checkpoint(bundle_dir):
    (path,) = bundle_dir.glob("runs/*/checkpoint.pt")
    return torch.load(path, weights_only=True)


def read_record(bundle_dir):
    run_name = read_json(bundle_dir / "models/model.json")["run"]
    return read_json(bundle_dir / "models/records" / f"{run_name}.json")


def collect_key_paths(content, prefix=()):
    """Return the path of every key in nested dictionaries."""
    if not isinstance(content, dict):
        return set()
    children = [collect_key_paths(value, (*prefix, key)) for key, value in content.items()]
    return {(*prefix, key) for key in content}.union(*children)


def assert_stored_predictions(output_dir, fixture_name):
    expected_dir = FIXTURES_DIR / fixture_name / "predictions"
    expected_paths = [*expected_dir.rglob("*.png"), *expected_dir.rglob("*.nii.gz")]
    assert expected_paths
    for expected_path in expected_paths:
        actual_path = output_dir / expected_path.relative_to(expected_dir)
        actual, expected = read_array(actual_path), read_array(expected_path)
        assert np.count_nonzero(expected) > 10 * MAX_DIFFERENT_PIXELS
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert np.count_nonzero(actual != expected) <= MAX_DIFFERENT_PIXELS, actual_path.name
        if expected_path.suffix == ".png":
            with Image.open(actual_path) as actual_image, Image.open(expected_path) as expected_image:
                assert actual_image.info["medseg-monai"] == expected_image.info["medseg-monai"]
        else:
            np.testing.assert_allclose(nibabel.load(actual_path).affine, nibabel.load(expected_path).affine)
    actual, expected = (read_column(path / "uncertainty.csv", "uncertainty") for path in (output_dir, expected_dir))
    assert actual == pytest.approx(expected, abs=DICE_TOLERANCE)


def test_fixtures_are_unmodified():
    """A search and replace that also edits the fixtures would hide the incompatibility that it causes."""
    assert compute_checksums(FIXTURES_DIR) == read_json(FIXTURES_DIR / "checksums.json")


def test_inference_reproduces_stored_masks(root):
    run_workflow(root / "bundle", "inference", dataset_dir=root / "inputs", output_dir=root / "output")
    assert_stored_predictions(root / "output", root.name)


def test_inference_overwrites_masks_listed_in_stored_manifest(root):
    paths = [*root.glob("predictions/*.png"), *root.glob("predictions/*.nii.gz")]
    before = [read_array(path) for path in paths]
    run_workflow(
        root / "bundle", "inference", dataset_dir=root / "inputs", output_dir=root / "predictions", image_size=16
    )
    assert not any(np.array_equal(read_array(path), mask) for path, mask in zip(paths, before, strict=True))


def test_evaluation_reproduces_stored_metrics(root):
    actual_dir, expected_dir = root / "output", root / "bundle/eval"
    run_workflow(root / "bundle", "evaluation", dataset_dir=root / "data", output_dir=actual_dir)
    actual, expected = (read_column(path / "cases.csv", "dice") for path in (actual_dir, expected_dir))
    assert actual == pytest.approx(expected, abs=DICE_TOLERANCE)
    actual, expected = (read_json(path / "metrics.json") for path in (actual_dir, expected_dir))
    assert collect_key_paths(expected) - collect_key_paths(actual) == set()
    assert expected["dice"] > 0.9
    for key in ("dice", "jaccard", "miou", "mdice", "soft_mae"):
        assert actual[key] == pytest.approx(expected[key], abs=DICE_TOLERANCE), key
    for key in ("cases", "trained_on", "distance_unit", "run", "weights_sha256", "part", "image_size"):
        assert actual[key] == expected[key], key


def test_training_resumes_from_stored_step(root):
    bundle_dir = root / "bundle"
    stored, stored_record = read_checkpoint(bundle_dir), read_record(bundle_dir)
    stored_model = read_json(bundle_dir / "models/model.json")
    stored_step, epochs = stored["progress"]["step"], read_json(bundle_dir / "configs/train.json")["epochs"]
    run_workflow(bundle_dir, "training", dataset_dir=root / "data", resume=True, epochs=epochs + 1)

    resumed, record = read_checkpoint(bundle_dir), read_record(bundle_dir)
    assert record["steps"] == resumed["progress"]["step"] == stored_step + stored_step // epochs
    # The curves hold wall-clock times, so a run from step 0 cannot reproduce them.
    assert record["curves"][: len(stored["curves"])] == stored["curves"]
    assert record["curves"][len(stored["curves"])]["step"] > stored_step
    assert record["curves"][-1]["loss"] < stored["curves"][0]["loss"] / 2
    assert stored_record["split"].items() <= record["split"].items()
    assert stored_model.items() <= read_json(bundle_dir / "models/model.json").items()
    assert collect_key_paths(stored) - collect_key_paths(resumed) == set()
    # Optimizer state under a renamed key would load without an error, and then never be updated.
    for index, state in stored["optimizer"]["state"].items():
        for key, tensor in state.items():
            assert not torch.equal(resumed["optimizer"]["state"][index][key], tensor), (index, key)


def test_resumed_run_keeps_its_stored_split_under_other_split_rules(root):
    bundle_dir = root / "bundle"
    expected, epochs = read_record(bundle_dir)["split"], read_json(bundle_dir / "configs/train.json")["epochs"]
    settings = {"epochs": epochs + 1, "test_fraction": 0.5, "split#split_seed": 7}
    run_workflow(bundle_dir, "training", dataset_dir=root / "data", resume=True, **settings)
    assert expected.items() <= read_record(bundle_dir)["split"].items()


def test_new_bundle_finetunes_from_stored_bundle(root):
    bundle_dir = root / "finetuned"
    invoke_cli("new", bundle_dir, "--data", root / "data", "--model", "fmbff")
    run_workflow(bundle_dir, "training", finetune_from=root / "bundle", epochs=1, learning_rate=1e-6, image_size=32)
    actual, expected = (
        torch.load(path / "models/model.pt", weights_only=True) for path in (bundle_dir, root / "bundle")
    )
    assert actual.keys() == expected.keys()
    for name in expected:
        if name.endswith(("weight", "bias")):
            torch.testing.assert_close(actual[name], expected[name], atol=1e-3, rtol=0)
    assert set(read_record(root / "bundle")["split"]["train"].values()) <= set(read_record(bundle_dir)["inherited"])


def test_packed_bundle_reproduces_stored_masks(root, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # A packed bundle appends its directory.
    invoke_cli("pack", root / "bundle", "--output", root / "packed.zip")
    with zipfile.ZipFile(root / "packed.zip") as archive:
        archive.extractall(root)
    run_workflow(root / "packed", "inference", dataset_dir=root / "inputs", output_dir=root / "output")
    assert_stored_predictions(root / "output", root.name)
