"""Runs that the released version started resume, although the defaults and the validation score have changed."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ..helpers.bundles import get_error_message, make_bundle, train_bundle
from .support import FIXTURES_DIR, read_json, run_workflow


def read_checkpoint(path):
    return torch.load(path, weights_only=True)


def test_refusal_after_configs_are_regenerated_names_a_command_that_resumes(tmp_path, monkeypatch):
    root = shutil.copytree(FIXTURES_DIR / "images", tmp_path / "images")
    bundle_dir = root / "bundle"
    (path,) = bundle_dir.glob("runs/*/checkpoint.pt")
    stored, stored_model = read_checkpoint(path), read_json(bundle_dir / "models/model.json")
    shutil.rmtree(bundle_dir / "configs")
    shutil.copytree(make_bundle(tmp_path / "new", reader="folder") / "configs", bundle_dir / "configs")

    message = get_error_message(train_bundle, bundle_dir, root / "data", resume=True)
    _, *arguments = shlex.split(message.splitlines()[-1])
    config_file = str(path.with_name("config.json"))
    assert arguments == ["-m", "monai.bundle", "run", "training", "--config_file", config_file, "--resume", "True"]

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    # The stored config holds paths relative to the parent of `root`.
    result = subprocess.run([sys.executable, *arguments, "--epochs", "41"], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr
    resumed = read_checkpoint(path)
    assert resumed["progress"]["step"] == stored["progress"]["step"] * 41 // 40
    assert resumed["curves"][: len(stored["curves"])] == stored["curves"]
    assert stored_model.items() <= read_json(bundle_dir / "models/model.json").items()


def test_stored_validation_scores_do_not_prevent_selection_of_newer_weights(tmp_path):
    root = shutil.copytree(FIXTURES_DIR / "images", tmp_path / "images")
    (path,) = root.glob("bundle/runs/*/checkpoint.pt")
    checkpoint = read_checkpoint(path)
    # Weights that predict only background, with a score as inflated as the release's for absent classes.
    weights = {name: torch.zeros_like(value) for name, value in checkpoint["selection"]["weights"].items()}
    checkpoint["selection"] |= {"weights": weights, "scores": [0.75, 1.0, 0.875], "dice": 1.0}
    torch.save(checkpoint, path)
    epochs = read_json(root / "bundle/configs/train.json")["epochs"] + 1
    run_workflow(root / "bundle", "training", dataset_dir=root / "data", resume=True, epochs=epochs)
    selection = read_checkpoint(path)["selection"]
    assert selection["step"] > checkpoint["progress"]["step"]
    assert selection["scores"][:3] == pytest.approx([-0.25, 0, -0.125])
    assert selection["dice"] > 0.8
