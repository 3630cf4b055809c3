"""Cell nuclei in microscopy: the 2018 Data Science Bowl, MoNuSeg, and their combination."""

import logging
from pathlib import Path

from ..case import DiscoveryResult
from ..discovery.listing import File, Listing, group_by, normalize_name
from ..discovery.naming import has_mask_word, infer_split, is_in_mask_directory
from ..discovery.pairing import format_unmatched_mask, pair_by_stem
from .base import DatasetInfo, warn_if_incomplete

logger = logging.getLogger(__name__)

_DSB_ID_LENGTH = 64


def _read_dsb_cases(listing: Listing) -> DiscoveryResult:
    images = [file for file in listing.images if _is_dsb_image(listing, file)]
    masks = [file for file in listing.images if file.directories[-1:] == ("masks",) and not _is_monuseg_file(file)]
    masks_by_case_dir = group_by(masks, lambda file: file.directories[:-1])
    images_by_path = {image.path: image for image in images}
    result = pair_by_stem(images, [])
    for case in result.cases:
        image = images_by_path[str(case["image"])]
        if case_masks := masks_by_case_dir.get(image.directories[:-1]):
            case["label"] = str(Path(case_masks[0].path).parent)
        if infer_split(image) == "test" or any("_test" in name for name in image.directories[:-2]):
            case["split"] = "test"
    case_dirs = {image.directories[:-1] for image in images}
    stage_dirs = {case_dir[:-1] for case_dir in case_dirs}
    result.problems += [
        format_unmatched_mask(case_masks[0])
        for case_dir, case_masks in masks_by_case_dir.items()
        if case_dir not in case_dirs and case_dir[:-1] in stage_dirs
    ]
    warn_if_incomplete(_DSB.title, result.cases, 670)
    return result


def _read_monuseg_cases(listing: Listing) -> DiscoveryResult:
    """Use the publisher's polygons as labels, else the raster masks that some mirrors include."""
    files = [file for file in listing.images if _is_monuseg_file(file)]
    polygon_files = [file for file in listing.filter_by_kind(".xml") if _is_monuseg_file(file)]
    polygon_stems = {normalize_name(file.stem) for file in polygon_files}
    # Lower case prevents tokenizing "MoNuSeg" into the mask word "seg".
    images = [file for file in files if not (file.directories and has_mask_word(file.directories[-1].lower()))]
    masks = [file for file in files if is_in_mask_directory(file) and normalize_name(file.stem) not in polygon_stems]
    result = pair_by_stem(images, polygon_files + masks)
    split_by_path = {image.path: _parse_monuseg_split(listing, image) for image in images}
    for case in result.cases:
        if case["id"].upper().startswith("TCGA-"):
            case["group"] = case["id"][:12].upper()
        if split := split_by_path[str(case["image"])]:
            case["split"] = split
    warn_if_incomplete(_MONUSEG.title, result.cases, 44)
    return result


def _read_combined_cases(listing: Listing) -> DiscoveryResult:
    result, missing_titles = DiscoveryResult(), []
    for dataset in (_DSB, _MONUSEG):
        subset = dataset.read_cases(listing)
        for case in subset.cases:
            case["id"], case["subset"] = f"{dataset.title}/{case['id']}", dataset.title
        result.extend(subset)
        if not subset.cases:
            missing_titles.append(dataset.title)
    if len(missing_titles) == 1:
        logger.warning("The nuclei dataset is incomplete: %s was not found.", missing_titles[0])
    return result


def _detect_name(listing: Listing) -> str | None:
    case_dirs = {file.directories[:-1] for file in listing.images if _is_dsb_image(listing, file)}
    other_files = [file for file in listing.images if not file.directories or file.directories[:-1] not in case_dirs]
    # Require DSB's ids: a user's directory per case may contain one mask per class, which must not be merged.
    if any(not case_dir or len(case_dir[-1]) != _DSB_ID_LENGTH for case_dir in case_dirs):
        return None
    if not other_files:
        return "dsb2018"
    if listing.filter_by_kind(".xml") and all(file.stem.startswith("TCGA-") for file in other_files):
        return "nuclei" if case_dirs else "monuseg"
    return None


def _is_dsb_image(listing: Listing, file: File) -> bool:
    return listing.get_ancestor_names(file)[-2:] == (file.stem, "images")


def _is_monuseg_file(file: File) -> bool:
    return file.stem.upper().startswith("TCGA-") or any(
        "monuseg" in normalize_name(name) for name in file.directories[-2:]
    )


def _parse_monuseg_split(listing: Listing, image: File) -> str | None:
    names = listing.get_ancestor_names(image) if "monuseg" in normalize_name(listing.root.name) else image.directories
    splits = (split for name in reversed(names) for split in ("train", "test") if split in normalize_name(name))
    return next(splits, None)


_DSB: DatasetInfo = DatasetInfo(
    name="dsb2018",
    title="DSB2018",
    layout="stage1_train/ID/images/ID.png, and one file per nucleus in stage1_train/ID/masks/",
    terms="CC0.",
    citation="Caicedo et al., Nucleus segmentation across imaging experiments: the 2018 Data Science Bowl, "
    "Nature Methods 16, 2019.",
    url="https://bbbc.broadinstitute.org/BBBC038",
    archives=("https://data.broadinstitute.org/bbbc/BBBC038/stage1_train.zip",),
    read_cases=_read_dsb_cases,
    detect_name=_detect_name,
)
_MONUSEG: DatasetInfo = DatasetInfo(
    name="monuseg",
    title="MoNuSeg",
    layout="a training directory with Tissue Images/NAME.tif and Annotations/NAME.xml, "
    "and MoNuSegTestData/ with NAME.tif and NAME.xml",
    terms="CC BY-NC-SA 4.0.",
    citation="Kumar et al., A Dataset and a Technique for Generalized Nuclear Segmentation for Computational "
    "Pathology, IEEE Transactions on Medical Imaging 36, 2017.",
    url="https://monuseg.grand-challenge.org/Data/",
    read_cases=_read_monuseg_cases,
    detect_name=_detect_name,
)
DATASETS = [
    _DSB,
    _MONUSEG,
    DatasetInfo(
        name="nuclei",
        title="DSB 2018 and MoNuSeg",
        layout=f"two sibling directories: DSB 2018 ({_DSB.layout}) and MoNuSeg ({_MONUSEG.layout})",
        terms=f"DSB 2018: {_DSB.terms} MoNuSeg: {_MONUSEG.terms}",
        citation=f"{_DSB.citation} {_MONUSEG.citation}",
        url=_DSB.url,
        components=(_DSB.name, _MONUSEG.name),
        read_cases=_read_combined_cases,
        detect_name=_detect_name,
    ),
]
