"""``medseg train`` and ``medseg_monai.train``: create a bundle if necessary, then train and evaluate it."""

import json
import logging
import shutil
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..bundling.generate import write_bundle
from ..bundling.recipe import read_recipe
from ..bundling.run import escape_path, list_config_files, override_log_level, read_config_files, run_bundle
from ..data import compute_fingerprint
from ..errors import InputError
from ..inference import Segmenter
from ..inference.evaluator import NO_HELD_OUT_REMEDY
from ..model import PACKAGE, collect_training_images, read_records
from .new import plan_bundle
from .paths import is_unused_path, validate_existing_bundle, validate_writable_bundle
from .runs import EVALUATION_SETTINGS, select_evaluation_settings
from .settings import apply_test_fraction, find_run_dataset, normalize_settings, resolve_path_setting, validate_settings

logger = logging.getLogger(__name__)

# Settings of a single run. A new bundle stores all others in train.json.
RUN_SETTINGS = ("max_minutes", "epochs", "resume", "device", "finetune_from", "bundle_root", "ckpt_dir", "output_dir")


def is_json_serializable(value: Any) -> bool:
    """Return whether ``value`` can be stored in a config file."""
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def write_new_bundle(
    bundle: Path, settings: Mapping[str, Any], *, dataset: str | None, model: str | None, mask_values: str | None
) -> None:
    """Write the bundle of ``medseg new``, with ``settings`` validated and stored, except for ``RUN_SETTINGS``."""
    plan = plan_bundle(settings["dataset_dir"], dataset, model, mask_values, requested=settings)
    defaults = plan.build_recipe().configs["train"]
    validate_settings(defaults, settings)
    stored = {
        name: escape_path(value)
        for name, value in settings.items()
        if name not in (*RUN_SETTINGS, "dataset_dir") and is_json_serializable(escape_path(value))
    }
    # Top-level values go through the recipe, which also copies them to inference.json.
    recipe = plan.build_recipe({name: value for name, value in stored.items() if name in defaults})
    recipe.configs["train"] = validate_settings(recipe.configs["train"], stored)
    if stored:
        values = ", ".join(f"{name}={settings[name]}" for name in stored)
        recipe.decisions.append(f"These options take precedence, and are stored in configs/train.json: {values}.")
    write_bundle(bundle, recipe)
    logger.info("%s", "\n".join([*recipe.decisions, f"Created the bundle {bundle}."]))


@contextmanager
def revert_creation_on_error(bundle: Path) -> Iterator[None]:
    """Delete a new bundle if training fails before its run starts, so that the corrected command plans it again."""
    existed = bundle.exists()
    try:
        yield
    except Exception:
        if bundle.is_dir() and not any(bundle.glob("**/split.json")):
            for name in ("configs", "docs", "models", "runs"):
                shutil.rmtree(bundle / name, ignore_errors=True)
            (bundle / "LICENSE").unlink(missing_ok=True)
            if not existed and is_unused_path(bundle):
                bundle.rmdir()
        raise


def validate_creation_options(
    config: Mapping[str, Any], dataset_dir: Path, *, dataset: str | None, model: str | None, mask_values: str | None
) -> None:
    """Accept the options of ``medseg new`` for an existing bundle only if they agree with its train.json."""
    comparisons = []
    if model is not None:
        targets = (part["network_def"].get("_target_", "") for part in (read_recipe("models", model)["train"], config))
        comparisons.append((f"--model {model}", "network", *(target.rpartition(".")[2] for target in targets)))
    if dataset is not None:
        reader = read_recipe("datasets", dataset)["train"]["reader"]
        comparisons.append((f"--dataset {dataset}", "reader", reader, config["reader"]))
    elif mask_values is not None:
        encoding = compute_fingerprint(dataset_dir, mask_values=mask_values).label_schema.to_config()
        comparisons.append((f"--mask-values {mask_values}", "mask_coding", encoding, config["mask_coding"]))
    for option, name, requested, actual in comparisons:
        if requested != actual:
            raise InputError(
                f"{option} selects the {name} {requested}, but the existing bundle has {actual}. The option applies "
                "when a bundle is created: remove it, or pass a new bundle directory."
            )


def find_training_dataset(bundle: Path, config: Mapping[str, Any]) -> Path:
    """Return train.json's ``dataset_dir``, else the latest run's. With ``resume``, the latest run's comes first."""
    output_dir = resolve_path_setting(config, "output_dir", bundle)
    latest_config = max(output_dir.glob("*/config.json"), default=None) if output_dir else None
    latest = find_run_dataset(latest_config.parent, bundle) if latest_config else None
    configured = resolve_path_setting(config, "dataset_dir", bundle)
    if configured is not None and configured.exists() and not (latest and config.get("resume") is True):
        return configured
    if dataset_dir := latest or configured:
        return dataset_dir
    raise InputError(f"The bundle {bundle} has no dataset_dir, and no earlier run with existing data. Pass --data DIR.")


