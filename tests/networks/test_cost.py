from torch import nn

from medseg_monai.networks.cost import count_flops, count_parameters


def test_counts_match_formulas_for_convolution():
    layer = nn.Conv2d(3, 4, 3, padding=1)
    assert count_parameters(layer) == 4 * 3 * 9 + 4
    assert count_flops(layer, (3, 5, 7)) == 2 * 4 * 3 * 9 * 5 * 7
    assert layer.training and layer.weight.is_cpu
