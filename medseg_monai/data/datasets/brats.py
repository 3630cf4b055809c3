"""Brain tumors in MRI: BraTS 2017 to 2024, and Task01 of the Medical Segmentation Decathlon."""

import re
from dataclasses import replace
from pathlib import Path

from ..case import Case, DiscoveryResult
from ..discovery.directory import read_directory
from ..discovery.inputs import InputSelection
from ..discovery.listing import VOLUME_SUFFIXES, File, Listing, format_paths, group_by
from ..discovery.pairing import format_unmatched_mask
from ..labels import BRATS_SCHEMA
from .base import DatasetInfo, warn_if_incomplete

_MODALITIES = ("flair", "t1", "t1ce", "t2")  # the Decathlon's channel order
_ROLE_ALIASES = {"t2f": "flair", "t1n": "t1", "t1c": "t1ce", "t2w": "t2", "segm": "seg"}
_STEM_PATTERN = re.compile(r"(?:(.*)[-_])?(flair|t1|t1ce|t2|t2f|t1n|t1c|t2w|seg|segm)", re.IGNORECASE)
_PUBLISHED_COUNTS = {
    "brats17": 285, "brats18": 285, "brats19": 335, "brats20_": 369, "brats2021": 1251,
    r"brats-gli-\d+-0": 1251, r"brats-gli-\d+-1": 1350,
}  # fmt: skip


def _read_cases(listing: Listing) -> DiscoveryResult:
    if _is_decathlon(listing):
        result = read_directory(listing)
        warn_if_incomplete("Task01_BrainTumour", result.cases, 484)
        return result
    result = DiscoveryResult()
    for siblings in _group_by_directory(listing):
        files_by_prefix = _group_by_case(siblings)
        masks = [file for file in siblings if _parse_role(file) == "seg"]
        if not files_by_prefix:
            result.problems += map(format_unmatched_mask, masks)
        for prefix, files in files_by_prefix.items():
            by_role = group_by(files, _parse_role)
            if "seg" not in by_role and len(files_by_prefix) == 1:  # A BraTS 2020 mask is named W39_1998.09.19_Segm.
                by_role["seg"] = [file for file in masks if file.stem.lower().endswith("segm")]
            if missing := [modality for modality in _MODALITIES if modality not in by_role]:
                result.problems.append(f"{format_paths(files)}: this case is missing {', '.join(missing)}.")
            elif any(len(role_files) > 1 for role_files in by_role.values()):
                result.problems.append(f"{format_paths(files)}: this case has a duplicate modality or mask.")
            else:
                case_id = prefix or listing.get_ancestor_names(files[0])[-1]
                paths = [by_role[modality][0].path for modality in _MODALITIES]
                case: Case = {"id": case_id, "image": paths, "group": _parse_patient_id(case_id)}
                if by_role.get("seg"):
                    case["label"] = by_role["seg"][0].path
                result.cases.append(case)
    for pattern, published_count in _PUBLISHED_COUNTS.items():
        release_cases = [case for case in result.cases if re.match(pattern, case["id"].lower())]
        warn_if_incomplete("BraTS", release_cases, published_count)
    return result


def _select_inputs(listing: Listing) -> InputSelection:
    """Make one input of each case's modalities, named after its directory, and exclude the directory's other files."""
    selection = InputSelection()
    for siblings in _group_by_directory(listing):
        files_by_prefix = _group_by_case(siblings)
        used_paths: set[str] = set()
        for prefix, files in files_by_prefix.items():
            first_file, directory_name = files[0], listing.get_ancestor_names(files[0])[-1]
            existing_paths = {_parse_role(file): file.path for file in reversed(files)}
            # A missing modality gets its expected path, so that the read error names the file.
            base_path = Path(first_file.path).parent / prefix
            paths = tuple(existing_paths.get(name, f"{base_path}_{name}{first_file.suffix}") for name in _MODALITIES)
            image = replace(first_file, stem=prefix or directory_name, channel_paths=paths)
            if len(files_by_prefix) == 1:
                image = replace(image, directories=image.directories[:-1], stem=directory_name)
            selection.groups_by_image[image] = _parse_patient_id(image.stem)
            used_paths.update(paths)
        if files_by_prefix:
            selection.excluded_files += [file for file in siblings if file.path not in used_paths]
    return selection


def _detect_name(listing: Listing) -> str | None:
    has_brats_names = all(
        any(file.stem.lower().startswith("brats") and _parse_role(file) for file in siblings)
        for siblings in group_by(listing.images, lambda file: file.directories).values()
    )
    return "brats" if has_brats_names or _is_decathlon(listing) else None


def _parse_patient_id(case_id: str) -> str:
    """Remove the visit number, which case ids end in since 2023."""
    return re.sub(r"^(BraTS-\w+-\d+)-\d+$", r"\1", case_id)


def _is_decathlon(listing: Listing) -> bool:
    return bool(listing.images) and all(re.fullmatch(r"BRATS_\d+", file.stem) for file in listing.images)


def _group_by_directory(listing: Listing) -> list[list[File]]:
    return list(group_by(listing.filter_by_kind(*VOLUME_SUFFIXES), lambda file: file.directories).values())


def _group_by_case(siblings: list[File]) -> dict[str, list[File]]:
    """Group by stem prefix. Next to a complete case, a single file such as skull_t1.nii.gz is not a case."""
    by_prefix = group_by(filter(_parse_role, siblings), lambda file: re.sub(r"[-_]?[^-_]*$", "", file.stem, count=1))
    modality_counts = {prefix: len(set(map(_parse_role, files)) - {"seg"}) for prefix, files in by_prefix.items()}
    min_count = 2 if len(_MODALITIES) in modality_counts.values() else 1
    return {prefix: files for prefix, files in by_prefix.items() if modality_counts[prefix] >= min_count}


def _parse_role(file: File) -> str | None:
    """Return one of ``_MODALITIES``, "seg" or None."""
    match = _STEM_PATTERN.fullmatch(file.stem)
    return _ROLE_ALIASES.get(match[2].lower(), match[2].lower()) if match else None


DATASETS = [
    DatasetInfo(
        name="brats",
        title="BraTS",
        layout="a directory per case with CASE_flair, _t1, _t1ce, _t2 and _seg.nii.gz (from 2023: -t2f, -t1n, -t1c, "
        "-t2w and -seg), or the Decathlon's Task01_BrainTumour",
        terms="Each year's challenge has its own terms and needs registration. The Decathlon's copy is CC BY-SA 4.0.",
        citation="Menze et al., The Multimodal Brain Tumor Image Segmentation Benchmark (BRATS), IEEE Transactions on "
        "Medical Imaging 34, 2015. Bakas et al., Advancing The Cancer Genome Atlas glioma MRI collections with expert "
        "segmentation labels and radiomic features, Scientific Data 4, 2017. Bakas et al., arXiv:1811.02629, 2018; "
        "from 2021 on, Baid et al., arXiv:2107.02314.",
        url="https://www.synapse.org/brats",
        archives=("https://msd-for-monai.s3-us-west-2.amazonaws.com/Task01_BrainTumour.tar",),
        label_schema=BRATS_SCHEMA,
        read_cases=_read_cases,
        detect_name=_detect_name,
        select_inputs=_select_inputs,
    )
]
