"""``medseg evaluate``, ``predict`` and ``export``: use a trained bundle, from a directory or a packed zip."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..bundling.evaluation_settings import validate_evaluation_settings
from ..bundling.run import list_config_files, read_config_files, run_bundle
from ..errors import InputError
from ..inference.export import export_model
from ..model import ModelInfo
from .paths import get_default_output_dir, is_zip_path, resolve_readable_bundle
from .settings import find_run_dataset, normalize_settings, resolve_path_setting, validate_settings

logger = logging.getLogger(__name__)


def find_evaluated_model(bundle: Path, config: Mapping[str, Any]) -> Path:
    """Return the directory of the model that ``config`` evaluates; of an ensemble, the first."""
    return (config.get("ensemble") or [resolve_path_setting(config, "ckpt_dir", bundle) or bundle])[0]


def find_evaluation_dataset(bundle: Path, config: Mapping[str, Any]) -> Path | None:
    """Return the dataset that the model was trained on if it still exists, else the config's ``dataset_dir``."""
    model = ModelInfo.read(find_evaluated_model(bundle, config))
    runs_dir = resolve_path_setting(read_config_files(list_config_files(bundle, "training")), "output_dir", bundle)
    trained_on = find_run_dataset(runs_dir / model.run, bundle) if runs_dir and model.run else None
    return trained_on or resolve_path_setting(config, "dataset_dir", bundle)


def evaluate_bundle(
    bundle: Path, settings: Mapping[str, Any], *, data: Path | None = None, output_dir: Path | None = None
) -> None:
    """Run the evaluation workflow, which writes metrics.json, cases.csv and report.html.

    Args:
        bundle: a trained bundle directory or a packed zip.
        settings: overrides of evaluate.json, and of those settings in train.json that evaluation uses.
        data: the labeled dataset. The default is the dataset that the model was trained on.
        output_dir: the default is ``bundle/eval``, or ``<zip stem>-eval`` in the working directory.
    """
    bundle_dir = resolve_readable_bundle(bundle)
    overrides = normalize_settings(settings, dataset_dir=data, output_dir=output_dir)
    defaults = read_config_files(list_config_files(bundle_dir, "evaluation"))
    config = validate_settings(defaults, overrides)
    validate_evaluation_settings(defaults, overrides, find_evaluated_model(bundle_dir, config))
    if not isinstance(overrides.get("dataset_dir"), Path):
        overrides["dataset_dir"] = find_evaluation_dataset(bundle_dir, config)
        if overrides["dataset_dir"] is None:
            raise InputError(f"The bundle {bundle} records no existing dataset to evaluate on. Pass --data DIR.")
        logger.info("Evaluating on %s.", overrides["dataset_dir"])
    if is_zip_path(bundle):
        overrides.setdefault("output_dir", get_default_output_dir(bundle, "eval"))
    run_bundle(bundle_dir, "evaluation", **overrides)


def predict_files(bundle: Path, settings: Mapping[str, Any], *, input_path: Path, output_dir: Path) -> None:
    """Run the inference workflow, which writes one mask for each input.

    Args:
        bundle: a trained bundle directory or a packed zip.
        settings: overrides of inference.json.
        input_path: an image, a volume, or a directory of them.
        output_dir: the directory for the masks.
    """
    bundle_dir = resolve_readable_bundle(bundle)
    overrides = normalize_settings(settings, dataset_dir=input_path, output_dir=output_dir)
    validate_settings(read_config_files(list_config_files(bundle_dir, "inference")), overrides)
    run_bundle(bundle_dir, "inference", **overrides)


def export_bundle(bundle: Path, settings: Mapping[str, Any], *, export_format: str, output_path: Path) -> None:
    """Export the network that the inference workflow loads, and its JSON specification.

    Args:
        bundle: a trained bundle directory or a packed zip.
        settings: overrides of inference.json. Only ``ckpt_dir`` affects an export, so all others are rejected.
        export_format: ``onnx`` or ``torchscript``.
        output_path: the file to write.
    """
    bundle_dir = resolve_readable_bundle(bundle)
    overrides = normalize_settings(settings)
    config = validate_settings(read_config_files(list_config_files(bundle_dir, "inference")), overrides)
    if unsupported := sorted(overrides.keys() - {"ckpt_dir"}):
        raise InputError(f"{unsupported[0]} does not apply to an export, which follows model.json. Remove it.")
    model_dir = resolve_path_setting(config, "ckpt_dir", bundle_dir) or bundle_dir
    specification_path = export_model(model_dir, output_path.expanduser(), format=export_format)
    logger.info("Wrote %s, and its preprocessing to %s", output_path, specification_path)
