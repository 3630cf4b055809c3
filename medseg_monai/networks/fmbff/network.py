"""FM-BFF-Net: focal modulation and bidirectional feature fusion on an EfficientNetV2-S encoder.

Paper: "Focal Modulation and Bidirectional Feature Fusion Network for Medical Image Segmentation".

Departures from the paper (docs/papers.md has the full list, with reasons):
    * Each decoder stage takes its own skip connection, and first reduces its channels with a 1x1 convolution.
    * ViTM has layer normalization and a residual connection.
    * The network returns logits for any number of classes.
    * By default each decoder stage runs at its skip's resolution, without dropout. The paper's setting is
      ``full_resolution=True, dropout=0.5``.
"""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import EfficientNetFeatures, MobileNetV3Features
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError
from ..encoders import InputNormalization, load_encoder_weights
from ..resize import get_spatial_size, resize_logits
from .blocks import FMCAB, DecoderStage, ViTM, make_pointwise_conv


class FMBFFNet(nn.Module):
    """Map images ``(B, in_channels, H, W)`` in about 0 to 1, of any size, to logits ``(B, out_channels, H, W)``.

    Args:
        in_channels: channels of the image.
        out_channels: number of classes, including the background.
        encoder: name of a timm model that supports ``features_only``.
        stages: timm's ``out_indices`` of four feature maps. The default is strides 2 to 16; ``(1, 2, 3, 4)`` is
            strides 4 to 32.
        widths: even channel counts of the four decoder stages, from coarse to fine.
        fmcab, biffm, vitm: whether to use each block. Disable one for an ablation.
        full_resolution: run each decoder stage at twice its skip's resolution.
        dropout: dropout probability in each FRM.
        pretrained: download the encoder's pretrained weights.
    """

    supports_cuda_graphs = True

    def __init__(
        self,
        in_channels: int = 3,
        out_channels: int = 2,
        *,
        encoder: str = "tf_efficientnetv2_s.in21k_ft_in1k",
        stages: Sequence[int] = (0, 1, 2, 3),
        widths: Sequence[int] = (96, 64, 32, 16),
        fmcab: bool = True,
        biffm: bool = True,
        vitm: bool = True,
        full_resolution: bool = False,
        dropout: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        if len(stages) != 4 or len(widths) != 4 or any(width % 2 for width in widths):
            raise InputError(f"stages is {stages} and widths is {widths}; expected four indices and four even widths.")
        self.encoder_name = encoder
        self.in_channels = in_channels
        self.full_resolution = full_resolution
        self.feature_channels = 4 * widths[-1]

        backbone: Any = timm.create_model(encoder, features_only=True, out_indices=tuple(stages), in_chans=in_channels)
        if isinstance(backbone, EfficientNetFeatures | MobileNetV3Features):
            # timm would keep and run the blocks after the last requested feature map.
            backbone.blocks = backbone.blocks[: backbone.feature_info.get("stage")[-1]]
        channels = backbone.feature_info.channels()
        self.stride: int = backbone.feature_info.reduction()[-1]
        self.normalize = InputNormalization(backbone, in_channels)
        self.encoder = backbone
        self.skip_blocks = nn.ModuleList(FMCAB(count) if fmcab else nn.Identity() for count in channels)
        self.bottleneck = ViTM(channels[-1]) if vitm else nn.Identity()
        stage_in_channels = [channels[-1]] + [4 * width for width in widths[:-1]]
        skip_channels = list(accumulate(channels))[::-1]
        self.decoder = nn.ModuleList(
            DecoderStage(stage_in_channels[index], skip_channels[index], widths[index], dropout, biffm)
            for index in range(4)
        )
        self.head = make_pointwise_conv(self.feature_channels, out_channels)
        if pretrained:
            self.load_pretrained()

    def load_pretrained(self, file: str | Path | None = None) -> None:
        """Load the encoder's pretrained weights from ``file``, or from the Hugging Face hub if it is None."""
        load_encoder_weights(self.encoder, self.encoder_name, file, self.in_channels)

    def aggregate_skips(self, encoder_maps: list[Tensor]) -> list[Tensor]:
        """Concatenate each FMCAB output with the max-pooled previous skip (Eq. 1-2).

        Args:
            encoder_maps: the four encoder feature maps, from fine to coarse.

        Returns:
            Four skips of the same spatial sizes, with cumulative channel counts.
        """
        skips: list[Tensor] = []
        for index, block in enumerate(self.skip_blocks):
            skip = block(encoder_maps[index])
            if index > 0:
                skip = torch.cat([skip, F.max_pool2d(skips[index - 1], 2)], dim=1)
            skips.append(skip)
        return skips

    def forward_with_features(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return float32 logits and the last decoder map, ``(B, feature_channels, h, w)``."""
        height, width = image.shape[2], image.shape[3]
        # Pad to a multiple of the stride to align all maps, and to two strides: batch norm cannot train on one value.
        padded_size = [max(side + -side % self.stride, 2 * self.stride) for side in [height, width]]
        if padded_size[0] != height or padded_size[1] != width:
            image = F.pad(image, [0, padded_size[1] - width, 0, padded_size[0] - height], mode="replicate")
        encoder_maps = self.encoder(self.normalize(image))
        skips = self.aggregate_skips(encoder_maps)
        features = self.bottleneck(encoder_maps[3])
        for index, stage in enumerate(self.decoder):
            skip = skips[3 - index]
            size = [2 * side if self.full_resolution else side for side in get_spatial_size(skip)]
            features = stage(features, skip, size)
        logits = resize_logits(self.head(features), padded_size)[:, :, :height, :width]
        feature_height = max(features.shape[2] * height // padded_size[0], 1)
        feature_width = max(features.shape[3] * width // padded_size[1], 1)
        return logits, features[:, :, :feature_height, :feature_width]

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_with_features(x)[0]
