"""Each block of FM-BFF-Net against a direct implementation of its equation."""

import torch
from torch.nn import functional as F
from torch.testing import assert_close

from medseg_monai.networks.fmbff.blocks import (
    FMCAB,
    FRM,
    BiFFM,
    ChannelAttention,
    DecoderStage,
    FocalModulation,
    SpatialAttention,
    ViTM,
)


def randomize_parameters(block):
    for parameter in block.parameters():
        parameter.data.normal_(0, 0.4)
    return block.double().eval()


def make_random_maps(*shape):
    return torch.randn(shape, dtype=torch.float64)


def compute_spatial_mean(x):
    return x.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3])


def apply_layer_norm(x, layer):
    normalized = (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True, unbiased=False) + layer.eps).sqrt()
    return normalized * layer.weight[:, None, None] + layer.bias[:, None, None]


def resize_bilinear(x, size):
    return F.interpolate(x, size, mode="bilinear")


def test_focal_modulation_matches_eq_11():
    block, x = randomize_parameters(FocalModulation(6)), make_random_maps(2, 6, 5, 7)
    gate = torch.sigmoid(block.gate((compute_spatial_mean(x) - x.amax((2, 3), keepdim=True)) * block.alpha))
    assert_close(block(x), block.gamma * (gate * x))


def test_fmcab_matches_eq_8_to_10():
    block, x = randomize_parameters(FMCAB(6)), make_random_maps(2, 6, 5, 7)
    norm, conv3, conv1, _ = block.local
    i1 = torch.relu(conv1(conv3(apply_layer_norm(x, norm))))
    i2 = torch.sigmoid(block.excite(torch.relu(compute_spatial_mean(block.squeeze(i1))))) * i1
    context = apply_layer_norm(block.context[0](x), block.context[1])
    assert_close(block(x), block.modulation(i2) + context + block.shortcut[1](F.gelu(x)) + i1)


def test_tsa_matches_eq_16_to_19():
    block, x = randomize_parameters(ChannelAttention(6, head_count=2)), make_random_maps(1, 6, 5, 7)
    q, k, v = block.qkv(x + resize_bilinear(block.position, (5, 7))).reshape(3, 6, 35)
    heads = [torch.softmax(q[h] @ k[h].T / 35**0.5, dim=1) @ v[h] for h in (slice(0, 3), slice(3, 6))]
    assert_close(block(x), torch.cat(heads).reshape(1, 6, 5, 7))


def test_gsa_matches_eq_20():
    block, x = randomize_parameters(SpatialAttention(6)), make_random_maps(1, 6, 5, 7)
    queries, keys, values = (layer(x)[0].flatten(1).T for layer in (block.query, block.key, block.value))
    assert queries.shape == (35, 3)
    assert_close(block(x), (torch.softmax(queries @ keys.T / 3**0.5, dim=1) @ values).T.reshape(1, 6, 5, 7))


def test_vitm_concatenates_tsa_and_gsa():
    block, x = randomize_parameters(ViTM(8)), make_random_maps(2, 8, 3, 4)
    normalized = apply_layer_norm(x, block.norm)
    assert_close(block(x), x + block.project(torch.cat([block.tsa(normalized), block.gsa(normalized)], 1)))


def test_frm_matches_eq_4():
    block, x = randomize_parameters(FRM(4, dropout=0.5)), make_random_maps(2, 4, 3, 5)
    _, depthwise, pointwise, _, norm = block.refine
    upsampled = resize_bilinear(x, (6, 10))
    separable = pointwise(F.conv2d(upsampled, depthwise.weight, padding=1, groups=4))
    assert_close(block(x, [6, 10]), torch.cat([norm(torch.relu(separable)), upsampled], 1))


def test_biffm_matches_eq_12_to_15():
    block, skip, decoder_features = (
        randomize_parameters(BiFFM(5, 6, 8)),
        make_random_maps(2, 5, 3, 4),
        make_random_maps(2, 6, 6, 8),
    )
    relu = torch.relu
    x = torch.cat(
        [
            relu(block.skip_summary[0](compute_spatial_mean(skip))),
            relu(block.decoder_summary[0](compute_spatial_mean(decoder_features))),
        ],
        1,
    )
    factorized, shuffled = block.factorised_path, block.shuffled_path
    i1 = torch.sigmoid(relu(factorized[4](relu(factorized[2](relu(factorized[0](x)))))))
    i2 = torch.sigmoid(relu(shuffled[3](relu(shuffled[0](x))[:, [0, 4, 1, 5, 2, 6, 3, 7]])))
    expected = [
        i1 * block.skip_projection(resize_bilinear(skip, (6, 8))),
        i2 * block.decoder_projection(decoder_features),
    ]
    assert_close(block(skip, decoder_features), torch.cat(expected, 1))


def test_decoder_stage_matches_eq_5():
    block, x, skip = (
        randomize_parameters(DecoderStage(7, 5, 4, 0.0, biffm=True)),
        make_random_maps(2, 7, 3, 4),
        make_random_maps(2, 5, 6, 8),
    )
    first = block.first(block.narrow(x), [6, 8])
    assert_close(block(x, skip, [6, 8]), torch.cat([block.second(block.fusion(skip, first), [6, 8]), first], 1))
