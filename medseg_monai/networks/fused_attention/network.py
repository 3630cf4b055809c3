"""FusedAttentionNet: a U-Net with parallel deformable convolution (DCB) and fused transformer (FTB) branches.

Paper: "A fused attention-based hybrid model for semi-supervised medical image segmentation".

Departures from the paper (docs/papers.md has the full list, with reasons):
    * The paper gives no depths or widths, so those are ours, as is the convolutional stem.
    * Each attention branch projects to C/8 channels, so the input size is not fixed.
    * Windows are shifted by padding instead of a cyclic roll.
    * There are no pretrained weights.
"""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError
from ..resize import get_spatial_size
from .stages import DualStage, UpStage, make_conv_block, upsample_and_crop

# The two branches of each case in the paper's Table 3.
CASES = {
    1: ("DCB", "FA+GLP"),
    2: ("UNet", "FA+GLP"),
    3: ("FA+GLP", "FA+GLP"),
    4: ("DCB", "FA+MLP"),
    5: ("DCB", "MSA+GLP"),
    6: ("DCB", "SMSA+GLP"),
    7: ("DCB", "MSA+MLP"),
    8: ("DCB", "SMSA+MLP"),
    9: ("DCB", "DCB"),
    10: ("DCB", "UNet"),
    11: ("UNet", "UNet"),
}


@dataclass(frozen=True)
class SizeConfig:
    """The widths and layout that a value of ``size`` selects."""

    widths: tuple[int, ...]  # Channels at strides 2, 4, 8 and so on.
    stem_levels: int  # The number of initial levels that are plain convolutions.
    dual_decoder: bool  # Whether the decoder levels deeper than the stem also have two branches.


SIZES = {
    "paper": SizeConfig(widths=(48, 128, 256, 448, 832), stem_levels=1, dual_decoder=True),
    "small": SizeConfig(widths=(16, 32, 48, 96, 160), stem_levels=2, dual_decoder=False),
}


class FusedAttentionNet(nn.Module):
    """Map images ``(B, in_channels, H, W)`` in about 0 to 1, of any size, to logits ``(B, out_channels, H, W)``.

    Args:
        in_channels: channels of the image.
        out_channels: number of classes, including the background.
        size: ``"paper"`` matches the paper's parameter count; ``"small"`` is for training on a CPU.
        case: the row of the paper's Table 3. Case 1 is the full model, and ``CASES`` lists the ablations.
        pretrained: must be False, because no weights are published.

    Example:
        >>> FusedAttentionNet(3, 2, size="small")(torch.rand(2, 3, 45, 70)).shape
        torch.Size([2, 2, 45, 70])
    """

    supports_cuda_graphs = True

    def __init__(
        self, in_channels: int = 3, out_channels: int = 2, size: str = "paper", case: int = 1, pretrained: bool = False
    ) -> None:
        super().__init__()
        if size not in SIZES:
            raise InputError(f"size is {size!r}; expected one of {list(SIZES)} for FusedAttentionNet.")
        if case not in CASES:
            raise InputError(f"case is {case!r}; expected an integer from 1 to 11. Use 1 for the full model.")
        if pretrained:
            raise InputError(
                f"pretrained is {pretrained!r}; expected False, because FusedAttentionNet has no published weights. "
                "Set pretrained to False to train it from scratch."
            )
        config, branch_types = SIZES[size], CASES[case]
        widths, stem_levels = config.widths, config.stem_levels
        self.feature_channels = widths[stem_levels - 1]
        self.feature_stride = 2**stem_levels
        self.deepest_stride = 2 ** len(widths)

        level_in_channels = (in_channels, *widths)
        self.stem = nn.Sequential(
            *(make_conv_block(level_in_channels[level], widths[level], stride=2) for level in range(stem_levels))
        )
        self.down = nn.ModuleList(
            DualStage(branch_types, level_in_channels[level], widths[level], downsample=True)
            for level in range(stem_levels, len(widths))
        )
        self.up = nn.ModuleList()
        for level in reversed(range(stem_levels - 1, len(widths) - 1)):
            width, is_dual = widths[level], config.dual_decoder and level >= stem_levels
            refine = (
                DualStage(branch_types, width, width, downsample=False) if is_dual else make_conv_block(width, width)
            )
            self.up.append(UpStage(widths[level + 1], width, refine))
        self.head = nn.Conv2d(self.feature_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_with_features(x)[0]

    def forward_with_features(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the last decoder map, ``(B, feature_channels, h, w)`` at ``feature_stride``."""
        size = get_spatial_size(image)
        if self.training and image.shape[0] == 1 and max(size) <= self.deepest_stride:
            # The deepest map would have one value per channel, on which batch normalization cannot train.
            features = self._compute_features(F.interpolate(image, size=[2 * self.deepest_stride] * 2, mode="bilinear"))
            return F.interpolate(self.head(features), size=size, mode="bilinear"), features
        features = self._compute_features(image)
        return upsample_and_crop(self.head(features).contiguous(), self.feature_stride, size), features

    def _compute_features(self, image: Tensor) -> Tensor:
        x = self.stem(2 * image - 1)
        skips: list[Tensor] = []
        for stage in self.down:
            skips.append(x)
            x = stage(x)
        for stage in self.up:
            x = stage(x, skips.pop())
        return x
