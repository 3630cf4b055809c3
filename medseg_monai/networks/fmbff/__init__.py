"""FM-BFF-Net."""

from .network import FMBFFNet

__all__ = ["FMBFFNet"]
