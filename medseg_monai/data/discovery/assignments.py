"""Tables that assign patients or splits to cases, but list no masks."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...errors import InputError
from ..case import Case, DiscoveryResult
from ..formats import IMAGE_SUFFIXES, split_suffix
from ..formats.sources import get_paths
from .listing import Listing, format_names, normalize_name
from .naming import parse_split_name, tokenize_name
from .stems import MIN_GROUP_COUNT
from .tables import CSV_SUFFIXES, Table, is_patient_title, is_valid_split_cell, parse_table_split

logger = logging.getLogger(__name__)

_EXPECTED_COLUMNS = "Expected a column image with file names, and a column patient or split (train, val or test)"
_SPLIT_TITLE_WORDS = {"split", "splits", "train", "training", "test", "testing", "val", "validation", "holdout"}
_PARTITION_WORDS = {"split", "splits", "holdout", "fold", "folds", "kfold", "partition", "partitions"}
_ASSIGNMENT_WORDS = _SPLIT_TITLE_WORDS | _PARTITION_WORDS | {"valid", "patient", "patients", "subject", "subjects"}
_RESULT_WORDS = {"result", "results", "metrics", "scores", "dice", "log", "change", "changes"}
# Words that leave the meaning of a name such as "test" or "patients" unchanged.
_NEUTRAL_WORDS = {
    "all", "and", "assignment", "assignments", "by", "case", "cases", "copy", "cv", "file", "files", "final", "group",
    "groups", "id", "ids", "image", "images", "index", "k", "list", "map", "mapping", "names", "new", "number", "of",
    "set", "sets", "to", "v",
}  # fmt: skip


def assigns_splits(table: Table) -> bool:
    """Return whether ``table`` has a split column, or a name such as ``test.csv``."""
    if "dice" in table.header:  # evaluation results
        return False
    values = table.get_values("split")
    # A column "set" or "subset" may hold sites.
    has_column = any(map(is_valid_split_cell, values)) or (values and "set" not in table.titles["split"].lower())
    return bool(has_column or (table.rows and parse_table_split(table.path)))


def assigns_patients(table: Table) -> bool:
    """Return whether ``table`` has a patient column. A column such as "group" needs as many values as patients have."""
    values = set(table.get_values("patient"))
    if not values or "dice" in table.header:
        return False
    return is_patient_title(table.titles["patient"]) or ("image" in table.titles and len(values) >= MIN_GROUP_COUNT)


def apply_tables(tables: Sequence[Table], result: DiscoveryResult, *, apply_all: bool = False) -> list[Case]:
    """Set the ``group`` and ``split`` keys that ``tables`` assign, in place.

    A row names its cases by path, file name, stem or directory, or by a patient id that their names start with.

    Args:
        tables: Tables without a column of mask files.
        result: The cases. A problem is added for each table or row that cannot be applied.
        apply_all: Whether to match the rows of tables that assign nothing, too.

    Returns:
        The cases that a row names.

    Raises:
        InputError: A column is ambiguous.
    """
    listed_cases: dict[str, Case] = {}
    unmatched_rows: list[str] = []
    used_tables = [table for table in tables if apply_all or assigns_splits(table) or assigns_patients(table)]
    for table in tables:
        if not assigns_splits(table):
            report_unknown_split_columns(table, result)
    index = _CaseIndex(result.cases if used_tables else [])
    # Patients come first, because another table may assign splits to them.
    for table in sorted(used_tables, key=lambda table: "image" not in table.titles or not assigns_patients(table)):
        matches = [index.find_cases(row) for _, row in table.rows]
        if not assigns_splits(table) and ("image" not in table.titles or table.titles["image"].lower() == "id"):
            if not any(matches):  # clinical data, whose ids the files do not show
                logger.warning(
                    "%s lists patients, but names no image, and is not used. %s.", table.path, _EXPECTED_COLUMNS
                )
                continue
        elif not any(matches):
            result.problems.append(
                f"{table.path}: no row names an image, so its splits or patients cannot be used. {_EXPECTED_COLUMNS}. "
                "Correct the file, or move it out of the dataset."
            )
            continue
        if assigns_splits(table) or "image" in table.titles:
            table.validate_columns()
        logger.info("Reading %s from %s.", "splits" if assigns_splits(table) else "patients", table.path)
        _apply_rows(table, matches, result)
        index.add_groups(result.cases)
        listed_cases |= {case["id"]: case for cases in matches for case in cases}
        if assigns_splits(table) or "image" in table.titles:
            unmatched_rows += [
                f"{table.path}, line {line_number}: {row.get('image') or row.get('patient')!r}"
                for (line_number, row), cases in zip(table.rows, matches, strict=True)
                if not cases
            ]
    unlisted_ids = [case["id"] for case in result.cases if case["id"] not in listed_cases]
    if unmatched_rows and unlisted_ids:  # A misspelled test row would be trained on.
        names = format_names(unlisted_ids, 3)
        result.problems += [f"{row} names no image, and no row names {names}." for row in unmatched_rows]
    elif unmatched_rows:
        logger.warning("%d rows name no image, such as %s.", len(unmatched_rows), unmatched_rows[0])
    return list(listed_cases.values())


def validate_spreadsheets(listing: Listing) -> None:
    """Log a warning for each spreadsheet that may assign splits or patients, such as ``patient_data.xlsx``.

    A spreadsheet is skipped if a CSV of the same stem is beside it.

    Raises:
        InputError: A name such as ``split.xlsx`` or ``patients.xlsx`` states that the spreadsheet assigns them.
    """
    exported = {(file.directories, file.stem.lower()) for file in listing.filter_by_kind(*CSV_SUFFIXES)}
    for file in listing.filter_by_kind(".xlsx", ".xlsm", ".xls", ".ods", ".numbers"):
        if file.stem.startswith("~$") or (file.directories, file.stem.lower()) in exported:  # ~$ is Excel's lock file.
            continue
        if _is_assignment_name(file.stem):
            raise InputError(
                f"{file.path}: its name states that it assigns splits or patients, but spreadsheets are not read. "
                f"Save it as CSV under the same name, or move it out of the dataset. {_EXPECTED_COLUMNS}."
            )
        if _ASSIGNMENT_WORDS.intersection(tokenize_name(file.stem)):
            logger.warning("%s is not read. If it assigns splits or patients, save it as CSV.", file.path)


def _is_assignment_name(stem: str) -> bool:
    """True for ``liver_split`` and ``test_ids``; false for ``test_results``, ``patient_data`` and ``patient07``."""
    words = {word for word in tokenize_name(stem) if not word.isdigit()} - _NEUTRAL_WORDS
    if words & _RESULT_WORDS or re.match(r"(?i)(patient|subject)[\W_]*\d", stem):
        return False
    return bool(words & _PARTITION_WORDS or (words and words <= _ASSIGNMENT_WORDS))


def report_unknown_split_columns(table: Table, result: DiscoveryResult) -> None:
    """Add a problem to ``result`` for each column such as "is_test" or "fold"."""
    for title in table.header if "dice" not in table.header and table.rows else ():
        words = set(tokenize_name(title)) - {"is", "in", "for", "set", "flag", "id", "ids", "files", "images", "cases"}
        if words and words <= _SPLIT_TITLE_WORDS and title != table.titles.get("split"):
            result.problems.append(
                f"{table.path}: the column {title!r} seems to assign splits, but is not understood. "
                f"{_EXPECTED_COLUMNS}. Correct the file, or move it out of the dataset."
            )
        elif _is_fold_title(title) and table.titles.keys() & {"image", "patient"}:
            result.problems.append(
                f"{table.path}: the column {title!r} assigns folds, which are not read, so held-out rows would be "
                "trained on. Add a column split (train, val or test), remove the column, or move the file out of "
                "the dataset."
            )


def _is_fold_title(title: str) -> bool:
    """True for ``fold`` and ``cv_fold``; false for ``fold change`` and ``skin fold``."""
    words = {word for word in tokenize_name(title) if not word.isdigit()} - _NEUTRAL_WORDS
    return bool(words & {"fold", "folds", "kfold"}) and words <= _ASSIGNMENT_WORDS


def _apply_rows(table: Table, matches: list[list[Case]], result: DiscoveryResult) -> None:
    has_splits, has_patients = assigns_splits(table), assigns_patients(table)
    for (line_number, row), cases in zip(table.rows, matches, strict=True):
        location = f"{table.path}, line {line_number}"
        cell = row.get("split", "") if has_splits else ""
        split = parse_split_name(cell.lower()) or (parse_table_split(table.path) if has_splits else None)
        patient = normalize_name(row.get("patient", "")) if has_patients else ""
        if not is_valid_split_cell(cell):
            result.problems.append(f"{location}: split is {cell!r}; expected train, val, test or empty.")
            continue
        if len(cases) > 1 and split_suffix(row.get("image", ""))[1] in IMAGE_SUFFIXES:
            cases = [case for case in cases if split and case.get("split", "train") == split] or cases
            if len(cases) > 1:
                names = format_names([case["id"] for case in cases], 3)
                result.problems.append(f"{location}: {row['image']!r} matches {names}. Write its relative path.")
                continue
        for case in cases:
            # A dataset.json or an imagesTr/ directory calls every labeled case "train".
            if split and case.get("split") in (None, "train", split):
                case["split"] = split
            elif split:
                result.problems.append(
                    f"{location}: {case['id']} is in {split} here, and in {case['split']} elsewhere."
                )
            if patient and ("image" in row or "group" not in case):
                case["group"], case["group_source"] = patient, table.describe_column("patient")


class _CaseIndex:
    """Finds cases by a trailing part of their path, else by a directory, a name prefix or their group."""

    def __init__(self, cases: list[Case]) -> None:
        self._by_path: dict[str, dict[str, Case]] = defaultdict(dict)
        self._by_patient: dict[str, dict[str, Case]] = defaultdict(dict)
        for case in cases:
            sources = [case["image"], *([case["label"]] if "label" in case else [])]
            for path in (case["id"], *(path.as_posix() for source in sources for path in get_paths(source))):
                for key in _get_trailing_paths(path):
                    self._by_path[key][case["id"]] = case
            *directories, stem = normalize_name(case["id"]).split("/")
            for key in (*directories, *(stem[: match.start()] for match in re.finditer(r"[\W_]|$", stem))):
                self._by_patient[key][case["id"]] = case
        self.add_groups(cases)

    def add_groups(self, cases: list[Case]) -> None:
        for case in cases:
            if "group" in case:
                self._by_patient[normalize_name(case["group"])][case["id"]] = case

    def find_cases(self, row: dict[str, str]) -> list[Case]:
        name = row.get("image", row.get("patient", ""))
        matches = next(filter(None, map(self._by_path.get, _get_trailing_paths(name))), {}) if "image" in row else {}
        return list((matches or self._by_patient.get(normalize_name(name), {})).values()) if name else []


def _get_trailing_paths(path: str) -> list[str]:
    """Return ``a/b.png``, ``a/b``, ``b.png`` and ``b`` for ``a/b.png``."""
    *directories, name = normalize_name(path).replace("\\", "/").rstrip("/").split("/")
    stem, suffix = split_suffix(Path(name))
    names = (name, stem) if suffix in IMAGE_SUFFIXES else (name,)
    return ["/".join((*directories[start:], name)) for start in range(len(directories) + 1) for name in names]
