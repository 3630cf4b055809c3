"""Validation of the BUNDLE argument that the commands share. This module imports no torch."""

import difflib
from pathlib import Path

from ..errors import InputError


def is_zip_path(path: Path) -> bool:
    """Return whether ``path`` names a zip file, existing or not."""
    return path.suffix.lower() == ".zip" and not path.is_dir()


def is_unused_path(path: Path) -> bool:
    """Return whether ``path`` does not exist or is an empty directory."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def validate_writable_bundle(bundle: Path) -> None:
    """Raise InputError if ``bundle`` is a zip, for a command that writes into the bundle."""
    if is_zip_path(bundle):
        raise InputError(
            f"The bundle {bundle} is a zip; expected a directory, because this command writes into it. Extract the "
            f"zip, or train a new bundle from its weights: medseg train NEW --data DIR --finetune-from {bundle}"
        )


def validate_existing_bundle(bundle: Path, remedy: str = "Pass a bundle directory or a packed zip.") -> None:
    """Raise InputError unless ``bundle`` is a directory with ``configs`` or an existing zip."""
    if (bundle / "configs").is_dir() or (is_zip_path(bundle) and bundle.is_file()):
        return
    if bundle.exists():
        raise InputError(f"{bundle} is not a bundle: it has no configs directory. {remedy}")
    candidates = [path.parent.name for path in bundle.parent.glob("*/configs")]
    candidates += [path.name for path in bundle.parent.glob("*.zip")]
    hint = "".join(
        f" Did you mean {bundle.parent / name}?" for name in difflib.get_close_matches(bundle.name, candidates, n=1)
    )
    raise InputError(f"The bundle {bundle} does not exist.{hint} {remedy}")


def resolve_readable_bundle(bundle: Path) -> Path:
    """Return the directory to read ``bundle`` from: itself, or a temporary extraction of a packed zip."""
    from ..model import resolve_bundle_path

    validate_existing_bundle(bundle)
    return resolve_bundle_path(bundle)


def get_default_output_dir(bundle: Path, name: str) -> Path:
    """Return ``bundle/name``, or ``<zip stem>-<name>`` in the working directory for a packed zip."""
    return Path(f"{bundle.stem}-{name}") if is_zip_path(bundle) else bundle / name
