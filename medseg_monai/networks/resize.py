"""Bilinear resizing of feature maps, compatible with TorchScript."""

from torch import Tensor
from torch.nn import functional as F


def resize(maps: Tensor, size: list[int]) -> Tensor:
    """Resize ``(B, C, h, w)`` maps bilinearly to ``size``, ``[H, W]``. Maps of that size are returned as they are."""
    if maps.shape[2] == size[0] and maps.shape[3] == size[1]:
        return maps
    return F.interpolate(maps, size=size, mode="bilinear", align_corners=False)


def resize_logits(logits: Tensor, size: list[int]) -> Tensor:
    """Resize ``(B, K, h, w)`` logits to ``size``, returning float32.

    With few channels, a CPU resizes contiguous float32 maps about twice as fast as channels-last bfloat16 maps.
    """
    return resize(logits.float().contiguous(), size)


def get_spatial_size(maps: Tensor) -> list[int]:
    """Return ``[H, W]`` of ``(B, C, H, W)`` maps."""
    return [maps.shape[2], maps.shape[3]]
