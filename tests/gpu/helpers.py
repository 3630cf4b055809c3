"""Bundles from ``medseg new``, at their real size. Only the pretrained weights and the run length are overridden."""

from contextlib import contextmanager
from unittest.mock import patch

import torch

from medseg_monai.bundling.run import run_bundle
from medseg_monai.storage import read_json

NETWORKS = ("fmbff", "dino", "fused_attention")
METHODS = ("supervised", "weak_to_strong", "cross_level")


def run_training(bundle, step_count, **settings):
    """Train from random weights on the default device, and return the curves."""
    run_bundle(bundle, "training", pretrained=False, default_steps=step_count, **settings)
    (path,) = bundle.glob("runs/*/curves.json")
    return read_json(path)


@contextmanager
def count_graph_replays():
    """Yield a mock whose ``call_count`` is the number of CUDA graph replays."""
    with patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=torch.cuda.CUDAGraph.replay) as replay:
        yield replay


def compute_relative_error(actual, expected):
    """Return the L2 norm of the difference between two lists of tensors, divided by the norm of ``expected``."""
    actual, expected = (
        torch.cat([tensor.detach().float().flatten() for tensor in side]) for side in (actual, expected)
    )
    return float((actual - expected).norm() / expected.norm())
