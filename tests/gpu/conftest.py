"""Tests of the default settings on a CUDA device: pytest tests/gpu -n 16 --dist loadgroup

The default test command does not collect this directory. Without a GPU, every test fails.
"""

import pytest
import torch

from .datasets import WRITERS


@pytest.fixture(scope="session", autouse=True)
def validate_gpu():
    assert torch.cuda.is_available(), "torch.cuda.is_available() is False; tests/gpu needs a CUDA device."


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    """Contains the datasets ``images``, ``tiles`` and ``volumes``. Tests must not change them."""
    root = tmp_path_factory.mktemp("data")
    for kind, write_dataset in WRITERS.items():
        write_dataset(root / kind)
    return root