def train_bundle(
    bundle: Path,
    settings: Mapping[str, Any],
    *,
    data: str | Path | None = None,
    dataset: str | None = None,
    model: str | None = None,
    mask_values: str | None = None,
    logging_file: bool | None = None,
) -> dict[str, Any]:
    """Create ``bundle`` if it does not exist, run its training, and run its evaluation if there is a test split.

    The arguments are those of ``train``. ``logging_file=False`` skips the bundle's logging.conf, which replaces the
    handlers of the whole process.

    Returns:
        The inference settings that load the trained model: ``ckpt_dir``, and ``device`` if it was given.
    """
    validate_writable_bundle(bundle)
    training = normalize_settings(settings, dataset_dir=data)
    evaluation = {name: training.pop(name) for name in EVALUATION_SETTINGS if name in training}
    creation_options = {"dataset": dataset, "model": model, "mask_values": mask_values}
    is_new = is_unused_path(bundle) and isinstance(training.get("dataset_dir"), Path)
    with ExitStack() as stack:
        if is_new:
            stack.enter_context(revert_creation_on_error(bundle))
            write_new_bundle(bundle, training, **creation_options)
        else:
            validate_existing_bundle(bundle, "To create a bundle, pass a new or empty directory and --data DIR.")
        defaults = read_config_files(list_config_files(bundle, "training"))
        training = apply_test_fraction(defaults, training)
        config = validate_settings(defaults, training)
        if not isinstance(training.get("dataset_dir"), Path):
            training["dataset_dir"] = find_training_dataset(bundle, config)
            logger.info("Training on %s.", training["dataset_dir"])
        if not is_new:
            validate_creation_options(config, training["dataset_dir"], **creation_options)
        ckpt_dir = resolve_path_setting(config, "ckpt_dir", bundle) or bundle
        validate_writable_bundle(ckpt_dir)
        run_bundle(bundle, "training", logging_file=logging_file, **training)

    (record,) = read_records([ckpt_dir])
    learned_digests = {image["digest"] for image in collect_training_images([record])}
    if set(record["split"]["test"].values()) - learned_digests or "part" in evaluation:
        evaluation |= select_evaluation_settings(bundle, training)
        if isinstance(training.get("output_dir"), Path):
            evaluation["output_dir"] = training["output_dir"] / "eval"
        run_bundle(bundle, "evaluation", logging_file=logging_file, **evaluation)
    else:
        logger.info("No test case is held out, so the model is not evaluated. %s", NO_HELD_OUT_REMEDY)
    return {"ckpt_dir": ckpt_dir} | {name: training[name] for name in ("device",) if name in training}


@contextmanager
def print_progress() -> Iterator[None]:
    """Print INFO messages during the block, as logging.conf does, unless the application has configured logging."""
    if logging.getLogger(PACKAGE).hasHandlers():
        yield
        return
    handler = logging.StreamHandler(sys.stdout)
    # On the root logger, because a bundle that was packed logs under the name of its own copy of this package.
    handler.addFilter(lambda record: record.name.startswith("medseg_") or record.levelno >= logging.WARNING)
    logging.root.addHandler(handler)
    try:
        with override_log_level("", logging.INFO), override_log_level("timm", logging.ERROR):
            yield
    finally:
        logging.root.removeHandler(handler)


def train(
    bundle: str | Path,
    data: str | Path | None = None,
    *,
    dataset: str | None = None,
    model: str | None = None,
    mask_values: str | None = None,
    **settings: Any,
) -> Segmenter:
    """Train a bundle, creating it first if it does not exist, and evaluate it if there is a test split.

    Progress is printed unless the application has configured logging. The logging configuration is left unchanged.

    Args:
        bundle: the bundle directory.
        data: the dataset directory or CSV file. Required for a new bundle. The default is ``dataset_dir`` in
            train.json, else the dataset of the latest run.
        dataset: for a new bundle, the name of a public dataset recipe, such as ``kvasir_seg``.
        model: for a new bundle, ``dino``, ``fmbff`` or ``fused_attention``. The default depends on the data.
        mask_values: for a new bundle, ``binary``, ``instances`` or ``classes``. The default is detected.
        settings: bundle settings, such as ``max_minutes=1`` or ``**{"warp#degrees": 15}``. A new bundle stores them
            in train.json, except for those in ``RUN_SETTINGS``. For an existing bundle they apply to this run only.

    Returns:
        A Segmenter with the trained model.

    Raises:
        InputError: a file or a setting is invalid.
        KeyboardInterrupt: training was interrupted. ``resume=True`` continues from its checkpoint.
    """
    bundle = Path(bundle).expanduser()
    try:
        with print_progress():
            inference_settings = train_bundle(
                bundle,
                settings,
                data=data,
                dataset=dataset,
                model=model,
                mask_values=mask_values,
                logging_file=False,
            )
    except SystemExit as error:
        if error.code == 128 + signal.SIGINT:  # The trainer has saved a checkpoint and exits as a command would.
            raise KeyboardInterrupt from None
        raise
    return Segmenter.from_bundle(bundle, **inference_settings)
