"""The blocks of FM-BFF-Net.

Equation numbers are the paper's, and docs/papers.md lists our departures. Feature maps are ``(B, C, H, W)``. A block
preserves that shape unless its docstring says otherwise.
"""

import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

from ..resize import get_spatial_size, resize


def make_pointwise_conv(in_channels: int, out_channels: int, bias: bool = True) -> nn.Conv2d:
    """Return a 1x1 convolution."""
    return nn.Conv2d(in_channels, out_channels, 1, bias=bias)


def compute_spatial_mean(x: Tensor) -> Tensor:
    """Apply global average pooling (GAP), giving ``(B, C, 1, 1)``."""
    return x.mean((2, 3), keepdim=True)


class FocalModulation(nn.Module):
    """Focal modulation (Eq. 11): ``gamma * sigmoid(conv((GAP(x) - GMP(x)) * alpha)) * x``."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(1))
        self.gamma = nn.Parameter(torch.ones(1))
        self.gate = make_pointwise_conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        contrast = compute_spatial_mean(x) - F.adaptive_max_pool2d(x, [1, 1])
        gate = self.gamma * torch.sigmoid(self.gate(contrast * self.alpha))
        return gate.to(x.dtype) * x


class FMCAB(nn.Module):
    """The focal modulation-based ConvFormer attention block on each skip connection (Eq. 8-10)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed_channels = max(channels // 2, 8)
        self.local = nn.Sequential(
            LayerNorm2d(channels),
            nn.Conv2d(channels, channels, 3, padding=1),
            make_pointwise_conv(channels, channels),
            nn.ReLU(),
        )
        self.squeeze = make_pointwise_conv(channels, squeezed_channels)
        self.excite = make_pointwise_conv(squeezed_channels, channels)
        self.modulation = FocalModulation(channels)
        self.context = nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1), LayerNorm2d(channels))
        self.shortcut = nn.Sequential(nn.GELU(), make_pointwise_conv(channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        local_features = self.local(x)
        # A 1x1 convolution commutes with average pooling, and costs far less after it.
        excited_features = (
            torch.sigmoid(self.excite(torch.relu(self.squeeze(compute_spatial_mean(local_features))))) * local_features
        )
        return self.modulation(excited_features) + self.context(x) + self.shortcut(x) + local_features


class ChannelAttention(nn.Module):
    """TSA (Eq. 16-19): multi-head attention between channels, after adding a learned position embedding.

    Args:
        channels: channels of the input and output.
        head_count: number of heads, a divisor of ``channels``.
    """

    def __init__(self, channels: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.position = nn.Parameter(0.02 * torch.randn(1, channels, 8, 8))
        self.qkv = make_pointwise_conv(channels, 3 * channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        projected = self.qkv(x + resize(self.position, get_spatial_size(x)))
        q, k, v = projected.reshape(-1, 3, self.head_count, channels // self.head_count, height * width).unbind(1)
        weights = torch.softmax(q @ k.transpose(2, 3) / (height * width) ** 0.5, dim=-1)
        return (weights @ v).reshape(-1, channels, height, width)


class SpatialAttention(nn.Module):
    """GSA (Eq. 20): attention between positions, with queries and keys of half the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = make_pointwise_conv(channels, channels // 2)
        self.key = make_pointwise_conv(channels, channels // 2, bias=False)
        self.value = make_pointwise_conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        q, k, v = self.query(x).flatten(2), self.key(x).flatten(2), self.value(x).flatten(2)
        weights = torch.softmax(q.transpose(1, 2) @ k / q.shape[1] ** 0.5, dim=-1)
        return (v @ weights.transpose(1, 2)).reshape(-1, channels, height, width)


class ViTM(nn.Module):
    """The bottleneck (Eq. 3): TSA and GSA in parallel, concatenated, projected and added to the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = LayerNorm2d(channels)
        self.tsa = ChannelAttention(channels, head_count=4 if channels % 4 == 0 else 1)
        self.gsa = SpatialAttention(channels)
        self.project = make_pointwise_conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        normalized = self.norm(x)
        return x + self.project(torch.cat([self.tsa(normalized), self.gsa(normalized)], dim=1))


class FRM(nn.Module):
    """Eq. 4: resize, then concatenate a depthwise separable convolution with its input.

    Args:
        channels: channels of the input. The output has twice as many.
        dropout: dropout probability before the convolution.
    """

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.refine = nn.Sequential(
            nn.Dropout(dropout),
            nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False),
            make_pointwise_conv(channels, channels),
            nn.ReLU(),
            nn.BatchNorm2d(channels),
        )

    def forward(self, x: Tensor, size: list[int]) -> Tensor:
        """Map ``(B, channels, h, w)`` to ``(B, 2 * channels, *size)``."""
        x = resize(x, size)
        return torch.cat([self.refine(x), x], dim=1)


class ChannelShuffle(nn.Module):
    """Interleave the two halves of a pooled ``(B, C, 1, 1)`` vector."""

    def forward(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        return x.reshape(-1, 2, channels // 2).transpose(1, 2).reshape(-1, channels, 1, 1)


class PlainFusion(nn.Module):
    """BiFFM without its gates: project the skip and the decoder map, and concatenate them.

    Args:
        skip_channels: channels of the skip connection.
        decoder_channels: channels of the decoder map.
        channels: channels of the output, an even number; each input contributes half.
    """

    def __init__(self, skip_channels: int, decoder_channels: int, channels: int) -> None:
        super().__init__()
        self.skip_projection = nn.Sequential(
            make_pointwise_conv(skip_channels, channels // 2, bias=False), nn.BatchNorm2d(channels // 2)
        )
        self.decoder_projection = make_pointwise_conv(decoder_channels, channels // 2)

    def concatenate_projections(self, skip: Tensor, decoder_features: Tensor) -> Tensor:
        """Return ``(B, channels, H, W)`` at the spatial size of ``decoder_features``."""
        projected_skip = resize(self.skip_projection(skip), get_spatial_size(decoder_features))
        return torch.cat([projected_skip, self.decoder_projection(decoder_features)], dim=1)

    def forward(self, skip: Tensor, decoder_features: Tensor) -> Tensor:
        return self.concatenate_projections(skip, decoder_features)


class BiFFM(PlainFusion):
    """Bidirectional feature fusion (Eq. 12-15), with the arguments of ``PlainFusion``.

    Two channel gates, each computed from both pooled inputs, scale the two projections.
    """

    def __init__(self, skip_channels: int, decoder_channels: int, channels: int) -> None:
        super().__init__(skip_channels, decoder_channels, channels)
        half_channels = channels // 2
        self.skip_summary = nn.Sequential(make_pointwise_conv(skip_channels, channels), nn.ReLU())
        self.decoder_summary = nn.Sequential(make_pointwise_conv(decoder_channels, channels), nn.ReLU())
        self.factorised_path = nn.Sequential(
            make_pointwise_conv(2 * channels, channels),
            nn.ReLU(),
            nn.Conv2d(channels, channels, (3, 1), padding=(1, 0)),
            nn.ReLU(),
            nn.Conv2d(channels, half_channels, (1, 3), padding=(0, 1)),
            nn.ReLU(),
        )
        self.shuffled_path = nn.Sequential(
            make_pointwise_conv(2 * channels, channels),
            nn.ReLU(),
            ChannelShuffle(),
            make_pointwise_conv(channels, half_channels),
            nn.ReLU(),
        )

    def forward(self, skip: Tensor, decoder_features: Tensor) -> Tensor:
        skip_vector = self.skip_summary(compute_spatial_mean(skip))
        x = torch.cat([skip_vector, self.decoder_summary(compute_spatial_mean(decoder_features))], dim=1)
        gates = torch.sigmoid(torch.cat([self.factorised_path(x), self.shuffled_path(x)], dim=1))
        return gates * self.concatenate_projections(skip, decoder_features)


class DecoderStage(nn.Module):
    """Eq. 5-6: ``FRM(BiFFM(FRM(x), skip))`` concatenated with ``FRM(x)``.

    Args:
        in_channels: channels of the previous stage's output.
        skip_channels: channels of the skip connection.
        width: channels of each FRM's input, an even number.
        dropout: dropout probability in each FRM.
        biffm: fuse with ``BiFFM``; if False, with ``PlainFusion``.
    """

    def __init__(self, in_channels: int, skip_channels: int, width: int, dropout: float, biffm: bool) -> None:
        super().__init__()
        # Each concatenation doubles the width, so each stage first reduces its input to width channels.
        self.narrow = nn.Sequential(
            make_pointwise_conv(in_channels, width, bias=False), nn.BatchNorm2d(width), nn.ReLU()
        )
        self.first = FRM(width, dropout)
        self.fusion = (BiFFM if biffm else PlainFusion)(skip_channels, 2 * width, width)
        self.second = FRM(width, dropout)

    def forward(self, x: Tensor, skip: Tensor, size: list[int]) -> Tensor:
        """Return ``(B, 4 * width, *size)``; ``x`` and ``skip`` may have any spatial size."""
        upsampled = self.first(self.narrow(x), size)
        return torch.cat([self.second(self.fusion(skip, upsampled), size), upsampled], dim=1)
