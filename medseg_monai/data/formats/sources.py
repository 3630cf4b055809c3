"""File suffixes, sources of one or more paths, and read errors that name their file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ...errors import InputError

Source = str | Path | Sequence[str | Path]

PILLOW_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")
TIFF_SUFFIXES = (".tif", ".tiff", ".ome.tif", ".ome.tiff")
NIFTI_SUFFIXES = (".nii", ".nii.gz")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
ITK_SUFFIXES = (".nrrd", ".seg.nrrd", ".nhdr", ".mha", ".mhd")
IMAGE_SUFFIXES = (*PILLOW_SUFFIXES, *TIFF_SUFFIXES, *NIFTI_SUFFIXES, *ITK_SUFFIXES, *DICOM_SUFFIXES)

_DOUBLE_SUFFIXES = tuple(suffix for suffix in IMAGE_SUFFIXES if suffix.count(".") == 2)
_TEMPORARY_SUFFIXES = (".bak", ".orig", ".part", ".tmp")  # Such a file duplicates another, or is incomplete.
# Without a preamble, a DICOM file starts with one of these little-endian tags of group 0008.
_DICOM_FIRST_TAGS = tuple(bytes([8, 0, element, 0]) for element in (0x00, 0x05, 0x08, 0x16))


def split_suffix(name: str | Path) -> tuple[str, str]:
    """Return the stem and the lower-case suffix: ``"a/B.NII.gz"`` gives ``("B", ".nii.gz")``."""
    path = Path(name)
    for suffix in _DOUBLE_SUFFIXES:
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)], suffix
    return path.stem, path.suffix.lower()


def is_dicom(path: Path) -> bool:
    """Return whether ``path`` is a DICOM file, other than a DICOMDIR index.

    Scanners write names such as IM0001, 1.2.840.113619 or a.img, so the content decides unless the suffix is one of
    ``IMAGE_SUFFIXES``.
    """
    suffix = split_suffix(path)[1]
    if suffix in (*IMAGE_SUFFIXES, *_TEMPORARY_SUFFIXES):
        return suffix in DICOM_SUFFIXES
    try:
        if path.name.upper() == "DICOMDIR" or not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return False
    # Raw voxels can start with any four bytes, so a file without a preamble must also have a DICOM UID.
    return start[128:132] == b"DICM" or (start.startswith(_DICOM_FIRST_TAGS) and b"1.2.840.10008." in start)


def get_paths(source: Source) -> list[Path]:
    """Return the paths of ``source`` as a list. Raises ``InputError`` if there are none."""
    paths = [Path(source)] if isinstance(source, str | Path) else [Path(path) for path in source]
    if not paths:
        raise InputError("Expected at least one file, but the list of files is empty.")
    return paths


def list_files(directory: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the sorted files in ``directory`` with one of ``suffixes``, except hidden ones such as macOS's ``._*``."""
    return sorted(p for p in directory.iterdir() if split_suffix(p)[1] in suffixes and not p.name.startswith("."))


class UnreadableFileError(Exception):
    """The reason that a file cannot be used. ``wrap_read_errors`` adds the file's path."""


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception in the block to an ``InputError`` that names ``path``."""
    try:
        yield
    except InputError:
        raise
    except UnreadableFileError as error:
        raise InputError(f"Cannot use {path}: {error}") from None
    except Exception as error:  # Decoders raise nearly every exception type on corrupt files.
        if not path.exists():
            raise InputError(f"Cannot read {path}: there is no such file.") from None
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}. If it is corrupt or truncated, copy it again.") from error
