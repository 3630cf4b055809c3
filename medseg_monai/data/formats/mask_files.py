"""The files that make up one mask."""

from pathlib import Path

from .annotations import ANNOTATION_SUFFIXES
from .sources import (
    IMAGE_SUFFIXES,
    Source,
    UnreadableFileError,
    get_paths,
    is_dicom,
    list_files,
    wrap_read_errors,
)

MASK_SUFFIXES = (*IMAGE_SUFFIXES, *ANNOTATION_SUFFIXES)


def list_mask_files(source: Source) -> list[Path]:
    """Return the files of ``source``, with directories expanded. A directory of DICOM slices counts as one file."""
    mask_files = []
    for path in get_paths(source):
        with wrap_read_errors(path):
            files = (list_files(path, MASK_SUFFIXES) or _list_dicom_files(path)) if path.is_dir() else [path]
            if not files:
                raise UnreadableFileError("the directory has no mask files. Add them, or remove the directory.")
        mask_files += [path] if all(map(is_dicom, files)) else files
    return mask_files


def _list_dicom_files(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if not path.name.startswith(".") and is_dicom(path)]
