"""Breast ultrasound. An image has one mask file per lesion, and its label is their union."""

import re

from ..case import DiscoveryResult
from ..discovery.listing import Listing
from ..discovery.pairing import pair_by_stem
from .base import DatasetInfo, warn_if_incomplete

_STEM_PATTERN = re.compile(r"(benign|malignant|normal) ?\(\d+\)(_mask(_\d+)?)?", re.IGNORECASE)


def _read_cases(listing: Listing, include_normal: bool = True) -> DiscoveryResult:
    files = [file for file in listing.images if _STEM_PATTERN.fullmatch(file.stem)]
    if not include_normal:
        files = [file for file in files if not file.stem.lower().startswith("normal")]
    images = [file for file in files if file.stem.endswith(")")]
    masks = [file for file in files if not file.stem.endswith(")")]
    result = pair_by_stem(images, masks, lambda stem: stem.partition("_")[0], merge_masks=True)
    warn_if_incomplete("BUSI", result.cases, 780 if include_normal else 647)
    return result


def _detect_name(listing: Listing) -> str | None:
    has_busi_names = all(_STEM_PATTERN.fullmatch(file.stem) for file in listing.images)
    return "busi" if has_busi_names and any(not file.stem.endswith(")") for file in listing.images) else None


DATASETS = [
    DatasetInfo(
        name="busi",
        title="BUSI",
        layout="benign/, malignant/ and normal/, each with files such as 'benign (N).png' and 'benign (N)_mask.png'",
        terms="The publisher names no licence and asks for a citation.",
        citation="Al-Dhabyani et al., Dataset of breast ultrasound images, Data in Brief 28, 2020.",
        url="https://scholar.cu.edu.eg/?q=afahmy/pages/dataset",
        read_cases=_read_cases,
        detect_name=_detect_name,
        options=("include_normal",),
        has_split_directories=False,
    )
]
