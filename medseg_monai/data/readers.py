"""Reader selection, and the entry points that turn a path into cases. No reader decodes an image."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from .case import Case, DiscoveryResult, raise_problems, remove_label
from .datasets import DATASETS
from .discovery.assignments import apply_tables, assigns_patients, assigns_splits, validate_spreadsheets
from .discovery.csv_listing import lists_masks, read_csv_listings
from .discovery.directory import SUPPORTED_LAYOUTS, normalize_splits, read_csv_dataset, read_directory
from .discovery.grouping import assign_groups
from .discovery.inputs import InputSelection, collect_inputs
from .discovery.listing import (
    Listing,
    describe_file,
    group_by,
    list_directory,
    resolve_existing_path,
    warn_unsupported_images,
)
from .discovery.naming import parse_split_name
from .discovery.tables import find_tables, is_csv_file, read_table
from .formats import IMAGE_SUFFIXES

GENERIC_READER = "folder"


def find_cases(dataset_dir: str | Path, reader: str = GENERIC_READER, **options: Any) -> list[Case]:
    """List the cases of a dataset.

    Args:
        dataset_dir: A directory, a CSV listing or a dataset.json.
        reader: "folder", or a key of ``DATASETS``.
        **options: The reader's options, such as ``include_normal`` for "busi".

    Returns:
        Cases sorted by id.

    Raises:
        InputError: The layout does not match ``reader``, or files cannot be paired. The message lists the files.
    """
    result = discover_cases(dataset_dir, reader, **options)
    if reader != GENERIC_READER and not result.problems and not any("label" in case for case in result.cases):
        raise _create_layout_error(resolve_existing_path(dataset_dir), reader)
    raise_problems(result.problems, "Correct, add or remove these files. Each mask needs exactly one image.")
    return result.cases


def discover_cases(dataset_dir: str | Path, reader: str, **options: Any) -> DiscoveryResult:
    """Like ``find_cases``, but return pairing problems instead of raising them, and accept a dataset without masks."""
    read_cases = get_reader(reader)
    known_options = DATASETS[reader].options if reader in DATASETS else ()
    for name, value in options.items():
        if name not in known_options:
            raise InputError(
                f"The reader {reader!r} has no option {name!r}. Its options: {', '.join(known_options) or 'none'}."
            )
        if not isinstance(value, bool):
            raise InputError(f"{name} is {value!r}; expected true or false.")
    path = resolve_existing_path(dataset_dir)
    if reader == GENERIC_READER and is_csv_file(path):
        result = read_csv_dataset(read_table(path))
    else:
        listing = list_directory(path.parent if path.name.lower() == "dataset.json" else path)
        result = read_cases(listing, **options)
        if reader != GENERIC_READER and result.cases:
            _apply_user_tables(listing, result, reader)
    if not result.cases and (reader != GENERIC_READER or not result.problems):
        raise _create_layout_error(path, reader, result.problems)
    for case_id, cases in group_by(result.cases, lambda case: case["id"]).items():
        if len(cases) > 1:
            result.problems.append(f"{' and '.join(str(case['image']) for case in cases)}: duplicate id {case_id!r}.")
    result.cases.sort(key=lambda case: case["id"])
    assign_groups(result.cases)
    return result


def find_inputs(input_path: str | Path, reader: str = GENERIC_READER, *, channels: int | None = None) -> list[Case]:
    """List the images and volumes to predict on, excluding masks and other annotations.

    Args:
        input_path: A directory, a CSV listing or one image file.
        reader: "folder", or a key of ``DATASETS``.
        channels: The network's input channel count, if known. It decides whether ``a_0000`` and ``a_0001`` are two
            channels or two images.

    Returns:
        Cases without labels. A case's id is the relative path of its output, without a suffix.

    Raises:
        InputError: ``input_path`` contains no image, or the CSV has invalid rows.
    """
    _validate_reader(reader)
    path = resolve_existing_path(input_path)
    if is_csv_file(path):
        result = read_csv_listings([read_table(path)])
        raise_problems(result.problems, "Correct these rows.")
        return [remove_label(case) for case in result.cases]
    listing = list_directory(path) if path.is_dir() else Listing(path.parent, [describe_file(path)])
    warn_unsupported_images(listing.unsupported_images)
    if not listing.images:
        raise InputError(f"{path} contains no images. Expected one of the formats {', '.join(sorted(IMAGE_SUFFIXES))}.")
    if path.is_file():
        return [{"id": listing.images[0].stem, "image": str(path)}]

    select_inputs = DATASETS[reader].select_inputs if reader in DATASETS else None
    selection = select_inputs(listing) if select_inputs else InputSelection()
    for find_files in dict.fromkeys(filter(None, (dataset.find_auxiliary_files for dataset in DATASETS.values()))):
        selection.excluded_files += find_files(listing)
    return collect_inputs(listing, selection, channels)


def get_reader(name: str) -> Callable[..., DiscoveryResult]:
    """Return the function that reads cases from a ``Listing``, for "folder" or a key of ``DATASETS``."""
    _validate_reader(name)
    return read_directory if name == GENERIC_READER else DATASETS[name].read_cases


def detect_reader(path: str | Path) -> str:
    """Return the name of the public dataset that all images below ``path`` belong to, else "folder".

    A public dataset that the user has split, with directories or a CSV listing, also gives "folder".
    """
    if not resolve_existing_path(path).is_dir():
        return GENERIC_READER
    listing = list_directory(path)
    if not listing.images:
        return GENERIC_READER
    detectors = dict.fromkeys(dataset.detect_name for dataset in DATASETS.values())
    name = next(filter(None, (detect_name(listing) for detect_name in detectors)), None)
    return GENERIC_READER if name is None or _has_custom_split(listing, name) else name


def _validate_reader(name: str) -> None:
    if name != GENERIC_READER and name not in DATASETS:
        raise InputError(f"reader is {name!r}; expected one of: {GENERIC_READER}, {', '.join(DATASETS)}.")


def _apply_user_tables(listing: Listing, result: DiscoveryResult, reader: str) -> None:
    """Apply the tables that the user added to a public dataset. Their splits replace the publisher's."""
    validate_spreadsheets(listing)
    tables = [
        table
        for table in find_tables(listing)
        if ("image" in table.titles and not table.ambiguities and assigns_patients(table)) or assigns_splits(table)
    ]
    has_user_split = any(map(assigns_splits, tables))
    for case in result.cases:
        if has_user_split:
            case.pop("split", None)
        else:
            case["dataset"] = reader
    apply_tables(tables, result)
    if has_user_split:
        normalize_splits(result)


def _has_custom_split(listing: Listing, reader: str) -> bool:
    directory_names = {name for file in listing.images for name in file.directories}
    if not DATASETS[reader].has_split_directories and any(map(parse_split_name, directory_names)):
        return True
    return any(map(lists_masks, find_tables(listing)))


def _create_layout_error(path: Path, reader: str, problems: Sequence[str] = ()) -> InputError:
    if reader == GENERIC_READER:
        return InputError(f"{path} contains no images. Expected {SUPPORTED_LAYOUTS}.")
    dataset = DATASETS[reader]
    message = (
        f"{path} contains no labeled images of {dataset.title}. Expected {dataset.layout}. Run `medseg download "
        f"{reader} DIR` to download it or to get instructions. For other data, run `medseg new BUNDLE --data DIR`."
    )
    return InputError("\n  ".join([message, *problems[:3]]))
