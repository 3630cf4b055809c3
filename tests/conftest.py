"""Fixtures for all tests."""

import socket

import pytest
import torch

from .helpers.bundles import make_bundle, train_bundle
from .helpers.datasets import FAKES

torch.set_num_threads(1)  # Threads do not speed up tiny tensors, and parallel test processes share the cores.


@pytest.fixture(autouse=True)
def block_external_hosts(monkeypatch):
    """Fail any test that resolves a host other than the loopback interface."""
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost", "::1", None), f"The test resolved the external host {host}."
        return getaddrinfo(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)


@pytest.fixture(scope="session")
def kvasir(tmp_path_factory):
    """A tiny synthetic dataset in Kvasir-SEG's layout. Tests must not modify it."""
    dataset_dir = tmp_path_factory.mktemp("kvasir")
    FAKES["kvasir_seg"](dataset_dir)
    return dataset_dir


@pytest.fixture(scope="session")
def trained(tmp_path_factory, kvasir):
    """A bundle trained on ``kvasir``. Copy it before modifying it."""
    bundle = make_bundle(tmp_path_factory.mktemp("trained") / "bundle")
    train_bundle(bundle, kvasir, epochs=40)
    return bundle
