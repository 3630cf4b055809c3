"""Skin lesions in dermoscopy: the segmentation task of the ISIC challenges, with the official splits."""

import re
from functools import partial

from ..case import DiscoveryResult
from ..discovery.listing import File, Listing, group_by
from ..discovery.naming import is_in_mask_directory, tokenize_name
from ..discovery.pairing import pair_by_stem
from .base import DatasetInfo, warn_if_incomplete

_ARCHIVE_NAMES = {
    2016: [f"ISBI2016_ISIC_Part1_{split}_{role}" for split in ("Training", "Test") for role in ("Data", "GroundTruth")],
    2017: [
        f"ISIC-2017_{split}_{role}"
        for split in ("Training", "Validation", "Test_v2")
        for role in ("Data", "Part1_GroundTruth")
    ],
    2018: [
        name
        for split in ("Training", "Validation", "Test")
        for name in (f"ISIC2018_Task1-2_{split}_Input", f"ISIC2018_Task1_{split}_GroundTruth")
    ],
}
_CITATIONS = {
    2016: "Gutman et al., Skin Lesion Analysis toward Melanoma Detection, arXiv:1605.01397, 2016.",
    2017: "Codella et al., Skin Lesion Analysis Toward Melanoma Detection, ISBI 2018, arXiv:1710.05006.",
    2018: "Codella et al., Skin Lesion Analysis Toward Melanoma Detection 2018, arXiv:1902.03368, 2019. "
    "Tschandl et al., The HAM10000 dataset, Scientific Data 5, 2018.",
}
_PUBLISHED_COUNTS = {2016: 900 + 379, 2017: 2000 + 150 + 600, 2018: 2594 + 100 + 1000}
_SPLIT_BY_WORD = {
    "training": "train", "train": "train", "validation": "val", "val": "val", "test": "test", "testing": "test",
}  # fmt: skip
_OTHER_TASK_PATTERN = re.compile(r"(task|part)(3|2b)|2016.*part2", re.IGNORECASE)


def _read_cases(listing: Listing, year: int) -> DiscoveryResult:
    files = [
        file
        for file in listing.images
        if re.fullmatch(r"isic_\d+(_segmentation)?", file.stem, re.IGNORECASE)
        and _parse_year(listing, file) in (year, None)
        and not _OTHER_TASK_PATTERN.search("/".join(file.directories))
    ]
    result = DiscoveryResult()
    for split, split_files in group_by(files, _parse_split).items():
        by_is_mask = group_by(split_files, _is_mask)
        images, masks = by_is_mask.get(False, []), by_is_mask.get(True, [])
        split_result = pair_by_stem(images, masks, lambda stem: "_".join(stem.split("_")[:2]))
        if split:
            for case in split_result.cases:
                case["split"] = split
        result.extend(split_result)
    warn_if_incomplete(f"ISIC {year}", result.cases, _PUBLISHED_COUNTS[year])
    return result


def _detect_name(listing: Listing) -> str | None:
    if not all(file.stem.upper().startswith("ISIC_") for file in listing.images):
        return None
    if not any(file.stem.lower().endswith("_segmentation") for file in listing.images):
        return None
    years = {_parse_year(listing, file) for file in listing.images}
    return f"isic{years.pop()}" if len(years) == 1 and None not in years else None


def _find_superpixel_maps(listing: Listing) -> list[File]:
    return [file for file in listing.images if re.fullmatch(r"isic_\d+_superpixels", file.stem, re.IGNORECASE)]


def _is_mask(file: File) -> bool:
    return file.stem.lower().endswith("_segmentation") or is_in_mask_directory(file)


def _parse_year(listing: Listing, file: File) -> int | None:
    for name in reversed(listing.get_ancestor_names(file)):
        if match := re.search(r"(?:isic|isbi)[-_ ]?(201[678])", name, re.IGNORECASE):
            return int(match[1])
    return None


def _parse_split(file: File) -> str | None:
    words = (word for name in reversed(file.directories) for word in tokenize_name(name))
    return next(filter(None, map(_SPLIT_BY_WORD.get, words)), None)


DATASETS = [
    DatasetInfo(
        name=f"isic{year}",
        title=f"ISIC {year}",
        layout=f"{names[0]}/ISIC_N.jpg and {names[1]}/ISIC_N_segmentation.png, and likewise for the other splits",
        terms="CC0 for the segmentation task.",
        citation=_CITATIONS[year],
        url=f"https://challenge.isic-archive.com/data/#{year}",
        archives=tuple(f"https://isic-archive.s3.amazonaws.com/challenges/{year}/{name}.zip" for name in names),
        read_cases=partial(_read_cases, year=year),
        detect_name=_detect_name,
        find_auxiliary_files=_find_superpixel_maps,
    )
    for year, names in _ARCHIVE_NAMES.items()
]
