"""Dictionary transforms that MONAI lacks. They use plain tensors, ``(C, H, W)`` or ``(C, D, H, W)``."""

from .augment import RandColord, RandWarpd
from .load import LoadScand, ResizeScand
from .monai_label import ForMonaiLabeld
from .restore import RestoreMaskd, Uncertaintyd
from .save import SaveMaskd
from .scale import ScaleScand

__all__ = [
    "ForMonaiLabeld",
    "LoadScand",
    "RandColord",
    "RandWarpd",
    "ResizeScand",
    "RestoreMaskd",
    "SaveMaskd",
    "ScaleScand",
    "Uncertaintyd",
]
