"""The configs of a packed bundle: consistent with model.json, and with machine-specific settings reset."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from ...model import PACKAGE, ModelInfo, replace_package_name
from ...storage import read_json
from ..monai_internals import FINDER_ID
from ..recipe import escape_config_string, read_base_recipe
from ..settings import PATH_SETTINGS, parse_setting

logger = logging.getLogger(__name__)

REQUIRED_CONFIGS = ("train", "evaluate", "inference")
OPTIONAL_CONFIGS = ("paper",)
LOCAL_SETTINGS = (*PATH_SETTINGS, "ensemble", "resume", "device")


def build_packed_network(network: dict[str, Any]) -> dict[str, Any]:
    """Return a network definition that downloads no pretrained weights, since model.pt contains all weights."""
    network = {name: value for name, value in network.items() if name != "_requires_"}
    return network | {"pretrained": False} if network.get("pretrained") else network


def build_packed_configs(config_dir: Path, model: ModelInfo) -> dict[str, dict[str, Any]]:
    """Read a bundle's configs and prepare them for sharing.

    Args:
        config_dir: the bundle's configs directory. Files other than the standard ones are omitted.
        model: the trained model, whose values replace those in the configs.

    Returns:
        The content of each config, by file stem.
    """
    stems = [*REQUIRED_CONFIGS, *(stem for stem in OPTIONAL_CONFIGS if (config_dir / f"{stem}.json").is_file())]
    included = {"metadata.json", "logging.conf", *(f"{stem}.json" for stem in stems)}
    if omitted := sorted(path.name for path in config_dir.iterdir() if path.name not in included):
        logger.info("Omitted from the zip: configs/%s", ", configs/".join(omitted))
    defaults, configs = read_base_recipe(), {}
    for stem in stems:
        config = replace_package_name(read_json(config_dir / f"{stem}.json"), PACKAGE)
        configs[stem] = _reset_local_settings(config, defaults.get(stem, {}))
    _apply_model_settings(configs["train"], model)
    network = {"class" if name == "_target_" else name: value for name, value in model.network.items()}
    configs["inference"]["model"]["untrained"] = {"network": network, **_get_model_settings(model)}
    return configs


def _reset_local_settings(config: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in config.items() if name not in (*LOCAL_SETTINGS, FINDER_ID)}
    if isinstance(kept.get("pretrained"), str):  # A weights file becomes true.
        kept["pretrained"] = bool(parse_setting("pretrained", kept["pretrained"]))
    return {name: kept[name] if name in kept else defaults[name] for name in config if name in kept or name in defaults}


def _get_model_settings(model: ModelInfo) -> dict[str, Any]:
    """Return the settings that model.json records, as config values."""
    fields = dataclasses.asdict(model)
    return {name: _escape_strings(value) for name, value in fields.items() if name not in ("network", "run")}


def _escape_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escape_strings(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_escape_strings(member) for member in value]
    return escape_config_string(value) if isinstance(value, str) else value


def _apply_model_settings(train: dict[str, Any], model: ModelInfo) -> None:
    """Write into ``train`` the command-line overrides with which ``model`` was trained."""
    if train["reader"] != model.reader:
        train["reader_options"] = {}
    train |= {name: value for name, value in _get_model_settings(model).items() if name in train}
    network_def, network = train["network_def"], dict(model.network)
    for name, value in model.network.items():
        reference = network_def.get(name)
        if name == "in_channels":
            network[name] = "@in_channels"
        elif name in ("out_channels", "classes") and value == len(model.classes):
            network[name] = "$len(@classes)"
        elif isinstance(reference, str) and reference.startswith("@") and reference[1:] in train:
            train[reference[1:]], network[name] = value, reference
    train["network_def"] = network
