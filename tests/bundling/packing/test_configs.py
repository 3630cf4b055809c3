"""The configs of a packed bundle."""

import dataclasses

import pytest

from medseg_monai.bundling.packing.configs import build_packed_configs
from medseg_monai.model import ModelInfo
from medseg_monai.storage import read_json

from ...helpers.packing import pack_and_extract
from .support import update_config


def test_edited_expressions_are_preserved(tmp_path, bundle):
    edits = {"learning_rate": "$1 / 400", "log_dir": "$str(@bundle_root) + '/logs'"}
    update_config(bundle, "train", **edits)
    assert read_json(pack_and_extract(bundle, tmp_path) / "configs" / "train.json").items() >= edits.items()


@pytest.mark.parametrize(("value", "expected"), [("no", False), ("null", False), ("/weights.safetensors", True)])
def test_pretrained_becomes_boolean(bundle, value, expected):
    update_config(bundle, "train", pretrained=value)
    assert build_packed_configs(bundle / "configs", ModelInfo.read(bundle))["train"]["pretrained"] is expected


def test_added_model_field_is_written_to_configs(bundle):
    extended_type = dataclasses.make_dataclass("Extended", [("added", int, 0)], bases=(ModelInfo,), frozen=True)
    update_config(bundle, "train", added=0)
    model = extended_type(**dataclasses.asdict(ModelInfo.read(bundle)), added=7)
    configs = build_packed_configs(bundle / "configs", model)
    assert configs["train"]["added"] == configs["inference"]["model"]["untrained"]["added"] == 7
