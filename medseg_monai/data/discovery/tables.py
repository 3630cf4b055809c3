"""Parsing of CSV files into the columns image, mask, patient and split, whatever their titles."""

import csv
import io
import re
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path

import charset_normalizer

from ...errors import InputError
from ..formats import IMAGE_SUFFIXES
from .listing import Listing, normalize_name
from .naming import IMAGE_WORDS, MASK_WORDS, parse_split_name, tokenize_name

CSV_SUFFIXES = (".csv", ".tsv")
_PATH_WORDS = {"path", "paths", "file", "files", "filename", "filenames", "filepath", "fname", "fullpath"}
_ID_WORDS = {"id", "ids", "name", "number", "no", "nr", "num", "code", "identifier", "uid", "key", "ref"}
_PATIENT_WORDS = {"patient", "patients", "pat", "pt", "pid", "mrn", "subject", "subj", "participant", "person", "donor"}
# The words of each column, in descending priority.
_COLUMN_WORDS: dict[str, list[Set[str]]] = {
    "image": [{"image"}, IMAGE_WORDS - {"data", "original", "originals"} | {"dicom", "frame", "photo"}],
    "mask": [{"mask"}, MASK_WORDS],
    "patient": [
        {"patient"},
        _PATIENT_WORDS | {"animal", "mouse"},
        {"group", "case", "video"},
        {"study", "exam", "accession", "slide", "lesion", "sequence", "series"},
    ],
    "split": [{"split"}, {"splits", "partition", "set", "subset"}],
}
_MISSING_VALUE_PATTERN = re.compile(r"nan|n/?a|null|none|unknown|[-?]|#n/a|#.+[!?]", re.IGNORECASE)
_MAX_HEADER_LINE = 50
Row = tuple[int, dict[str, str]]  # the line number, and the cells by column name


@dataclass
class Table:
    """The recognized columns of a CSV file.

    Attributes:
        path: The file.
        header: All column titles. It is empty if the file has no recognized header.
        titles: The title of each recognized column: "image", "mask", "patient" or "split".
        rows: The non-empty rows.
        ambiguities: One message per column that several titles fit equally.
    """

    path: Path
    header: list[str] = field(default_factory=list)
    titles: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    ambiguities: list[str] = field(default_factory=list)

    def get_values(self, column: str) -> list[str]:
        """Return the non-empty cells of ``column``."""
        return [row[column] for _, row in self.rows if row.get(column)]

    def describe_column(self, column: str) -> str:
        """Return a phrase such as "the column 'MRN' of cases.csv"."""
        return f"the column {self.titles[column]!r} of {self.path.name}"

    def validate_columns(self) -> None:
        """Raise ``InputError`` if a column is ambiguous."""
        if self.ambiguities:
            raise InputError(f"{self.path}: {self.ambiguities[0]}. Rename all but one.")


def is_csv_file(path: Path) -> bool:
    """Return whether ``path`` is a file with one of ``CSV_SUFFIXES``."""
    return path.suffix.lower() in CSV_SUFFIXES and path.is_file()


def find_tables(listing: Listing) -> list[Table]:
    """Read the CSV files, and the lists such as ``test.txt``, that are at most two directories deep."""
    return [
        read_table(Path(file.path))
        for file in listing.filter_by_kind(*CSV_SUFFIXES, ".txt")
        if len(file.directories) <= 2 and (file.kind != ".txt" or parse_table_split(Path(file.path)))
    ]


def parse_table_split(path: Path) -> str | None:
    """Return the split that a file name such as ``train.csv`` or ``test_list.txt`` denotes, else None."""
    ignored_words = _PATH_WORDS | _ID_WORDS | _PATIENT_WORDS | {"list", "split", "cases", "names"}
    return parse_split_name(" ".join(word for word in tokenize_name(path.stem) if word not in ignored_words))


def is_valid_split_cell(cell: str) -> bool:
    """Return whether ``cell`` names a split, is empty or says "unlabeled"."""
    return not cell or bool(parse_split_name(cell.lower())) or normalize_name(cell).startswith("unlabel")


def is_patient_title(title: str) -> bool:
    """Return whether ``title`` denotes patient ids, as opposed to a word such as "group" that has other meanings."""
    rank = _rank_title(title, "patient")
    return rank is not None and rank[0] < 2


