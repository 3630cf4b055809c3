"""The fused transformer block (FTB) and its ablation variants. Each module preserves the shape ``(B, H, W, C)``."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .windows import WINDOW_SIZE, RelativePositionBias, WindowPartition

HEAD_DIM = 16


def _compute_attention(qkv: Tensor, bias: Tensor, scale: float) -> Tensor:
    """Return ``softmax(q k^T * scale + bias) v`` for ``qkv`` of shape ``(3, ..., tokens, features)``."""
    q, k, v = qkv.contiguous().unbind(0)
    scores = (q * scale) @ k.transpose(-1, -2)
    return (scores + bias.float()).softmax(dim=-1).to(v.dtype) @ v


class FusedAttention(nn.Module):
    """FA (Eq. 5-7, Algorithm 1): four attention branches in each window, each with q, k and v of C/8 channels.

    | branch           | token               | features  |
    | channel          | a channel           | positions |
    | position         | a position          | channels  |
    | channel x height | a (channel, row)    | columns   |
    | channel x width  | a (channel, column) | rows      |

    Args:
        channels: channels of the input and output, at least 8.
        shifted: use shifted windows.
    """

    def __init__(self, channels: int, shifted: bool) -> None:
        super().__init__()
        self.branch_channels = channels // 8
        self.windows = WindowPartition(shifted)
        self.qkv = nn.Linear(channels, 4 * 3 * self.branch_channels)
        self.channel_bias = RelativePositionBias(1, self.branch_channels)
        self.position_bias = RelativePositionBias(WINDOW_SIZE, WINDOW_SIZE)
        self.branch_weights = nn.Parameter(torch.ones(4))
        self.project = nn.Linear(4 * self.branch_channels, channels)
        self.cca_scale = self.branch_channels**-0.5
        self.cda_scale = (WINDOW_SIZE * WINDOW_SIZE / 8) ** -0.5

    def forward(self, tokens: Tensor) -> Tensor:
        # Padding after the projection makes q, k and v zero there, so it contributes nothing to sums over features.
        windows = self.windows(self.qkv(tokens))
        _, _, height, width, _ = windows.shape
        qkv = windows.unflatten(4, (4, 3, self.branch_channels)).permute(4, 5, 0, 1, 2, 3, 6)
        # Each is (3, B, window count, height, width, branch_channels).
        channel_qkv, position_qkv, row_qkv, column_qkv = qkv.unbind(0)
        mask = self.windows.compute_key_mask(tokens)

        channel_bias = self.channel_bias(1, self.branch_channels)
        position_bias = self.position_bias(height, width) + mask.flatten(1)[:, None]
        channel_qkv = channel_qkv.permute(0, 1, 2, 5, 3, 4).contiguous().flatten(4)
        channel_output = _compute_attention(channel_qkv, channel_bias, self.cca_scale)
        position_output = _compute_attention(position_qkv.contiguous().flatten(3, 4), position_bias, self.cca_scale)
        branches = [
            channel_output.unflatten(3, (height, width)).permute(0, 1, 3, 4, 2),
            position_output.unflatten(2, (height, width)),
            self._attend_channels_and_rows(row_qkv, mask),
            self._attend_channels_and_rows(column_qkv.transpose(3, 4), mask.transpose(1, 2)).transpose(2, 3),
        ]
        fused = self.windows.merge(torch.cat(branches, dim=-1), tokens.shape[1], tokens.shape[2])
        # Scaling the projection weight is equivalent to scaling the branch outputs, with far fewer multiplications.
        weight = self.project.weight.unflatten(1, (4, self.branch_channels)) * self.branch_weights[:, None]
        return F.linear(fused, weight.flatten(1), self.project.bias)

    def _attend_channels_and_rows(self, qkv: Tensor, mask: Tensor) -> Tensor:
        row_mask = mask.amax(dim=2, keepdim=True).expand(-1, -1, self.branch_channels).flatten(1)
        qkv = qkv.transpose(4, 5).contiguous().flatten(3, 4)
        attended = _compute_attention(qkv, row_mask[:, None], self.cda_scale)
        return attended.unflatten(2, (-1, self.branch_channels)).transpose(3, 4)


class WindowAttention(nn.Module):
    """SMSA: Swin's multi-head attention between the positions of each window.

    Args:
        channels: channels of the input and output, a multiple of 16.
        shifted: use shifted windows.
    """

    def __init__(self, channels: int, shifted: bool) -> None:
        super().__init__()
        self.head_count = channels // HEAD_DIM
        self.scale = HEAD_DIM**-0.5
        self.windows = WindowPartition(shifted)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.position_bias = RelativePositionBias(WINDOW_SIZE, WINDOW_SIZE, self.head_count)
        self.project = nn.Linear(channels, channels)

    def forward(self, tokens: Tensor) -> Tensor:
        windows = self.windows(self.qkv(tokens))
        _, _, height, width, _ = windows.shape
        qkv = windows.flatten(2, 3).unflatten(3, (3, self.head_count, -1)).permute(3, 0, 1, 4, 2, 5)
        mask = self.windows.compute_key_mask(tokens)
        bias = self.position_bias(height, width) + mask.flatten(1)[:, None, None]
        attended = _compute_attention(qkv, bias, self.scale).transpose(2, 3).contiguous()
        attended = attended.flatten(3).unflatten(2, (height, width))
        return self.project(self.windows.merge(attended, tokens.shape[1], tokens.shape[2]))


class GlobalAttention(nn.Module):
    """MSA: ViT's multi-head attention over the whole map, with a learned position embedding resized to it.

    Args:
        channels: channels of the input and output, a multiple of 16.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = channels // HEAD_DIM
        self.positions = nn.Parameter(0.02 * torch.randn(1, channels, 8, 8))
        self.qkv = nn.Linear(channels, 3 * channels)
        self.project = nn.Linear(channels, channels)

    def forward(self, tokens: Tensor) -> Tensor:
        _, height, width, _ = tokens.shape
        positions = F.interpolate(self.positions, size=[height, width], mode="bilinear").permute(0, 2, 3, 1)
        qkv = self.qkv(tokens + positions).flatten(1, 2).unflatten(2, (3, self.head_count, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        # The fused kernel does not materialize the score matrix, which is quadratic in the map's area.
        attended = F.scaled_dot_product_attention(q, k, v)
        return self.project(torch.cat(attended.unbind(1), dim=-1)).unflatten(1, (height, width))


class GhostPerceptron(nn.Module):
    """GLP: ``[X W, g(X W)]``, where W halves the channels and g is a depthwise 3x3 convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half_channels = channels // 2
        self.intrinsic = nn.Linear(channels, half_channels)
        self.ghost = nn.Conv2d(half_channels, half_channels, 3, padding=1, groups=half_channels)

    def forward(self, tokens: Tensor) -> Tensor:
        intrinsic = self.intrinsic(tokens)
        return torch.cat([intrinsic, self.ghost(intrinsic.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)], dim=-1)


class TransformerBlock(nn.Module):
    """Attention followed by a perceptron, each with pre-normalization and a residual connection.

    Args:
        channels: channels of the input and output.
        attention: ``"FA"``, ``"SMSA"`` or ``"MSA"``.
        perceptron: ``"GLP"`` or ``"MLP"``.
        shifted: use shifted windows. MSA ignores it.
    """

    def __init__(self, channels: int, attention: str, perceptron: str, shifted: bool) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(channels)
        self.attention: nn.Module
        if attention == "MSA":
            self.attention = GlobalAttention(channels)
        else:
            self.attention = {"FA": FusedAttention, "SMSA": WindowAttention}[attention](channels, shifted)
        self.perceptron_norm = nn.LayerNorm(channels)
        self.perceptron = (
            GhostPerceptron(channels)
            if perceptron == "GLP"
            else nn.Sequential(nn.Linear(channels, 4 * channels), nn.GELU(), nn.Linear(4 * channels, channels))
        )

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attention(self.attention_norm(tokens))
        return tokens + self.perceptron(self.perceptron_norm(tokens))
