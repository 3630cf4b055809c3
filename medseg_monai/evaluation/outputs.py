"""Checks of an output directory, made before the work whose results it will receive."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError

EVALUATION_FILENAMES = ("cases.csv", "report.html", "metrics.json")
EXPERIMENT_FILENAMES = ("results.csv", "results.md")
# How each file begins when any version of this package has written it. A spreadsheet that saves a CSV drops the quotes.
_SIGNATURES = {
    "cases.csv": rb'"case","subset","dice","jaccard",',
    "report.html": rb"\s*<!doctype html>.*script-src 'sha256-.*<div class=\"cards\">\s*<div>Dice, mean per case<b>",
    "metrics.json": rb'\{\s*"format_version": \d+,\s*"cases": \d+,\s*"dice": ',
    "results.csv": rb'"setting","runs","',
    "results.md": rb"\| setting \| runs \| ",
}
_SIGNATURE_BYTE_COUNT = 1 << 16


def validate_output_dir(output_dir: Path | str, filenames: Iterable[str] = ()) -> None:
    """Check that files can be written to ``output_dir`` without replacing a user's own. Nothing is created.

    Args:
        output_dir: a directory, existing or not.
        filenames: the files that will be written, from `EVALUATION_FILENAMES` or `EXPERIMENT_FILENAMES`.

    Raises:
        InputError: if the directory is not writable, or holds one of the files and this package did not write it.
    """
    output_dir = Path(output_dir).expanduser()
    absolute_dir = output_dir.absolute()
    existing_path = next(path for path in (absolute_dir, *absolute_dir.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=existing_path).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to the output directory {output_dir} ({existing_path}: {error.strerror}). "
            "Pass a writable directory."
        ) from error
    for name in filenames:
        if os.path.lexists(output_dir / name) and not _is_replaceable(output_dir / name):
            raise InputError(
                f"{output_dir / name} exists, and medseg-monai did not write it, so it is not replaced. "
                "Pass another output directory, or move the file."
            )


def _is_replaceable(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            content = file.read(_SIGNATURE_BYTE_COUNT)
    except OSError:
        return False
    return not content or re.match(_SIGNATURES[path.name], content, re.DOTALL) is not None
