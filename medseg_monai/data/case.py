"""The case: one image or volume with its metadata."""

import hashlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict, TypeVar

from ..errors import InputError
from .discovery.dicom import list_dicom_files

Source = str | list[str]
Result = TypeVar("Result")
_MAX_LISTED_PROBLEMS = 200
_MAX_THREADS = 8  # Each thread may hold a decoded image.


class _RequiredKeys(TypedDict):
    id: str
    image: Source


class Case(_RequiredKeys, total=False):
    """One image or volume. Only ``id`` and ``image`` are required.

    Attributes:
        id: Unique within the dataset, and independent of the dataset's location.
        image: A file, one file per channel, or a DICOM series directory.
        label: A mask file, or a list or directory of mask files to merge.
        group: The patient or video.
        group_source: Where ``group`` comes from, for display. It is absent if a public dataset defines the group.
        split: "train", "val" or "test", if the publisher or the user predefines it.
        subset: The source dataset, if the reader combines several.
        dataset: The reader, if it is that of a public dataset whose published split, if any, applies.
        digest: The result of ``compute_digest``. ``split_cases`` adds it.
    """

    label: Source
    group: str
    group_source: str
    split: str
    subset: str
    dataset: str
    digest: str


@dataclass
class DiscoveryResult:
    """The cases that a reader found, and one message per file that it could not assign to a case."""

    cases: list[Case] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def extend(self, other: "DiscoveryResult") -> None:
        """Append the cases and problems of ``other``."""
        self.cases += other.cases
        self.problems += other.problems


def remove_label(case: Case) -> Case:
    """Return a copy of ``case`` without the ``label`` key."""
    case = case.copy()
    case.pop("label", None)
    return case


def map_cases(function: Callable[[Case], Result], cases: Iterable[Case]) -> list[Result]:
    """Apply ``function`` to ``cases`` in a thread pool, and return the results in order."""
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(function, cases))


def raise_problems(problems: list[str], remedy: str) -> None:
    """Raise one ``InputError`` that lists ``problems`` and ends with ``remedy``, unless ``problems`` is empty."""
    if problems:
        lines = [f"  {problem}" for problem in problems[:_MAX_LISTED_PROBLEMS]]
        if len(problems) > _MAX_LISTED_PROBLEMS:
            lines.append(f"  ... and {len(problems) - _MAX_LISTED_PROBLEMS} more, which `medseg check` lists.")
        heading = f"{len(problems)} problem{'s' if len(problems) > 1 else ''} in the data:"
        raise InputError("\n".join([heading, *lines, remedy]))


def compute_digest(case: Case) -> str:
    """Return a SHA-256 hex digest of the contents of the case's image files, independent of their paths.

    Raises:
        InputError: A file is unreadable.
    """
    image = case["image"]
    try:
        if isinstance(image, str) and Path(image).is_dir():
            hashes = sorted(map(_hash_file, list_dicom_files(Path(image))))
        else:
            hashes = [_hash_file(Path(path)) for path in ([image] if isinstance(image, str) else image)]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def _hash_file(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return hasher.hexdigest()
