"""Recipes: the YAML sources of bundles. A dataset recipe is merged over a model recipe, and that over base.yaml."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ..errors import InputError
from .settings import is_config_syntax

RECIPE_DIR = Path(__file__).parent / "recipes"
SHIPPED_MODELS = ("fmbff", "fused_attention")
CONFIG_SYNTAX_CHARACTERS = "$@%#"


@dataclass
class Recipe:
    """The input of ``write_bundle``.

    Attributes:
        name: the bundle's title.
        summary: a short description of the network.
        modality: the imaging modality.
        configs: the content of each config file, by file stem.
        sources: the keys in ``DATASETS`` of the public datasets that the bundle is for.
        channels: the input channel names, or None for default names.
        decisions: the reasons for the chosen settings, listed in the bundle's README.
    """

    name: str
    summary: str
    modality: str
    configs: dict[str, dict[str, Any]]
    sources: list[str] = field(default_factory=list)
    channels: list[str] | None = None
    decisions: list[str] = field(default_factory=list)


def list_recipes(kind: str) -> list[str]:
    """Return the sorted recipe names of ``kind``, which is "datasets" or "models"."""
    return sorted(path.stem for path in (RECIPE_DIR / kind).glob("*.yaml"))


def read_recipe(kind: str, name: str) -> dict[str, Any]:
    """Read the recipe ``name`` of ``kind``, which is "datasets" or "models". Raises InputError for an unknown name."""
    if name not in (names := list_recipes(kind)):
        raise InputError(f"{kind.removesuffix('s')} is {name!r}; expected one of {', '.join(names)}.")
    return yaml.safe_load((RECIPE_DIR / kind / f"{name}.yaml").read_bytes())


def read_base_recipe() -> dict[str, dict[str, Any]]:
    """Read the default train, evaluate and inference configs, by file stem."""
    return yaml.safe_load((RECIPE_DIR / "base.yaml").read_bytes())


def merge_configs(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``base`` updated with ``overlay``. Mappings are merged recursively, and other values are replaced."""
    result = dict(base)
    for key, value in overlay.items():
        are_mappings = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merge_configs(base[key], value) if are_mappings else value
    return result


def escape_config_string(text: str) -> str:
    """Return a config value that evaluates to ``text``, so that MONAI neither executes nor rewrites user input."""
    if not is_config_syntax(text) and "#" not in text:
        return text
    return "$" + ascii(text).translate({ord(mark): f"\\x{ord(mark):02x}" for mark in CONFIG_SYNTAX_CHARACTERS})


def unescape_config_string(value: str) -> str:
    """Invert ``escape_config_string``."""
    return ast.literal_eval(value[1:]) if value.startswith("$") else value


def replace_config_syntax(text: str) -> str:
    """Replace config syntax characters with "_". MONAI parses metadata and MONAI Label does not, so no escape works."""
    return text.translate({ord(mark): "_" for mark in CONFIG_SYNTAX_CHARACTERS})


def format_bundle_name(subject: str, network: str) -> str:
    """Return the title of a bundle that segments ``subject`` with ``network``."""
    return replace_config_syntax(f"Segmentation of {subject} with {network}")


def compose_recipe(dataset: Mapping[str, Any], model_name: str, settings: Mapping[str, Any] | None = None) -> Recipe:
    """Combine a dataset recipe with a model recipe.

    Args:
        dataset: the content of a dataset recipe. Without a ``title``, the bundle is named after its classes.
        model_name: the name of a model recipe.
        settings: overrides, merged over the resulting train config.

    Returns:
        The recipe of the complete bundle.
    """
    model = read_recipe("models", model_name)
    configs = read_base_recipe()
    uses_slices_or_tiles = dataset.get("volumes") or dataset["train"].get("tiled")
    frozen_settings = model.get("frozen", {}) if uses_slices_or_tiles else {}
    for overlay in (model["train"], frozen_settings, dataset["train"], settings or {}):
        configs["train"] = merge_configs(configs["train"], overlay)
    train = configs["train"] = _move_settings_first(configs["train"])
    configs["inference"]["model"]["untrained"] = _describe_untrained_model(train)
    if model_name in dataset.get("paper", {}):
        configs["paper"] = model["paper"] | dataset["paper"][model_name]
    subject = dataset.get("title") or ", ".join(map(unescape_config_string, train["classes"][1:]))
    return Recipe(
        name=format_bundle_name(subject, model["title"]),
        summary=model["summary"],
        modality=dataset["modality"],
        configs=configs,
        sources=dataset.get("sources", []),
        channels=dataset.get("channels"),
    )


def _move_settings_first(train: dict[str, Any]) -> dict[str, Any]:
    """Reorder ``train`` so that the settings added by overlays precede the first component."""
    names = list(train)
    components = names[names.index("network_def") : names.index("run") + 1]
    return {name: train[name] for name in [*(name for name in names if name not in components), *components]}


def _describe_untrained_model(train: dict[str, Any]) -> dict[str, Any]:
    """Inline train.json's ``model`` for inference.json, which cannot refer to another file."""

    def inline_arguments(component: dict[str, Any]) -> dict[str, Any]:
        omitted = ("_target_", "network_id", "planning")
        arguments = {name: value for name, value in component.items() if name not in omitted}
        return {name: train[value[1:]] if str(value).startswith("@") else value for name, value in arguments.items()}

    network = {"class": train["network_def"]["_target_"], **inline_arguments(train["network_def"])}
    return {"network": network | {"out_channels": len(train["classes"])}, **inline_arguments(train["model"])}
