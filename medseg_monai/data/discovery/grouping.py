"""Assignment of cases to groups (patients or videos), for every reader."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path

from ..case import Case
from ..formats.sources import get_paths
from .dicom import read_patient_and_study
from .listing import group_by, normalize_name
from .naming import get_identifying_words, parse_split_name
from .stems import (
    MIN_GROUP_COUNT,
    PATIENT_WORDS,
    SESSION_WORDS,
    is_descriptor,
    learn_common_stems,
    parse_keyword_stem,
)

Keys = list[str | None]  # one per case

_PATIENT_ID, _STUDY_UID = "the DICOM PatientID", "the DICOM StudyInstanceUID"
_DIRECTORIES, _FILE_NAMES, _COMMON_STEMS = "directory names", "file names", "the common stems of file names"
_KEYWORDS = f"{PATIENT_WORDS}|{SESSION_WORDS}"
_KEYWORD_PATTERN = re.compile(rf"({_KEYWORDS})[-_ ]?\d+", re.IGNORECASE)
_PLACEHOLDER_PATTERN = re.compile(
    r"[\W_0]*|(anon(ym(ous|i[sz]ed))?|unknown|none|null|n/?a|no|removed|de-?identified|patient|test|default)?[\W_]*(id)?",
    re.IGNORECASE,
)
_MIN_PLACEHOLDER_STUDY_COUNT = 10


def assign_groups(cases: Sequence[Case]) -> None:
    """Set ``group`` and ``group_source`` in place, on the cases whose reader or CSV gave no group.

    A case takes its group from the first source that has one: the DICOM PatientID, its directory, its file name, or
    its DICOM study. A source is used only if it gives several groups, of which one has several cases.
    """
    if all("group" in case for case in cases):
        return
    keys_by_source = infer_group_keys(cases)
    for source, keys in keys_by_source.items():
        # A key may also belong to a case that has a group already, such as another row of the CSV.
        members = {key: case for key, case in zip(keys, cases, strict=True) if key and "group" in case}
        for key, case in zip(keys, cases, strict=True):
            if key and "group" not in case:
                case["group"], case["group_source"] = members[key]["group"] if key in members else key, source
    _merge_groups_of_one_study(cases, keys_by_source.get(_STUDY_UID, []))


def infer_group_keys(cases: Sequence[Case], *, require_repeats: bool = True) -> dict[str, Keys]:
    """Infer a group key for each case from each source, ignoring existing ``group`` keys.

    Args:
        cases: Cases whose ids are relative paths or stems.
        require_repeats: Whether to omit the sources that have only one key, or no key with several cases.

    Returns:
        The keys by the description of their source, in descending priority.
    """
    paths = [_get_identifying_path(case) for case in cases]
    patient_ids, study_uids = _read_dicom_keys(cases)
    directories = _infer_directory_keys(cases, paths)
    patient_names = [parse_keyword_stem(path[-1], PATIENT_WORDS) for path in paths]
    has_patient_directories = all(map(_KEYWORD_PATTERN.fullmatch, filter(None, directories)))
    if not _has_repeated_key(directories, paths) and require_repeats:
        directories = [None] * len(cases)
    elif not has_patient_directories and _spans_several_scopes(patient_names, directories):
        directories = [None] * len(cases)  # They are visits or modalities.
    keyword_names = [
        patient_name if directory else parse_keyword_stem(path[-1], _KEYWORDS)
        for patient_name, directory, path in zip(patient_names, directories, paths, strict=True)
    ]
    if len(set(filter(None, keyword_names))) == 1:  # study1_patient3
        keyword_names = patient_names
    keys_by_source = {
        _PATIENT_ID: patient_ids,
        _DIRECTORIES: directories,
        _FILE_NAMES: keyword_names,
        _COMMON_STEMS: _infer_stem_keys(cases, paths, directories),
        _STUDY_UID: study_uids,
    }
    # Equal paths in two splits were numbered independently, whereas a header identifies the patient in any split.
    ids = [case["id"] for case in cases]
    return {
        source: keys
        for source, keys in keys_by_source.items()
        if not require_repeats or _has_repeated_key(keys, ids if source in (_PATIENT_ID, _STUDY_UID) else paths)
    }


def describe_groups(cases: Sequence[Case]) -> str:
    """Return a sentence that states how ``cases`` are grouped into patients, or that no patients were found."""
    grouped_cases = [case for case in cases if "group" in case]
    if not grouped_cases:
        return (
            "No patient has several images according to a CSV, DICOM headers, directories or file names, so each image "
            "is treated as its own patient. If that is wrong, add a CSV with the columns image and patient."
        )
    sources = Counter(case.get("group_source", "the dataset's own patient or video ids") for case in grouped_cases)
    sizes = Counter(case["group"] for case in grouped_cases)
    largest_group, largest_size = sizes.most_common(1)[0]
    ungrouped_count = len(cases) - len(grouped_cases)
    return (
        f"Cases are grouped into {len(sizes)} patients or videos by {' and '.join(sources)}; the largest, "
        f"{largest_group!r}, has {largest_size} of {len(cases)} cases."
        + (f" The {ungrouped_count} cases without a group count as one patient each." if ungrouped_count else "")
    )


def _get_identifying_path(case: Case) -> tuple[str, ...]:
    """Return the id's directories without subset, split and role names, followed by its stem."""
    *directories, stem = case["id"].split("/")
    ignored_names = (case.get("subset"), "unlabeled")
    return (
        *(
            name
            for name in directories
            if name not in ignored_names and get_identifying_words(name) and not parse_split_name(name)
        ),
        stem,
    )


