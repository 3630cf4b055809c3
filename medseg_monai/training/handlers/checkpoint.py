"""Periodic checkpoints, and resuming from them."""

import dataclasses
import logging
import shlex
from collections.abc import Mapping
from typing import Any

import torch

from ...devices import get_world_size
from ...errors import InputError
from ...model import ModelInfo, compute_weights_sha256
from ..data.training_data import TrainingData
from ..loop import TrainingEvents, TrainingLoop
from ..progress import Progress
from ..run_directory import RunDirectory
from .progress_logging import LoggingHandler, validate_finite
from .validation import ValidationHandler

logger = logging.getLogger(__name__)

# Identifies the definition of val_dice. A checkpoint without it counts a class that is in neither mask as Dice 1.
VALIDATION_VERSION = 2


def validate_same_run(stored_identity: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    """Check that a checkpoint belongs to the same model, settings and data as the current run.

    Args:
        stored_identity: the checkpoint's ``identity``. A ``ModelInfo`` field that it lacks takes its default.
        identity: the identity of the current run.

    Raises:
        InputError: for the first entry that differs.
    """
    stored_identity = {**stored_identity, **dataclasses.asdict(ModelInfo.from_json(stored_identity))}
    for name, value in identity.items():
        if stored_identity[name] != value:
            difference = f"{name} is {value}; the checkpoint has {stored_identity[name]}"
            if name == "data":
                difference = "the images or masks differ from those of the checkpoint"
            elif name == "preprocessing":
                difference = "the preprocessing plan, which depends on the images and masks, is not the checkpoint's"
            raise InputError(f"Cannot resume: {difference}.")


def _match_optimizer_settings(stored_group: Mapping[str, Any], group: Mapping[str, Any]) -> bool:
    """Infer from two parameter groups whether they belong to the same optimizer class."""
    # New PyTorch versions add settings, so for one class either set of keys contains the other.
    if not (stored_group.keys() <= group.keys() or group.keys() <= stored_group.keys()):
        return False
    # Muon's keys are a subset of SGD's, and Adam differs from AdamW only in the value of one setting.
    if ("nesterov" in stored_group) != ("nesterov" in group):
        return False
    key = "decoupled_weight_decay"
    return key not in stored_group or key not in group or stored_group[key] == group[key]


def validate_same_optimizer(checkpoint: Mapping[str, Any], optimizer: torch.optim.Optimizer) -> None:
    """Check that the optimizer state in ``checkpoint`` was written by the class of ``optimizer``.

    The settings are compared as well as ``optimizer_class``, because that key is optional and class names are not
    unique across libraries.

    Raises:
        InputError: if the class name or the settings indicate a different optimizer.
    """
    class_name = type(optimizer).__name__
    stored_class_name = checkpoint.get("optimizer_class", class_name)
    stored_group = checkpoint["optimizer"]["param_groups"][0]
    if stored_class_name != class_name or not _match_optimizer_settings(stored_group, optimizer.param_groups[0]):
        detail = f" ({stored_class_name})" if stored_class_name != class_name else ""
        raise InputError(
            f"Cannot resume: optimizer is {class_name}; the checkpoint has the state of another optimizer{detail}."
        )


class CheckpointHandler:
    """Restores the checkpoint of a resumed run, and saves one at intervals, on a signal and after the last step.

    Args:
        run_dir: holds the checkpoint and curves.json.
        model, data: part of the identity that a resumed run must match.
        validation_handler, logging_handler: their state is saved and restored with that of the loop.
        interval_seconds: the training time between checkpoints.
    """

    def __init__(
        self,
        run_dir: RunDirectory,
        model: ModelInfo,
        data: TrainingData,
        validation_handler: ValidationHandler,
        logging_handler: LoggingHandler,
        *,
        interval_seconds: float,
    ) -> None:
        self.run_dir, self.model, self.data = run_dir, model, data
        self.validation_handler, self.logging_handler = validation_handler, logging_handler
        self.selection = validation_handler.selection
        self.interval_seconds = interval_seconds
        self._last_save_seconds = 0.0

    def attach(self, engine: TrainingLoop) -> None:
        """Register the handler on ``engine``."""
        engine.add_event_handler(TrainingEvents.RESTORE, self._restore_checkpoint)
        engine.add_event_handler(TrainingEvents.PROGRESS_UPDATED, self._save_checkpoint_if_due)

    def _compute_identity(self, engine: TrainingLoop) -> dict[str, Any]:
        teacher = engine.method.offline_teacher
        return dataclasses.asdict(self.model) | {
            "method": type(engine.method).__name__,
            "batch_size": engine.batches.batch_size,
            "seed": engine.batches.seed,
            "processes": get_world_size(),
            "learning rates": [group["initial_lr"] for group in engine.optimizer.param_groups],
            "teacher": teacher and compute_weights_sha256(teacher),
            "data": self.data.checksums,
        }

    def _save_checkpoint_if_due(self, engine: TrainingLoop) -> None:
        is_due = engine.progress.seconds - self._last_save_seconds >= self.interval_seconds
        if not (is_due or engine.stop_signal or engine.should_terminate):
            return
        self.logging_handler.flush(engine)
        weights = engine.method.state_dict()
        validate_finite(all(bool(value.isfinite().all()) for value in weights.values()), engine.progress.step)
        self.run_dir.write_checkpoint(
            {
                "identity": self._compute_identity(engine),
                "method": weights,
                "optimizer": engine.optimizer.state_dict(),
                "optimizer_class": type(engine.optimizer).__name__,
                "loss_scaler": engine.loss_scaler.state_dict(),
                "progress": vars(engine.progress),
                "selection": vars(self.selection),
                "validation_version": VALIDATION_VERSION,
                "curves": self.logging_handler.curves,
            }
        )
        self.run_dir.write_json("curves", self.logging_handler.curves)
        self._last_save_seconds = engine.progress.seconds

    def _validate_checkpoint(self, engine: TrainingLoop, checkpoint: Mapping[str, Any]) -> None:
        try:
            validate_same_run(checkpoint["identity"], self._compute_identity(engine))
            validate_same_optimizer(checkpoint, engine.optimizer)
        except InputError as error:
            raise InputError(
                f"{error} Omit --resume to start a new run. To continue with the run's own settings and unchanged "
                "data, run this in the working directory that the run started in:\n"
                f"python -m monai.bundle run training --config_file {shlex.quote(str(self.run_dir.config_path))} "
                "--resume True"
            ) from None

    def _restore_checkpoint(self, engine: TrainingLoop) -> None:
        if not self.run_dir.has_checkpoint:
            return
        checkpoint = self.run_dir.read_checkpoint()
        self._validate_checkpoint(engine, checkpoint)
        engine.method.load_state_dict(checkpoint["method"])
        engine.optimizer.load_state_dict(checkpoint["optimizer"])
        engine.loss_scaler.load_state_dict(checkpoint["loss_scaler"])
        vars(self.selection).update(checkpoint["selection"])  # In place, because other handlers share the object.
        if self.selection.scores and checkpoint.get("validation_version") != VALIDATION_VERSION:
            self.validation_handler.revalidate_selection(engine)
        self.logging_handler.curves = checkpoint["curves"]
        engine.progress = Progress(**checkpoint["progress"])
        stored_fraction = engine.progress.fraction
        engine.apply_limits()
        if engine.progress.fraction < stored_fraction:  # Extending a run resets early stopping.
            self.selection.patience_from = len(self.selection.scores)
        engine.state.iteration = engine.progress.step
        engine.state.epoch = engine.progress.step // engine.batches.steps_per_epoch
        self._last_save_seconds = engine.progress.seconds
        logger.info("Resuming %s at step %d.", self.run_dir.path, engine.progress.step)
        if engine.progress.fraction == 1:
            logger.warning(
                "The run %s is already complete, so its model is saved without further training. Increase epochs or "
                "max_minutes to extend it, or omit --resume to start a new run.",
                self.run_dir.path,
            )
