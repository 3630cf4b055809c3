"""Adaptation of PyTorch's thread count to the CPU cores that other programs leave idle.

PyTorch's threads synchronize after every operation, so one thread without a core makes training many times slower
than it would be with one thread fewer.
"""

import logging
import os
import time

import torch
from ignite.engine import Events

from ..loop import TrainingEvents, TrainingLoop

logger = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 5
# The cores are oversubscribed if the benchmark takes this many times as long as it does with one thread.
MAX_SLOWDOWN = 3


def measure_parallel_seconds(thread_count: int) -> float:
    """Set the thread count, and time many small operations whose work per thread is constant."""
    torch.set_num_threads(thread_count)
    values, start_time = torch.zeros(thread_count, 40_000), time.perf_counter()
    for _ in range(200):
        values.cos_()
    return time.perf_counter() - start_time


class ThreadCountHandler:
    """Limits the thread count of a CPU run to the idle cores, and restores the initial count when the run ends.

    The thread count affects floating-point rounding, so a count set with ``OMP_NUM_THREADS`` is never changed.
    """

    def attach(self, engine: TrainingLoop) -> None:
        """Register the handler on ``engine``."""
        engine.add_event_handler(TrainingEvents.SETUP, self._set_up)
        for event in (Events.STARTED, Events.ITERATION_STARTED, TrainingEvents.ENCODING_STARTED):
            engine.add_event_handler(event, self._adjust_thread_count)

    def _set_up(self, engine: TrainingLoop) -> None:
        self.max_thread_count = torch.get_num_threads()
        is_cpu = engine.state.device.type == "cpu"
        self.is_enabled = is_cpu and self.max_thread_count > 1 and "OMP_NUM_THREADS" not in os.environ
        self.next_check_time = time.monotonic()
        engine.exit_stack.callback(torch.set_num_threads, self.max_thread_count)

    def _adjust_thread_count(self) -> None:
        if not self.is_enabled or time.monotonic() < self.next_check_time:
            return
        previous_count, thread_count = torch.get_num_threads(), self.max_thread_count
        max_seconds = MAX_SLOWDOWN * measure_parallel_seconds(1)
        # Two measurements must agree, so that a transient delay has no effect.
        while thread_count > 1 and all(measure_parallel_seconds(thread_count) > max_seconds for _ in range(2)):
            thread_count = thread_count * 3 // 4
        torch.set_num_threads(thread_count)
        if thread_count != previous_count:
            logger.info("Using %d of %d threads to match the idle CPU cores.", thread_count, self.max_thread_count)
        self.next_check_time = time.monotonic() + CHECK_INTERVAL_SECONDS
