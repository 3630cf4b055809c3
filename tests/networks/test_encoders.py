from types import SimpleNamespace

import pytest
import timm
import torch
from safetensors.torch import save_file

from medseg_monai.errors import InputError
from medseg_monai.networks import DinoSegNet, FMBFFNet
from medseg_monai.networks.encoders import InputNormalization

pretrained_networks = pytest.mark.parametrize(
    ("network_class", "encoder", "first_layer"),
    [(FMBFFNet, "test_efficientnet", "conv_stem.weight"), (DinoSegNet, "test_vit", "patch_embed.proj.weight")],
)


@pretrained_networks
def test_load_pretrained_adapts_local_file_to_grayscale(tmp_path, network_class, encoder, first_layer):
    weights = timm.create_model(encoder).state_dict()
    save_file(weights, tmp_path / "model.safetensors")
    network = network_class(in_channels=1, encoder=encoder)
    network.load_pretrained(tmp_path / "model.safetensors")
    torch.testing.assert_close(network.encoder.state_dict()[first_layer], weights[first_layer].sum(1, keepdim=True))


@pretrained_networks
def test_load_pretrained_rejects_missing_or_unrelated_file(tmp_path, network_class, encoder, first_layer):
    network, path = network_class(encoder=encoder), tmp_path / "other.safetensors"
    with pytest.raises(InputError, match="is not a file"):
        network.load_pretrained(path)
    save_file({"other": torch.zeros(1)}, path)
    with pytest.raises(InputError, match=f"Cannot load the pretrained weights of {encoder}"):
        network.load_pretrained(path)


@pytest.mark.parametrize(("channels", "expected"), [(3, [4.0, 1.0, 0.0]), (2, [1.0, 1.0])])
def test_input_normalization_averages_statistics_for_non_rgb_images(channels, expected):
    encoder = SimpleNamespace(pretrained_cfg={"mean": (0.0, 0.5, 1.0), "std": (0.25, 0.5, 0.75)})
    assert InputNormalization(encoder, channels)(torch.ones(1, channels, 1, 1)).flatten().tolist() == expected
