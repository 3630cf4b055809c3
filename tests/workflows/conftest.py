import pytest

from medseg_monai.bundling.packing import pack_bundle

from ..helpers.cli import write_multiclass_dataset


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dataset_dir(tmp_path):
    return write_multiclass_dataset(tmp_path / "my #data")


@pytest.fixture(scope="package")
def packed_zip(tmp_path_factory, trained):
    zip_path = tmp_path_factory.mktemp("packed") / "shared.zip"
    pack_bundle(trained, zip_path)
    return zip_path
