import pytest
import torch
from torch.nn import functional as F

from medseg_monai.errors import InputError
from medseg_monai.networks import FMBFFNet
from medseg_monai.networks.fmbff.blocks import FMCAB, BiFFM, ViTM

from ...helpers.bundles import TINY_NETWORKS


def test_aggregate_skips_matches_eq_2():
    network = FMBFFNet(**TINY_NETWORKS["fmbff"])
    channels = network.encoder.feature_info.channels()
    stages = [torch.randn(1, count, 16 >> index, 32 >> index) for index, count in enumerate(channels)]
    expected = network.skip_blocks[0](stages[0])
    for block, stage in zip(network.skip_blocks[1:], stages[1:], strict=True):
        expected = torch.cat([block(stage), F.max_pool2d(expected, 2)], 1)
    torch.testing.assert_close(network.aggregate_skips(stages)[3], expected)


@pytest.mark.parametrize(("flag", "block"), [("fmcab", FMCAB), ("biffm", BiFFM), ("vitm", ViTM)])
def test_ablation_flag_removes_only_its_block(flag, block):
    network = FMBFFNet(**TINY_NETWORKS["fmbff"], **{flag: False})
    assert {type(module) for module in network.modules()} & {FMCAB, BiFFM, ViTM} == {FMCAB, BiFFM, ViTM} - {block}
    assert network(torch.rand(1, 3, 40, 33)).shape == (1, 2, 40, 33)


@pytest.mark.parametrize("arguments", [{}, {"stages": (1, 2, 3, 4), "full_resolution": True}, {"encoder": "resnet18"}])
def test_full_size_encoders_have_no_unused_parameters(arguments):
    network = FMBFFNet(**arguments)
    network(torch.rand(2, 3, 33, 40)).sum().backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize("arguments", [{"stages": (0, 1, 2)}, {"widths": (16, 16, 16)}, {"widths": (16, 16, 16, 15)}])
def test_invalid_stages_or_widths_raise_input_error(arguments):
    with pytest.raises(InputError, match="expected four indices and four even widths"):
        FMBFFNet(**arguments)
