"""A failed run never damages the bundle's model."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import torch

from medseg_monai.model import ModelInfo, load_network

from ...helpers.bundles import evaluate_bundle, get_error_message, make_bundle, train_bundle
from ..helpers import POINTWISE_NETWORK, assert_same_weights


def test_collapsed_model_is_not_saved(tmp_path, kvasir):
    bundle = make_bundle(tmp_path / "bundle")
    background_loss = "$lambda logits, label: -logits.log_softmax(1)[:, 0].mean()"
    settings = {"network_def": POINTWISE_NETWORK, "loss": background_loss, "learning_rate": 0.5, "default_steps": 100}
    assert "almost no foreground" in get_error_message(train_bundle, bundle, kvasir, epochs=None, **settings)
    assert not (bundle / "models" / "model.pt").exists()


def test_retraining_archives_previous_model(bundle, trained, kvasir):
    train_bundle(bundle, kvasir, image_size=48)
    (archive_dir,) = (bundle / "models" / "earlier").iterdir()
    assert (archive_dir / "model.pt").read_bytes() == (trained / "models" / "model.pt").read_bytes()
    assert (ModelInfo.read(archive_dir).image_size, ModelInfo.read(bundle).image_size) == (32, 48)
    assert evaluate_bundle(bundle, kvasir, ckpt_dir=archive_dir, part="train")["trained_on"] > 0


def test_nan_loss_leaves_model_unchanged(bundle, trained, kvasir):
    nan_loss = "$lambda logits, label: logits.sum() * float('nan')"
    assert "NaN or infinite by step 1" in get_error_message(train_bundle, bundle, kvasir, loss=nan_loss)
    assert_same_weights(bundle, trained)


def test_full_disk_at_any_write_leaves_model_unchanged(bundle, trained, kvasir, monkeypatch):
    fsync_calls = []
    monkeypatch.setattr(os, "fsync", fsync_calls.append)
    train_bundle(shutil.copytree(bundle, bundle.with_name("reference")), kvasir, network_def=POINTWISE_NETWORK)
    assert fsync_calls
    for successful_count in range(len(fsync_calls)):
        remaining = iter(range(successful_count))

        def fsync(descriptor, remaining=remaining):
            if next(remaining, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", fsync)
        assert "No space left" in get_error_message(train_bundle, bundle, kvasir, network_def=POINTWISE_NETWORK)
        assert_same_weights(bundle, trained)
        assert ModelInfo.read(bundle) == ModelInfo.read(trained)
    assert not list(bundle.rglob("*.partial"))


def test_exit_between_weights_and_model_json_leaves_matching_pair(bundle, kvasir, monkeypatch):
    replace = Path.replace

    def exit_before_model_json(source, target):
        if source.name == "model.json.next":
            raise SystemExit
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", exit_before_model_json)
        train_bundle(bundle, kvasir, vitm=False)
    assert isinstance(load_network(ModelInfo.read(bundle), [bundle]).bottleneck, torch.nn.Identity)
