import math
from itertools import product

import pytest
import torch
from torch.nn import functional as F

from medseg_monai.networks.fused_attention.transformer import (
    FusedAttention,
    GhostPerceptron,
    GlobalAttention,
    TransformerBlock,
    WindowAttention,
)

# The (start, stop) of each window along a side, keyed by (side length, shifted).
WINDOW_RANGES = {
    (5, False): [(0, 5)],
    (5, True): [(0, 5)],
    (9, False): [(0, 7), (7, 9)],
    (9, True): [(0, 4), (4, 9)],
    (12, False): [(0, 7), (7, 12)],
    (12, True): [(0, 4), (4, 11), (11, 12)],
}


def randomize_parameters(module):
    """The initial biases (0) and branch weights (1) would hide errors in their use."""
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module.double().requires_grad_(False)


def compute_attention(q, k, v, divisor, bias=0):
    return torch.softmax(q @ k.T / divisor + bias, dim=1) @ v


def compute_position_bias(table, height, width):
    coordinates, table = list(product(range(height), range(width))), table.view(13, 13).tolist()
    bias = [[table[y - v + 6][x - u + 6] for v, u in coordinates] for y, x in coordinates]
    return torch.tensor(bias, dtype=torch.float64)


def compute_fused_attention(module, x):
    """Compute Eq. 5-7 on one unpadded (h, w, c) window, so that padding and other windows cannot contribute."""
    h, w, c = x.shape
    d = c // 8
    qkv = module.qkv(x).split(d, dim=2)
    channel_bias = module.channel_bias.table[0, torch.arange(d)[:, None] - torch.arange(d) + d - 1]
    spatial_bias = compute_position_bias(module.position_bias.table, h, w)
    cca, cda = math.sqrt(c / 8), math.sqrt(7 * 7 / 8)
    channel = compute_attention(*(part.reshape(h * w, d).T for part in qkv[0:3]), cca, channel_bias)
    position = compute_attention(*(part.reshape(h * w, d) for part in qkv[3:6]), cca, spatial_bias)
    row = compute_attention(*(part.permute(2, 0, 1).reshape(d * h, w) for part in qkv[6:9]), cda)
    column = compute_attention(*(part.permute(2, 1, 0).reshape(d * w, h) for part in qkv[9:12]), cda)
    branches = [
        channel.T.reshape(h, w, d),
        position.reshape(h, w, d),
        row.view(d, h, w).permute(1, 2, 0),
        column.view(d, w, h).permute(2, 1, 0),
    ]
    return module.project(torch.cat([f * lp for f, lp in zip(branches, module.branch_weights, strict=True)], dim=2))


def compute_two_head_attention(module, x, biases):
    q0, q1, k0, k1, v0, v1 = module.qkv(x).flatten(0, 1).split(16, dim=1)
    heads = [compute_attention(q0, k0, v0, 4, biases[0]), compute_attention(q1, k1, v1, 4, biases[1])]
    return module.project(torch.cat(heads, dim=1)).view(x.shape)


def compute_swin_attention(module, x):
    return compute_two_head_attention(
        module, x, [compute_position_bias(table, *x.shape[:2]) for table in module.position_bias.table]
    )


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize(("height", "width"), [(9, 12), (12, 5)])
@pytest.mark.parametrize(
    ("module_class", "compute_reference"),
    [(FusedAttention, compute_fused_attention), (WindowAttention, compute_swin_attention)],
)
def test_attention_matches_reference_in_each_window(module_class, compute_reference, height, width, shifted):
    module, x = randomize_parameters(module_class(32, shifted)), torch.randn(2, height, width, 32, dtype=torch.float64)
    output = module(x)
    for image, rows, columns in product(range(2), WINDOW_RANGES[height, shifted], WINDOW_RANGES[width, shifted]):
        window = image, slice(*rows), slice(*columns)
        torch.testing.assert_close(output[window], compute_reference(module, x[window]), atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("branch", range(4))
def test_branch_does_not_attend_across_windows(branch):
    module, x = randomize_parameters(FusedAttention(16, shifted=True)), torch.randn(1, 14, 14, 16, dtype=torch.float64)
    module.branch_weights.copy_(torch.eye(4)[branch])
    changed = x.clone()
    changed[0, 3, 0] += 1
    affected = (module(changed) - module(x))[0].abs().amax(dim=2) > 1e-12
    expected = torch.zeros(14, 14, dtype=torch.bool)
    expected[:4, :4] = True
    assert torch.equal(affected, expected)


def test_global_attention_matches_reference():
    module, x = randomize_parameters(GlobalAttention(32)), torch.randn(8, 8, 32, dtype=torch.float64)
    expected = compute_two_head_attention(module, x + module.positions[0].permute(1, 2, 0), [0, 0])
    torch.testing.assert_close(module(x[None])[0], expected)


def test_ghost_perceptron_applies_depthwise_convolution():
    module, x = randomize_parameters(GhostPerceptron(8)), torch.randn(1, 3, 4, 8, dtype=torch.float64)
    intrinsic = x @ module.intrinsic.weight.T + module.intrinsic.bias
    padded = F.pad(intrinsic, [0, 0, 1, 1, 1, 1])
    products = [
        padded[:, i : i + 3, j : j + 4] * module.ghost.weight[:, 0, i, j] for i, j in product(range(3), repeat=2)
    ]
    torch.testing.assert_close(module(x), torch.cat([intrinsic, sum(products) + module.ghost.bias], dim=3))


def test_transformer_block_has_two_prenorm_residuals():
    block, x = (
        randomize_parameters(TransformerBlock(16, "FA", "GLP", False)),
        torch.randn(1, 3, 4, 16, dtype=torch.float64),
    )
    middle = block.attention(F.layer_norm(x, [16], *block.attention_norm.parameters())) + x
    expected = block.perceptron(F.layer_norm(middle, [16], *block.perceptron_norm.parameters())) + middle
    torch.testing.assert_close(block(x), expected)
