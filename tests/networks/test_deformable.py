import importlib.util
import math

import pytest
import torch
from monai.networks.layers import Conv
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

from medseg_monai.errors import InputError
from medseg_monai.networks import deformable
from medseg_monai.networks.deformable import DeformableConv2d


def convolve_with_torchvision(layer, x):
    offsets = layer.offsets(x)
    beta = torch.sigmoid(layer.gate[2](F.gelu(layer.gate[0](x.mean(dim=(2, 3))))))
    mask = beta[:, :, None, None].expand(-1, -1, *offsets.shape[2:])
    return deform_conv2d(x, offsets, layer.weight, layer.bias, layer.stride, layer.padding, layer.dilation, mask)


def assert_equals_torchvision(layer, forward, x, tolerance):
    inputs = [x.requires_grad_(), *layer.parameters()]
    actual, expected = forward(x), convolve_with_torchvision(layer, x)
    output_gradient = torch.randn_like(expected)
    torch.testing.assert_close(
        [actual, *torch.autograd.grad(actual, inputs, output_gradient)],
        [expected, *torch.autograd.grad(expected, inputs, output_gradient)],
        atol=tolerance,
        rtol=tolerance,
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize(
    ("size", "arguments"),
    [
        ((6, 9), {}),
        ((1, 1), {}),
        ((7, 6), {"stride": 2, "bias": False}),
        ((8, 9), {"kernel_size": (3, 2), "stride": (1, 2), "padding": (0, 2), "dilation": (2, 1)}),
    ],
)
def test_outputs_and_gradients_match_torchvision(size, arguments, scripted):
    """The scripted layer uses grid_sample, as a GPU and ONNX do."""
    layer = DeformableConv2d(3, 4, **arguments).double()
    torch.nn.init.normal_(layer.offsets.weight, std=0.5)  # Large enough to sample out of bounds.
    torch.nn.init.normal_(layer.offsets.bias)  # Avoids integer coordinates, where the gradient is discontinuous.
    forward = torch.jit.script(layer) if scripted else layer
    assert_equals_torchvision(layer, forward, torch.randn(2, 3, *size, dtype=torch.float64), 1e-10)


def test_gradients_at_zero_offsets_match_torchvision():
    layer = DeformableConv2d(5, 4)
    assert_equals_torchvision(layer, layer, torch.randn(2, 5, 6, 7).to(memory_format=torch.channels_last), 1e-4)


@pytest.mark.parametrize("padding", ["same", "valid", 2])
def test_initial_layer_equals_modulated_convolution(padding):
    layer, x = DeformableConv2d(2, 3, padding=padding), torch.randn(2, 5, 6)
    beta = layer.gate(x.mean(dim=(1, 2))).view(3, 3)
    output = layer(x)
    torch.testing.assert_close(output, F.conv2d(x, layer.weight * beta, layer.bias, padding=padding))
    assert output.is_contiguous()


def test_autocast_preserves_subpixel_offsets_at_large_coordinates():
    layer = DeformableConv2d(1, 1, kernel_size=1, bias=False)
    with torch.no_grad():
        layer.weight.fill_(2)  # Cancels the modulation of 0.5.
        layer.gate[2].weight.zero_()
        layer.gate[2].bias.zero_()
        layer.offsets.bias[1] = 0.25
    stripes = (torch.arange(600) % 2).bfloat16().view(1, 1, 1, -1)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(stripes)[0, 0, 0, 590:594].tolist() == [0.25, 0.75, 0.25, 0.75]


def test_nan_offsets_produce_nan_output():
    layer = DeformableConv2d(2, 2)
    torch.nn.init.constant_(layer.offsets.bias, math.nan)
    assert layer(torch.rand(1, 2, 3, 3)).isnan().all()


def test_monai_factory_builds_deformable_convolution():
    layer = Conv["deformable", 2](2, 3, kernel_size=3, stride=2, padding=1, dilation=1, groups=1, bias=True)
    assert isinstance(layer, DeformableConv2d)
    assert layer(torch.rand(1, 2, 8, 5)).shape == (1, 3, 4, 3)
    with pytest.raises(InputError, match="spatial_dims is 3"):
        Conv["deformable", 3]


@pytest.mark.parametrize("copy_is_first", [False, True])
def test_monai_factory_prefers_installed_package_to_packed_copy(monkeypatch, copy_is_first):
    def execute_module(name):
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, deformable.__file__))
        module.__package__, module.__spec__ = deformable.__package__, None
        module.__loader__.exec_module(module)
        return module

    monkeypatch.delitem(Conv.components, "DEFORMABLE")
    copy_name = "medseg_0123456789ab.networks.deformable"
    if copy_is_first:
        assert execute_module(copy_name).DeformableConv2d is Conv["deformable", 2]
    installed = execute_module(deformable.__name__)
    execute_module(copy_name)
    assert Conv["deformable", 2] is installed.DeformableConv2d


@pytest.mark.parametrize("arguments", [{"groups": 2}, {"padding_mode": "reflect"}])
def test_unsupported_arguments_raise_input_error(arguments):
    with pytest.raises(InputError, match="expected groups=1"):
        DeformableConv2d(2, 2, **arguments)


@pytest.mark.filterwarnings("ignore")
def test_onnx_export_matches_torchvision_at_another_batch_size():
    layer, x = DeformableConv2d(3, 4).eval(), torch.randn(3, 3, 6, 9)
    torch.nn.init.normal_(layer.offsets.weight, std=0.5)
    program = torch.onnx.export(layer, (x[:2],), dynamo=True, dynamic_shapes=[{0: "batch"}], verbose=False)
    torch.testing.assert_close(program(x)[0], convolve_with_torchvision(layer, x), atol=1e-5, rtol=1e-5)
