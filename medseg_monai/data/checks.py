"""Validation from file headers, which is fast enough to precede training."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from ..errors import InputError
from .case import Case, map_cases, raise_problems
from .formats import Header, read_header, split_suffix
from .formats.alignment import align_to_geometry
from .formats.masks import list_mask_files
from .formats.sources import get_paths, wrap_read_errors


def check_cases(cases: Sequence[Case], *, channels: int) -> None:
    """Validate the image and mask headers of ``cases``.

    Args:
        cases: The cases to validate. Only the masks in their ``label`` keys are opened, so pass the output of
            ``split_cases`` to leave withheld masks unread.
        channels: The network's input channel count.

    Raises:
        InputError: Lists every unusable file.
    """
    raise_problems(list(chain(*inspect_headers(cases, channels)[1])), "Correct or remove these files.")


def inspect_headers(cases: Sequence[Case], channels: int | None) -> tuple[list[Header | None], list[list[str]]]:
    """Read and validate the headers of ``cases``.

    Args:
        cases: The cases to inspect.
        channels: The expected channel count, or None for that of ``infer_channel_count``.

    Returns:
        Each case's image header (None if unreadable), and each case's problem messages.
    """
    results = map_cases(_inspect_case, cases)
    headers, problems = [header for header, _ in results], [case_problems for _, case_problems in results]
    valid_headers = [header for header in headers if header]
    if not valid_headers:
        return headers, problems
    channels = channels or infer_channel_count(valid_headers)
    expects_volumes = 2 * sum(header.geometry.is_volume for header in valid_headers) > len(valid_headers)
    for case, header, case_problems in zip(cases, headers, problems, strict=True):
        if header and header.geometry.is_volume != expects_volumes:
            actual, expected = ("a 2D image", "volumes") if expects_volumes else ("a volume", "2D images")
            case_problems.append(f"{_get_image_path(case)} is {actual}, but most cases are {expected}.")
        if header and not _is_convertible(header, channels):
            case_problems.append(f"{_get_image_path(case)} has {header.channels} channel(s); expected {channels}.")
    return headers, problems


def infer_channel_count(headers: list[Header]) -> int:
    """Return the most common channel count, or 3 if that is 1 and any image is in color."""
    most_common = Counter(header.channels for header in headers).most_common(1)[0][0]
    return 3 if most_common == 1 and any(header.is_color for header in headers) else most_common


def _get_image_path(case: Case) -> Path:
    return get_paths(case["image"])[0]


def _is_convertible(header: Header, channels: int) -> bool:
    return header.channels == channels or (header.channels, channels) == (1, 3) or (header.is_color and channels == 1)


def _inspect_case(case: Case) -> tuple[Header | None, list[str]]:
    header, problems = None, []
    try:
        header = read_header(case["image"])
    except InputError as error:
        problems.append(str(error))
    try:
        for path in list_mask_files(case["label"]) if "label" in case else ():
            suffix = split_suffix(path)[1]
            if suffix == ".xml":
                continue
            mask_geometry = read_header(path).geometry
            if header:
                # Aligning an array with no channels validates the geometry without decoding the mask.
                empty_mask, image_name = np.empty((0, *mask_geometry.shape)), str(_get_image_path(case))
                with wrap_read_errors(path):  # 3D Slicer may crop an NRRD to its segments' bounding box.
                    align_to_geometry(
                        empty_mask, mask_geometry, header.geometry, image_name, pad=suffix.endswith(".nrrd")
                    )
    except InputError as error:
        problems.append(str(error))
    return header, problems
