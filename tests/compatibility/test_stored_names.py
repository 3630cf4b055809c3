"""The names that released configs, weights and checkpoints hold keep their meaning."""

import gzip
import inspect
import json
from pydoc import locate

import numpy as np
import pytest
from monai.bundle import ConfigParser

from . import support
from .support import FIXTURES_DIR, read_json

EXPECTED_DIR = FIXTURES_DIR / "expected"
TARGETS = read_json(EXPECTED_DIR / "targets.json")
NETWORKS = json.loads(gzip.decompress((EXPECTED_DIR / "networks.json.gz").read_bytes()))
LOGITS = read_json(EXPECTED_DIR / "logits.json")
METHODS = read_json(EXPECTED_DIR / "methods.json")
SPLITS = read_json(EXPECTED_DIR / "splits.json")


@pytest.mark.parametrize("target", [target for target in TARGETS if target.startswith("medseg_monai.")])
def test_target_accepts_released_arguments(target):
    component = locate(target)  # As MONAI resolves a dotted _target_.
    assert callable(component), f"{target} does not resolve to a class or function."
    for argument_names in TARGETS[target]:
        inspect.signature(component).bind(**dict.fromkeys(argument_names))


def test_released_attribute_expressions_resolve():
    expressions = read_json(EXPECTED_DIR / "attributes.json")["expressions"]
    config = read_json(FIXTURES_DIR / "images/bundle/configs/train.json")
    config |= {"dataset_dir": str(FIXTURES_DIR / "images/data"), "values": [f"${text}" for text in expressions]}
    values = dict(zip(expressions, ConfigParser(config).get_parsed_content("values"), strict=True))
    assert tuple(values["@model.resize_to"]) == (32, 32)
    assert values["@model.tile_size"] is None
    assert len(values["@split.parts.train"]) + len(values["@split.parts.val"]) == 12


@pytest.mark.parametrize("name", NETWORKS)
def test_network_keeps_state_dict_and_parameter_order(name):
    actual = support.describe_network(NETWORKS[name]["config"])
    assert actual["shapes"] == NETWORKS[name]["shapes"]
    assert actual["trainable"] == NETWORKS[name]["trainable"]


@pytest.mark.parametrize("name", LOGITS)
def test_network_computes_released_logits(name):
    expected = np.array(LOGITS[name]["logits"])
    actual = support.compute_logits(LOGITS[name]["config"])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0.005 * expected.std(axis=(1, 2)).min())


@pytest.mark.parametrize("method", METHODS)
def test_method_keeps_state_dict(method, tmp_path):
    actual = support.train_method(FIXTURES_DIR / "images/bundle", FIXTURES_DIR / "images/data", tmp_path, method)
    assert actual == METHODS[method]


@pytest.fixture(scope="module")
def split_dataset_dir(tmp_path_factory):
    dataset_dir = tmp_path_factory.mktemp("split_dataset")
    support.write_split_dataset(dataset_dir)
    return dataset_dir


@pytest.mark.parametrize("name", SPLITS)
def test_seeded_split_assigns_released_cases(name, split_dataset_dir):
    split = locate("medseg_monai.training.DatasetSplit")(
        dataset_dir=split_dataset_dir,
        unlabeled_dir=None,
        reader="folder",
        reader_options={},
        channels=1,
        **SPLITS[name]["options"],
    )
    assert support.get_case_ids(split.parts) == SPLITS[name]["case_ids"]
