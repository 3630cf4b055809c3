"""``medseg new``: plan and write a bundle for a user's dataset or for a public dataset.

docs/results.md states which of the planning rules were measured.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..bundling.generate import write_bundle
from ..bundling.recipe import Recipe, compose_recipe, escape_config_string, list_recipes, merge_configs, read_recipe
from ..data import Fingerprint, compute_fingerprint
from ..errors import InputError
from ..evaluation.outputs import validate_output_dir
from .paths import is_unused_path, validate_writable_bundle

logger = logging.getLogger(__name__)

MIN_LABELED_FOR_TEST_SPLIT = 50
MAX_LABELED_FOR_SMALL_BATCH = 49
MIN_LABELED_FOR_FMBFF = 500
# Fewer unlabeled images than this, or than there are masks, do not compensate for the slower semi-supervised steps.
MIN_UNLABELED = 50


@dataclass
class Plan:
    """The decisions that define a new bundle.

    Attributes:
        dataset_recipe: the dataset's part of the recipe.
        model: the name of a model recipe.
        settings: top-level settings of train.json, applied over both recipes.
        reasons: one sentence for each decision. They are only displayed.
    """

    dataset_recipe: dict[str, Any]
    model: str
    settings: dict[str, Any] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)

    def add_decision(self, reason: str, requested: Mapping[str, Any], **settings: Any) -> None:
        """Add ``settings`` and their ``reason``. A setting in ``requested`` is left out, and so is the reason."""
        self.settings |= {name: value for name, value in settings.items() if name not in requested}
        if requested.keys().isdisjoint(settings):
            self.reasons.append(reason)

    def build_recipe(self, overrides: Mapping[str, Any] | None = None) -> Recipe:
        """Compose the recipe, with top-level ``overrides`` applied last."""
        recipe = compose_recipe(self.dataset_recipe, self.model, {**self.settings, **(overrides or {})})
        recipe.decisions = list(self.reasons)
        return recipe


def build_dataset_recipe(fingerprint: Fingerprint) -> dict[str, Any]:
    """Convert a fingerprint to a dataset recipe. A public dataset keeps its own classes, loss and augmentation."""
    schema = fingerprint.label_schema
    train: dict[str, Any] = {
        "reader": fingerprint.reader,
        "in_channels": fingerprint.in_channels,
        "mask_coding": schema.to_config(),
        "image_size": fingerprint.image_size,
        "tiled": fingerprint.tiled,
        "intensity": fingerprint.intensity,
    }
    if fingerprint.reader in list_recipes("datasets"):
        base = {name: value for name, value in read_recipe("datasets", fingerprint.reader).items() if name != "paper"}
        if schema.class_count > 2:  # The editions of BraTS differ in their classes.
            train["classes"] = list(schema.classes)
    else:
        base = {"modality": "unknown"}
        train["classes"] = [escape_config_string(name) for name in schema.classes]
        train["loss"] = {"batch": fingerprint.is_volume or schema.class_count > 2}
        if schema.class_count > 2:
            # Classes may differ only in laterality or orientation, as the left and the right kidney do.
            train["warp"] = {"flip_axes": [], "degrees": 15, "padding": "zeros"}
        elif fingerprint.in_channels != 3 and not fingerprint.tiled:
            # Radiology and ultrasound images have a fixed vertical orientation.
            train["warp"] = {"flip_axes": [1], "degrees": 15}
        if fingerprint.is_volume or (fingerprint.has_spacing and not fingerprint.tiled):
            # A network that has never seen a flat region segments the padding of a wider field of view at random.
            train["warp"] = train.get("warp", {}) | {"padding": "zeros"}
    return merge_configs(base, {"train": train, "volumes": fingerprint.is_volume})


def select_model(fingerprint: Fingerprint) -> tuple[str, str]:
    """Return the name of the model recipe that suits ``fingerprint``, and the reason."""
    if fingerprint.tiled or fingerprint.is_volume:
        return "fmbff", "it learns fine detail in fewer steps, which tiles and slices require"
    if fingerprint.labeled >= MIN_LABELED_FOR_FMBFF:
        return "fmbff", f"{fingerprint.labeled} masks are enough to train the entire encoder"
    return "dino", "its pretrained features require the fewest masks"


def plan_training(
    fingerprint: Fingerprint, *, has_gpu: bool, model: str | None = None, requested: Mapping[str, Any] | None = None
) -> Plan:
    """Select the model, the method, the batch size and the test split for a dataset.

    Args:
        fingerprint: the dataset's properties.
        has_gpu: whether training will run on a GPU.
        model: the name of a model recipe, or None to select one.
        requested: settings that the user has fixed. The plan omits them, and its other decisions follow them.

    Returns:
        The plan, without ``dataset_dir``.
    """
    requested = requested or {}
    # The masks of a predefined test split are not learned from, so they do not count.
    labeled_count = len(fingerprint.training_cases) if fingerprint.has_test_split else fingerprint.labeled
    fingerprint = replace(fingerprint, tiled=requested.get("tiled", fingerprint.tiled), labeled=labeled_count)
    unlabeled_count = fingerprint.unlabeled
    selected_model, model_reason = select_model(fingerprint)
    plan = Plan(build_dataset_recipe(fingerprint), model or selected_model, reasons=list(fingerprint.reasons))

    if "flip_axes" in (warp := plan.dataset_recipe["train"].get("warp", {})):
        flips = "at most left-right flips" if warp["flip_axes"] else "no flips"
        plan.reasons.append(f"Such data has a fixed orientation, so augmentation uses {flips}, and small rotations.")

    if fingerprint.has_test_split:
        plan.add_decision("The dataset's own test split is used.", requested)
    elif labeled_count < MIN_LABELED_FOR_TEST_SPLIT:
        reason = (
            f"While there are fewer than {MIN_LABELED_FOR_TEST_SPLIT} masks, all are used for training and none for "
            "testing. Measure the accuracy with medseg evaluate --cross-validate 5."
        )
        if "test_fraction" not in requested:
            plan.add_decision(reason, requested, split={"min_cases_for_test": MIN_LABELED_FOR_TEST_SPLIT})
    elif "test_fraction" not in requested:
        plan.add_decision("The dataset has no test split, so one is sampled.", requested)

    if model is None:
        plan.add_decision(f"The model is {selected_model}: {model_reason}.", requested)

    # A bundle without masks is for annotation, where a fast first model matters most.
    if labeled_count > 0 and unlabeled_count >= max(MIN_UNLABELED, labeled_count):
        reason = (
            f"The method is weak_to_strong, which also learns from the {unlabeled_count} unlabeled images. On a CPU, "
            "train for at least five minutes."
        )
        plan.add_decision(reason, requested, method="weak_to_strong")
    else:
        reason = "The method is supervised: there are no masks yet, or too few unlabeled images to improve the model."
        plan.add_decision(reason, requested, method="supervised")

    is_supervised = {**plan.settings, **requested}["method"] == "supervised"
    uses_whole_images = not (fingerprint.tiled or fingerprint.is_volume)
    if plan.model == "dino" and has_gpu:
        reason = "All 12 encoder blocks are trained, because a GPU is available."
        plan.add_decision(reason, requested, unfrozen_blocks=12, cached_views=0)
    elif (
        plan.model == "dino"
        and is_supervised
        and uses_whole_images
        and 0 < labeled_count <= MAX_LABELED_FOR_SMALL_BATCH
    ):
        reason = "The batch size is 2: with few masks, more steps improve the model more than larger batches."
        plan.add_decision(reason, requested, batch_size=2)
    return plan


def preview_preprocessing(fingerprint: Fingerprint) -> list[str]:
    """Describe the spacing, slicing plane and flips that training will derive from the dataset."""
    from ..model import ModelInfo
    from ..training.data.planning import plan_preprocessing

    schema = fingerprint.label_schema
    fields = vars(fingerprint) | {"network": {}, "classes": list(schema.classes), "mask_coding": schema.to_config()}
    plan = plan_preprocessing(ModelInfo.from_json(fields), fingerprint.training_cases)
    return plan.describe() if plan else []


def plan_bundle(
    data_dir: Path | None,
    dataset: str | None,
    model: str | None = None,
    mask_values: str | None = None,
    requested: Mapping[str, Any] | None = None,
) -> Plan:
    """Plan a bundle without writing anything.

    Args:
        data_dir: a dataset directory or CSV file. It is fingerprinted unless ``dataset`` is given.
        dataset: the name of a public dataset recipe.
        model: the name of a model recipe, or None to select one.
        mask_values: ``binary``, ``instances`` or ``classes``, or None to detect the label encoding.
        requested: settings that the user has fixed; see ``plan_training``.

    Returns:
        The plan. It sets ``dataset_dir`` if ``data_dir`` is given.
    """
    if model is not None:
        read_recipe("models", model)  # Rejects an unknown name before the dataset is read.
    if dataset is not None:
        if mask_values is not None:
            logger.warning("--mask-values has no effect with --dataset: %s defines its label encoding.", dataset)
        plan = Plan(read_recipe("datasets", dataset), model or "fmbff")
    elif data_dir is not None:
        import torch  # Imported here, so that a bundle for a public dataset is written without torch.

        fingerprint = compute_fingerprint(data_dir, mask_values=mask_values)
        has_gpu = torch.cuda.is_available() and str((requested or {}).get("device")) != "cpu"
        plan = plan_training(fingerprint, has_gpu=has_gpu, model=model, requested=requested)
        if requested is None:  # Otherwise training follows at once, and prints its own plan.
            plan.reasons += preview_preprocessing(fingerprint)
    else:
        raise InputError("A new bundle requires a dataset. Pass --data DIR or --dataset NAME.")
    if data_dir is not None:
        plan.settings["dataset_dir"] = escape_config_string(str(data_dir.expanduser().resolve()))
    return plan


def create_bundle(
    bundle: Path,
    data_dir: Path | None = None,
    model: str | None = None,
    mask_values: str | None = None,
    *,
    dataset: str | None = None,
) -> Recipe:
    """Write a bundle to ``bundle``, a new or empty directory. The other arguments are those of ``plan_bundle``.

    Returns:
        The recipe that was written, with the reasons in ``decisions``.
    """
    validate_writable_bundle(bundle)
    if not is_unused_path(bundle):
        raise InputError(f"{bundle} exists already. Pass a new or empty directory.")
    validate_output_dir(bundle)
    recipe = plan_bundle(data_dir, dataset, model, mask_values).build_recipe()
    write_bundle(bundle, recipe)
    return recipe
