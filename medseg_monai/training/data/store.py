"""A file-backed tensor cache, whose memory use does not grow with the dataset."""

import tempfile
from collections.abc import Hashable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from ...devices import to_device
from ...errors import InputError


class TensorStore:
    """Stores dictionaries of tensors in one anonymous temporary file, with floating-point values as float16.

    The operating system caches as much of the file as fits in memory, and deletes it however the process ends.

    Args:
        directory: where the file is created.
    """

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._index: dict[Hashable, dict[str, tuple[int, torch.Size, torch.dtype]]] = {}
        self._byte_count = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._index

    def put(self, key: Hashable, tensors: Mapping[str, Tensor]) -> None:
        """Merge ``tensors`` into the dictionary stored under ``key``.

        Raises:
            InputError: if the file cannot be written.
        """
        self._file.seek(self._byte_count)
        for name, tensor in tensors.items():
            stored = to_storage_dtype(tensor).cpu().contiguous()
            try:
                self._file.write(stored.numpy().data)
                self._file.flush()
            except OSError as error:
                raise InputError(
                    f"Cannot write the data cache in output_dir {self.directory}: {error.strerror}. Free disk space, "
                    "or choose an output_dir on a larger disk."
                ) from error
            self._index.setdefault(key, {})[name] = (self._byte_count, stored.shape, stored.dtype)
            self._byte_count += stored.nbytes

    def get(self, key: Hashable) -> dict[str, Tensor]:
        """Return the dictionary stored under ``key``, as new CPU tensors in their storage dtype."""
        tensors = {}
        for name, (offset, shape, dtype) in self._index[key].items():
            tensors[name] = torch.empty(shape, dtype=dtype)
            self._file.seek(offset)
            self._file.readinto(tensors[name].numpy().data)
        return tensors

    def close(self) -> None:
        """Delete the file."""
        self._file.close()


def to_storage_dtype(tensor: Tensor) -> Tensor:
    """Return a floating-point ``tensor`` as float16, and any other unchanged."""
    return tensor.half() if tensor.is_floating_point() else tensor


def to_compute_tensors(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Return ``tensors`` on ``device``, with the floating-point ones as float32."""
    moved = {name: to_device(tensor, device) for name, tensor in tensors.items()}
    return {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in moved.items()}
