"""The progress of a run, which drives the learning rate schedule, the training stages and validation."""

from dataclasses import dataclass


@dataclass
class Progress:
    """The position of a run between its start and its limits. Checkpoints store the fields by name.

    Attributes:
        total_steps, budget_seconds: the run ends at whichever limit is reached first.
        step: the number of completed steps.
        seconds: the training time, without ``setup_seconds``.
        setup_seconds: the time before the first step. It counts against at most half of ``budget_seconds``.
    """

    total_steps: int | None = None
    budget_seconds: float | None = None
    step: int = 0
    seconds: float = 0.0
    setup_seconds: float = 0.0

    @property
    def fraction(self) -> float:
        """The completed fraction of the run, from 0 to 1."""
        fractions = [self.step / self.total_steps] if self.total_steps else []
        if self.budget_seconds:
            fractions.append(self.seconds / max(self.budget_seconds - self.setup_seconds, self.budget_seconds / 2))
        return min(max(fractions), 1.0)

    @property
    def minutes(self) -> float:
        """The elapsed time, including setup."""
        return (self.setup_seconds + self.seconds) / 60
