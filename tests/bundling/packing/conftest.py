import shutil

import pytest

from ...helpers.packing import pack_and_extract


@pytest.fixture
def bundle(tmp_path, trained):
    """A writable copy of the trained bundle, without evaluation results."""
    return shutil.copytree(trained, tmp_path / "bundle", ignore=shutil.ignore_patterns("eval"))


@pytest.fixture(scope="session")
def packed_dir(tmp_path_factory, trained):
    """The extracted polyps.zip, which is in the parent directory."""
    return pack_and_extract(trained, tmp_path_factory.mktemp("packed"), "polyps")
