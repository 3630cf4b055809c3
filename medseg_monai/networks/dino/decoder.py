"""The decoder of DinoSegNet."""

from torch import Tensor, nn

from ..resize import get_spatial_size, resize


def _make_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class DetailDecoder(nn.Module):
    """Upsample encoder features to stride 2, adding convolutional features of the image at strides 4 and 2.

    Args:
        in_channels: channels of the image.
        encoder_channels: channels of the encoder features.
        width: channels of the first layer, a multiple of 8. The output has ``width / 8``.
    """

    def __init__(self, in_channels: int, encoder_channels: int, width: int) -> None:
        super().__init__()
        self.out_channels = width // 8
        self.semantic = nn.Sequential(
            nn.Dropout2d(0.3),
            _make_conv_block(encoder_channels, width, kernel_size=1),
            _make_conv_block(width, width // 2),
        )
        self.detail_half = _make_conv_block(in_channels, width // 8, stride=2)
        self.detail_quarter = _make_conv_block(width // 8, width // 4, stride=2)
        self.to_quarter = _make_conv_block(width // 2, width // 4)
        self.at_quarter = _make_conv_block(width // 4, width // 8)
        self.at_half = _make_conv_block(width // 8, width // 8)
        # Training lasts a few hundred steps. The detail branch starts with a small scale so that the encoder features
        # dominate, and the output with a large one so that the head reaches confident logits within those steps.
        for block, scale in ((self.detail_half, 0.2), (self.detail_quarter, 0.2), (self.at_half, 3.0)):
            nn.init.constant_(block.get_parameter("1.weight"), scale)

    def forward(self, encoder_features: Tensor, image: Tensor) -> Tensor:
        """Map ``(B, encoder_channels, h, w)`` and ``(B, in_channels, H, W)`` to ``(B, width / 8, H / 2, W / 2)``."""
        half_detail = self.detail_half(image)
        quarter_detail = self.detail_quarter(half_detail)
        eighth_size = [(side + 1) // 2 for side in get_spatial_size(quarter_detail)]
        x = self.to_quarter(resize(self.semantic(encoder_features), eighth_size))
        x = self.at_quarter(resize(x, get_spatial_size(quarter_detail)) + quarter_detail)
        return self.at_half(resize(x, get_spatial_size(half_detail)) + half_detail)
