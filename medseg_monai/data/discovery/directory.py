"""The reader "folder": cases from a CSV listing, a dataset.json, or file names."""

import logging

from ...errors import InputError
from ..case import Case, DiscoveryResult
from .assignments import apply_tables, validate_spreadsheets
from .csv_listing import lists_masks, read_csv_listings
from .datalist import find_datalist
from .listing import File, Listing, assign_case_ids, format_paths, group_by, list_directory, warn_unsupported_images
from .naming import has_mask_affix, infer_split, is_mask_directory_name
from .pairing import format_unmatched_mask, pair_files
from .tables import Table, find_tables, parse_table_split

logger = logging.getLogger(__name__)

SUPPORTED_LAYOUTS = (
    "images/NAME and masks/NAME; NAME and NAME_mask; a directory per case; train/, val/ and test/ with any of these; "
    "a dataset.json; or a CSV with the columns image and mask"
)


def read_directory(listing: Listing) -> DiscoveryResult:
    """Read the cases that a CSV in ``listing`` lists, else those of its dataset.json, else pair its files by name.

    The other tables in ``listing`` may assign patients and splits.

    Raises:
        InputError: ``listing`` contains several dataset.json files, or several CSV listings that are not named after
            splits.
    """
    tables = group_by(find_tables(listing), lists_masks)
    listings = tables.get(True, [])
    names = ", ".join(str(table.path) for table in listings)
    if len(listings) > 1 and not all(parse_table_split(table.path) for table in listings):
        raise InputError(
            f"{listing.root} contains {len(listings)} CSV listings, expected one: {names}. "
            "Pass the path of the one to use."
        )
    if listings:
        logger.info("Reading the cases listed in %s.", names)
    result = read_csv_listings(listings) if listings else _read_without_csv(listing)
    apply_tables(tables.get(False, []), result)
    validate_spreadsheets(listing)
    return normalize_splits(result)


def read_csv_dataset(table: Table) -> DiscoveryResult:
    """Read only the cases that ``table`` lists. Without a mask column, masks are found by name."""
    if lists_masks(table) or not table.get_values("image"):
        return normalize_splits(read_csv_listings([table]))
    result = _read_without_csv(list_directory(table.path.parent))
    if not any("label" in case for case in result.cases):
        return normalize_splits(read_csv_listings([table]))
    result.cases = apply_tables([table], result, apply_all=True)
    return normalize_splits(result)


def normalize_splits(result: DiscoveryResult) -> DiscoveryResult:
    """Update the ``split`` keys of ``result`` in place, and return it.

    If a labeled test case exists, labeled cases without a split become "train". Otherwise "train" is removed from
    them, so that ``split_cases`` can sample a test split.
    """
    has_test_split = any(case.get("split") == "test" and "label" in case for case in result.cases)
    for case in result.cases:
        if has_test_split and "label" in case:
            case.setdefault("split", "train")
        elif case.get("split") == "train" and "label" in case:
            del case["split"]
    return result


def _read_without_csv(listing: Listing) -> DiscoveryResult:
    datalist = find_datalist(listing)
    return (datalist and datalist.read_cases()) or _read_by_name(listing)


def _read_by_name(listing: Listing) -> DiscoveryResult:
    pairing = pair_files(listing)
    result = DiscoveryResult(problems=list(map(format_unmatched_mask, pairing.unconfirmed_masks)))
    unsupported_by_is_mask = group_by(
        listing.unsupported_images,
        lambda file: has_mask_affix(file.stem) or any(map(is_mask_directory_name, file.directories)),
    )
    result.problems += [
        f"{mask.path}: the mask format {mask.kind} is unsupported. Convert the file to PNG."
        for mask in unsupported_by_is_mask.get(True, [])
    ]
    warn_unsupported_images(unsupported_by_is_mask.get(False, []))

    ambiguous_images: set[File] = set()
    masks_by_image: dict[File, list[File]] = {}
    for mask, images in pairing.images_by_mask.items():
        if not images:
            result.problems.append(format_unmatched_mask(mask))
        elif len(images) == 1:
            masks_by_image.setdefault(images[0], []).append(mask)
        else:
            ambiguous_images.update(images)
            result.problems.append(
                f"{mask.path}: this mask matches {len(images)} images, expected one: {format_paths(images)}. "
                "If they are channels of one image, move them to imagesTr/ as NAME_0000, NAME_0001 and so on."
            )

    images = pairing.images
    for image, case_id in zip(images, assign_case_ids(images), strict=True):
        masks = masks_by_image.get(image, [])
        if len(masks) > 1:
            result.problems.append(
                f"{image.path}: this image matches {len(masks)} masks, expected one: {format_paths(masks)}. "
                "Merge them into one mask with a value per class."
            )
        elif image not in ambiguous_images:
            case: Case = {"id": case_id, "image": image.source}
            if masks:
                case["label"] = masks[0].path
            if split := infer_split(image) or (infer_split(masks[0]) if masks else None):
                case["split"] = split
            result.cases.append(case)
    return result
