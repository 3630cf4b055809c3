"""A resumable training and evaluation outside the bundle's own model, shared by experiments and cross-validation."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..bundling.evaluation_settings import select_training_settings
from ..bundling.run import list_config_files, read_config_files, run_bundle
from ..data.discovery.listing import list_directory
from ..data.formats import IMAGE_SUFFIXES, MASK_SUFFIXES
from ..evaluation.summary import FORMAT_VERSION
from ..model import compute_weights_sha256
from ..storage import read_json
from .settings import resolve_path_setting, split_setting_name

logger = logging.getLogger(__name__)

RESERVED_SETTINGS = ("seed", "fold", "ckpt_dir", "output_dir", "bundle_root", "resume")
# Settings of evaluate.json that training does not have.
EVALUATION_SETTINGS = ("part", "flip", "runtime")
DATA_SETTINGS = ("dataset_dir", "unlabeled_dir")
MODEL_SETTINGS = ("teacher", "finetune_from")


def select_evaluation_settings(bundle: Path, training: Mapping[str, Any]) -> dict[str, Any]:
    """Return those settings of a training run that the evaluation of its model needs too, such as ``dataset_dir``."""
    paths = list_config_files(bundle, "evaluation")
    # evaluate.json reads the model's properties from model.json, and has its own output_dir.
    excluded = read_config_files(paths[1:]).keys() - {"amp"}
    unused = select_training_settings(read_config_files(paths), training)
    return {
        name: value
        for name, value in training.items()
        if name not in unused and split_setting_name(name)[0] not in excluded
    }


@dataclass
class IsolatedRun:
    """One training and its evaluation. All outputs are written to ``output_dir``, none to the bundle.

    Attributes:
        bundle: the bundle directory.
        overlays: names of additional files in its ``configs`` directory.
        settings: overrides of training, and any of ``EVALUATION_SETTINGS``.
        output_dir: receives ``models``, ``runs`` and ``eval``.
    """

    bundle: Path
    overlays: Sequence[str]
    settings: dict[str, Any]
    output_dir: Path

    @property
    def ckpt_dir(self) -> Path:
        """The directory of the run's model."""
        return self.output_dir / "models"

    def run(self, evaluation_overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the content of metrics.json. A finished run is skipped, and an interrupted run is resumed.

        Args:
            evaluation_overrides: further settings for the evaluation only.
        """
        metrics_path = self.output_dir / "eval" / "metrics.json"
        if metrics_path.exists() and read_json(metrics_path)["format_version"] == FORMAT_VERSION:
            logger.info("Skipping the finished run %s", self.output_dir)
            return read_json(metrics_path)
        training = {name: value for name, value in self.settings.items() if name not in EVALUATION_SETTINGS}
        evaluation = select_evaluation_settings(self.bundle, training) | dict(evaluation_overrides or {})
        evaluation |= {name: value for name, value in self.settings.items() if name in EVALUATION_SETTINGS}
        if not metrics_path.exists():  # Otherwise the model is complete, and only its metrics are in an older format.
            training |= {"output_dir": self.output_dir / "runs", "resume": True}
            run_bundle(self.bundle, "training", self.overlays, ckpt_dir=self.ckpt_dir, **training)
        evaluation |= {"output_dir": metrics_path.parent}
        run_bundle(self.bundle, "evaluation", self.overlays, ckpt_dir=self.ckpt_dir, **evaluation)
        return read_json(metrics_path)


def compute_settings_hash(bundle: Path, config: dict[str, Any], settings: dict[str, Any]) -> str:
    """Hash the config, the settings and the input files, so that a change to any of them starts new runs."""
    paths = {name: resolve_path_setting(config | settings, name, bundle) for name in DATA_SETTINGS + MODEL_SETTINGS}
    inputs: list[Any] = [compute_weights_sha256(path) for name in MODEL_SETTINGS if (path := paths[name])]
    for path in filter(None, (paths[name] for name in DATA_SETTINGS)):
        files = list_directory(path.parent if path.is_file() else path).files
        data_files = (
            file for file in files if file.kind in (*MASK_SUFFIXES, *IMAGE_SUFFIXES) or file.path == str(path)
        )
        inputs.append(sorted((file.path, Path(file.path).stat().st_mtime_ns) for file in data_files))
    return hashlib.sha256(json.dumps([config, settings, inputs], sort_keys=True, default=str).encode()).hexdigest()[:8]
