import shutil
from contextlib import closing

import pytest

from medseg_monai.training.data.store import TensorStore


@pytest.fixture
def bundle(tmp_path, trained):
    """A writable copy of the trained bundle."""
    return shutil.copytree(trained, tmp_path / "bundle")


@pytest.fixture
def store(tmp_path):
    with closing(TensorStore(tmp_path)) as store:
        yield store
