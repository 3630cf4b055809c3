"""Matching of images that differ by a translation, a rotation or a reflection.

Each image is compared with a fixed number of candidates, which one matrix product of invariant spectra selects.
"""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from scipy import fft, ndimage

TEXTURE_SIZE = 64
_MARGIN, _MAX_SHIFT = 8, 14  # in texture pixels. The margin removes the border that a device draws.
_RADII, _ANGLE_COUNT = np.arange(5, 27, 1.5), 128
_MIN_TEXTURED_FRACTION, _MIN_SIDE = 0.4, 32
_TRANSLATION_CANDIDATE_COUNT, _ROTATION_CANDIDATE_COUNT = 4, 16
_BLOCK_SIZE = 512


def compute_texture(grayscale: Image.Image) -> np.ndarray:
    """Band-pass filter the central square of an image, and normalize its local contrast.

    Args:
        grayscale: An image of mode "F".

    Returns:
        A float16 array of shape (64, 64). It is zero if the image is tiny or mostly constant, because so little detail
        matches by chance after alignment.
    """
    width, height = grayscale.size
    side = min(width, height)
    box = (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
    square = np.asarray(grayscale.resize((TEXTURE_SIZE, TEXTURE_SIZE), Image.Resampling.BILINEAR, box, 2.0))
    square = (square - square.min()) / (np.ptp(square) or 1)
    band_pass = ndimage.gaussian_filter(square, 0.7) - ndimage.gaussian_filter(square, 1.2)
    if np.mean(np.abs(band_pass) > 2e-5) < _MIN_TEXTURED_FRACTION or side < _MIN_SIDE:
        return np.zeros(square.shape, np.float16)
    return (band_pass / np.sqrt(ndimage.gaussian_filter(band_pass**2, 2.0) + 1e-8)).astype(np.float16)


def match_textures(textures: Sequence[np.ndarray], neighbors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Correlate each texture with its most similar ones, at the best translation and at the best rotation.

    Args:
        textures: Results of ``compute_texture``.
        neighbors: Index pairs of shape (E, 2) to correlate in any case, such as consecutive frames.

    Returns:
        Index pairs of shape (P, 2), and their correlations of shape (P,).
    """
    stack = np.stack(textures)
    translation_pairs = _select_candidates(_map_blocks(_compute_windowed_spectra, stack), _TRANSLATION_CANDIDATE_COUNT)
    translation_pairs = np.unique(np.sort(np.concatenate([translation_pairs, neighbors]), axis=1), axis=0)
    polar_spectra = _map_blocks(_compute_polar_spectra, stack)
    rotation_pairs = _select_candidates(polar_spectra, _ROTATION_CANDIDATE_COUNT)
    correlations = [
        _map_blocks(lambda pairs: _correlate_translations(*stack[pairs.T]), translation_pairs),
        _map_blocks(lambda pairs: _correlate_rotations(*polar_spectra[pairs.T]), rotation_pairs),
    ]
    return np.concatenate([translation_pairs, rotation_pairs]), np.concatenate(correlations)


def _map_blocks(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    return np.concatenate([function(array[start : start + _BLOCK_SIZE]) for start in range(0, len(array), _BLOCK_SIZE)])


def _select_candidates(spectra: np.ndarray, count: int) -> np.ndarray:
    """Pair each texture with the ``count`` others whose standardized magnitude spectra are nearest."""
    features = np.abs(spectra).reshape(len(spectra), -1)
    features = _normalize((features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6))
    count = min(count + 1, len(spectra))
    nearest = _map_blocks(lambda block: np.argpartition(block @ features.T, -count)[:, -count:].copy(), features)
    pairs = np.stack([np.arange(len(spectra)).repeat(count), nearest.ravel()], axis=1)
    return np.unique(np.sort(pairs, axis=1), axis=0)


def _normalize(arrays: np.ndarray) -> np.ndarray:
    return arrays / (np.sqrt(np.sum(arrays**2, axis=tuple(range(1, arrays.ndim)), keepdims=True)) + 1e-6)


def _crop_margin(textures: np.ndarray) -> np.ndarray:
    return _normalize(textures[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN].astype(np.float32))


def _compute_windowed_spectra(textures: np.ndarray) -> np.ndarray:
    """Return the low frequencies, whose magnitudes change little under translation."""
    window = np.hanning(TEXTURE_SIZE - 2 * _MARGIN).astype(np.float32) ** 0.5
    return fft.rfft2(_crop_margin(textures) * window * window[:, None])[:, np.r_[:14, -13:0], :14]


def _compute_polar_spectra(textures: np.ndarray) -> np.ndarray:
    """Return the angular spectra of rings about the center, whose magnitudes rotation and mirroring preserve."""
    angles = np.linspace(0, 2 * np.pi, _ANGLE_COUNT, endpoint=False)
    coordinates = (TEXTURE_SIZE - 1) / 2 + _RADII[:, None] * np.stack([np.sin(angles), np.cos(angles)])[:, None]
    rings = np.stack([ndimage.map_coordinates(texture, coordinates, order=1) for texture in textures.astype("f4")])
    rings = (rings - rings.mean(axis=2, keepdims=True)) * np.sqrt(_RADII, dtype=np.float32)[:, None]
    return fft.rfft(_normalize(rings))[..., : 3 * _ANGLE_COUNT // 8]


def _correlate_translations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shape, shifts = (TEXTURE_SIZE, TEXTURE_SIZE), np.arange(-_MAX_SHIFT, _MAX_SHIFT + 1)
    products = fft.irfft2(fft.rfft2(_crop_margin(first), shape) * fft.rfft2(_crop_margin(second), shape).conj())
    overlaps = 1 - np.abs(shifts) / (TEXTURE_SIZE - 2 * _MARGIN)
    return (products[:, shifts[:, None], shifts] / np.outer(overlaps, overlaps)).max(axis=(1, 2)).clip(max=1)


def _correlate_rotations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    products = np.stack([(first * second.conj()).sum(axis=1), (first * second).sum(axis=1)])  # The second is mirrored.
    return fft.irfft(products, _ANGLE_COUNT).max(axis=(0, 2))
