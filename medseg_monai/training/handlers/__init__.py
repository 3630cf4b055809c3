"""The Ignite handlers that ``Trainer`` attaches to the training loop."""

from .checkpoint import CheckpointHandler
from .interrupts import InterruptHandler
from .model_saving import ModelSavingHandler
from .progress_logging import LoggingHandler
from .setup import SetupHandler
from .thread_count import ThreadCountHandler
from .validation import ValidationHandler

__all__ = [
    "CheckpointHandler",
    "InterruptHandler",
    "LoggingHandler",
    "ModelSavingHandler",
    "SetupHandler",
    "ThreadCountHandler",
    "ValidationHandler",
]
