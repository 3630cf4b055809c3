"""Devices, mixed precision, and collective operations under torchrun."""

import atexit
import os
from typing import TypeVar, cast

import ignite.distributed as idist
import torch
from ignite.distributed import get_rank, get_world_size
from torch import distributed

from .errors import InputError

__all__ = [
    "all_gather_objects",
    "all_reduce_max",
    "autocast",
    "barrier",
    "get_mixed_precision_dtype",
    "get_rank",
    "get_world_size",
    "initialize_device",
    "to_device",
]

T = TypeVar("T")


def initialize_device(name: str | torch.device) -> torch.device:
    """Validate a device name. Under torchrun, also join the process group and select this rank's GPU."""
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"device is {name!r}; expected cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device is {name!r}, but PyTorch finds no GPU. Pass --device cpu.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            # idist.initialize takes a single backend, and gloo lets objects travel without synchronizing the GPU.
            distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)
            idist.sync()
    return device


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy ``tensor`` asynchronously. A copy from unpinned memory would synchronize the GPU."""
    return (tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor).to(device, non_blocking=True)


def all_gather_objects(value: T) -> list[T]:
    """Return the ``value`` of every rank, in rank order."""
    # In a tuple, since Ignite would send a bare number or string as a GPU tensor.
    return [item for (item,) in cast(list[tuple[T]], idist.all_gather((value,)))] if get_world_size() > 1 else [value]


def all_reduce_max(*numbers: float) -> list[float]:
    """Return the maximum of each number over all ranks."""
    return [float(max(column)) for column in zip(*all_gather_objects(numbers), strict=True)]


def barrier() -> None:
    """Wait for all ranks."""
    all_gather_objects(None)


def get_mixed_precision_dtype(device: torch.device) -> torch.dtype | None:
    """Return the half-precision dtype that ``device`` computes natively, or None. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else None


def autocast(device: torch.device, enabled: bool) -> torch.autocast:
    """Return a mixed-precision context, which has no effect where ``device`` has no native half precision."""
    dtype = get_mixed_precision_dtype(device) if enabled else None
    return torch.autocast(device.type, dtype=dtype, enabled=dtype is not None)
