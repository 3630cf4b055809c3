import copy

import pytest
import timm.optim
import torch
from torch import nn

from medseg_monai.training import Muon, muon


def run_steps(optimizer, parameters, gradients):
    for step_gradients in gradients:
        for parameter, gradient in zip(parameters, step_gradients, strict=True):
            parameter.grad = gradient.clone()
        optimizer.step()


@pytest.mark.parametrize("dtype", [torch.bfloat16, None])
@pytest.mark.parametrize("shape", [(2, 16, 48), (2, 48, 16)])
def test_orthogonalization_keeps_singular_vectors_and_equalizes_singular_values(monkeypatch, shape, dtype):
    monkeypatch.setattr(muon, "get_mixed_precision_dtype", lambda device: dtype)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    singular_values = torch.logspace(0, -1.5, 16) * torch.tensor([1e-4, 100]).view(2, 1, 1)
    result = left.mT @ muon.orthogonalize_matrices(left * singular_values @ right) @ right.mT
    diagonal = result.diagonal(dim1=1, dim2=2)
    assert 0.6 < diagonal.min() <= diagonal.max() < 1.25
    assert (result - diagonal.diag_embed()).abs().max() < 0.15


def test_muon_matches_timm_on_matrices_and_adamw_on_other_parameters():
    shapes = [(16, 12, 3, 3), (16, 12, 3, 3), (40, 16), (16,), (2, 16, 1, 1), (16, 1, 3, 3)]
    actual = [nn.Parameter(0.01 * torch.randn(shape)) for shape in shapes]
    expected, gradients = copy.deepcopy(actual), [[torch.randn(shape) for shape in shapes] for _ in range(4)]
    settings = {"lr": 0.1, "weight_decay": 0.5}
    run_steps(Muon(actual, **settings), actual, gradients)
    reference = timm.optim.Muon(expected[:3], nesterov=True, ns_coefficients="original", **settings)
    run_steps(reference, expected[:3], [step[:3] for step in gradients])
    run_steps(torch.optim.AdamW(expected[3:], **settings), expected[3:], [step[3:] for step in gradients])
    for matrix, expected_matrix in zip(actual[:3], expected[:3], strict=True):
        assert (matrix - expected_matrix).norm() < 0.05 * expected_matrix.norm()
    torch.testing.assert_close(actual[3:], expected[3:])


def test_zero_or_missing_gradient_leaves_parameter_unchanged():
    layer = nn.Linear(16, 16)
    expected = copy.deepcopy(layer.state_dict())
    layer.weight.grad = torch.zeros(16, 16)
    Muon(layer.parameters(), lr=1, weight_decay=0).step()
    torch.testing.assert_close(layer.state_dict(), expected, rtol=0, atol=0)
