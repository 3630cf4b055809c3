"""``medseg evaluate --cross-validate K``: metrics of all labeled cases, each from a model that never saw it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..bundling.run import list_config_files, read_config_files
from ..bundling.settings import PATH_SETTINGS, is_config_syntax, parse_setting
from ..errors import InputError
from ..evaluation import CaseScore, summary_text, write_results
from ..evaluation.outputs import EVALUATION_FILENAMES, validate_output_dir
from ..evaluation.serialization import read_scores
from ..inference.evaluator import cases_to_score, describe_unverified_cases
from ..model import WEIGHTS_FILENAME, ModelInfo, compute_weights_sha256, read_records, read_run_config
from .paths import get_default_output_dir, resolve_readable_bundle
from .runs import EVALUATION_SETTINGS, MODEL_SETTINGS, IsolatedRun, compute_settings_hash
from .settings import create_dataset_split, normalize_settings, resolve_path_setting, validate_settings

logger = logging.getLogger(__name__)

FOLD_SETTINGS = ("fold", "fold_role", "split#folds", "test_fraction", "part", "ensemble", "resume", "bundle_root")
BUDGET_SETTINGS = ("max_minutes", "epochs", "default_steps")
_MACHINE_SETTINGS = ("ckpt_dir", "output_dir", "device")


def read_trained_settings(bundle: Path, config: Mapping[str, Any], model_dir: Path) -> dict[str, Any]:
    """Return the overrides of ``config``, the bundle's train.json, that repeat the run behind ``model_dir``."""
    run_config = read_run_config(model_dir) or {}
    excluded = {*FOLD_SETTINGS, *_MACHINE_SETTINGS}
    if isinstance(run_config.get("train", {}).get("dataset", {}).get("data"), list):
        excluded |= {"train", "validate", "dataset_dir"}  # They hold the cases that an annotation tool supplied.
    if run_config.get("finetune_from"):
        excluded.add("network_def")  # It is the source's, which training adopts again.
    run_config.get("split", {}).pop("stored_split", None)  # It would replace the folds.
    settings = {}
    for name, value in run_config.items():
        if name not in excluded and value != config.get(name):
            if name in (*PATH_SETTINGS, "pretrained") and isinstance(value, str) and not is_config_syntax(value):
                value = parse_setting(name, value)
                # `monai.bundle run` is started in the bundle directory, and records a relative path unchanged.
                value = (bundle / value).absolute() if isinstance(value, Path) else value
            settings[name] = "null" if value is None else value
    return settings


def validate_source_models(bundle: Path, config: Mapping[str, Any]) -> None:
    """Raise InputError if the teacher or the fine-tuning source in ``config`` has learned from the labeled cases."""
    for name in MODEL_SETTINGS:
        if source := resolve_path_setting(config, name, bundle):
            split = create_dataset_split(bundle, config)
            cases = cases_to_score(
                dataset_dir=split.dataset_dir,
                reader=split.reader,
                reader_options=split.reader_options,
                part="all",
                model_dirs=[source],
            )
            if count := sum(case["trained_on"] for case in cases):
                raise InputError(
                    f"{name} is {source}, which has learned from {count} of the {len(cases)} labeled cases, so no fold "
                    f"can hold them out. Add --{name} null."
                )


def validate_vendored_code(bundle: Path, config: Mapping[str, Any]) -> None:
    """Raise InputError if ``bundle`` is packed with a copy of this package that cannot save case scores."""
    package_dir = bundle / config["split"]["_target_"].partition(".")[0]
    if package_dir.is_dir() and not (package_dir / "evaluation" / "serialization.py").is_file():
        raise InputError(
            "The bundle includes an older copy of medseg-monai, which cannot cross-validate. Update it with: "
            "medseg pack BUNDLE --output NEW.zip"
        )


def score_fold(run: IsolatedRun) -> tuple[list[CaseScore], dict[str, Any]]:
    """Train and evaluate one fold, unless it is finished, and return the scores of its cases and its metrics."""
    scores_path = run.output_dir / "scores.json"
    metrics = run.run({"evaluator#scores_path": scores_path})
    test_ids = read_records([run.ckpt_dir])[0]["split"]["test"]
    return [score for score in read_scores(scores_path) if score.id in test_ids], metrics


