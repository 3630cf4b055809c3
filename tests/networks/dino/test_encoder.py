import pytest
import timm
import torch

from medseg_monai.errors import InputError
from medseg_monai.networks import DinoSegNet

from ...helpers.bundles import TINY_NETWORKS


@pytest.mark.parametrize("unfrozen_blocks", [0, 2, 6])
def test_encoder_matches_timm_for_any_number_of_unfrozen_blocks(unfrozen_blocks):
    vit = timm.create_model("test_vit").eval()
    network = DinoSegNet(encoder="test_vit", unfrozen_blocks=unfrozen_blocks).eval()
    network.encoder.load_state_dict(vit.state_dict(), strict=False)
    image = torch.rand(2, 3, 160, 160)
    maps = vit.forward_intermediates((image - 0.5) / 0.5, indices=[2, 3, 5], norm=True, intermediates_only=True)
    torch.testing.assert_close(network.encode(image), torch.cat(maps, 1), atol=2e-3, rtol=2e-3)
    trainable_names = [name for name, parameter in network.encoder.named_parameters() if parameter.requires_grad]
    assert {int(name.split(".")[1]) for name in trainable_names} == set(range(6 - unfrozen_blocks, 6))


@torch.no_grad()
def test_cpu_autocast_uses_unfused_attention():
    network, image = DinoSegNet(**TINY_NETWORKS["dino"]).eval(), torch.rand(2, 3, 48, 64)
    with torch.autocast("cpu", torch.bfloat16):
        features = network.encode(image)
    assert not network.encoder.blocks[0].attn.fused_attn
    torch.testing.assert_close(features.float(), network.encode(image), rtol=0, atol=0.05)
    assert network.encoder.blocks[0].attn.fused_attn


@pytest.mark.parametrize("unfrozen_blocks", [-1, 7])
def test_out_of_range_unfrozen_blocks_raises_input_error(unfrozen_blocks):
    with pytest.raises(InputError, match="expected 0 to 6"):
        DinoSegNet(encoder="test_vit", unfrozen_blocks=unfrozen_blocks)
