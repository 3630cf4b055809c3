"""float32 arrays that are backed by a temporary file if they are large."""

import math
import mmap
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

from ..errors import InputError

MAX_VALUES = 1 << 26  # of a float32 array that is held in memory whole: 268 MB

_mappings: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()
_lock = threading.Lock()


def is_large(shape: tuple[int, ...]) -> bool:
    """Return whether an array of ``shape`` has more than ``MAX_VALUES`` values."""
    return math.prod(shape) > MAX_VALUES


def allocate(shape: tuple[int, ...], directory: Path | None = None) -> np.ndarray:
    """Return an uninitialized float32 array. A large one maps a nameless file, which is deleted with the array.

    Args:
        shape: the array's shape.
        directory: where the file is created. The default is the system's temporary directory.

    Raises:
        InputError: ``directory`` has too little free space.
    """
    if not is_large(shape):
        return np.empty(shape, np.float32)
    byte_count, location = 4 * math.prod(shape), directory or tempfile.gettempdir()
    # A write to a mapped file on a full disk would end the process with SIGBUS.
    if byte_count > (free_bytes := shutil.disk_usage(location).free):
        raise InputError(
            f"An array of shape {shape} needs {byte_count / 1e9:.1f} GB of temporary space in {location}, which has "
            f"{free_bytes / 1e9:.1f} GB free. Set {'output_dir' if directory else 'TMPDIR'} to a larger disk."
        )
    with tempfile.TemporaryFile(dir=location) as file:
        file.truncate(byte_count)
        mapping = mmap.mmap(file.fileno(), byte_count)
    with _lock:
        _mappings.add(mapping)
    return np.frombuffer(mapping, np.float32).reshape(shape)


def release_pages() -> None:
    """Drop the pages of all file-backed arrays from this process's resident memory. Their values are kept."""
    if hasattr(mmap, "MADV_DONTNEED"):  # Windows has no madvise, and trims mapped pages by itself.
        with _lock:
            for mapping in _mappings:
                mapping.madvise(mmap.MADV_DONTNEED)
