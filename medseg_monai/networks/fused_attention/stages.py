"""The stages of the fused-attention network. Feature maps are ``(B, C, H, W)``."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..deformable import DeformableConv2d
from ..resize import get_spatial_size
from .transformer import TransformerBlock


def make_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a convolution followed by batch normalization and GELU."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.GELU())


class TransformerBranch(nn.Module):
    """Two transformer blocks, with regular and then shifted windows.

    Args:
        in_channels: channels of the input. Without ``downsample``, it must equal ``channels``.
        channels: channels of the output.
        attention, perceptron: as in ``TransformerBlock``.
        downsample: start with a 2x2 patch embedding, which halves the height and width, rounding up.
    """

    def __init__(self, in_channels: int, channels: int, attention: str, perceptron: str, downsample: bool) -> None:
        super().__init__()
        self.patch_size = 2 if downsample else 1
        self.embed = nn.Conv2d(in_channels, channels, 2, stride=2) if downsample else nn.Identity()
        self.blocks = nn.Sequential(
            *(TransformerBlock(channels, attention, perceptron, shifted) for shifted in (False, True))
        )

    def forward(self, x: Tensor) -> Tensor:
        bottom_padding, right_padding = x.shape[2] % self.patch_size, x.shape[3] % self.patch_size
        if bottom_padding + right_padding > 0:
            x = F.pad(x, [0, right_padding, 0, bottom_padding])
        return self.blocks(self.embed(x).permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)


def make_branch(branch_type: str, in_channels: int, channels: int, downsample: bool) -> nn.Module:
    """Build one branch of a ``DualStage``.

    Args:
        branch_type: ``"DCB"``, ``"UNet"``, or an attention and a perceptron such as ``"FA+GLP"``.
        in_channels: channels of the input.
        channels: channels of the output.
        downsample: halve the height and width, rounding up.

    Returns:
        A module that maps ``(B, in_channels, H, W)`` to ``(B, channels, h, w)``.
    """
    pool = nn.MaxPool2d(2, ceil_mode=True) if downsample else nn.Identity()
    if branch_type == "DCB":
        deformable = DeformableConv2d(in_channels, channels, bias=False)
        return nn.Sequential(pool, deformable, nn.BatchNorm2d(channels), nn.GELU())
    if branch_type == "UNet":
        return nn.Sequential(pool, make_conv_block(in_channels, channels), make_conv_block(channels, channels))
    attention, perceptron = branch_type.split("+")
    return TransformerBranch(in_channels, channels, attention, perceptron, downsample)


class DualStage(nn.Module):
    """Two parallel branches, then feature merging (FM), which concatenates and projects their outputs.

    Args:
        branch_types: the ``branch_type`` of each branch.
        in_channels, channels, downsample: as in ``make_branch``.
    """

    def __init__(self, branch_types: tuple[str, str], in_channels: int, channels: int, downsample: bool) -> None:
        super().__init__()
        self.first, self.second = (
            make_branch(branch_type, in_channels, channels, downsample) for branch_type in branch_types
        )
        self.merge = make_conv_block(2 * channels, channels, kernel_size=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.first(x), self.second(x)], dim=1))


class UpStage(nn.Module):
    """Feature expanding (FE): project and upsample the deeper map, add the skip, and apply ``refine``.

    Args:
        in_channels: channels of the deeper map.
        channels: channels of the skip and the output.
        refine: a shape-preserving module.
    """

    def __init__(self, in_channels: int, channels: int, refine: nn.Module) -> None:
        super().__init__()
        self.expand = make_conv_block(in_channels, channels, kernel_size=1)
        self.refine = refine

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.refine(skip + upsample_and_crop(self.expand(x), 2, get_spatial_size(skip)))


def upsample_and_crop(x: Tensor, factor: int, size: list[int]) -> Tensor:
    """Upsample bilinearly by exactly ``factor``, then crop to ``size``, ``[H, W]``.

    Resizing directly to ``size`` would misalign a map whose size was rounded up during downsampling.
    """
    x = F.interpolate(x, scale_factor=float(factor), mode="bilinear")
    if x.shape[2] == size[0] and x.shape[3] == size[1]:
        return x
    return x[:, :, : size[0], : size[1]]
