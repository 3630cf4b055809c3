"""Interrupted runs resume exactly, and incompatible ones are rejected."""

import dataclasses
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from ignite.engine import Events
from PIL import Image
from torch.optim import SGD, Adam, AdamW

from medseg_monai.model import ModelInfo
from medseg_monai.storage import read_json
from medseg_monai.training import Muon
from medseg_monai.training.handlers.checkpoint import validate_same_optimizer, validate_same_run

from ...helpers.bundles import get_error_message, make_bundle, train_bundle
from ..helpers import POINTWISE_NETWORK, assert_same_weights, read_checkpoint

REPOSITORY_ROOT = Path(__file__).parents[3]


class SignalHandler:
    """Sends a signal to its own process during a step."""

    def __init__(self, step, signal_number):
        self.step, self.signal_number = step, signal_number

    def attach(self, engine):
        event = Events.ITERATION_STARTED(once=self.step)
        engine.add_event_handler(event, lambda: signal.raise_signal(self.signal_number))


def make_signal_settings(step, signal_number):
    handler = {"_target_": f"{__name__}.SignalHandler", "step": step, "signal_number": int(signal_number)}
    return {"train#handlers": [handler]}


def make_optimizer(optimizer_class):
    return optimizer_class([torch.zeros(1, requires_grad=True)], lr=0.1)


@pytest.mark.parametrize(
    ("model", "method", "signal_number"),
    [
        ("fmbff", "supervised", signal.SIGINT),
        ("fused_attention", "cross_level", signal.SIGTERM),
        ("dino", "weak_to_strong", signal.SIGTERM),
    ],
)
def test_interrupted_run_resumes_to_identical_weights(tmp_path, kvasir, model, method, signal_number):
    reference, interrupted = (make_bundle(tmp_path / name, model=model) for name in ("reference", "interrupted"))
    settings = {"method": method, "epochs": 3, "batch_size": 2, "labeled_fraction": 0.8, "fold": 1}
    train_bundle(reference, kvasir, **settings)
    previous_handler = signal.getsignal(signal_number)
    with pytest.raises(SystemExit) as exit_info:
        train_bundle(interrupted, kvasir, **settings, **make_signal_settings(3, signal_number))
    assert exit_info.value.code == 128 + signal_number
    assert signal.getsignal(signal_number) == previous_handler
    assert read_checkpoint(interrupted)["progress"]["step"] == 3
    assert not (interrupted / "models" / "model.pt").exists()
    train_bundle(interrupted, kvasir, **settings, resume=True)
    assert_same_weights(reference, interrupted)
    expected, actual = (read_checkpoint(bundle)["method"] for bundle in (reference, interrupted))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_killed_run_resumes_from_read_only_dataset(tmp_path, kvasir):
    dataset_dir = shutil.copytree(kvasir, tmp_path / "data")
    for path in [dataset_dir, *dataset_dir.rglob("*")]:
        path.chmod(0o555)
    dataset_paths = sorted(dataset_dir.rglob("*"))
    reference, killed = (make_bundle(tmp_path / name) for name in ("reference", "killed"))
    settings = {"dataset_dir": dataset_dir, "epochs": 4, "train#trainer#checkpoint_seconds": 0}
    settings |= make_signal_settings(6, signal.SIGKILL)
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", killed / "configs" / "train.json"]
    command += [f"--{name}={value}" for name, value in settings.items()]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, env=environment)
    assert result.returncode == -signal.SIGKILL, result.stderr
    assert read_checkpoint(killed)["progress"]["step"] == 5
    train_bundle(killed, dataset_dir, epochs=None, resume=True)
    train_bundle(reference, dataset_dir, epochs=4)
    assert_same_weights(reference, killed)
    assert sorted(dataset_dir.rglob("*")) == dataset_paths  # File permissions do not restrict root.


def test_completed_run_can_be_extended(bundle, kvasir):
    (run_dir,) = (bundle / "runs").iterdir()
    initial_curves = read_json(run_dir / "curves.json")
    train_bundle(bundle, kvasir, epochs=42, resume=True)
    curves = read_json(run_dir / "curves.json")
    assert curves[: len(initial_curves)] == initial_curves
    assert curves[-1]["step"] == initial_curves[-1]["step"] * 42 // 40


def test_resume_rejects_different_settings_or_data(tmp_path, bundle, trained, kvasir):
    get_resume_error = partial(get_error_message, train_bundle, bundle, resume=True)
    assert "Cannot resume: network is" in get_resume_error(kvasir, vitm=False)
    assert "method is WeakToStrong; the checkpoint has Supervised" in get_resume_error(kvasir, method="weak_to_strong")
    assert "Cannot resume: learning rates" in get_resume_error(kvasir, encoder_rate_factor=0.5)
    dataset_dir = shutil.copytree(kvasir, tmp_path / "data")
    for path in dataset_dir.rglob("masks/cj*.jpg"):
        Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    assert "images or masks differ" in get_resume_error(dataset_dir)
    assert_same_weights(bundle, trained)


def test_model_field_missing_from_stored_identity_takes_its_default(trained):
    identity = dataclasses.asdict(dataclasses.replace(ModelInfo.read(trained), run=None)) | {"seed": 0}
    stored_identity = {name: value for name, value in identity.items() if name != "run"}
    validate_same_run(stored_identity, identity)
    assert "run is x; the checkpoint has None" in get_error_message(
        validate_same_run, stored_identity, identity | {"run": "x"}
    )


def test_resume_rejects_different_optimizer(tmp_path, kvasir):
    bundle = make_bundle(tmp_path / "bundle")
    train = partial(train_bundle, bundle, kvasir, network_def=POINTWISE_NETWORK, resume=True)
    muon = {"optimizer#_target_": "medseg_monai.training.Muon"}
    train(**muon)
    assert "optimizer is AdamW; the checkpoint has the state of another optimizer (Muon)" in get_error_message(train)
    step_count = read_checkpoint(bundle)["progress"]["step"]
    train(epochs=2, **muon)
    assert read_checkpoint(bundle)["progress"]["step"] == 2 * step_count


@pytest.mark.parametrize("has_class_name", [True, False])
@pytest.mark.parametrize("stored_class", [Adam, AdamW, Muon, SGD])
def test_optimizer_check_accepts_only_the_same_class(stored_class, has_class_name):
    checkpoint = {"optimizer": make_optimizer(stored_class).state_dict()}
    checkpoint |= {"optimizer_class": stored_class.__name__} if has_class_name else {}
    for other_class in {Adam, AdamW, Muon, SGD} - {stored_class}:
        assert "another optimizer" in get_error_message(
            validate_same_optimizer, checkpoint, make_optimizer(other_class)
        )
    validate_same_optimizer(checkpoint, make_optimizer(stored_class))
    checkpoint["optimizer"]["param_groups"][0]["setting_of_a_newer_pytorch"] = True
    validate_same_optimizer(checkpoint, make_optimizer(stored_class))
