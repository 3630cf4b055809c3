"""The optimization loop. Data setup, validation, logging and checkpointing are handlers of its events."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import repeat
from typing import Any

import monai.engines
import torch
from ignite.engine import EventEnum, Events
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..devices import all_reduce_max, autocast, get_mixed_precision_dtype, get_rank, get_world_size
from ..networks.protocols import SupportsCudaGraphs, SupportsFrozenFeatures
from .cuda_graphs import use_cuda_graphs
from .data.batches import STEP_STREAM, Batches, derive_seed
from .methods import Method
from .optimizer import Schedule
from .progress import Progress

# The largest fraction of max_minutes that is spent on filling the feature cache before the first step.
CACHE_FILL_FRACTION = 0.4


class TrainingEvents(EventEnum):
    """The events that ``TrainingLoop`` adds to Ignite's.

    Attributes:
        SETUP: before ``Events.STARTED``. Its handlers must set up the method and load the datasets.
        RESTORE: after the handlers of ``Events.STARTED``, when the method and the optimizer can load a checkpoint.
        INITIALIZED: after ``RESTORE``, before the training clock starts.
        ENCODING_STARTED: before the frozen layers encode a view for the feature cache.
        PROGRESS_UPDATED: after the handlers of ``Events.ITERATION_COMPLETED``, when ``progress`` includes the step.
    """

    SETUP = "setup"
    RESTORE = "restore"
    INITIALIZED = "initialized"
    ENCODING_STARTED = "encoding_started"
    PROGRESS_UPDATED = "progress_updated"


class TrainingLoop(monai.engines.Trainer):
    """Optimizes ``method`` on ``batches`` until a step limit or a time limit is reached.

    Args:
        handlers: objects with ``attach(engine)``. Handlers of one event run in this order.

    ``Trainer`` documents the other arguments.

    Attributes:
        progress: the step count, the elapsed time and their limits.
        validation_scores: the scores that ``schedule`` sees. The validation handler supplies them.
        received_signal: the number of a signal that this process has deferred, or 0.
        stop_signal: the maximum ``received_signal`` of all processes, as of the last step.
        exit_stack: unwound when ``run`` returns or raises. Handlers register their cleanup on it.
    """

    def __init__(
        self,
        *,
        device: torch.device,
        method: Method,
        optimizer: torch.optim.Optimizer,
        schedule: Schedule,
        batches: Batches,
        max_epochs: int | None,
        max_minutes: float | None,
        default_steps: int,
        amp: bool,
        cuda_graphs: bool,
        handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(device, max_epochs or sys.maxsize, repeat(None), event_names=[TrainingEvents], decollate=False)
        self.method, self.optimizer, self.schedule, self.batches = method, optimizer, schedule, batches
        self.max_epochs, self.max_minutes = max_epochs, max_minutes
        # MONAI's own `amp` and `scaler` attributes assume CUDA and float16.
        self.mixed_precision, self.cuda_graphs = amp, cuda_graphs
        uses_float16 = amp and get_mixed_precision_dtype(device) == torch.float16
        self.loss_scaler = torch.amp.GradScaler(device.type, enabled=uses_float16)
        self.progress = Progress(total_steps=default_steps)
        self.validation_scores: list[float] = []
        self.received_signal = self.stop_signal = 0
        self._register_handlers(handlers)
        # Registered last, so that weights loaded by a handler of Events.STARTED also reach the EMA teacher.
        self.add_event_handler(Events.STARTED, self._initialize)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._update_progress)

    def run(self) -> None:  # type: ignore[override]
        """Fire ``TrainingEvents.SETUP``, then train until a limit is reached or a handler terminates the run."""
        self._start_time = time.monotonic()
        with ExitStack() as self.exit_stack:
            self.fire_event(TrainingEvents.SETUP)
            self.state.epoch_length = self.batches.steps_per_epoch
            super().run()

    def apply_limits(self) -> None:
        """Write ``max_epochs`` and ``max_minutes`` to ``progress``. If both are None, its limits stay."""
        if self.max_epochs or self.max_minutes:
            self.progress.total_steps = self.max_epochs and self.max_epochs * self.batches.steps_per_epoch
            self.progress.budget_seconds = self.max_minutes and 60 * self.max_minutes

    def _initialize(self) -> None:
        self.batches.device = self.state.device
        self._enable_feature_cache()
        self.method.prepare(self.batches.unlabeled, self.state.device, self.mixed_precision)
        self._complete_parameter_groups()
        (self.progress.setup_seconds,) = all_reduce_max(time.monotonic() - self._start_time)
        self.apply_limits()
        self.fire_event(TrainingEvents.RESTORE)
        self.fire_event(TrainingEvents.INITIALIZED)
        self._wrapped_method: nn.Module = self.method
        if get_world_size() > 1:
            self._wrapped_method = DistributedDataParallel(self.method, find_unused_parameters=True)
        elif (
            self.cuda_graphs
            and self.state.device.type == "cuda"
            and isinstance(self.method.network, SupportsCudaGraphs)
        ):
            self.exit_stack.enter_context(use_cuda_graphs(self.method.network))
        self._start_time = time.monotonic() - self.progress.seconds
        if self.progress.fraction == 1:
            self.terminate()

    def _enable_feature_cache(self) -> None:
        network = self.method.network
        is_requested = self.batches.cached_views and self.method.uses_frozen_features
        if not (is_requested and isinstance(network, SupportsFrozenFeatures)):
            return

        @torch.no_grad()
        def compute_frozen_features(image: Tensor) -> Tensor:
            self.fire_event(TrainingEvents.ENCODING_STARTED)
            with autocast(self.state.device, self.mixed_precision):
                return network.compute_frozen_features(image)

        self.batches.encode = compute_frozen_features
        if self.max_minutes:
            self.batches.fill_cache(deadline=self._start_time + CACHE_FILL_FRACTION * 60 * self.max_minutes)

    def _complete_parameter_groups(self) -> None:
        """Add the method's own parameters, such as a projection head, and record each group's base learning rate."""
        network_parameters = set(self.method.network.parameters())
        if method_parameters := [
            p for p in self.method.parameters() if p.requires_grad and p not in network_parameters
        ]:
            self.optimizer.add_param_group({"params": method_parameters})
        for group in self.optimizer.param_groups:
            group["initial_lr"] = group["lr"]

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Tensor]:
        step, progress = self.progress.step, self.progress.fraction
        torch.manual_seed(derive_seed(self.batches.seed, STEP_STREAM, step, get_rank()))
        labeled, unlabeled = self.batches.get_labeled_batch(step), None
        if self.method.needs_unlabeled_batch(progress) and self.batches.unlabeled.epoch_indices:
            unlabeled = self.batches.get_unlabeled_batch(step, self.method.strong_augmentation)
        self.state.batch = labeled
        factor = self.schedule.compute_factor(progress, self.validation_scores)
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * factor
        self.method.train()
        with autocast(self.state.device, self.mixed_precision):
            losses = self._wrapped_method(labeled, unlabeled, progress)
        self.optimizer.zero_grad()
        self.loss_scaler.scale(losses["loss"]).backward()
        self.loss_scaler.step(self.optimizer)
        self.loss_scaler.update()
        self.method.on_step_completed(step)
        return {name: value.detach() for name, value in losses.items()}

    def _update_progress(self) -> None:
        self.progress.step += 1
        # All processes agree on the elapsed time and the signal, so that they stop at the same step.
        self.progress.seconds, signal_number = all_reduce_max(time.monotonic() - self._start_time, self.received_signal)
        self.stop_signal = int(signal_number)
        if self.progress.fraction == 1:
            self.terminate()
        self.fire_event(TrainingEvents.PROGRESS_UPDATED)
