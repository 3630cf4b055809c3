"""Periodic validation, early stopping and selection of the weights to save."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from ignite.engine import Events
from torch import Tensor, distributed, nn

from ...devices import all_reduce_max, get_world_size
from ..loop import TrainingEvents, TrainingLoop
from ..optimizer import count_validations_since_best
from ..validator import Validator
from .progress_logging import LoggingHandler

logger = logging.getLogger(__name__)

DEFAULT_VALIDATION_COUNT = 8
# A run with a time limit skips default validations while they have taken more than this fraction of its time.
MAX_VALIDATION_TIME_FRACTION = 0.05
# A network with a lower foreground_ratio has collapsed to the background class.
MIN_FOREGROUND_RATIO = 0.05


@dataclass
class Selection:
    """The weights with the best validation Dice or, without validation cases, the latest weights.

    Collapsed weights are selected only while there are no others. Checkpoints store the fields by name.

    Attributes:
        scores: the Dice score of every validation, oldest first.
        weights: the selected state dict, on the CPU.
        step, dice, collapsed: the step, the score and the collapse status of ``weights``.
        patience_from: the index in ``scores`` from which early stopping counts.
    """

    scores: list[float] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)
    step: int = 0
    dice: float = 0.0
    collapsed: bool = True
    patience_from: int = 0

    def should_stop_early(self, patience: int | None) -> bool:
        """Return whether the last ``patience`` validations brought no improvement. None disables early stopping."""
        count = min(count_validations_since_best(self.scores), len(self.scores) - self.patience_from)
        return patience is not None and count >= patience

    def update(self, network: nn.Module, step: int, metrics: Mapping[str, float]) -> None:
        """Record a validation, and copy the weights if they are at least as good as the selected ones.

        Args:
            network: the validated network.
            step: the number of completed steps.
            metrics: the result of ``Validator.compute_metrics``.
        """
        collapsed, dice = metrics["foreground_ratio"] < MIN_FOREGROUND_RATIO, metrics.get("val_dice", 0.0)
        if "val_dice" in metrics:
            self.scores.append(dice)
        if collapsed and not self.collapsed:
            logger.warning("At step %d the model predicts almost no foreground; keeping step %d.", step, self.step)
        elif (not collapsed, dice) >= (not self.collapsed, self.dice):
            self.weights = {name: value.detach().to("cpu", copy=True) for name, value in network.state_dict().items()}
            self.step, self.dice, self.collapsed = step, dice, collapsed


class ValidationHandler:
    """Validates the method's inference network at intervals and after the last step.

    Args:
        validator: computes the metrics.
        logging_handler: receives the metrics.
        interval: epochs between validations. None spreads ``DEFAULT_VALIDATION_COUNT`` validations over the run.
        patience: terminate the run after this many validations without improvement.

    Attributes:
        selection: the weights selected so far.
    """

    def __init__(
        self, validator: Validator, logging_handler: LoggingHandler, *, interval: int | None, patience: int | None
    ) -> None:
        self.validator, self.logging_handler = validator, logging_handler
        self.interval, self.patience = interval, patience
        self.selection = Selection()
        self._validation_seconds = 0.0

    def attach(self, engine: TrainingLoop) -> None:
        """Register the handler on ``engine``."""
        engine.add_event_handler(TrainingEvents.INITIALIZED, self._initialize)
        engine.add_event_handler(TrainingEvents.PROGRESS_UPDATED, self._validate_if_due)
        engine.add_event_handler(Events.COMPLETED, self._validate_last_step)

    def revalidate_selection(self, engine: TrainingLoop) -> None:
        """Recompute the score of the selected weights, so that later validations are comparable with it.

        The earlier scores are shifted by the same amount, which preserves the state of early stopping and of a
        plateau schedule. Every process must call this method.
        """
        network, selection = engine.method.inference_network, self.selection
        current_weights = {name: value.clone() for name, value in network.state_dict().items()}
        network.load_state_dict(selection.weights)
        dice = self.validator.compute_metrics(network, engine.batches.labeled, engine.state.device, 1)["val_dice"]
        network.load_state_dict(current_weights)
        selection.scores[:] = [score - selection.dice + dice for score in selection.scores]
        selection.dice = dice

    def _initialize(self, engine: TrainingLoop) -> None:
        self._previous_fraction = engine.progress.fraction
        engine.validation_scores = self.selection.scores
        if self.selection.should_stop_early(self.patience):
            engine.terminate()

    def _is_due(self, engine: TrainingLoop) -> bool:
        progress = engine.progress
        if progress.fraction == 1:
            return True
        if self.interval:
            return progress.step % (self.interval * engine.batches.steps_per_epoch) == 0
        if progress.budget_seconds and self._validation_seconds > MAX_VALIDATION_TIME_FRACTION * progress.seconds:
            return False
        previous_period = math.floor(self._previous_fraction * DEFAULT_VALIDATION_COUNT)
        return math.floor(progress.fraction * DEFAULT_VALIDATION_COUNT) > previous_period

    def _validate_if_due(self, engine: TrainingLoop) -> None:
        if self._is_due(engine):
            self._validate(engine)
            if self.selection.should_stop_early(self.patience):
                engine.terminate()
        self._previous_fraction = engine.progress.fraction

    def _validate_last_step(self, engine: TrainingLoop) -> None:
        """Cover a run that another handler terminated, or that was resumed with limits it had already passed."""
        self.logging_handler.flush(engine)
        if "foreground_ratio" not in self.logging_handler.curves[-1]:
            self._validate(engine)

    def _validate(self, engine: TrainingLoop) -> None:
        self.logging_handler.flush(engine)
        network, start_time = engine.method.inference_network, time.monotonic()
        if get_world_size() > 1:  # Running statistics differ between processes, and rank 0 saves its own.
            for buffer in network.buffers():
                distributed.broadcast(buffer, 0)
        epoch = max(engine.state.epoch, 1)
        metrics = self.validator.compute_metrics(network, engine.batches.labeled, engine.state.device, epoch)
        self.selection.update(network, engine.progress.step, metrics)
        self._validation_seconds += all_reduce_max(time.monotonic() - start_time)[0]
        self.logging_handler.add_metrics(metrics)
