"""Parameter groups and learning rate schedules."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

from torch import nn


def parameter_groups(network: nn.Module, learning_rate: float, encoder_factor: float = 1) -> list[dict[str, Any]]:
    """Group the trainable parameters by learning rate.

    Args:
        network: the module to optimize.
        learning_rate: the rate of all parameters outside ``network.encoder``.
        encoder_factor: the multiplier of ``learning_rate`` for the parameters of ``network.encoder``.

    Returns:
        A ``{"params": ..., "lr": ...}`` dictionary for each distinct rate.
    """
    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            rate = learning_rate * (encoder_factor if name.startswith("encoder.") else 1)
            groups.setdefault(rate, []).append(parameter)
    return [{"params": parameters, "lr": rate} for rate, parameters in groups.items()]


class Schedule(Protocol):
    """A stateless learning rate schedule. It depends on progress instead of steps, so it also fits a time limit."""

    def compute_factor(self, progress: float, scores: Sequence[float]) -> float:
        """Compute the multiplier of the base learning rates.

        Args:
            progress: the completed fraction of the run, from 0 to 1.
            scores: the validation Dice scores so far, oldest first.
        """


def count_validations_since_best(scores: Sequence[float]) -> int:
    """Return the number of ``scores`` after the first occurrence of their maximum."""
    return len(scores) - 1 - scores.index(max(scores)) if scores else 0


class CosineSchedule:
    """Linear warm-up from 0.1 to 1, then cosine annealing to 0.

    Args:
        warmup: the fraction of the run that the warm-up takes.
    """

    def __init__(self, warmup: float = 0.03) -> None:
        self.warmup = warmup

    def compute_factor(self, progress: float, scores: Sequence[float]) -> float:
        """See ``Schedule.compute_factor``."""
        if progress < self.warmup:
            return 0.1 + 0.9 * progress / self.warmup
        return (1 + math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))) / 2


class PlateauSchedule:
    """Reduces the learning rate when the validation score stops improving.

    Args:
        decay: the multiplier of each reduction. 1 gives a constant learning rate.
        patience: the number of validations without improvement before each reduction.
    """

    def __init__(self, decay: float = 0.75, patience: int = 7) -> None:
        self.decay = decay
        self.patience = patience

    def compute_factor(self, progress: float, scores: Sequence[float]) -> float:
        """See ``Schedule.compute_factor``."""
        counts = (count_validations_since_best(scores[: index + 1]) for index in range(len(scores)))
        return self.decay ** sum(count > 0 and count % self.patience == 0 for count in counts)
