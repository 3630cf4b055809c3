"""Detection of duplicate images: re-encoded, resized, mirrored, rotated or panned, and volumes with equal voxels."""

import hashlib
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..errors import InputError
from .case import Case, map_cases
from .discovery.listing import group_by
from .formats import read_header, read_image
from .formats.sources import get_paths
from .texture import compute_texture, match_textures

logger = logging.getLogger(__name__)

_THUMBNAIL_SIZE, _THUMBNAIL_MARGIN = 32, 5
_CORRELATION_THRESHOLDS = (0.7, 0.9, 0.98, 0.9999)  # from a shifted crop to identical pixels
_TEXTURE_THRESHOLDS = (0.6, 0.8, 0.95, 0.99)  # Unrelated images of Kvasir-SEG and DSB 2018 stay below 0.5.
_BLOCK_SIZE = 512
Edge = tuple[int, int]


@dataclass(frozen=True)
class _Descriptor:
    """A 2D image has a thumbnail and a texture, a volume its sorted shape, and an unreadable file neither."""

    thumbnail: np.ndarray | None = None
    texture: np.ndarray | None = None
    volume_shape: tuple[int, ...] = ()


class DuplicateFinder:
    """Finds duplicates, and caches its descriptors by case id."""

    def __init__(self) -> None:
        self._descriptors: dict[str, _Descriptor] = {}
        self._volume_hashes: dict[str, str | None] = {}

    def link_duplicates(self, cases: Sequence[Case]) -> list[Edge]:
        """Return index pairs that connect the duplicates among ``cases``. An unreadable file matches nothing."""
        uncached = [case for case in cases if case["id"] not in self._descriptors]
        self._descriptors |= zip(
            [case["id"] for case in uncached], map_cases(compute_descriptor, uncached), strict=True
        )
        descriptors = [self._descriptors[case["id"]] for case in cases]
        edges = self._link_volumes(cases)
        images = [
            (index, descriptor.thumbnail, descriptor.texture)
            for index, descriptor in enumerate(descriptors)
            if descriptor.thumbnail is not None and descriptor.texture is not None
        ]
        if len(images) > 1:
            indices, thumbnails, textures = zip(*images, strict=True)
            image_edges = _link_thumbnails(thumbnails) + _link_textures(textures, [cases[i]["id"] for i in indices])
            edges += [(indices[first], indices[second]) for first, second in image_edges]
        return edges

    def _link_volumes(self, cases: Sequence[Case]) -> list[Edge]:
        # Decoding volumes is slow. It is needless for a unique shape, and within one patient or one public dataset.
        uncached = [
            case
            for shape, members in group_by(cases, lambda case: self._descriptors[case["id"]].volume_shape).items()
            if shape and len({case.get("dataset") or case.get("group") or case["id"] for case in members}) > 1
            for case in members
            if case["id"] not in self._volume_hashes
        ]
        self._volume_hashes |= zip([case["id"] for case in uncached], map_cases(_hash_volume, uncached), strict=True)
        return link_equal_values(self._volume_hashes.get(case["id"]) for case in cases)


def compute_descriptor(case: Case) -> _Descriptor:
    """Decode a 2D image at a reduced size, or read the header of a volume."""
    with suppress(InputError):  # check_cases reports the file
        geometry = read_header(get_paths(case["image"])[0]).geometry
        if geometry.is_volume:
            return _Descriptor(volume_shape=tuple(sorted(geometry.shape)))
        pixels = read_image(case["image"], min_size=(4 * _THUMBNAIL_SIZE, 4 * _THUMBNAIL_SIZE)).pixels
        total = pixels[0].astype(np.float32, order="C")
        for channel in pixels[1:]:  # several times faster than mean(axis=0) on interleaved channels
            total += channel
        grayscale = Image.fromarray(total / np.float32(len(pixels)))
        return _Descriptor(_compute_thumbnail(grayscale), compute_texture(grayscale))
    return _Descriptor()


def _hash_volume(case: Case) -> str | None:
    """Hash the first channel's checksums along each axis, independently of dtype, axis order and axis direction."""
    try:
        voxels = read_image(get_paths(case["image"])[0]).pixels[0]
    except InputError:
        return None
    if voxels.min() == voxels.max():
        return None
    row_sums, column_sums = [], np.zeros(voxels.shape[2], np.uint64)
    for plane in voxels:
        bits = (plane.astype(np.float32) + 0).view(np.uint32)  # Integer sums are exact in any order.
        row_sums.append(bits.sum(axis=1, dtype=np.uint64))
        column_sums += bits.sum(axis=0, dtype=np.uint64)
    profiles = np.sum(row_sums, axis=1), np.sum(row_sums, axis=0), column_sums
    return hashlib.sha256(b"".join(sorted(min(sums.tobytes(), sums[::-1].tobytes()) for sums in profiles))).hexdigest()


