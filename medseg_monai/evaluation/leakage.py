"""Finding the cases of an evaluation that a model has learned from."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from .identity import ImageIdentity, decode_descriptors

# The distance between descriptors below which an image is a copy, as a fraction of that between unrelated images.
_MAX_COPY_DISTANCE, _MAX_SAME_NAME_COPY_DISTANCE = 0.1, 0.4
_BASELINE_SAMPLE_SIZE, _BLOCK_SIZE = 256, 256


def match_copies(
    cases: Sequence[ImageIdentity], images: Sequence[ImageIdentity], *, match_names: bool = True
) -> list[ImageIdentity | None]:
    """Find the training image of which each case is a lossy, resized, mirrored or quarter-turned copy.

    Args:
        cases: the cases. One without a ``descriptor`` is matched with nothing.
        images: the training images.
        match_names: let an equal name suffice for an image without a ``descriptor``, and let it relax the required
            similarity for an image with one.

    Returns:
        For each case, the matching image or None.
    """
    matches = _match_names(cases, images if match_names else [])
    described = [image for image in images if "descriptor" in image]
    if not described:
        return matches
    references = decode_descriptors(described).reshape(len(described), -1)
    baseline = _compute_baseline_distance(references)
    for index, (case, match) in enumerate(zip(cases, matches, strict=True)):
        if match and "descriptor" in match:
            is_similar = "descriptor" in case and (
                1 - np.vdot(*decode_descriptors([case, match])) < _MAX_SAME_NAME_COPY_DISTANCE * baseline
            )
            matches[index] = match if is_similar else None
    pending = [index for index, case in enumerate(cases) if not matches[index] and "descriptor" in case]
    for start in range(0, len(pending), _BLOCK_SIZE):
        indices = pending[start : start + _BLOCK_SIZE]
        distances = _compute_distances(decode_descriptors([cases[index] for index in indices]), references)
        for index, row in zip(indices, distances, strict=True):
            if row.min() < _MAX_COPY_DISTANCE * baseline:
                matches[index] = described[row.argmin()]
    return matches


def _match_names(cases: Sequence[ImageIdentity], images: Sequence[ImageIdentity]) -> list[ImageIdentity | None]:
    """Match by id or, since directories get renamed, by a file name that is unique on both sides."""

    def get_name(identity: ImageIdentity) -> str:
        return PurePosixPath(identity.get("id", "")).name

    image_counts, case_counts = Counter(map(get_name, images)), Counter(map(get_name, cases))
    by_id = {image["id"]: image for image in images if "id" in image}
    by_name = {name: image for image in images if image_counts[name := get_name(image)] == case_counts[name] == 1}
    return [by_id.get(case["id"]) or by_name.get(get_name(case)) for case in cases]


def _compute_baseline_distance(references: np.ndarray) -> float:
    """Return the median distance between training images, which is small if they all look alike."""
    sample = references[:: -(-len(references) // _BASELINE_SAMPLE_SIZE)]
    distances = 1 - (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    return min(float(np.median(distances)), 1) if len(distances) else 1


def _compute_distances(descriptors: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return 1 - correlation, of shape (descriptors, references), at the best of the eight orientations."""
    correlations = np.full((len(descriptors), len(references)), -1, np.float32)
    for mirrored in (descriptors, descriptors[:, ::-1]):
        for turn_count in range(4):
            oriented = np.rot90(mirrored, turn_count, (1, 2)).reshape(len(descriptors), -1)
            np.maximum(correlations, oriented @ references.T, out=correlations)
    return 1 - correlations
