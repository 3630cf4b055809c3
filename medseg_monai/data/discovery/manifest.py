"""The prediction manifest, which keeps predictions from being read as data and user files from being overwritten.

Each output directory has a hidden file with the hash and name of every prediction. An edited prediction no longer
matches its hash, and is treated as a user file.
"""

import hashlib
from pathlib import Path
from urllib.parse import quote

from ...errors import InputError

MANIFEST_NAME = ".predictions"


def record_prediction(path: Path) -> None:
    """Add the file at ``path`` to its directory's manifest."""
    manifest_path = path.parent / MANIFEST_NAME
    try:
        # A single short append, so that concurrent processes can share the manifest.
        with manifest_path.open("a", encoding="ascii") as manifest:
            manifest.write(_format_entry(path) + "\n")
    except OSError as error:
        raise InputError(f"Cannot write {manifest_path}: {error.strerror}. Choose another output_dir.") from None


def find_unedited_predictions(paths: list[Path]) -> set[Path]:
    """Return the ``paths`` whose name and current hash are in their directory's manifest."""
    manifests = {directory: directory / MANIFEST_NAME for directory in {path.parent for path in paths}}
    entries = {
        directory: set(manifest.read_text("ascii").splitlines())
        for directory, manifest in manifests.items()
        if manifest.is_file()
    }
    return {path for path in paths if path.parent in entries and _format_entry(path) in entries[path.parent]}


def _format_entry(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):  # A volume's map can take hundreds of megabytes.
            digest.update(chunk)
    return f"{digest.hexdigest()} {quote(path.name, errors='surrogateescape')}"
