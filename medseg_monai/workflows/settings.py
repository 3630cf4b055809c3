"""Bundle settings given as command-line options or keyword arguments: parsing, validation and path lookup."""

import copy
import difflib
import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from pydoc import locate
from typing import Any

from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser

from ..bundling.recipe import escape_config_string
from ..bundling.run import escape_path
from ..bundling.settings import (
    BOOLEAN_SETTINGS,
    PATH_SETTINGS,
    as_path,
    is_config_syntax,
    parse_setting,
    validate_setting_names,
)
from ..errors import InputError
from ..model import PACKAGE, replace_package_name
from ..storage import read_json

# Settings that select an entry of a table in the config.
CHOICE_TABLES = {"method": "methods", "schedule": "schedules"}
# Keys that MONAI accepts in any component, besides the arguments of its target.
COMPONENT_KEYS = ("_target_", "_requires_", "_disabled_", "_desc_", "_mode_")


def split_setting_name(name: str) -> list[str]:
    """Split a nested name such as ``warp#degrees`` or ``warp::degrees`` into its keys."""
    return name.replace("::", "#").split("#")


def is_path_value(name: str, value: Any) -> bool:
    """Return whether ``value`` is a path for the setting ``name``, rather than null or a boolean."""
    if not isinstance(value, str) or value.lower() in ("null", "none"):
        return False
    return name in PATH_SETTINGS or (name == "pretrained" and not isinstance(parse_setting(name, value), bool))


def parse_option_value(name: str, text: str) -> Any:
    """Convert an option's text as ``monai.bundle run`` does, except that paths and names remain text."""
    if is_path_value(name, text) or is_config_syntax(text):
        return text
    is_literal = text.startswith(("[", "(", "{", "'", '"'))
    if name in ("classes", "ensemble") and "," in text and not is_literal:
        return text.split(",")
    if "#" in text and not is_literal:  # Fire would read the rest as a comment.
        return escape_config_string(text)
    return DefaultParseValue(text)


def parse_options(options: Mapping[str, str | None]) -> dict[str, Any]:
    """Convert command-line options to settings.

    Args:
        options: each option's text by setting name. None marks an option without a value: ``--flip`` is true, and
            ``--no-flip`` and ``--noflip`` are false.

    Returns:
        The values by setting name, for ``normalize_settings``.
    """
    settings = {}
    for name, text in options.items():
        if text is not None:
            settings[name] = parse_option_value(name, text)
        elif name in PATH_SETTINGS:
            raise InputError(f"--{name} has no value; expected a path.")
        elif (negated := name.removeprefix("no").removeprefix("_")) != name and negated in BOOLEAN_SETTINGS:
            settings[negated] = False
        else:
            settings[name] = True
    return settings


def normalize_settings(settings: Mapping[str, Any], **aliases: str | Path | None) -> dict[str, Any]:
    """Validate the values of ``settings``, and protect paths and class names from MONAI's config syntax.

    Args:
        settings: values by setting name. None leaves the bundle's value, as in ``monai.bundle run``.
        aliases: path settings that the command has its own argument for, such as ``dataset_dir`` for ``--data``.

    Returns:
        Overrides for ``run_bundle``, in which every path is an absolute Path.
    """
    given = {name: value for name, value in settings.items() if value is not None}
    for name, path in aliases.items():
        if path is not None and name in given:
            raise InputError(f"{name} is given twice, as {path} and as {given[name]}. Remove --{name}.")
        if path is not None:
            given[name] = Path(path)
    normalized = {}
    for name, value in given.items():
        if is_path_value(name, value) or isinstance(value, Path):
            value = Path(value).expanduser().absolute()
        elif name == "ensemble" and isinstance(value, list | tuple):
            value = [Path(str(member)).expanduser().absolute() for member in value]
        elif name == "classes" and isinstance(value, list | tuple):
            value = [escape_config_string(str(member)) for member in value]
        parsed = parse_setting(name, value)
        # monai.bundle.run discards an override of None, and the bundle converts "null" only at the top level.
        null = "null" if split_setting_name(name) == [name] else "$None"
        normalized[name] = null if parsed is None else parsed
    return normalized


def list_component_arguments(component: Mapping[str, Any]) -> list[str] | None:
    """Return the argument names of ``component``'s target, or None if its signature does not determine them."""
    target = locate(str(component["_target_"])) if "_target_" in component else None
    if not callable(target):
        return None
    parameters = inspect.signature(target).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return list(parameters)


