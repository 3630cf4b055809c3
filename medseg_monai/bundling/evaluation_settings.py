"""Rejection of training settings in evaluation, which merges train.json and so accepts every name in it."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from ..errors import InputError
from ..model import read_run_config
from . import monai_internals
from .run import CONFIG_FILENAMES, read_config_files
from .settings import EXTERNAL_IDS, SETTINGS, is_config_syntax, iterate_strings, parse_setting

_ROOT_IDS = ("evaluation", "run", "initialize", "bundle_root", "ckpt_dir", "imports", *EXTERNAL_IDS)


def select_training_settings(config: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return those ``settings`` that no component of the evaluation refers to.

    Args:
        config: train.json merged with evaluate.json.
        settings: overrides, top-level or nested.
    """
    parser = ConfigParser(dict(config))
    used_ids, pending = set(), [*_ROOT_IDS]
    while pending:
        if (id_ := pending.pop()) not in used_ids:
            used_ids.add(id_)
            for _, text in iterate_strings([parser.get(id_), settings.get(id_)]):
                pending += re.findall(r"[@%]([\w#]+)", text.replace("::", "#")) if is_config_syntax(text) else []

    def is_used(name: str) -> bool:
        return any(f"{name}#".startswith(f"{id_}#") or id_.startswith(f"{name}#") for id_ in used_ids)

    return {name: value for name, value in settings.items() if not is_used(name.replace("::", "#"))}


def validate_evaluation_settings(config: Mapping[str, Any], settings: Mapping[str, Any], model_dir: Path) -> None:
    """Reject a training setting, unless it has the value with which the model was trained.

    Args:
        config: train.json merged with evaluate.json.
        settings: overrides, top-level or nested.
        model_dir: the evaluated model. If its run's config is unknown, the values in ``config`` are assumed.

    Raises:
        InputError: a setting would have no effect on the evaluation.
    """
    if not (training_settings := select_training_settings(config, settings)):
        return
    trained = ConfigParser(read_run_config(model_dir) or dict(config))
    for name, value in training_settings.items():
        if not _are_equal(name, value, trained.get(name)):
            remedy = "For the metrics of all folds, run medseg evaluate BUNDLE --cross-validate 5."
            raise InputError(
                f"{name} is {value}, but the model was trained with {trained.get(name)}, and evaluation cannot change "
                f"that. Remove --{name}, or train with it first. {remedy if 'fold' in name else ''}".strip()
            )


def check_evaluation_settings() -> None:
    """Apply ``validate_evaluation_settings`` to the running workflow: an ``initialize`` step of evaluate.json."""
    workflow = monai_internals.get_running_workflow()
    paths, running = [workflow.config_dir / name for name in CONFIG_FILENAMES["evaluation"]], workflow.parser
    if not all(path.is_file() for path in paths):
        return
    config = read_config_files(paths)
    settings = {
        name: running[name]
        for name in (*SETTINGS, "split")
        if name in config and not _are_equal(name, running[name], config[name])
    }
    # MONAI does not expose the config files. An overlay counts as merged if most of its entries are in effect.
    if (overlay_path := workflow.config_dir / "paper.json").is_file():
        overlay = read_config_files([*paths[:1], overlay_path, *paths[1:]])
        changed = [name for name in overlay if overlay[name] != config.get(name)]
        in_effect = [name for name in changed if _are_equal(name, running.get(name), overlay[name])]
        if 2 * len(in_effect) > len(changed):
            settings = {name: value for name, value in settings.items() if name not in in_effect}
    if select_training_settings(config, settings):
        validate_evaluation_settings(config, settings, running.get_parsed_content("model_dirs")[0])


def _are_equal(name: str, first: Any, second: Any) -> bool:
    texts = (json.dumps(parse_setting(name, value), default=str) for value in (first, second))
    first, second = (json.loads(text.replace("::", "#")) for text in texts)  # MONAI rewrites the separator in place.
    return bool(first == second)
