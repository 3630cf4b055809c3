"""The training curves, and their output to the progress bar, the log and TensorBoard."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ...devices import all_reduce_max, get_rank
from ...errors import InputError
from ..loop import TrainingEvents, TrainingLoop
from ..run_directory import RunDirectory

logger = logging.getLogger(__name__)

# Reading a loss value synchronizes with the GPU, so losses are averaged and read at this interval.
LOG_INTERVAL_STEPS = 10


def validate_finite(is_finite: bool, step: int) -> None:
    """Raise an InputError about divergence at ``step`` in every process, unless ``is_finite`` is True in all."""
    if all_reduce_max(not is_finite)[0]:
        raise InputError(
            f"The loss or the weights became NaN or infinite by step {step}. The bundle's model is unchanged. "
            "Train again with a lower learning_rate, or with --amp false."
        )


class LoggingHandler:
    """Records the training curves. Only rank 0 displays them.

    Args:
        run_dir: receives the TensorBoard events.

    Attributes:
        curves: a point for each logged step, with ``step``, ``minutes``, ``learning_rate``, the mean of each of the
            method's scalars since the previous point, and the validation metrics if the step was validated.
    """

    def __init__(self, run_dir: RunDirectory) -> None:
        self.run_dir = run_dir
        self.curves: list[dict[str, float]] = []
        self._pending_scalars: dict[str, list[Tensor]] = defaultdict(list)
        self._writer: SummaryWriter | None = None

    def attach(self, engine: TrainingLoop) -> None:
        """Register the handler on ``engine``."""
        engine.add_event_handler(TrainingEvents.INITIALIZED, self._open_outputs)
        engine.add_event_handler(TrainingEvents.PROGRESS_UPDATED, self._record_step)

    def flush(self, engine: TrainingLoop) -> None:
        """Append a point for the current step of ``engine`` to ``curves``, unless there is one already.

        Raises:
            InputError: if the loss is NaN or infinite in any process.
        """
        if not self._pending_scalars:
            return
        scalars = {"minutes": engine.progress.minutes}
        scalars |= {name: torch.stack(values).mean().item() for name, values in self._pending_scalars.items()}
        scalars["learning_rate"] = max(group["lr"] for group in engine.optimizer.param_groups)
        self._pending_scalars.clear()
        validate_finite(math.isfinite(scalars["loss"]), engine.progress.step)
        self.curves.append({"step": engine.progress.step})
        self._add_scalars(scalars)
        self._progress_bar.set_postfix(loss=f"{scalars['loss']:.3f}", refresh=False)

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        """Add validation ``metrics`` to the last point of ``curves``, and log that point."""
        self._add_scalars(metrics)
        if get_rank() == 0:
            self._progress_bar.clear()
            logger.info(", ".join(f"{name} {value:.4g}" for name, value in self.curves[-1].items()))

    def _add_scalars(self, scalars: Mapping[str, float]) -> None:
        self.curves[-1].update(scalars)
        if self._writer is not None:
            for name, value in scalars.items():
                self._writer.add_scalar(name, value, self.curves[-1]["step"])

    def _open_outputs(self, engine: TrainingLoop) -> None:
        if get_rank() == 0:
            self._writer = engine.exit_stack.enter_context(SummaryWriter(str(self.run_dir.path / "tensorboard")))
        self._progress_bar = tqdm(
            total=1.0,
            initial=engine.progress.fraction,
            disable=get_rank() > 0,
            mininterval=1,
            smoothing=0.02,
            bar_format="Training {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} remaining{postfix}",
        )
        engine.exit_stack.callback(self._progress_bar.close)

    def _record_step(self, engine: TrainingLoop) -> None:
        for name, value in engine.state.output.items():
            self._pending_scalars[name].append(value)
        # tqdm warns if rounding errors take its counter past the total.
        self._progress_bar.update(min(engine.progress.fraction, 0.9999) - self._progress_bar.n)
        if engine.progress.step % LOG_INTERVAL_STEPS == 0:
            self.flush(engine)
