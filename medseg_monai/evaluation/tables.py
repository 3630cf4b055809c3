"""Table output: CSV that is safe to open in a spreadsheet, and number formats."""

import csv
import io
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..storage import write_bytes


def format_distance(value: float) -> str:
    """Format a distance with one decimal or, below 1, two significant digits, as microscopy needs in millimeters."""
    return f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows as UTF-8 CSV, prefixing an apostrophe to text that a spreadsheet would evaluate as a formula.

    Args:
        path: the output file.
        rows: one mapping per row. The columns are the union of their keys. Missing and non-finite values are empty.
    """
    columns = list(dict.fromkeys(name for row in rows for name in row))
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_sanitize_cell, columns))
    writer.writerows([_sanitize_cell(row.get(name)) for name in columns] for row in rows)
    write_bytes(path, buffer.getvalue().encode(errors="backslashreplace"))


def _sanitize_cell(value: Any) -> Any:
    if value is None or isinstance(value, numbers.Real):
        return value if value is not None and math.isfinite(value) else None
    # Depending on its delimiter setting, a spreadsheet also starts a cell after a semicolon or a tab.
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", str(value))
