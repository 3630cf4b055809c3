"""CUDA graph replay of the training passes.

The networks launch thousands of small kernels, which a fast GPU executes sooner than Python can launch them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class _EagerForward(nn.Module):
    """Calls the ``forward`` of the network's class, bypassing an override on the instance."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        return type(self.network).forward(self.network, image)


@contextmanager
def use_cuda_graphs(network: nn.Module) -> Iterator[None]:
    """Capture the forward and backward pass once for each batch shape, and replay it. Inference stays eager.

    A graph has one set of buffers, so a step may call the network only once with each shape.

    Args:
        network: a module on a CUDA device, without data-dependent control flow.
    """
    graphs: dict[torch.Size, Any] = {}
    eager_forward = _EagerForward(network)

    def capture_graph(image: Tensor) -> Any:
        saved_buffers = [buffer.clone() for buffer in network.buffers()]
        precision = {"dtype": torch.get_autocast_dtype("cuda"), "enabled": torch.is_autocast_enabled("cuda")}
        # Capturing consumes random numbers and updates running statistics. A resumed run captures at another step,
        # so both are restored.
        with torch.random.fork_rng([image.device]), torch.autocast("cuda", cache_enabled=False, **precision):  # type: ignore[arg-type]
            graph = torch.cuda.make_graphed_callables(_EagerForward(network), (image.clone(),), allow_unused_input=True)
        for buffer, saved_buffer in zip(network.buffers(), saved_buffers, strict=True):
            buffer.copy_(saved_buffer)
        return graph

    def forward(image: Tensor) -> Tensor:
        if not (network.training and torch.is_grad_enabled()):
            return eager_forward(image)
        if image.shape not in graphs:
            with torch.cuda.device(image.device):
                graphs[image.shape] = capture_graph(image)
        return graphs[image.shape](image)

    network.forward = forward
    try:
        yield
    finally:
        del network.forward
