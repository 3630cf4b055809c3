"""What an inference run may replace in its output directory, and the ranking of the masks there."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.utils import ensure_tuple

from ..data.discovery.manifest import find_unedited_predictions, record_prediction
from ..data.formats import split_suffix
from ..errors import InputError
from ..evaluation.outputs import validate_output_dir
from ..evaluation.tables import write_csv

RANKING_FILENAME = "uncertainty.csv"
EMPTY_MASK_WARNING = "empty mask"
_SUFFIXES = (".png", ".nii.gz")


def find_stale_predictions(output_dir: Path, cases: Sequence[Mapping[str, Any]], map_dirs: Iterable[str]) -> set[Path]:
    """Validate ``output_dir``, and return the unedited masks and maps that earlier runs wrote for these inputs' names.

    Args:
        output_dir: the root of the outputs.
        cases: the inputs, each with ``id`` and ``image``.
        map_dirs: the model's subdirectories for maps. Those of other classes are searched too.

    Raises:
        InputError: masks would be written among the inputs, another file has the name of an output, or a directory
            is not writable.
    """
    names = [case["id"] + suffix for case in cases for suffix in _SUFFIXES]
    inputs = {Path(file) for case in cases for file in ensure_tuple(case["image"])}
    input_dirs = {path.resolve() for path in {path.parent for path in inputs}}
    class_dirs = output_dir.glob("probabilities/class_*")
    roots = {output_dir / name for name in (".", "probabilities", *map_dirs)}.union(class_dirs)
    subdirectories = {Path(name).parent for name in names}
    output_dirs = {root / name for root in roots for name in subdirectories if root == output_dir or root.is_dir()}
    if shared := input_dirs & {path.resolve() for path in output_dirs}:
        raise InputError(f"Masks would overwrite or mix with the inputs in {min(shared)}. Choose another output_dir.")
    existing = _list_existing(roots, names) + _list_existing([output_dir], [RANKING_FILENAME])
    unedited = find_unedited_predictions([path for path in existing if path.is_file()])
    if user_files := set(existing) - unedited:
        raise InputError(
            f"A mask would overwrite {min(user_files)}, which is not an unedited prediction. Choose another output_dir."
        )
    for directory in output_dirs:
        validate_output_dir(directory)
    other_names = {_get_other_id(case) + suffix for case in cases for suffix in _SUFFIXES}.difference(names)
    unedited |= find_unedited_predictions([path for path in _list_existing(roots, other_names) if path.is_file()])
    return unedited - {output_dir / RANKING_FILENAME}


def _list_existing(roots: Iterable[Path], names: Iterable[str]) -> list[Path]:
    return [root / name for root in roots if root.is_dir() for name in names if (root / name).exists()]


def _get_other_id(case: Mapping[str, Any]) -> str:
    """An id includes the file's suffix only if another input shares its stem, which an earlier run's may have done."""
    name = Path(ensure_tuple(case["image"])[0]).name
    suffix = name[len(split_suffix(name)[0]) :]
    return case["id"].removesuffix(suffix) if case["id"].endswith(suffix) else case["id"] + suffix


def read_ranking(output_dir: Path) -> list[dict[str, Any]]:
    """Return the rows of ``uncertainty.csv`` whose mask still exists; none if there is no such file."""
    path = output_dir / RANKING_FILENAME
    if not path.exists():
        return []
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return [
        {"warning": ""} | row | {"uncertainty": float(row["uncertainty"]) if row["uncertainty"] else None}
        for row in rows
        # write_csv puts an apostrophe before a name that looks like a formula.
        if _list_existing(
            [output_dir],
            [name + suffix for name in (row["case"], row["case"].removeprefix("'")) for suffix in _SUFFIXES],
        )
    ]


def write_ranking(output_dir: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write ``uncertainty.csv``: empty masks, then other rows with a warning, then the rest, each by uncertainty."""
    ranked = [
        {name: row[name] for name in ("case", "uncertainty", "warning")}
        for row in sorted(
            rows,
            key=lambda row: (EMPTY_MASK_WARNING not in row["warning"], not row["warning"], -(row["uncertainty"] or 0)),
        )
    ]
    path = output_dir / RANKING_FILENAME
    if not ranked:
        path.unlink(missing_ok=True)
        return
    write_csv(path, ranked)
    record_prediction(path)
