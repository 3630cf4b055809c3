"""Polyps in colonoscopy, in the publishers' layouts or in PraNet's TrainDataset/TestDataset layout.

The split is that of Fan et al., "PraNet: Parallel Reverse Attention Network for Polyp Segmentation", MICCAI 2020.
"""

import json
import logging
import re
from bisect import bisect_right
from functools import cache, lru_cache, partial
from importlib import resources

from ..case import DiscoveryResult
from ..discovery.listing import File, Listing, group_by
from ..discovery.naming import is_in_image_directory, is_in_mask_directory, tokenize_name
from ..discovery.pairing import pair_by_stem
from .base import DatasetInfo, warn_if_incomplete

logger = logging.getLogger(__name__)

_KVASIR, _CLINICDB, _COLONDB, _CVC_300 = "Kvasir-SEG", "CVC-ClinicDB", "CVC-ColonDB", "CVC-300"
_ETIS = "ETIS-LaribPolypDB"
_DIRECTORY_PATTERNS = {
    _KVASIR: "kvasir",
    _CLINICDB: "clinicdb|cvc612|cvcclinic",
    _COLONDB: "colondb",
    _CVC_300: "cvc300|^cvct$",
    _ETIS: "^etis",
}
_FRAME_PATTERN = re.compile(r"(c?p)?\d+")
_PUBLISHED_COUNTS = {_KVASIR: 1000, _CLINICDB: 612, _COLONDB: 380, _CVC_300: 60, _ETIS: 196}
_PRANET_SPLITS = {"traindataset": "train", "testdataset": "test"}
# The first frame number of each video, from the publishers' documentation.
_VIDEO_START_FRAMES = {
    _CLINICDB: (1, 26, 51, 68, 79, 104, 127, 152, 178, 200, 206, 228, 253, 278, 298,
                318, 343, 364, 384, 409, 429, 448, 467, 479, 504, 529, 547, 572, 592),
    _COLONDB: (1, 39, 61, 77, 98, 149, 156, 204, 209, 264, 274, 301, 321, 341, 361),
}  # fmt: skip


def _read_subset_cases(listing: Listing, subset: str) -> DiscoveryResult:
    files_by_subset = group_by(listing.images, partial(_infer_subset, listing))
    return _pair_subset(listing, subset, files_by_subset.get(subset) or files_by_subset.get(None, []))


def _read_combined_cases(listing: Listing) -> DiscoveryResult:
    files_by_subset = group_by(listing.images, partial(_infer_subset, listing))
    result, missing_subsets = DiscoveryResult(), []
    for subset in _DIRECTORY_PATTERNS:
        subset_result = _pair_subset(listing, subset, files_by_subset.get(subset, []))
        for case in subset_result.cases:
            case["id"], case["subset"] = f"{subset}/{case['id']}", subset
            case.setdefault("split", "test")
        result.extend(subset_result)
        if not subset_result.cases and subset != _ETIS:
            missing_subsets.append(subset)
    if result.cases and missing_subsets:
        logger.warning("The polyp dataset is incomplete: %s not found.", ", ".join(missing_subsets))
    return result


def _detect_name(listing: Listing) -> str | None:
    images = listing.images
    subsets = {_infer_subset(listing, file) for file in images}
    if len(subsets) > 1:
        return None if None in subsets else "polyp"
    if all(re.fullmatch(r"c[jk][a-z0-9]{23}", file.stem) for file in images):
        # A selection of Kvasir-SEG images in another directory is user data, and needs its own test split.
        is_kvasir = subsets == {_KVASIR} or len(images) == 2 * _PUBLISHED_COUNTS[_KVASIR]
        has_both_splits = len({file.stem in _load_test_stems()[_KVASIR] for file in images}) == 2
        parent_names = {listing.get_ancestor_names(file)[-1] for file in images}
        return "kvasir_seg" if is_kvasir and has_both_splits and parent_names == {"images", "masks"} else None
    if not all(_FRAME_PATTERN.fullmatch(file.stem) for file in images):
        return None
    if _find_colondb_annotations(listing):
        return "cvc_colondb"
    return {_CLINICDB: "cvc_clinicdb", _COLONDB: "cvc_colondb", _CVC_300: "cvc_300"}.get(subsets.pop() or "")


def _find_colondb_annotations(listing: Listing) -> list[File]:
    """Return the masks pN and the contours cpN in the directory of CVC-ColonDB's images."""
    stems = {(file.directories, file.stem) for file in listing.images}
    return [
        file
        for file in listing.images
        if (match := re.fullmatch(r"c?p(\d+)", file.stem))
        and (file.directories, match[1]) in stems
        and (
            _infer_subset(listing, file) == _COLONDB
            or {(file.directories, f"p{match[1]}"), (file.directories, f"cp{match[1]}")} <= stems
        )
    ]


