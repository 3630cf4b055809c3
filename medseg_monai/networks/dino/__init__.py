"""DinoSegNet."""

from .network import DinoSegNet

__all__ = ["DinoSegNet"]
