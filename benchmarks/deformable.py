"""Time DeformableConv2d against torchvision, forward plus backward, on one CPU thread.

The shapes are those of FusedAttentionNet's deformable layers for a batch of four 256x256 images. Both sides compute
the offsets and the gates with the same layers. A plain convolution's time shows what the multiplications alone cost.

    python benchmarks/deformable.py
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

from medseg_monai.networks.deformable import DeformableConv2d
from medseg_monai.networks.fused_attention.network import SIZES, FusedAttentionNet

BATCH_SIZE, REPEAT_COUNT = 4, 3


def collect_layer_inputs(size: str) -> list[tuple[DeformableConv2d, Tensor]]:
    network = FusedAttentionNet(size=size).to(memory_format=torch.channels_last)
    layer_inputs = []
    for layer in network.modules():
        if isinstance(layer, DeformableConv2d):
            layer.register_forward_pre_hook(lambda layer, inputs: layer_inputs.append((layer, inputs[0])))
    with torch.no_grad():
        network(torch.rand(BATCH_SIZE, 3, 256, 256))
    return list(layer_inputs)


def run_torchvision(layer: DeformableConv2d, x: Tensor) -> Tensor:
    gates = layer.gate(x.mean(dim=(2, 3)))[:, :, None, None].expand(-1, -1, *x.shape[2:])
    return deform_conv2d(x, layer.offsets(x), layer.weight, layer.bias, padding=layer.padding, mask=gates)


def measure_milliseconds(function: Callable[[Tensor], Tensor], x: Tensor) -> float:
    """Return the minimum CPU time of REPEAT_COUNT forward and backward passes."""
    times = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        function(x).square().sum().backward()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| size | input | output channels | plain, ms | torchvision, ms | ours, ms | speed-up |")
    print("| --- " * 7 + "|")
    for size in SIZES:
        rows = []
        for layer, x in collect_layer_inputs(size):
            torch.nn.init.normal_(layer.offsets.weight, std=0.02)
            x.requires_grad_()
            convolution = partial(F.conv2d, weight=layer.weight, padding=1)
            functions = convolution, partial(run_torchvision, layer), layer.forward
            times = [measure_milliseconds(function, x) for function in functions]
            rows.append((" x ".join(map(str, x.shape)), layer.out_channels, *times))
        rows.append(("all layers", "", *(sum(row[column] for row in rows) for column in (2, 3, 4))))
        for shape, channels, plain, baseline, ours in rows:
            speed_up = baseline / ours
            print(f"| {size} | {shape} | {channels} | {plain:.1f} | {baseline:.0f} | {ours:.1f} | {speed_up:.1f}x |")


if __name__ == "__main__":
    main()
