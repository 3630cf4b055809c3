"""Partitioning of a feature map into 7x7 attention windows, and the relative position bias.

Here and in the attention blocks, tensors are made contiguous before they are reshaped. Otherwise an ONNX export
from an example batch of one image fixes the batch size at 1.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WINDOW_SIZE = 7


class WindowPartition(nn.Module):
    """Split a ``(B, H, W, C)`` map into windows, and merge them again.

    The shift uses padding instead of Swin's cyclic roll. A roll puts opposite edges in one window, and no mask can
    separate them in channel attention, which sums over the window's positions. A side of at most 7 is one window.

    Args:
        shifted: offset the windows by half their size.
    """

    def __init__(self, shifted: bool) -> None:
        super().__init__()
        self.size = WINDOW_SIZE
        self.shift = WINDOW_SIZE // 2 if shifted else 0

    def _compute_layout(self, length: int) -> tuple[int, int, int]:
        """Return the window length along one side, and the padding before and after."""
        if length <= self.size:
            return length, 0, 0
        return self.size, self.shift, -(length + self.shift) % self.size

    def forward(self, tokens: Tensor) -> Tensor:
        """Map ``(B, H, W, C)`` to zero-padded ``(B, window count, h, w, C)``."""
        window_height, top, bottom = self._compute_layout(tokens.shape[1])
        window_width, left, right = self._compute_layout(tokens.shape[2])
        padded = F.pad(tokens, [0, 0, left, right, top, bottom])
        windows = padded.unflatten(2, (-1, window_width)).unflatten(1, (-1, window_height))
        return windows.transpose(2, 3).contiguous().flatten(1, 2)

    def merge(self, windows: Tensor, height: int, width: int) -> Tensor:
        """Invert ``forward``, giving ``(B, height, width, C)``."""
        window_height, top, bottom = self._compute_layout(height)
        _, left, _ = self._compute_layout(width)
        padded = windows.unflatten(1, ((top + height + bottom) // window_height, -1)).transpose(2, 3).contiguous()
        return padded.flatten(3, 4).flatten(1, 2)[:, top : top + height, left : left + width].contiguous()

    def compute_key_mask(self, tokens: Tensor) -> Tensor:
        """Return an additive attention mask, ``(window count, h, w)``: 0 on the map and -inf on the padding."""
        return self.forward(tokens.new_ones([1, tokens.shape[1], tokens.shape[2], 1]))[0, :, :, :, 0].log()


class RelativePositionBias(nn.Module):
    """A learned attention bias for each head and each displacement in a grid.

    Args:
        height, width: the largest grid size.
        head_count: number of attention heads.
    """

    def __init__(self, height: int, width: int, head_count: int = 1) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(head_count, (2 * height - 1) * (2 * width - 1)))
        flat_position = torch.arange(height)[:, None] * (2 * width - 1) + torch.arange(width)
        self.index: Tensor
        index = flat_position[:, :, None, None] - flat_position + flat_position[-1, -1]
        self.register_buffer("index", index, persistent=False)

    def forward(self, height: int, width: int) -> Tensor:
        """Return the bias for a grid of this size, ``(head_count, queries, keys)``, in row-major token order."""
        index = self.index[:height, :width, :height, :width].flatten()
        return self.table.index_select(1, index).unflatten(1, (height * width, height * width))
