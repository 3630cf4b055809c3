"""Pretrained weights and input normalization for networks with a timm encoder."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from ..errors import InputError


def load_encoder_weights(encoder: nn.Module, model_name: str, file: str | Path | None, in_channels: int) -> None:
    """Load pretrained weights into an encoder whose layers are a subset of a timm model's.

    Args:
        encoder: the module to load into.
        model_name: the timm model name.
        file: a local checkpoint of the full timm model, or None to download it from the Hugging Face hub.
        in_channels: image channels. timm adapts the first convolution to this count.

    Raises:
        InputError: if the download fails, or ``file`` is missing or belongs to another model.
    """
    if file is not None and not Path(file).is_file():
        raise InputError(f"pretrained is {str(file)!r}, which is not a file; expected true, false or a weights file.")
    overlay = None if file is None else {"file": str(file)}
    try:
        # Build the full model, because timm loads a feature extractor non-strictly and would accept any checkpoint.
        model = timm.create_model(model_name, pretrained=True, pretrained_cfg_overlay=overlay, in_chans=in_channels)
    except Exception as error:  # The hub client, safetensors and torch share no narrower base class.
        raise InputError(
            f"Cannot load the pretrained weights of {model_name} from {file or 'the Hugging Face hub'}: "
            f"{str(error)[:300]}\n"
            f"Download model.safetensors from https://huggingface.co/timm/{model_name} on another machine and pass "
            "--pretrained PATH/model.safetensors, or train from random weights with --pretrained false."
        ) from error
    # timm's feature extractors replace some dots in state-dict keys with underscores.
    weights = {key.replace(".", "_"): value for key, value in model.state_dict().items()}
    encoder.load_state_dict({key: weights[key.replace(".", "_")] for key in encoder.state_dict()})


class InputNormalization(nn.Module):
    """Normalize ``(B, C, H, W)`` images in 0 to 1 with the mean and std of the encoder's pretraining.

    Args:
        encoder: a module with timm's ``pretrained_cfg``.
        channels: image channels. If they are not RGB, each uses the average of the RGB statistics.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, encoder: Any, channels: int) -> None:
        super().__init__()
        for name in ("mean", "std"):
            rgb_values = torch.tensor(encoder.pretrained_cfg[name])
            values = rgb_values if channels == len(rgb_values) else rgb_values.mean().repeat(channels)
            self.register_buffer(name, values.view(1, -1, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        return (image - self.mean) / self.std
