import shutil

import pytest

from medseg_monai.errors import InputError
from medseg_monai.model import ModelInfo
from medseg_monai.storage import read_json, write_json

VERSION_1_FIELDS = ("network", "in_channels", "classes", "image_size", "tiled", "intensity", "mask_coding", "reader")


@pytest.fixture
def info_path(tmp_path, trained):
    return shutil.copytree(trained / "models", tmp_path / "models") / "model.json"


def test_version_1_model_keeps_its_preprocessing(info_path):
    assert ModelInfo.read(info_path.parent).plan is not None
    content = read_json(info_path)
    write_json(info_path, {"format_version": 1} | {name: content[name] for name in VERSION_1_FIELDS})
    assert ModelInfo.read(info_path.parent).plan is None


def test_newer_format_version_is_rejected(info_path):
    write_json(info_path, read_json(info_path) | {"format_version": 99})
    with pytest.raises(InputError, match="format version 99"):
        ModelInfo.read(info_path.parent)
