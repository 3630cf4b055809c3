"""DinoSegNet: a frozen or partially frozen DINOv2 encoder with a small convolutional decoder.

Paper: "DINOv2: Learning Robust Visual Features without Supervision" (Oquab et al., 2023), for the encoder only.

Our additions:
    * The decoder reads three depths of the encoder, and the image itself at strides 2 and 4.
    * The image is resized so that one token covers ``pixels_per_token`` pixels, whatever the patch size.
    * The forward pass has three stages: ``compute_frozen_features``, the unfrozen blocks and ``decode``. Training can
      cache the first, and click refinement reuses the first two (``encode``).
"""

from pathlib import Path

import timm
from torch import Tensor, nn

from ..click_refiner import ClickRefiner
from ..encoders import InputNormalization, load_encoder_weights
from ..resize import get_spatial_size, resize, resize_logits
from .decoder import DetailDecoder
from .encoder import PartiallyFrozenViT


class DinoSegNet(nn.Module):
    """Map images ``(B, in_channels, H, W)`` in about 0 to 1, of any size, to logits ``(B, out_channels, H, W)``.

    Args:
        in_channels: channels of the image.
        out_channels: number of classes, including the background.
        encoder: name of a timm vision transformer with a class token and a learned position embedding.
        unfrozen_blocks: number of final encoder blocks that are trained.
        pixels_per_token: side length of the image region that one token covers. Halve it for very small objects,
            at over four times the cost.
        width: channels of the first decoder layer, a multiple of 8.
        clicks: add ``refiner``, which corrects a prediction from clicks. ``forward`` does not use it.
        pretrained: download the encoder's pretrained weights.
    """

    supports_cuda_graphs = True

    def __init__(
        self,
        in_channels: int = 3,
        out_channels: int = 2,
        *,
        encoder: str = "vit_small_patch14_dinov2.lvd142m",
        unfrozen_blocks: int = 0,
        pixels_per_token: int = 16,
        width: int = 128,
        clicks: bool = False,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.encoder_name = encoder
        self.in_channels = in_channels
        self.encoder = PartiallyFrozenViT(timm.create_model(encoder, in_chans=in_channels), unfrozen_blocks)
        self.normalize = InputNormalization(self.encoder, in_channels)
        self.pixels_per_token = pixels_per_token
        self.decoder = DetailDecoder(in_channels, self.encoder.out_channels, width)
        self.feature_channels = self.decoder.out_channels
        self.head = nn.Conv2d(self.feature_channels, out_channels, 1)
        self.refiner = ClickRefiner() if clicks else None
        if pretrained:
            self.load_pretrained()

    def load_pretrained(self, file: str | Path | None = None) -> None:
        """Load the encoder's pretrained weights from ``file``, or from the Hugging Face hub if it is None."""
        load_encoder_weights(self.encoder, self.encoder_name, file, self.in_channels)

    def compute_frozen_features(self, image: Tensor) -> Tensor:
        """Return the output of the frozen blocks, ``(B, F, h, w)``, spatially aligned with ``image``."""
        stride = self.pixels_per_token
        size = [max((side + stride // 2) // stride, 2) * self.encoder.patch_size for side in get_spatial_size(image)]
        return self.encoder.forward_frozen_blocks(self.normalize(resize(image, size)))

    def encode(self, image: Tensor) -> Tensor:
        """Return the encoder features of ``image``, ``(B, encoder.out_channels, h, w)``."""
        return self.encoder(self.compute_frozen_features(image))

    def decode(self, encoder_features: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        """Run the decoder and the head.

        Args:
            encoder_features: the result of ``encode(image)``.
            image: ``(B, in_channels, H, W)``.

        Returns:
            Float32 logits ``(B, out_channels, H, W)``, and the last decoder map ``(B, feature_channels, H/2, W/2)``.
        """
        features = self.decoder(encoder_features, self.normalize(image))
        return resize_logits(self.head(features), get_spatial_size(image)), features

    def forward_from_frozen(self, frozen_features: Tensor, image: Tensor) -> Tensor:
        """Return the logits of ``image`` from the cached result of ``compute_frozen_features(image)``."""
        return self.decode(self.encoder(frozen_features), image)[0]

    def forward_with_features(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the last decoder map, as ``decode`` does."""
        return self.decode(self.encode(image), image)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_with_features(x)[0]
