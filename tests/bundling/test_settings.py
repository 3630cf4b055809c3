"""Parsing and validation of top-level settings."""

from pathlib import Path

import pytest

from medseg_monai.bundling.recipe import compose_recipe, list_recipes, read_recipe
from medseg_monai.bundling.settings import SETTINGS, is_config_syntax, parse_setting, validate_setting_names
from medseg_monai.errors import InputError


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *(("resume", value, True) for value in (True, 1, "1", "true", "True", "YES", "on")),
        *(("resume", value, False) for value in (False, 0, "0", "false", "FALSE", "no", "Off")),
        *(("epochs", value, None) for value in (None, "null", "None", "NULL")),
        ("amp", "null", None),
        ("teacher", "none", None),
        ("pretrained", "no", False),
        ("pretrained", 1, True),
        ("pretrained", "weights.safetensors", Path("weights.safetensors")),
        ("dataset_dir", 2024, Path("2024")),
        ("dataset_dir", "true", Path("true")),
        ("dataset_dir", "~/batch ::1", Path.home() / "batch #1"),
        ("max_minutes", 5, 5),
        ("max_minutes", 0.5, 0.5),
        ("seed", 0, 0),
        ("image_size", (32, 48), [32, 48]),
        ("intensity", (-100, 240.5), [-100, 240.5]),
        ("ensemble", ("a", "@ckpt_dir"), [Path("a"), "@ckpt_dir"]),
        ("epochs", "$2 * @batch_size", "$2 * @batch_size"),
        ("reader_options", {"include_normal": "false"}, {"include_normal": False}),
        ("network_def", {"vitm": "false", "encoder": "no"}, {"vitm": False, "encoder": "no"}),
        ("custom_setting", "False", False),
        ("custom_setting", "null", None),
    ],
)
def test_parse_setting_converts_value(name, value, expected):
    assert repr(parse_setting(name, value)) == repr(expected)  # Distinguishes 1, 1.0 and True.


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("epochs", [0, 1.5, True, "many"], "an integer of at least 1"),
        ("seed", [-1, None], "an integer of at least 0"),
        ("learning_rate", [0, True, float("nan"), "fast", None], "a number above 0"),
        ("encoder_rate_factor", [-1, "half"], "a number of at least 0"),
        ("test_fraction", [20, "20%"], "a number from 0 to 1"),
        ("resume", ["perhaps", 2], "true or false"),
        ("image_size", [8, [32], [32, 8], [32, 32, 32], "32x32"], "an integer of at least 16, or [height, width]"),
        ("intensity", [5, [0], ["a", "b"]], "robust, range, zscore or a window"),
        ("ensemble", ["fold1/models", None], "a list of paths"),
        ("classes", ["polyp", ["polyp"]], "a list of at least two names"),
        ("mask_coding", ["binary"], "a mapping"),
        ("output_dir", [None], "a path"),
    ],
)
def test_parse_setting_reports_name_value_and_expectation(name, values, expected):
    for value in values:
        with pytest.raises(InputError) as caught:
            parse_setting(name, value)
        assert str(caught.value).startswith(f"{name} is {value!r}; expected {expected}")


def test_every_recipe_setting_is_described_and_valid():
    datasets = [read_recipe("datasets", name) for name in list_recipes("datasets")]
    combinations = [(dataset, "fmbff") for dataset in datasets] + [(datasets[0], m) for m in list_recipes("models")]
    names, settings = set(), set()
    for dataset, model in combinations:
        for config in compose_recipe(dataset, model).configs.values():
            for name, value in config.items():
                parse_setting(name, value)
                names.add(name)
                if "#" not in name and not isinstance(value, dict | list) and not is_config_syntax(value):
                    settings.add(name)
    assert settings <= SETTINGS.keys(), "Add the new recipe settings to SETTINGS."
    assert SETTINGS.keys() <= names


def test_undeclared_name_is_accepted_only_if_referenced_or_an_expression():
    validate_setting_names({"epochs": "$@factor * 2", "factor": 3, "hook": ["$print(1)"]}, ["epochs"])
    with pytest.raises(InputError, match=r"no setting 'factor'\. The settings are: epochs, seed\."):
        validate_setting_names({"epochs": 1, "factor": 3}, ["seed", "epochs"])
