"""CSV listings: one row per image, with the columns image and mask, and optionally patient and split."""

import os
from collections.abc import Sequence

from ...errors import InputError
from ..case import Case, DiscoveryResult
from ..formats import IMAGE_SUFFIXES
from .assignments import assigns_splits, report_unknown_split_columns
from .listing import File, Listing, assign_case_ids, describe_file, list_directory, normalize_name
from .naming import has_mask_word, parse_split_name
from .tables import Table, is_valid_split_cell, parse_table_split


def lists_masks(table: Table) -> bool:
    """Return whether ``table`` has an image column, and a mask column that names files as opposed to diagnoses."""
    return "image" in table.titles and any(
        cell.lower().endswith((*IMAGE_SUFFIXES, ".xml")) or os.path.exists(table.path.parent / cell)  # noqa: PTH110, Path.exists can raise
        for cell in set(table.get_values("mask"))
        if "/" in cell or "." in cell
    )


def read_csv_listings(tables: Sequence[Table]) -> DiscoveryResult:
    """Read the cases that CSV files list.

    Args:
        tables: One table, or one per split. Relative paths in a table start from its directory.

    Returns:
        A case per valid row, and a problem per invalid row.

    Raises:
        InputError: A table has no rows, no image column, or an ambiguous column.
    """
    result, images = DiscoveryResult(), []
    location_by_image: dict[str, str] = {}
    for table in tables:
        path = table.path
        if not table.get_values("image"):
            raise InputError(
                f"{path} lists no images. Expected a header with the columns image and mask (and optionally patient "
                "and split), and one row per image."
            )
        table.validate_columns()
        has_splits, has_masks = assigns_splits(table), lists_masks(table)
        if not has_splits:
            report_unknown_split_columns(table, result)
        resolver = PathResolver(list_directory(path.parent))
        for line_number, row in table.rows:
            location, split_cell = f"{path}, line {line_number}", row.get("split", "") if has_splits else ""
            image, mask = resolver.find_file(row["image"]), resolver.find_file(row.get("mask", ""), is_mask=True)
            if not image:
                problem = f"image {row['image']!r} was not found relative to {path.parent}"
            elif row.get("mask") and not mask and has_masks:
                problem = f"mask {row['mask']!r} was not found relative to {path.parent}"
            elif not is_valid_split_cell(split_cell):
                problem = f"split is {split_cell!r}; expected train, val, test or empty"
            elif mask and mask.path == image.path:
                problem = f"image and mask are the same file, {image.path}"
            elif image.path in location_by_image:
                problem = f"image {row['image']!r} duplicates {location_by_image[image.path]}"
            else:
                location_by_image[image.path] = location
                case: Case = {"id": "", "image": image.path}
                if mask:
                    case["label"] = mask.path
                if row.get("patient"):
                    case["group"], case["group_source"] = (
                        normalize_name(row["patient"]),
                        table.describe_column("patient"),
                    )
                if split := parse_split_name(split_cell.lower()) or (len(tables) > 1 and parse_table_split(path)):
                    case["split"] = split
                images.append(image)
                result.cases.append(case)
                continue
            result.problems.append(f"{location}: {problem}.")
    for case, case_id in zip(result.cases, assign_case_ids(images), strict=True):
        case["id"] = case_id
    return result


class PathResolver:
    """Resolves paths in a CSV or datalist against ``listing``, accepting either slash and any letter case."""

    def __init__(self, listing: Listing) -> None:
        self._root = listing.root
        self._index: dict[tuple[str, bool], list[File]] = {}
        for file in listing.files:
            name = file.stem + file.suffix
            is_mask = any(map(has_mask_word, file.directories[-1:]))
            path = normalize_name("/".join((*file.directories, name)))
            for key in {(path, False), (path, True), (normalize_name(name), is_mask)}:
                self._index.setdefault(key, []).append(file)

    def find_file(self, listed_path: str, is_mask: bool = False) -> File | None:
        """Find the file that a listed path denotes.

        Args:
            listed_path: An absolute path, a path relative to the root, or a bare file name.
            is_mask: Whether a bare file name is looked up in mask directories or in the other directories.

        Returns:
            The file, or None if there is no match or several.
        """
        if not listed_path:
            return None
        path = self._root / listed_path.replace("\\", "/")
        is_inside_root = path.is_relative_to(self._root)
        relative_path = path.relative_to(self._root) if is_inside_root else path
        try:
            if path.exists():
                # The case id becomes a relative output path, so it must contain neither an anchor nor "..".
                directories = relative_path.parts[0 if is_inside_root else 1 : -1]
                return describe_file(path, tuple(name for name in directories if name != ".."))
        except OSError:  # the name is too long
            return None
        matches = self._index.get((normalize_name(relative_path.as_posix()), is_mask), [])
        return matches[0] if len(matches) == 1 else None
