"""The vendored copy of this package in a packed bundle, and the config changes that import it."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ... import __version__
from ...model import PACKAGE, replace_package_name
from ..generate import read_template
from ..monai_internals import FINDER_ID, FINDER_IMPORTS, FINDER_REFERENCE, build_code_finder

PACKAGE_DIR = Path(__file__).parents[2]
# No config imports these, and they have dependencies that a packed bundle does not declare.
EXCLUDED_PREFIXES = ("cli.py", "cli/", "annotation/", "workflows/", "bundling/packing/")


def collect_vendored_files() -> dict[str, bytes]:
    """Return the content of each file to vendor, by its path relative to the package."""
    paths = {
        path.relative_to(PACKAGE_DIR).as_posix(): path for path in sorted(PACKAGE_DIR.rglob("*")) if path.is_file()
    }
    files = {
        name: path.read_bytes()
        for name, path in paths.items()
        if not name.startswith(EXCLUDED_PREFIXES) and "__pycache__" not in name and not path.name.startswith(".")
    }
    # The package's own __init__.py exports ``train``, which is in the excluded workflows/.
    init = f'"""A vendored copy of medseg-monai."""\n\n__version__ = "{__version__}"\n'
    return files | {"__init__.py": init.encode(), "LICENSE": read_template("LICENSE").encode()}


def compute_package_name(contents: Iterable[bytes]) -> str:
    """Derive a package name from ``contents``. Two bundles with one package name would share code in one process."""
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content)
    return f"medseg_{digest.hexdigest()[:12]}"


def use_vendored_package(stem: str, config: dict[str, Any], package: str) -> dict[str, Any]:
    """Make a config import the vendored package, whichever of its components is instantiated first.

    Args:
        stem: the stem of the config's file name.
        config: its content.
        package: the name of the vendored package.

    Returns:
        The rewritten config.
    """
    config = replace_package_name(_add_finder_requirement(config), package)
    if stem not in ("train", "inference"):  # The other configs are overlays of train.json.
        return config
    imports = list(dict.fromkeys([*config.get("imports", []), *FINDER_IMPORTS]))
    return config | {"imports": imports, FINDER_ID: build_code_finder(package)}


def _add_finder_requirement(config: Any) -> Any:
    """Add the code finder to ``_requires_`` of each component from this package."""
    if isinstance(config, list):
        return [_add_finder_requirement(member) for member in config]
    if not isinstance(config, dict):
        return config
    config = {key: _add_finder_requirement(value) for key, value in config.items()}
    if str(config.get("_target_")).startswith(f"{PACKAGE}."):
        existing = config.get("_requires_")
        config["_requires_"] = (
            FINDER_REFERENCE if existing in (None, FINDER_REFERENCE) else [FINDER_REFERENCE, existing]
        )
    return config
