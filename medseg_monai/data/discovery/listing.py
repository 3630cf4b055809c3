"""Recursive directory listing, and case ids derived from relative paths."""

import logging
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ...errors import InputError
from ..case import Source
from ..formats import IMAGE_SUFFIXES, is_dicom, split_suffix
from .manifest import MANIFEST_NAME, find_unedited_predictions

logger = logging.getLogger(__name__)

VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".seg.nrrd", ".nhdr", ".mha", ".mhd")
_UNSUPPORTED_SUFFIXES = (".heic", ".avif", ".jp2", ".jfif", ".pgm", ".ppm", ".npy", ".npz", ".svs", ".ndpi")
_SYSTEM_DIRECTORIES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}

Directories = tuple[str, ...]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class File:
    """A listed file. ``directories``, ``stem`` and ``suffix`` are in Unicode normalization form C.

    Attributes:
        path: The path as stored on disk.
        directories: The directory names from the listing's root (exclusive) to the file.
        stem: The file name without ``suffix``.
        suffix: The suffix in its original letter case.
        kind: The lower-case suffix; ".dcm" for any DICOM file, and "series" for a DICOM series directory.
        channel_paths: One path per channel, for an image stored as several files.
    """

    path: str
    directories: Directories
    stem: str
    suffix: str
    kind: str
    channel_paths: tuple[str, ...] = ()

    @property
    def source(self) -> Source:
        """The path or paths to pass to ``read_image``."""
        return list(self.channel_paths) or self.path


@dataclass(frozen=True)
class Listing:
    """The files below ``root``, in depth-first name order."""

    root: Path
    files: list[File]

    @property
    def images(self) -> list[File]:
        """The files in a supported image format, including masks."""
        return self.filter_by_kind(*IMAGE_SUFFIXES)

    @property
    def unsupported_images(self) -> list[File]:
        """The files in a known but unsupported image format, which callers must report."""
        return self.filter_by_kind(*_UNSUPPORTED_SUFFIXES)

    def filter_by_kind(self, *kinds: str) -> list[File]:
        """Return the files whose ``kind`` is one of ``kinds``."""
        return [file for file in self.files if file.kind in kinds]

    def get_ancestor_names(self, file: File) -> Directories:
        """Return the name of ``root`` followed by ``file.directories``."""
        return (self.root.name, *file.directories)


def list_directory(directory: str | Path, *, include_predictions: bool = False) -> Listing:
    """List files recursively, excluding hidden files, system directories and bundles.

    Args:
        directory: The root directory.
        include_predictions: Whether to include unedited predictions that this package wrote.

    Returns:
        The listing, with an absolute root.

    Raises:
        InputError: ``directory`` is missing, unreadable or a file.
    """
    root = resolve_existing_path(directory)
    if not root.is_dir():
        raise InputError(f"{root} is a file; expected a directory. Pass the directory that contains the dataset.")
    files: list[File] = []
    _walk_directory(root, (), frozenset(), files)
    if not include_predictions and (predictions := find_unedited_predictions([Path(file.path) for file in files])):
        files = [file for file in files if Path(file.path) not in predictions]
        logger.info(
            "Excluded %d unedited predictions, such as %s. To use them as data, delete %s in their directory.",
            *(len(predictions), min(predictions), MANIFEST_NAME),
        )
    return Listing(root, files)


def resolve_existing_path(path: str | Path) -> Path:
    """Return ``path`` as an absolute path, with ``~`` expanded and symbolic links unresolved.

    Raises:
        InputError: ``path`` is an empty string or does not exist.
    """
    if not str(path).strip():
        raise InputError("The data path is an empty string. Set dataset_dir to the directory that contains the images.")
    absolute_path = Path(os.path.abspath(Path(str(path)).expanduser()))  # noqa: PTH100, resolve() follows links
    if not absolute_path.exists():
        raise InputError(f"{absolute_path} does not exist. Pass the directory that contains the images.")
    return absolute_path


def describe_file(path: Path, directories: Directories = ()) -> File:
    """Return the ``File`` for ``path``, which is in ``directories`` relative to the listing's root."""
    name = unicodedata.normalize("NFC", path.name)
    stem = split_suffix(name)[0]
    suffix = name[len(stem) :]
    if not is_dicom(path):
        return File(str(path), directories, stem, suffix, suffix.lower())
    if suffix[1:].isdigit():  # the last component of a UID
        stem, suffix = name, ""
    return File(str(path), directories, stem, suffix, ".dcm")


def format_names(names: Sequence[str], limit: int = 6) -> str:
    """Join the first ``limit`` names with commas, and append the number omitted."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def format_paths(files: Iterable[File]) -> str:
    """Apply ``format_names`` to the paths of ``files``."""
    return format_names([file.path for file in files])


def warn_unsupported_images(files: list[File]) -> None:
    """Log a warning that lists ``files``, if there are any."""
    if files:
        logger.warning(
            "Excluded %d files in unsupported formats: %s. Convert them to PNG or NIfTI.",
            *(len(files), format_paths(files)),
        )


def normalize_name(name: str) -> str:
    """Return a key that is independent of letter case and Unicode normalization form."""
    return unicodedata.normalize("NFC", name).casefold()


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Group ``items`` by ``key``, preserving the order of groups and of their members."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def assign_case_ids(images: list[File]) -> list[str]:
    """Derive a case id for each image from its relative path.

    Args:
        images: One ``File`` per case.

    Returns:
        Ids in the order of ``images``, unique under ``normalize_name``. An id includes the suffix only on a collision.
    """
    ids = [
        "/".join((*(file.directories[:-1] if file.kind == "series" else file.directories), file.stem))
        for file in images
    ]
    suffixed_ids = [case_id + file.suffix for case_id, file in zip(ids, images, strict=True)]
    while True:  # The suffixed id a.jpg can in turn collide with the id of a.jpg.png.
        counts = Counter(map(normalize_name, ids))
        updated_ids = [
            suffixed_id if counts[normalize_name(case_id)] > 1 else case_id
            for case_id, suffixed_id in zip(ids, suffixed_ids, strict=True)
        ]
        if updated_ids == ids:
            break
        ids = updated_ids
    # The remaining collisions differ only in letter case or normalization form, which many file systems ignore.
    used_ids: set[str] = set()
    for index, case_id in enumerate(ids):
        number = 1
        while normalize_name(ids[index]) in used_ids or (number > 1 and normalize_name(ids[index]) in counts):
            number += 1
            ids[index] = f"{case_id}~{number}"
        used_ids.add(normalize_name(ids[index]))
    return ids


def _walk_directory(directory: Path, directories: Directories, ancestors: frozenset[Path], files: list[File]) -> None:
    real_path = directory.resolve()
    if real_path in ancestors:  # symbolic link cycle
        return
    try:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(
            f"Cannot list {directory}: {error.strerror}. Make it readable, or move it out of the dataset."
        ) from error
    for entry in entries:
        if entry.name.startswith((".", "~$")) or entry.name.lower() in _SYSTEM_DIRECTORIES:
            continue
        path = directory / entry.name
        if not entry.is_dir():
            files.append(describe_file(path, directories))
        elif not os.path.isfile(path / "configs" / "metadata.json"):  # noqa: PTH113, Path.is_file can raise
            name = unicodedata.normalize("NFC", entry.name)
            _walk_directory(path, (*directories, name), ancestors | {real_path}, files)
