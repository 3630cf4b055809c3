"""The fused-attention hybrid."""

from .network import FusedAttentionNet

__all__ = ["FusedAttentionNet"]
