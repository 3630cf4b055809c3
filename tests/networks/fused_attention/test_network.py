import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from medseg_monai.errors import InputError
from medseg_monai.losses import SupervisedLoss
from medseg_monai.networks.deformable import DeformableConv2d
from medseg_monai.networks.fused_attention.network import FusedAttentionNet
from medseg_monai.networks.fused_attention.transformer import (
    FusedAttention,
    GhostPerceptron,
    GlobalAttention,
    WindowAttention,
)


@pytest.mark.parametrize(
    ("case", "expected_blocks"),
    [
        (1, "DC FA FA GLP GLP"),
        (2, "FA FA GLP GLP"),
        (3, "FA FA FA FA GLP GLP GLP GLP"),
        (4, "DC FA FA"),
        (5, "DC GLP GLP MSA MSA"),
        (6, "DC GLP GLP SMSA SMSA"),
        (7, "DC MSA MSA"),
        (8, "DC SMSA SMSA"),
        (9, "DC DC"),
        (10, "DC"),
        (11, ""),
    ],
)
def test_case_has_expected_blocks_and_gradients(case, expected_blocks):
    network = FusedAttentionNet(2, 3, size="small", case=case)
    names = {DeformableConv2d: "DC", FusedAttention: "FA", GhostPerceptron: "GLP"}
    names |= {GlobalAttention: "MSA", WindowAttention: "SMSA"}
    blocks = [names[type(module)] for module in network.down[0].modules() if type(module) in names]
    assert sorted(blocks) == expected_blocks.split()
    logits = network(torch.rand(2, 2, 45, 71))
    assert logits.shape == (2, 3, 45, 71)
    SupervisedLoss()(logits, torch.randint(3, (2, 1, 45, 71))).backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name


@pytest.mark.parametrize("training", [False, True])
def test_logits_match_input_size_down_to_one_pixel(training):
    network = FusedAttentionNet(1, 2, size="small").train(training)
    for batch_size, height, width in [(1, 1, 1), (2, 1, 1), (1, 32, 32), (1, 2, 33), (2, 56, 56)]:
        logits, features = network.forward_with_features(torch.rand(batch_size, 1, height, width))
        assert logits.shape == (batch_size, 2, height, width)
        assert logits.isfinite().all()
        assert features.shape[:2] == (batch_size, network.feature_channels)


def test_paper_size_matches_published_parameter_count_with_fewer_flops():
    network = FusedAttentionNet(3, 2, size="paper").eval().requires_grad_(False)
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(18.91e6, rel=0.05)
    with FlopCounterMode(display=False) as counter:
        assert network(torch.rand(1, 3, 256, 256)).shape == (1, 2, 256, 256)
    assert counter.get_total_flops() < 39.8e9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"size": "big"}, "'paper', 'small'"), ({"case": 12}, "1 to 11"), ({"pretrained": True}, "no published weights")],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        FusedAttentionNet(**arguments)