def _compute_thumbnail(grayscale: Image.Image) -> np.ndarray:
    """Return the high-frequency content as a float32 unit vector of shape (484,), or zero for a constant image."""
    size, margin = _THUMBNAIL_SIZE, _THUMBNAIL_MARGIN
    thumbnail = np.asarray(grayscale.resize((size, size), Image.Resampling.BILINEAR))
    # Images from one device share illumination, borders and a few strong edges: high-pass, crop and clip remove them.
    high_pass = (thumbnail - ndimage.gaussian_filter(thumbnail, 1.0))[margin:-margin, margin:-margin].ravel()
    max_magnitude = np.abs(high_pass).max()
    if max_magnitude <= 1e-5 * np.abs(thumbnail).max():
        return np.zeros_like(high_pass)
    clip_limit = max(np.percentile(np.abs(high_pass), 70), max_magnitude / 50)
    high_pass = np.clip(high_pass, -clip_limit, clip_limit)
    high_pass -= high_pass.mean()
    return high_pass / (np.linalg.norm(high_pass) or 1)


def _link_thumbnails(thumbnails: Sequence[np.ndarray]) -> list[Edge]:
    count, matrix = len(thumbnails), np.stack(thumbnails)
    # A component with over a quarter of the images indicates an inherently uniform dataset: raise the threshold.
    for threshold in _CORRELATION_THRESHOLDS:
        edges = _link_correlated_rows(matrix, threshold)
        if np.bincount(label_components(count, edges)).max() <= max(count / 4, 4):
            break
    return edges


def _link_textures(textures: Sequence[np.ndarray], case_ids: list[str]) -> list[Edge]:
    count = len(textures)
    # Consecutive frames are adjacent in numeric order, of their paths or, across directories, of their names.
    keys = [re.sub(r"\d+", lambda number: number[0].zfill(20), case_id) for case_id in case_ids]
    orders = np.argsort(keys), np.argsort([key.rpartition("/")[2] for key in keys], kind="stable")
    pairs, correlations = match_textures(textures, np.concatenate([np.stack([o[:-1], o[1:]], 1) for o in orders]))
    for threshold in _TEXTURE_THRESHOLDS:
        edges = pairs[correlations > threshold]
        second_size, largest_size = np.sort(np.bincount(label_components(count, edges), minlength=2))[-2:]
        # A large component is a video, unless it leaves too little to split.
        if largest_size <= max(0.75 * count, 4) or (second_size >= count / 10 and second_size > 1):
            break
        if threshold == _TEXTURE_THRESHOLDS[0]:
            logger.warning(
                "%d of %d images resemble one another, so only closer copies count as duplicates. If they show one "
                "patient or video, metrics on them overestimate the accuracy on others: add more patients.",
                *(largest_size, count),
            )
    return [(first, second) for first, second in edges.tolist()]


def link_equal_values(values: Iterable[str | None]) -> list[Edge]:
    """Return index pairs that connect each non-empty value to its first occurrence."""
    first_indices: dict[str, int] = {}
    return [(first_indices.setdefault(value, index), index) for index, value in enumerate(values) if value]


def label_components(node_count: int, edges: list[Edge] | np.ndarray) -> list[int]:
    """Return the connected component of each of ``node_count`` nodes, given undirected ``edges`` of shape (E, 2)."""
    rows, columns = np.array(edges, int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(rows)), (rows, columns)), (node_count, node_count))
    return connected_components(graph, directed=False)[1].tolist()


def _link_correlated_rows(matrix: np.ndarray, threshold: float) -> list[Edge]:
    edges: list[Edge] = []
    for start in range(0, len(matrix), _BLOCK_SIZE):
        rows, columns = np.nonzero(matrix[start : start + _BLOCK_SIZE] @ matrix[start:].T > threshold)
        all_edges = np.concatenate([np.array(edges, int).reshape(-1, 2), np.stack([rows, columns], 1) + start])
        # Keep one edge per image, so that N similar frames do not accumulate N^2 edges.
        edges = link_equal_values(map(str, label_components(len(matrix), all_edges)))
    return edges