def read_table(path: Path) -> Table:
    """Read a CSV file, detecting its encoding, delimiter, header line and columns.

    Raises:
        InputError: The file is unreadable.
    """
    try:
        text = str(charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    tables = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            if delimiter == "," or delimiter in text:
                lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
                tables.append(_parse_lines(path, [line for line in lines if any(line[1])]))
        except csv.Error:  # not parsable with this delimiter
            continue
    return max(tables, key=lambda table: (len(table.titles), len(table.header)), default=Table(path))


def _parse_lines(path: Path, lines: list[tuple[int, list[str]]]) -> Table:
    def count_columns(cells: list[str]) -> int:
        has_column_per_split = len(set(map(parse_split_name, cells)) - {None}) > 1
        return has_column_per_split + sum(any(_rank_title(cell, name) for cell in cells) for name in _COLUMN_WORDS)

    # Title lines may precede the header, but a line with a file name is data.
    leading_lines = lines[:_MAX_HEADER_LINE]
    end = next((index for index, (_, cells) in enumerate(leading_lines) if any(map(_is_image_name, cells))), None)
    header_line = max(leading_lines[:end], key=lambda line: count_columns(line[1]), default=None)
    table = Table(path)
    if header_line and (end or count_columns(header_line[1])):
        table.header = header_line[1]
        lines = [(number, cells) for number, cells in lines if number > header_line[0] and cells != table.header]
    indices = _get_column_indices(table, [cells for _, cells in lines])
    table.titles = {
        name: "".join(table.header[index : index + 1]) or f"#{index + 1}" for name, index in indices.items()
    }
    table.rows = [
        (number, {name: "".join(cells[index : index + 1]) for name, index in indices.items()})
        for number, cells in lines
    ]
    for _, row in table.rows if "patient" in indices else ():
        # pandas writes 12 as 12.0 if the column has a missing value.
        is_missing = _MISSING_VALUE_PATTERN.fullmatch(row["patient"])
        row["patient"] = "" if is_missing else re.sub(r"^(\d+)\.0$", r"\1", row["patient"])
    return table


def _is_image_name(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _rank_title(title: str, column: str) -> tuple[int, bool] | None:
    """Return None if ``title`` does not fit ``column``, else a key that is lower for a better fit."""
    words = tokenize_name(title)
    words = tuple(part for word in words for part in _split_id_suffix(word))
    core_words = [word for word in words if word not in _PATH_WORDS and word not in _ID_WORDS]
    has_id_word = not _ID_WORDS.isdisjoint(words)
    if column == "patient":
        if not _PATH_WORDS.isdisjoint(words):
            return None
        if has_id_word and not _PATIENT_WORDS.isdisjoint(core_words):  # anon_patient_id
            core_words = [word for word in core_words if word in _PATIENT_WORDS][:1]
        elif core_words == ["medical", "record"]:
            core_words = ["mrn"]
    # Prefer image_path to image_id, and patient_id to patient_name.
    is_secondary = "name" in words if column == "patient" else "id" in words
    if column == "image" and words and not core_words:  # filename, path; then id, name
        return len(_COLUMN_WORDS[column]) + _PATH_WORDS.isdisjoint(words), is_secondary
    ranks = (rank for rank, synonyms in enumerate(_COLUMN_WORDS[column]) if synonyms & set(core_words))
    rank = next(ranks, None) if len(core_words) == 1 else None
    if rank is None or (column == "patient" and rank == 3 and not has_id_word):  # "lesion" may be a diagnosis
        return None
    return rank, is_secondary


def _split_id_suffix(word: str) -> tuple[str, ...]:
    stem = word.removesuffix("id")
    return (stem, "id") if stem != word and stem in (*_PATIENT_WORDS, "image", "case", "study") else (word,)


def _get_column_indices(table: Table, lines: list[list[str]]) -> dict[str, int]:
    """Map column names to indices by their titles, and else by their values."""
    columns = [
        [cells[index] for cells in lines if cells[index : index + 1] not in ([], [""])]
        for index in range(max(map(len, lines), default=0))
    ]
    file_indices = [index for index, cells in enumerate(columns) if 2 * sum(map(_is_image_name, cells)) > len(cells)]
    split_indices = [
        index for index, cells in enumerate(columns) if cells and all(map(is_valid_split_cell, set(cells)))
    ]
    indices: dict[str, int] = {}
    for name in ("mask", "image", "patient", "split"):
        ranks = {index: rank for index, title in enumerate(table.header) if (rank := _rank_title(title, name))}
        # Values decide before titles: image_id may be a number next to a column of paths.
        fitting_indices = {"split": split_indices, "patient": []}.get(name, file_indices)
        fitting_indices = [index for index in fitting_indices if index not in indices.values()]
        ranks = {index: rank for index, rank in ranks.items() if index in fitting_indices} or ranks
        best_indices = [index for index, rank in ranks.items() if rank == min(ranks.values())]
        if name != "mask" and fitting_indices and not set(best_indices).intersection(fitting_indices):
            is_titled_split = name == "split" and any(rank[0] == 0 for rank in ranks.values())
            best_indices = best_indices if is_titled_split else fitting_indices[:1]
        if len(best_indices) > 1:
            titles = " and ".join(repr(table.header[index]) for index in best_indices)
            table.ambiguities.append(f"the {name} column is ambiguous between {titles}")
        if best_indices:
            indices[name] = best_indices[0]
    if not table.header and len(columns) == 1:  # a list of names
        indices.setdefault("image", 0)
    return indices
