import pytest
from monai.bundle import ConfigParser

from medseg_monai.bundling.recipe import compose_recipe, read_recipe
from medseg_monai.errors import InputError
from medseg_monai.workflows.settings import normalize_settings, parse_options, validate_settings


@pytest.fixture
def config():
    return compose_recipe(read_recipe("datasets", "busi"), "fmbff").configs["train"]


@pytest.mark.parametrize("name", ["finetune_from", "pretrained"])
@pytest.mark.parametrize("text", ["007", "1e3", "a#b", "$HOME", "@run", "5% of [a, b]"])
def test_path_option_is_literal_and_absolute(tmp_path, name, text):
    assert normalize_settings(parse_options({name: text})) == {name: tmp_path / text}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("pretrained", "false", False),
        ("learning_rate", "1e-4", 0.0001),
        ("image_size", "[32, 64]", [32, 64]),
        ("batch_size", "$2 * 3", 6),
        ("network_def#encoder", "name#1", "name#1"),
        ("classes", "background,007,$1 #2", ["background", "007", "$1 #2"]),
        ("classes", "['background', 1, '@run']", ["background", "1", "@run"]),
        ("teacher", "null", "null"),
        ("warp#degree_step", "null", None),
    ],
)
def test_option_value_after_config_resolution(name, text, expected):
    value = normalize_settings(parse_options({name: text}))[name]
    assert ConfigParser({"value": value}).get_parsed_content("value") == expected


def test_ensemble_members_are_paths(tmp_path):
    assert normalize_settings(parse_options({"ensemble": "1,b#2"})) == {"ensemble": [tmp_path / "1", tmp_path / "b#2"]}


def test_path_setting_requires_exactly_one_value():
    with pytest.raises(InputError, match="--teacher has no value"):
        parse_options({"teacher": None})
    with pytest.raises(InputError, match="dataset_dir is given twice"):
        normalize_settings({"dataset_dir": "a"}, dataset_dir="b")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_minute": 1}, "--max_minutes"),
        ({"max_minute": "$1"}, "--max_minutes"),
        ({"wrap#degrees": 1}, "--warp"),
        ({"warp#degres": 1}, "expected degrees"),
        ({"methods#unknown#weight": 1}, "no setting 'methods#unknown#weight'"),
        ({"epochs#value": 1}, "no setting 'epochs#value'"),
        ({"warp#degrees": "abc"}, "expected a number"),
        ({"epochs": "@unknown"}, "undefined setting"),
        ({"method": "weak"}, "method is 'weak'; expected one of supervised"),
    ],
)
def test_unknown_setting_is_rejected(config, settings, expected):
    with pytest.raises(InputError, match=expected):
        validate_settings(config, settings)


def test_valid_settings_are_applied_to_a_copy(config):
    merged = validate_settings(config, {"warp#degree_step": 30, "count": 2, "epochs": "@count"})
    assert (merged["warp"]["degree_step"], merged["count"], merged["epochs"]) == (30, 2, "@count")
    assert "degree_step" not in config["warp"]
