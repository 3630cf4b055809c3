"""Segmentation networks. Each maps images ``(B, C, H, W)``, scaled to about 0 to 1, to logits ``(B, K, H, W)``.

``protocols`` declares the optional capabilities that training and annotation use.
"""

from .deformable import DeformableConv2d
from .dino import DinoSegNet
from .fmbff import FMBFFNet
from .fused_attention import FusedAttentionNet

__all__ = ["DeformableConv2d", "DinoSegNet", "FMBFFNet", "FusedAttentionNet"]
