"""Synthetic lesions for the demo. They model no anatomy, and metrics on them do not transfer to real data."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from ..storage import write_bytes


def write_synthetic_dataset(output_dir: Path, case_counts: dict[str, int]) -> None:
    """Write a deterministic dataset of PNG files.

    Args:
        output_dir: Receives ``<split>/images`` and ``<split>/masks``.
        case_counts: The number of cases by split name.
    """
    rng = np.random.default_rng(0)
    for split, case_count in case_counts.items():
        for index in range(case_count):
            for subdirectory, pixels in zip(("images", "masks"), _generate_lesion(rng), strict=True):
                buffer = io.BytesIO()
                Image.fromarray(pixels).save(buffer, "PNG")
                write_bytes(output_dir / split / subdirectory / f"synthetic_{split}_{index:02}.png", buffer.getvalue())


def _generate_lesion(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a uint8 (H, W, 3) image of a lobed, textured lesion under uneven illumination, and its 0/255 mask."""
    shape = (int(rng.integers(120, 160)), int(rng.integers(160, 200)))
    y, x = np.indices(shape) - (rng.uniform(0.3, 0.7, 2) * shape)[:, None, None]
    angle = np.arctan2(y, x)
    lobes = sum(rng.uniform(0, 0.3 / n) * np.cos(n * angle + rng.uniform(0, 6.3)) for n in range(1, 6))
    mask = np.hypot(y, x) < rng.uniform(16, 40) * (1 + lobes)
    lesion = gaussian_filter(mask.astype(float), 1.5) * (1 + 0.35 * _generate_smooth_noise(rng, shape, 1.2))
    vessels = np.exp(-((_generate_smooth_noise(rng, shape, 12) / 0.08) ** 2))
    tissue = rng.uniform([0.7, 0.4, 0.35], [0.9, 0.55, 0.5])
    image = tissue - lesion[..., None] * rng.uniform([0.05, 0.1, 0.05], [0.15, 0.2, 0.15])
    image *= (1 + 0.1 * _generate_smooth_noise(rng, shape, 20) - 0.25 * vessels)[..., None]
    image += rng.normal(0, 0.02, image.shape)
    return (255 * image.clip(0, 1)).astype(np.uint8), 255 * mask.astype(np.uint8)


def _generate_smooth_noise(rng: np.random.Generator, shape: tuple[int, int], sigma: float) -> np.ndarray:
    noise = gaussian_filter(rng.normal(size=shape), sigma)
    return noise / noise.std()
