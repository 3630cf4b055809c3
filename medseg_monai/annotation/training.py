"""Training a bundle on the labels submitted so far, through its own train.json."""

import logging
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from ..bundling.recipe import escape_config_string, read_recipe
from ..bundling.run import run_bundle
from ..bundling.settings import is_config_syntax, parse_setting
from ..data.formats import read_image
from ..errors import InputError
from ..model import read_bundle_config
from .model import AnnotationModel

logger = logging.getLogger(__name__)

DEFAULT_MAX_MINUTES = 1.0
# Loading more slices than a run can sample would only consume its time limit.
UNLABELED_SLICES_PER_MINUTE = 100
SHORT_RUN_MINUTES = 4
# An unlabeled image costs two encoder passes and a cached labeled one none, so a short run uses few unlabeled images.
SHORT_WEAK_TO_STRONG_SETTINGS = {
    "unlabeled_batch_size": 1,
    "methods#weak_to_strong#warmup": 0.6,
    "methods#weak_to_strong#weight": 0.3,
}


def list_training_methods(bundle: Path) -> list[str]:
    """Return the bundle's methods, the default first: its own ``method``, but weak_to_strong in place of supervised."""
    config = read_bundle_config(bundle, "train")
    default = "weak_to_strong" if config["method"] == "supervised" else config["method"]
    return [default, *(name for name in config["methods"] if name != default)]


def train_model(
    model: AnnotationModel,
    cases: Sequence[dict[str, str]],
    *,
    max_minutes: float | None = DEFAULT_MAX_MINUTES,
    max_epochs: int | None = None,
    method: str | None = None,
    from_current_model: bool = True,
) -> None:
    """Train on all labeled cases, with no validation split. The weights are replaced only if the run completes.

    Args:
        model: the model whose bundle is trained.
        cases: each has ``id``, ``image`` and, if it is labeled, ``label``.
        max_minutes, max_epochs: the run ends at the first of these limits. None disables a limit.
        method: defaults to the first of ``list_training_methods``.
        from_current_model: fine-tune the current weights, if there are any.

    Raises:
        InputError: an option is invalid, no case is labeled, or the labels cannot be trained on.
    """
    options = {
        "max_minutes": max_minutes,
        "max_epochs": max_epochs,
        "method": method,
        "from_current_model": from_current_model,
    }
    for name, value in options.items():
        # The values come from clients, and MONAI would evaluate an expression or a nested component.
        if is_config_syntax(value) or isinstance(value, dict | list):
            raise InputError(f"{name} is {value!r}; expected a literal value, without config syntax.")
    max_minutes = parse_setting("max_minutes", max_minutes)
    minutes, method = max_minutes or math.inf, method or list_training_methods(model.bundle)[0]
    labeled = [case for case in cases if "label" in case]
    if not labeled:
        raise InputError(f"None of the {len(cases)} images has a label. Submit at least one label, then train.")
    candidates = [case for case in cases if "label" not in case and method != "supervised"]
    unlabeled = _sample_unlabeled_cases(candidates, minutes, model.info.in_channels, seed=len(labeled))

    settings: dict[str, Any] = {
        "max_minutes": max_minutes,
        "epochs": max_epochs,
        "method": method,
        "resume": False,
        "train#dataset#data": _escape_cases(labeled),
        "train#unlabeled_dataset#data": _escape_cases(unlabeled),
        "validate#dataset#data": [],
    }
    config = read_bundle_config(model.bundle, "train")
    if "train#trainer#click_share" in config:  # The trainer of a packed bundle may lack this argument.
        settings["train#trainer#click_share"] = 1
    if minutes < SHORT_RUN_MINUTES:
        settings |= _get_short_run_settings(config, method)
    if model.is_trained and parse_setting("from_current_model", from_current_model):
        settings["finetune_from"] = model.weights_path
    run_bundle(model.bundle, "training", **settings)


def _sample_unlabeled_cases(
    cases: Sequence[dict[str, str]], minutes: float, channels: int, seed: int
) -> list[dict[str, str]]:
    """Sample as many cases as a run of ``minutes`` can use. Unreadable ones are skipped, so they cannot block it."""
    sampled, slice_count = [], 0
    for case in random.Random(seed).sample(cases, len(cases)):
        if slice_count >= UNLABELED_SLICES_PER_MINUTE * minutes:
            break
        try:
            geometry = read_image(case["image"], channels=channels, min_size=(16, 16)).geometry
        except InputError as error:
            logger.warning("%s Training skips this unlabeled image.", error)
            continue
        slice_count += math.prod(geometry.shape[:-2])
        sampled.append(case)
    return sampled


def _escape_cases(cases: Sequence[dict[str, str]]) -> list[dict[str, str]]:
    return [{key: escape_config_string(value) for key, value in case.items()} for case in cases]


def _get_short_run_settings(config: ConfigParser, method: str) -> dict[str, Any]:
    """Return the overrides for a short run. They freeze dino's encoder unless train.json departs from the recipe."""
    recipe = read_recipe("models", "dino")
    has_recipe_defaults = all(config.get(name) == recipe["train"][name] for name in recipe["frozen"])
    method_settings = SHORT_WEAK_TO_STRONG_SETTINGS if method == "weak_to_strong" else {}
    return method_settings | (recipe["frozen"] if has_recipe_defaults else {})
