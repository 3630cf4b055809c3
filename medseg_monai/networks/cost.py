"""Parameter and FLOP counts of a network."""

import copy

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def count_parameters(network: nn.Module) -> int:
    """Return the number of scalar parameters in ``network``, frozen ones included."""
    return sum(parameter.numel() for parameter in network.parameters())


def count_flops(network: nn.Module, image_shape: tuple[int, ...]) -> int:
    """Count the floating-point operations of convolutions and matrix products in one forward pass.

    Args:
        network: the network, which is not modified.
        image_shape: ``(C, H, W)`` of one image.

    Returns:
        The count, in which a multiply-add is two operations.
    """
    # On the meta device, attention decomposes into matrix products. The counter would skip the CPU's fused kernel.
    meta_network = copy.deepcopy(network).to("meta").eval()
    with FlopCounterMode(display=False) as counter:
        meta_network(torch.empty(1, *image_shape, device="meta"))
    return counter.get_total_flops()
