"""Run a bundle's workflow from Python, as ``python -m monai.bundle run`` does."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import monai.bundle
import yaml
from monai.bundle import ConfigParser

from ..errors import InputError, find_input_error
from .monai_internals import describe_config_error
from .recipe import escape_config_string

CONFIG_FILENAMES = {
    "training": ["train.json"],
    "evaluation": ["train.json", "evaluate.json"],
    "inference": ["inference.json"],
}


def list_config_files(bundle: Path, run_id: str, overlays: Sequence[str] = ()) -> list[Path]:
    """List a workflow's config files in merge order, raising InputError if one does not exist."""
    first, *others = CONFIG_FILENAMES[run_id]
    paths = [bundle / "configs" / name for name in (first, *overlays, *others)]
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(f"{missing[0]} does not exist. Pass a bundle, and overlays from its configs directory.")
    return paths


def read_config_files(paths: Sequence[Path]) -> dict[str, Any]:
    """Merge config files without resolving them, raising InputError for a syntax error."""
    try:
        return ConfigParser.load_config_files(list(paths))
    except (ValueError, KeyError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {', '.join(map(str, paths))}: {error}. Correct the config file.") from error


def escape_path(value: Any) -> Any:
    """Convert a Path to an absolute config string that MONAI does not interpret. Other values are unchanged."""
    return escape_config_string(str(value.expanduser().absolute())) if isinstance(value, Path) else value


@contextmanager
def override_log_level(name: str, level: int) -> Iterator[None]:
    """Set the level of the logger ``name`` for the duration of the block."""
    logger = logging.getLogger(name)
    previous_level = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(previous_level)


def run_bundle(bundle: Path, run_id: str, overlays: Sequence[str] = (), **settings: Any) -> None:
    """Run one workflow of a bundle.

    Args:
        bundle: the bundle directory.
        run_id: ``training``, ``evaluation`` or ``inference``.
        overlays: names of additional files in the bundle's ``configs`` directory, such as ``paper.json``.
        settings: arguments of ``monai.bundle.run``: config overrides, and ``logging_file=False`` to leave logging
            as it is. A Path is literal; a string may be a MONAI expression or reference.

    Raises:
        InputError: a file or a setting is invalid. It is raised without the RuntimeErrors that MONAI wraps it in.
    """
    paths = list_config_files(bundle, run_id, overlays)
    read_config_files(paths)
    overrides = {name: escape_path(value) for name, value in settings.items()}
    with (
        warnings.catch_warnings(),
        override_log_level("monai.bundle.scripts", logging.WARNING),  # It echoes every override.
        override_log_level("monai.bundle.workflows", logging.ERROR),  # It warns about logging_file=False.
        override_log_level("ignite.engine.engine", logging.CRITICAL),  # It logs each exception twice before raising.
    ):
        # MONAI warns on every run that configs are executable. The caller has chosen this bundle.
        warnings.filterwarnings("ignore", "parsing config_file")
        try:
            monai.bundle.run(run_id, config_file=list(map(str, paths)), **overrides)
        except Exception as error:
            if cause := find_input_error(error):  # A packed bundle raises its own copy of the class.
                raise InputError(str(cause)) from None
            if message := describe_config_error(error):
                raise InputError(message) from None
            raise
