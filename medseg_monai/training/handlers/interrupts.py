"""Deferral of SIGINT and SIGTERM to the end of a training step."""

import logging
import signal
import threading
from types import FrameType

from ...devices import get_world_size
from ..loop import TrainingEvents, TrainingLoop

logger = logging.getLogger(__name__)


class InterruptHandler:
    """Exits with status ``128 + signal number`` after the step that received a signal.

    A second SIGINT interrupts a single process immediately. Attach this handler after ``CheckpointHandler``, which
    saves the step before the process exits.
    """

    def attach(self, engine: TrainingLoop) -> None:
        """Register the handler on ``engine``."""
        engine.add_event_handler(TrainingEvents.INITIALIZED, self._defer_signals)
        engine.add_event_handler(TrainingEvents.PROGRESS_UPDATED, self._exit_if_signaled)

    def _defer_signals(self, engine: TrainingLoop) -> None:
        if threading.current_thread() is not threading.main_thread():  # Only the main thread may install handlers.
            return
        received: set[int] = set()

        def record_signal(signal_number: int, frame: FrameType | None) -> None:
            # torchrun forwards SIGINT to processes that have already received it from the terminal.
            if signal_number == signal.SIGINT and signal_number in received and get_world_size() == 1:
                raise KeyboardInterrupt
            received.add(signal_number)
            engine.received_signal = max(received)

        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handler = signal.signal(signal_number, record_signal)
            engine.exit_stack.callback(signal.signal, signal_number, previous_handler)

    def _exit_if_signaled(self, engine: TrainingLoop) -> None:
        if engine.stop_signal and not engine.should_terminate:
            logger.warning("Stopped and saved at step %d. Add --resume True to continue.", engine.progress.step)
            raise SystemExit(128 + engine.stop_signal)