def validate_settings(config: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Reject unknown settings without running the bundle.

    Args:
        config: a workflow's merged config files.
        settings: overrides, top-level or nested.

    Returns:
        A copy of ``config`` with the overrides applied.

    Raises:
        InputError: a name, a reference, a method or a schedule is unknown, or a nested number is replaced by text.
    """
    # An unknown name counts as None, so that a value in expression syntax does not exempt it.
    top_level = {split_setting_name(name)[0]: None for name in settings}
    declared = {name: settings.get(name, value) for name, value in config.items()}
    validate_setting_names(top_level | declared, list(config))
    parser = ConfigParser(copy.deepcopy(dict(config)))
    for name, value in settings.items():
        is_number = name not in config and name in parser and type(parser[name]) in (int, float)
        if is_number and isinstance(value, str) and not is_config_syntax(value):
            raise InputError(f"{name} is {value!r}; expected a number, such as {parser[name]}.")
        try:
            parser[name] = copy.deepcopy(value) if isinstance(value, dict | list) else value
        except (KeyError, IndexError, ValueError, TypeError):
            raise InputError(f"This bundle has no setting {name!r}. Look up the name in its config files.") from None
    # After all overrides, because a later one may replace a _target_ or define a referenced id.
    for name, value in settings.items():
        if isinstance(value, str) and (reference := re.match(r"@(\w+)", value)) and reference[1] not in parser:
            raise InputError(f"{name} is {value!r}, a reference to an undefined setting; expected a defined one.")
        *parent_keys, key = split_setting_name(name)
        parent = parser["#".join(parent_keys)] if parent_keys and name in parser else None
        arguments = list_component_arguments(parent) if isinstance(parent, dict) else None
        if arguments is not None and key not in (*arguments, *COMPONENT_KEYS):
            expected = " or ".join(difflib.get_close_matches(key, arguments, n=1) or arguments)
            raise InputError(f"This bundle has no setting {name!r}; expected {expected} instead of {key!r}.")
    merged = parser.get()
    for name, table in CHOICE_TABLES.items():
        value, choices = settings.get(name), merged.get(table)
        if value is not None and isinstance(choices, dict) and not is_config_syntax(value) and value not in [*choices]:
            raise InputError(f"{name} is {value!r}; expected one of {', '.join(choices)}.")
    return merged


def resolve_path_setting(config: Mapping[str, Any], name: str, bundle: Path) -> Path | None:
    """Evaluate the path setting ``name`` of ``config`` as a run of ``bundle`` would. Null gives None."""
    parser = ConfigParser({key: copy.deepcopy(value) for key, value in config.items() if not isinstance(value, dict)})
    if parser.get("bundle_root", ".") == ".":
        parser["bundle_root"] = bundle
    value = parser.get_parsed_content(name) if name in parser else None
    return None if value is None or str(value).lower() in ("null", "none") else as_path(value)


def create_dataset_split(bundle: Path, config: Mapping[str, Any]) -> Any:
    """Instantiate the ``split`` of ``config``, a train.json with overrides, as a run of ``bundle`` would."""
    values = {
        name: None if value is None else escape_path(parse_setting(name, value)) for name, value in config.items()
    }
    values["bundle_root"] = escape_path(bundle)
    return ConfigParser(replace_package_name(values, PACKAGE)).get_parsed_content("split")


def apply_test_fraction(config: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``settings``, extended so that their ``test_fraction`` also applies below ``config``'s minimum size."""
    if "test_fraction" in settings and config.get("split", {}).get("min_cases_for_test"):
        return {"split#min_cases_for_test": 0, **settings}
    return dict(settings)


def find_run_dataset(run_dir: Path, bundle: Path) -> Path | None:
    """Return the ``dataset_dir`` that the training run in ``run_dir`` last used, if it still exists."""
    for path in (run_dir / "config_resumed.json", run_dir / "config.json"):
        if path.is_file():
            dataset_dir = resolve_path_setting(read_json(path), "dataset_dir", bundle)
            # `monai.bundle run` is started in the bundle directory, and records a relative path unchanged.
            return bundle / dataset_dir if dataset_dir and (bundle / dataset_dir).exists() else None
    return None