def cross_validate_bundle(
    bundle: Path,
    settings: Mapping[str, Any],
    fold_count: int,
    *,
    data: Path | None = None,
    output_dir: Path | None = None,
) -> dict[str, Any]:
    """Train a model for each fold, and summarize the scores of the held-out cases of all folds.

    The bundle's own model is not changed. Finished folds are skipped, and an interrupted one is resumed.

    Args:
        bundle: a bundle directory or a packed zip, trained or not.
        settings: overrides of train.json, ``flip`` and ``runtime``. The defaults are the settings of the trained
            model's run. Any of ``BUDGET_SETTINGS`` replaces that run's whole budget.
        fold_count: the number of folds, at least 2.
        data: the labeled dataset. The default is the dataset that the model was trained on.
        output_dir: receives metrics.json, cases.csv, report.html and ``folds/``. The default is that of evaluation.

    Returns:
        The content of metrics.json.

    Raises:
        InputError: a setting or ``output_dir`` is invalid, or there are fewer groups than folds.
    """
    if fold_count < 2:
        raise InputError(f"--cross-validate is {fold_count}; expected at least 2 folds, such as 5.")
    bundle_dir = resolve_readable_bundle(bundle)
    overrides = normalize_settings(settings, dataset_dir=data, output_dir=output_dir)
    if reserved := sorted(overrides.keys() & FOLD_SETTINGS):
        raise InputError(f"{reserved[0]} does not apply to --cross-validate, which scores every fold. Remove it.")
    config = read_config_files(list_config_files(bundle_dir, "training"))
    validate_vendored_code(bundle_dir, config)
    results_dir = overrides.pop("output_dir", get_default_output_dir(bundle, "eval"))
    validate_output_dir(results_dir, EVALUATION_FILENAMES)
    model_dir = overrides.pop("ckpt_dir", None) or resolve_path_setting(config, "ckpt_dir", bundle_dir) or bundle_dir
    is_trained = (model_dir / WEIGHTS_FILENAME).is_file()
    trained = read_trained_settings(bundle_dir, config, model_dir) if is_trained else {}
    replaced = BUDGET_SETTINGS if overrides.keys() & BUDGET_SETTINGS else ()
    row = {name: value for name, value in trained.items() if name not in replaced} | overrides
    row |= {"fold_role": "test", "split#folds": fold_count}
    merged = validate_settings(config | dict.fromkeys(EVALUATION_SETTINGS), row)
    dataset_dir = resolve_path_setting(merged, "dataset_dir", bundle_dir)
    if dataset_dir is None or not dataset_dir.exists():
        raise InputError(f"The bundle {bundle} records no existing dataset to cross-validate on. Pass --data DIR.")
    validate_source_models(bundle_dir, merged)

    folds_dir = results_dir / "folds" / compute_settings_hash(bundle_dir, config, row)
    if not folds_dir.exists():  # Training creates its directory before it splits, so the split is validated first.
        _ = create_dataset_split(bundle_dir, merged | {"fold": 0}).parts
    budget = ", ".join(f"{name}={merged[name]}" for name in BUDGET_SETTINGS if parse_setting(name, merged[name]))
    scores, fold_metrics = [], []
    for fold in range(fold_count):
        logger.info("Fold %d of %d on %s, with %s.", fold + 1, fold_count, dataset_dir, budget)
        fold_scores, metrics = score_fold(IsolatedRun(bundle_dir, (), row | {"fold": fold}, folds_dir / f"fold{fold}"))
        scores += fold_scores
        fold_metrics.append(metrics)

    # The estimate describes the bundle's model, and so may appear on its card, only if the folds repeat its run.
    repeats_run = is_trained and read_run_config(model_dir) is not None
    repeats_run &= all(name in ("device", *EVALUATION_SETTINGS) or trained.get(name) == row[name] for name in overrides)
    origin: dict[str, Any] = {name: fold_metrics[0][name] for name in ("flip", "amp", "runtime", "image_size")} | {
        "run": ModelInfo.read(model_dir).run if repeats_run else None,
        "weights_sha256": compute_weights_sha256(model_dir) if repeats_run else None,
        "part": "all",
        "unverified": sum(metrics["unverified"] for metrics in fold_metrics),
        "folds": [{"cases": metrics["cases"], "dice": metrics["dice"]} for metrics in fold_metrics],
    }
    notes = [
        f"{fold_count}-fold cross-validation: each case was scored by a model trained on the other folds, not by the "
        "bundle's own model.",
        *describe_unverified_cases(origin["unverified"]),
    ]
    title = f"{fold_count}-fold cross-validation on {len(scores)} cases"
    metrics = write_results(scores, results_dir, title=title, notes=notes, origin=origin)
    logger.info("%s:\n%s\nReport: %s", title, summary_text(metrics), results_dir / "report.html")
    return metrics
