"""Thyroid nodules in ultrasound: the preprocessed release with masks, or the original with polygons in XML."""

import logging
import re

from ...errors import InputError
from ..case import DiscoveryResult
from ..discovery.listing import File, Listing
from ..discovery.naming import is_in_image_directory, is_in_mask_directory
from ..discovery.pairing import pair_by_stem
from ..formats import get_ddti_annotation_state
from .base import DatasetInfo, warn_if_incomplete

logger = logging.getLogger(__name__)

_ORIGINAL_STEM_PATTERN = re.compile(r"(\d+)_(\d+)")


def _read_cases(listing: Listing) -> DiscoveryResult:
    """If both releases are present, read only the preprocessed one: they show the same nodules."""
    # The stems are plain numbers, so only a directory name distinguishes DDTI from other datasets in the listing.
    ddti_files = [file for file in listing.files if any("ddti" in name.lower() for name in file.directories)]
    listing = Listing(listing.root, ddti_files or listing.files)
    preprocessed_files = [file for file in listing.images if file.stem.isdigit()]
    masks = list(filter(is_in_mask_directory, preprocessed_files))
    if not masks:
        return _read_original_cases(listing)
    result = pair_by_stem(list(filter(is_in_image_directory, preprocessed_files)), masks)
    warn_if_incomplete("DDTI", result.cases, 637)
    return result


def _read_original_cases(listing: Listing) -> DiscoveryResult:
    annotations = _get_annotations_by_patient(listing)
    result = pair_by_stem([file for file in listing.images if _ORIGINAL_STEM_PATTERN.fullmatch(file.stem)], [])
    unlabeled_ids = []
    for case in result.cases:
        patient, image_number = case["id"].split("_")
        case["group"] = f"DDTI case {patient}"
        annotation = annotations.get(patient)
        try:
            if annotation and get_ddti_annotation_state(annotation.path, int(image_number)) == "complete":
                case["label"] = annotation.path
            else:
                unlabeled_ids.append(case["id"])
        except InputError as error:
            result.problems.append(str(error))
    if unlabeled_ids:
        logger.warning(
            "%d DDTI images have an empty or truncated polygon, and are treated as unlabeled: %s.",
            *(len(unlabeled_ids), ", ".join(unlabeled_ids)),
        )
    warn_if_incomplete("DDTI", result.cases, 466)
    return result


def _detect_name(listing: Listing) -> str | None:
    if not all(_ORIGINAL_STEM_PATTERN.fullmatch(file.stem) for file in listing.images):
        return None
    annotations = _get_annotations_by_patient(listing)
    return "ddti" if any(file.stem.partition("_")[0] in annotations for file in listing.images) else None


def _get_annotations_by_patient(listing: Listing) -> dict[str, File]:
    return {file.stem: file for file in listing.filter_by_kind(".xml")}


DATASETS = [
    DatasetInfo(
        name="ddti",
        title="DDTI",
        layout="image/N.PNG and mask/N.PNG, or the original CASE_N.jpg and CASE.xml in one directory",
        terms="Open access for research. The publisher asks for a citation.",
        citation="Pedraza et al., An open access thyroid ultrasound image database, Proceedings of SPIE 9287, 2015.",
        url="http://cimalab.intec.co/applications/thyroid/",
        read_cases=_read_cases,
        detect_name=_detect_name,
    )
]
