"""Locating and reading the files of a bundle, which is a directory or a packed zip."""

import json
import pickle
import re
import tempfile
import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from ..errors import InputError
from ..storage import atomic_write, read_json

FORMAT_VERSION = 1  # of training records, splits and checkpoints
WEIGHTS_FILENAME = "model.pt"
INFO_FILENAME = "model.json"
# A packed bundle carries this package under a name of its own, and its files use that name.
PACKAGE = __name__.partition(".")[0]
_PACKAGE_NAMES = re.compile(r"\bmedseg_(?:monai|[0-9a-f]{12})(?=\.)")


def replace_package_name(content: Any, package: str) -> Any:
    """Return JSON ``content`` with every dotted path into a copy of this package redirected to ``package``."""
    return json.loads(_PACKAGE_NAMES.sub(package, json.dumps(content)))


def resolve_bundle_path(path: str | Path) -> Path:
    """Return the directory of a bundle. A zip is extracted once, to a directory that is deleted at exit."""
    path = Path(path).expanduser()
    if path.suffix.lower() != ".zip" or path.is_dir():
        return path
    try:
        directory = Path(_extract_archive(path.resolve(), path.stat().st_mtime_ns).name)
    except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"Cannot extract the bundle {path}: {error}") from error
    roots = [file.parents[1] for top in ("", "*/") for file in directory.glob(f"{top}configs/inference.json")]
    if len(roots) != 1:
        raise InputError(f"{path} contains {len(roots)} bundles; expected one, as medseg pack writes it.")
    return roots[0]


@cache
def _extract_archive(path: Path, mtime_ns: int) -> tempfile.TemporaryDirectory[str]:
    """The cache keeps the directory alive, and ``mtime_ns`` invalidates it."""
    directory = tempfile.TemporaryDirectory(prefix="medseg-bundle-")
    with zipfile.ZipFile(path) as archive:
        archive.extractall(directory.name)
    return directory


def read_bundle_config(bundle: str | Path, name: str) -> ConfigParser:
    """Parse ``configs/<name>.json`` of a bundle. A packed bundle's config is bound to this package, not to its copy."""
    root = resolve_bundle_path(bundle)
    path = root / "configs" / f"{name}.json"
    if not path.is_file():
        raise InputError(f"{bundle} is not a bundle: it has no configs/{name}.json. Create one with medseg new.")
    parser = ConfigParser(replace_package_name(read_json(path), PACKAGE))
    parser["bundle_root"] = root
    return parser


def find_model_directory(path: str | Path) -> Path:
    """Return the directory that holds model.pt, given a bundle, a packed zip, that directory or the file itself."""
    directory = resolve_bundle_path(path)
    if directory.name == WEIGHTS_FILENAME:
        directory = directory.parent
    elif (directory / "configs").is_dir():
        directory /= "models"
    if not (directory / WEIGHTS_FILENAME).is_file():
        raise InputError(f"There are no weights at {directory / WEIGHTS_FILENAME}. Train the bundle first.")
    return directory


def get_staged_path(model_dir: Path, filename: str) -> Path:
    """Return where ``save_model`` writes a file before it replaces ``filename``."""
    return model_dir / f"{filename}.next"


def get_info_path(model_dir: Path) -> Path:
    """Return the current model.json: the staged one if ``save_model`` was killed between its two renames."""
    staged_info, staged_weights = (get_staged_path(model_dir, name) for name in (INFO_FILENAME, WEIGHTS_FILENAME))
    return staged_info if staged_info.exists() and not staged_weights.exists() else model_dir / INFO_FILENAME


def check_format_version(content: Any, path: Path, latest: int = FORMAT_VERSION) -> None:
    """Raise ``InputError`` unless ``content``, read from ``path``, has a ``format_version`` from 1 to ``latest``."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if version not in range(1, latest + 1):
        raise InputError(
            f"{path} has format version {version}; expected at most {latest}. If a newer release wrote it, upgrade "
            "medseg-monai."
        )


def read_tensors(path: Path) -> Any:
    """Load a ``torch.save`` file onto the CPU, with ``weights_only=True``."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError) as error:
        raise InputError(f"Cannot read {path}: it is damaged, or holds more than tensors. ({error})") from error


def write_tensors(path: Path, content: Any) -> None:
    """Write ``content`` with ``torch.save``, atomically."""
    with atomic_write(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch's zip writer wraps the OSError of a failed write.
            raise error.__context__ or error from None
