"""Utilities that the training tests share."""

from types import SimpleNamespace

import torch

from medseg_monai.model import ModelInfo
from medseg_monai.storage import read_json
from medseg_monai.training import SliceDataset

from ..helpers.bundles import read_weights

POINTWISE_NETWORK = {"_target_": "torch.nn.Conv2d", "in_channels": 3, "out_channels": 2, "kernel_size": 1}


def read_training_record(bundle):
    return read_json(bundle / "models" / "records" / f"{ModelInfo.read(bundle).run}.json")


def read_checkpoint(bundle):
    (path,) = bundle.glob("runs/*/checkpoint.pt")
    return torch.load(path, weights_only=True)


def assert_same_weights(first_bundle, second_bundle):
    torch.testing.assert_close(read_weights(first_bundle), read_weights(second_bundle), rtol=0, atol=0)


def record_calls(monkeypatch, owner, name):
    """Wrap ``owner.name``, and return a list that receives the positional arguments of each call."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))
    return calls


def make_model_stub(ignore_index=None):
    """The part of a ModelInfo that Method.setup reads."""
    return SimpleNamespace(tiled=False, label_schema=SimpleNamespace(ignore_index=ignore_index))


def load_dataset(store, cases, ignore_index=None):
    dataset = SliceDataset(cases, dict)
    assert dataset.load_samples(store, "cases", ignore_index=ignore_index) == []
    return dataset
