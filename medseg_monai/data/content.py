"""The content digest, which identifies an image by its decoded values."""

import hashlib

import numpy as np

from .case import Case
from .formats import read_image

_BLOCK_SIZE = 1 << 20  # values converted at a time, so that a large volume is not copied


def compute_content_digest(case: Case) -> str:
    """Return a SHA-256 hex digest of the shape and decoded values of the case's image.

    It is equal after any lossless conversion: another file format, compression, axis orientation, dtype or metadata,
    or grayscale saved as RGB. ``compute_digest`` is faster, but depends on the file's bytes.

    Raises:
        InputError: The image is unreadable.
    """
    return hash_pixels(read_image(case["image"]).pixels)


def hash_pixels(pixels: np.ndarray) -> str:
    """Return the content digest of decoded ``(C, [D,] H, W)`` pixels."""
    if all(np.array_equal(channel, pixels[0]) for channel in pixels[1:]):
        pixels = pixels[:1]
    hasher = hashlib.sha256(str([len(pixels), *(size for size in pixels.shape[1:] if size > 1)]).encode())
    dtype = _get_canonical_dtype(pixels)
    hasher.update(dtype.str.encode())
    for channel in pixels:
        step = max(1, _BLOCK_SIZE // channel[0].size)
        for start in range(0, len(channel), step):
            block = channel[start : start + step].astype(dtype, order="C")
            hasher.update((block + 0.0 if dtype.kind == "f" else block).data)  # Adding 0.0 converts -0.0 to 0.0.
    return hasher.hexdigest()


def _get_canonical_dtype(pixels: np.ndarray) -> np.dtype:
    """Return the smallest little-endian dtype that represents every value exactly."""
    low, high = pixels.min().item(), pixels.max().item()
    planes = [plane for channel in pixels for plane in (channel if channel.ndim == 3 else [channel])]
    if pixels.dtype.kind != "f" or all(np.array_equal(plane, np.rint(plane)) for plane in planes):
        for name in ("u1", "<i2", "<u2", "<i4"):
            if np.iinfo(name).min <= low and high <= np.iinfo(name).max:
                return np.dtype(name)
    fits_float32 = pixels.dtype == np.float32 or (
        max(-low, high) <= np.finfo(np.float32).max
        and all(np.array_equal(plane, plane.astype(np.float32)) for plane in planes)
    )
    return np.dtype("<f4" if fits_float32 else "<f8")
