"""Training methods, which compute the losses of a step from its batches."""

from .base import Method
from .cross_level import CrossLevel
from .supervised import Supervised
from .weak_to_strong import WeakToStrong

__all__ = ["CrossLevel", "Method", "Supervised", "WeakToStrong"]