def _pair_subset(listing: Listing, subset: str, files: list[File]) -> DiscoveryResult:
    if subset != _KVASIR:
        files = [file for file in files if _FRAME_PATTERN.fullmatch(file.stem)]
    images, masks = list(filter(is_in_image_directory, files)), list(filter(is_in_mask_directory, files))
    if subset == _COLONDB and not masks:
        images = [file for file in files if file.stem.isdigit()]
        result = pair_by_stem(images, [file for file in files if file.stem.startswith("p")], lambda stem: stem[1:])
    elif subset == _CLINICDB:
        result = pair_by_stem(_drop_png_duplicates(images), _drop_png_duplicates(masks))
    else:
        result = pair_by_stem(images, masks)
    split_by_path = {file.path: _parse_pranet_split(listing, file) for file in images}
    test_stems = _load_test_stems().get(subset)
    video_source = _COLONDB if subset == _CVC_300 else subset  # CVC-300 uses CVC-ColonDB's frame numbers.
    for case in result.cases:
        if test_stems:
            case["split"] = split_by_path[str(case["image"])] or ("test" if case["id"] in test_stems else "train")
        if video_source in _VIDEO_START_FRAMES and case["id"].isdigit():
            case["group"] = f"{video_source} video {bisect_right(_VIDEO_START_FRAMES[video_source], int(case['id']))}"
    warn_if_incomplete(subset, result.cases, _PUBLISHED_COUNTS[subset])
    return result


def _infer_subset(listing: Listing, file: File) -> str | None:
    for name in map(_remove_separators, reversed(listing.get_ancestor_names(file))):
        if name == "traindataset":  # This directory mixes two subsets.
            return _CLINICDB if file.stem.isdigit() else _KVASIR
        if subset := _parse_subset_name(name):
            return subset
    return None


@lru_cache(maxsize=1 << 12)
def _parse_subset_name(name: str) -> str | None:
    subsets = [subset for subset, pattern in _DIRECTORY_PATTERNS.items() if re.search(pattern, name)]
    return subsets[0] if len(subsets) == 1 else None


def _parse_pranet_split(listing: Listing, file: File) -> str | None:
    names = map(_remove_separators, listing.get_ancestor_names(file))
    return next(filter(None, map(_PRANET_SPLITS.get, names)), None)


def _drop_png_duplicates(files: list[File]) -> list[File]:
    """A common mirror of CVC-ClinicDB contains every frame twice, in TIF/ and in PNG/."""
    tiff_stems = {file.stem for file in files if file.kind in (".tif", ".tiff")}
    return [file for file in files if file.kind != ".png" or file.stem not in tiff_stems]


def _remove_separators(name: str) -> str:
    return "".join(tokenize_name(name))


@cache
def _load_test_stems() -> dict[str, frozenset[str]]:
    stems_by_subset = json.loads(resources.files(__package__).joinpath("polyp_test_names.json").read_bytes())
    return {subset: frozenset(stems) for subset, stems in stems_by_subset.items()}


_SUBSETS = [
    DatasetInfo(
        name="kvasir_seg",
        title=_KVASIR,
        layout="images/NAME.jpg and masks/NAME.jpg",
        terms="Research and education only. Other use needs the publisher's written permission.",
        citation="Jha et al., Kvasir-SEG: A Segmented Polyp Dataset, MultiMedia Modeling, 2020.",
        url="https://datasets.simula.no/kvasir-seg/",
        archives=("https://datasets.simula.no/downloads/kvasir-seg.zip",),
        read_cases=partial(_read_subset_cases, subset=_KVASIR),
        detect_name=_detect_name,
        has_split_directories=False,
    ),
    DatasetInfo(
        name="cvc_clinicdb",
        title=_CLINICDB,
        layout="Original/N.tif and Ground Truth/N.tif, or the same as PNG",
        terms="Research and education only.",
        citation="Bernal et al., WM-DOVA maps for accurate polyp highlighting in colonoscopy: Validation vs. saliency "
        "maps from physicians, Computerized Medical Imaging and Graphics 43, 2015.",
        url="https://polyp.grand-challenge.org/CVCClinicDB/",
        read_cases=partial(_read_subset_cases, subset=_CLINICDB),
        detect_name=_detect_name,
        has_split_directories=False,
    ),
    DatasetInfo(
        name="cvc_colondb",
        title=_COLONDB,
        layout="N.tiff and its mask pN.tiff in one directory, or images/N.png and masks/N.png",
        terms="Research and education only.",
        citation="Bernal et al., Towards automatic polyp detection with a polyp appearance model, Pattern Recognition "
        "45, 2012.",
        url="https://pages.cvc.uab.es/CVC-Colon/index.php/databases/",
        read_cases=partial(_read_subset_cases, subset=_COLONDB),
        detect_name=_detect_name,
        has_split_directories=False,
        find_auxiliary_files=_find_colondb_annotations,
    ),
    DatasetInfo(
        name="cvc_300",
        title=_CVC_300,
        layout="images/N.png and masks/N.png",
        terms="Research and education only.",
        citation="Vázquez et al., A Benchmark for Endoluminal Scene Segmentation of Colonoscopy Images, Journal of "
        "Healthcare Engineering, 2017.",
        url="https://pages.cvc.uab.es/CVC-Colon/index.php/databases/",
        read_cases=partial(_read_subset_cases, subset=_CVC_300),
        detect_name=_detect_name,
        has_split_directories=False,
    ),
]
DATASETS = [
    *_SUBSETS,
    DatasetInfo(
        name="polyp",
        title="Kvasir-SEG and CVC-ClinicDB, with CVC-ColonDB, CVC-300 and ETIS as further test sets",
        layout="the sibling directories Kvasir-SEG, CVC-ClinicDB, CVC-ColonDB and CVC-300, "
        "or TrainDataset/ and TestDataset/",
        terms="Research and education only. Each set keeps its publisher's terms.",
        citation=" ".join(dataset.citation for dataset in _SUBSETS),
        url="https://github.com/DengPingFan/PraNet",
        components=tuple(dataset.name for dataset in _SUBSETS),
        read_cases=_read_combined_cases,
        detect_name=_detect_name,
    ),
]