def _has_repeated_key(keys: Keys, members: Sequence[Hashable]) -> bool:
    pairs = {(key, member) for key, member in zip(keys, members, strict=True) if key}
    return 1 < len({key for key, _ in pairs}) < len(pairs)


def _spans_several_scopes(keys: Sequence[str | None], scopes: Sequence[Hashable]) -> bool:
    pairs = {(key, scope) for key, scope in zip(keys, scopes, strict=True) if key and scope}
    return len({key for key, _ in pairs}) < len(pairs)


def _read_dicom_keys(cases: Sequence[Case]) -> tuple[Keys, Keys]:
    """Return the PatientIDs without placeholders, and the StudyInstanceUIDs."""
    headers = [read_patient_and_study(Path(get_paths(case["image"])[0])) for case in cases]
    patient_counts = Counter(patient for patient, _ in headers if patient)
    study_counts = Counter(patient for patient, _ in set(headers))
    placeholders = {
        patient
        for patient, count in patient_counts.items()
        if _PLACEHOLDER_PATTERN.fullmatch(patient)
        or len(patient_counts) == 1
        or (2 * count > patient_counts.total() and study_counts[patient] >= _MIN_PLACEHOLDER_STUDY_COUNT)
    }
    # Some anonymizers also write one study UID to all files.
    has_several_studies = len({study for _, study in headers if study}) > 1
    return (
        [normalize_name(patient) if patient and patient not in placeholders else None for patient, _ in headers],
        [study if study and has_several_studies else None for _, study in headers],
    )


def _infer_directory_keys(cases: Sequence[Case], paths: list[tuple[str, ...]]) -> Keys:
    """Use the outermost level that has enough directories, or directories such as ``patient01``."""
    for depth in range(max(map(len, paths), default=1) - 1):
        names: Keys = [path[depth] if depth < len(path) - 1 else None for path in paths]
        unique_names = set(filter(None, names))
        if len(unique_names) > 1 and all(map(_KEYWORD_PATTERN.fullmatch, unique_names)):
            return names
        if len(unique_names) >= MIN_GROUP_COUNT and not (
            all(map(is_descriptor, unique_names)) or _are_categories(names, cases)
        ):
            return names
    return [None] * len(paths)


def _infer_stem_keys(cases: Sequence[Case], paths: list[tuple[str, ...]], directories: Keys) -> Keys:
    # left/10234 is named like left_10234.
    stems = ["_".join((*filter(is_descriptor, path[:-1]), path[-1])) for path in paths]
    keys = learn_common_stems(stems)
    if _are_categories(keys, cases):
        return [None] * len(cases)
    # If a name recurs in another split or patient directory, the numbering restarts in each.
    for scopes in ([case.get("split") for case in cases], directories):
        if _spans_several_scopes(stems, scopes):
            keys = [f"{scope}/{key}" if key and scope else key for key, scope in zip(keys, scopes, strict=True)]
    return keys


def _are_categories(keys: Keys, cases: Sequence[Case]) -> bool:
    """Return whether the keys are words that mostly recur in several predefined splits, as diagnoses do."""
    if any(key and re.search(r"\d", key) for key in keys):
        return False
    pairs = {(key, case.get("split", "train")) for key, case in zip(keys, cases, strict=True) if key}
    split_counts = Counter(key for key, _ in pairs)
    return 2 * sum(count > 1 for count in split_counts.values()) > len(split_counts)


def _merge_groups_of_one_study(cases: Sequence[Case], study_uids: Keys) -> None:
    """Merge groups inferred from names that share a DICOM study, because a study has one patient."""
    name_sources = (_DIRECTORIES, _FILE_NAMES, _COMMON_STEMS, _STUDY_UID)
    inferred = [
        (uid, case) for uid, case in zip(study_uids, cases, strict=False) if case.get("group_source") in name_sources
    ]
    cases_by_group = group_by((case for _, case in inferred), lambda case: case["group"])
    first_cases: dict[str, Case] = {}
    for uid, case in inferred:
        if uid and (group := first_cases.setdefault(uid, case)["group"]) != case["group"]:
            merged_cases = cases_by_group.pop(case["group"])
            cases_by_group[group] += merged_cases
            for merged_case in merged_cases:
                merged_case["group"], merged_case["group_source"] = group, _STUDY_UID
