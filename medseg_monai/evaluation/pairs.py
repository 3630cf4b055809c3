"""Pairing of ground-truth masks with predictions and images that another tool has named."""

import os
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from ..data.case import Case, Source, raise_problems
from ..data.discovery.listing import (
    Directories,
    File,
    assign_case_ids,
    describe_file,
    format_names,
    list_directory,
    normalize_name,
)
from ..data.discovery.matching import MatchResult, MatchRule, match_names
from ..data.discovery.naming import Words, get_identifying_words, has_image_word, has_mask_affix
from ..data.formats import IMAGE_SUFFIXES, split_suffix
from ..data.formats.sources import get_paths
from ..data.readers import find_cases, find_inputs, get_reader
from ..errors import InputError

_AUXILIARY_DIRECTORIES = {("probabilities",), ("uncertainty",)}  # inference outputs that are not masks
_PREDICTION_WORDS = frozenset(("pred", "preds", "predicted", "prediction", "predictions", "output", "outputs", "out"))
_MAX_LISTED_NAMES = 20


@dataclass(frozen=True)
class CaseNames:
    """The names after which a case's prediction may be named.

    Attributes:
        id: The case id.
        directories: The directories of its image, or of its mask if it has no image.
        stems: The image's stem, if any, then the mask's.
        file_name: The name with its suffix. Inference writes ``a.jpg.png`` if stems collide.
    """

    id: str
    directories: Directories
    stems: tuple[str, ...]
    file_name: str


@dataclass(frozen=True)
class Target:
    """A ground-truth mask. ``label``, ``image`` and ``subset`` are as in ``Case``."""

    names: CaseNames
    label: Source
    image: Source | None = None
    subset: str | None = None


def find_targets(root: Path, reader: str) -> list[Target]:
    """List the ground-truth masks.

    Args:
        root: A dataset with its images (a directory or a listing file), or a directory of masks only.
        reader: "folder", or a key of ``DATASETS``.

    Returns:
        One entry per labeled case.

    Raises:
        InputError: ``root`` contains no masks, a mask without an image, or several masks of one image.
    """
    if root.is_file():
        return [_convert_case(case, root.parent) for case in find_cases(root) if "label" in case]
    listing = list_directory(root, include_predictions=True)
    result = get_reader(reader)(listing)
    # Unmatched masks next to an image directory indicate an invalid dataset, whose images must not be read as masks.
    is_invalid = result.problems and any(has_image_word(name) for file in listing.images for name in file.directories)
    if is_invalid or any("label" in case for case in result.cases):
        raise_problems(result.problems, "Correct these files, or pass a directory of ground-truth masks only.")
        return [_convert_case(case, root) for case in result.cases if "label" in case]
    masks = listing.images
    if not masks:
        raise InputError(f"{root} contains no masks. Pass the directory of ground-truth masks, or the dataset.")
    stems = {(mask.directories, mask.stem) for mask in masks if has_mask_affix(mask.stem)}
    raise_problems(
        [
            f"{mask.path}: this is a second mask of the same image as {match[1]}."
            for mask in masks
            if (match := re.fullmatch(r"(.*\D)_\d+", mask.stem)) and (mask.directories, match[1]) in stems
        ],
        "Merge the masks of each image, or pass the dataset with its images.",
    )
    return [
        Target(CaseNames(case_id, mask.directories, (mask.stem,), mask.stem + mask.suffix), mask.path)
        for case_id, mask in zip(assign_case_ids(masks), masks, strict=True)
    ]


def find_predictions(root: Path, targets: Sequence[Target], only_predicted: bool) -> list[tuple[Target, Path]]:
    """Pair each ground-truth mask with its prediction.

    Args:
        root: The directory of predictions.
        targets: The result of ``find_targets``.
        only_predicted: Whether to omit the masks without a prediction, instead of raising.

    Returns:
        The pairs, in the order of ``targets``.

    Raises:
        InputError: A prediction is ambiguous or missing.
    """
    files = list_directory(root, include_predictions=True).images
    files = [file for file in files if file.directories[:1] not in _AUXILIARY_DIRECTORIES]
    matches = _match_files(
        targets, files, "Keep one prediction per case, in directories named like the ground truth's."
    )
    missing_ids = format_names([names.id for names in matches.unmatched], _MAX_LISTED_NAMES)
    if not matches.matched:
        prediction_ids = format_names(assign_case_ids(files), _MAX_LISTED_NAMES) or "none"
        raise InputError(
            f"No prediction in {root} matches the name of a ground-truth mask. Predictions: {prediction_ids}. "
            f"True masks: {missing_ids}. Name each prediction after its image or its mask."
        )
    if matches.unmatched and not only_predicted:
        raise InputError(
            f"{root} has no prediction for {len(matches.unmatched)} of {len(targets)} true masks: {missing_ids}. "
            "Add them (an empty mask if nothing was detected), or score the others with --only-predicted."
        )
    return [(target, Path(matches.matched[target.names].path)) for target in targets if target.names in matches.matched]


def attach_images(targets: Sequence[Target], root: Path, reader: str) -> list[Target]:
    """Return copies of ``targets`` whose ``image`` is the input below ``root`` with the matching name.

    Raises:
        InputError: An image is ambiguous or missing.
    """
    sources = {case["id"]: case["image"] for case in find_inputs(root, reader)}
    files = [File(case_id, tuple(case_id.split("/")[:-1]), case_id.split("/")[-1], "", "") for case_id in sources]
    matches = _match_files(targets, files, f"Keep one image per case in {root}.")
    if matches.unmatched:
        missing_ids = format_names([names.id for names in matches.unmatched], _MAX_LISTED_NAMES)
        raise InputError(f"{root} has no image for {missing_ids}. Add the images, or score without them.")
    return [replace(target, image=sources[matches.matched[target.names].path]) for target in targets]


def _convert_case(case: Case, root: Path) -> Target:
    image_path = get_paths(case["image"])[0]
    image, mask = describe_file(image_path), describe_file(get_paths(case["label"])[0])
    directories = Path(os.path.relpath(image_path.parent, root)).parts
    stem = image.stem if isinstance(case["image"], str) else case["id"].split("/")[-1]
    names = CaseNames(case["id"], directories, (stem, mask.stem), image.stem + image.suffix)
    return Target(names, case["label"], case["image"], case.get("subset"))


def _match_files(targets: Sequence[Target], files: list[File], remedy: str) -> MatchResult[CaseNames, File]:
    """Match cases and files one to one, and raise an error that ends with ``remedy`` on any ambiguity."""
    cases = [target.names for target in targets]
    trees = _TreeComparison([case.directories for case in cases], [file.directories for file in files])

    def make_key(item: CaseNames | File, name: Hashable) -> Hashable:
        return None if name is None else (trees.get_shared_names(item.directories), name)

    def get_image_key(case: CaseNames) -> Hashable:
        return make_key(case, _get_base_words(case.stems[0]))

    image_key_counts = Counter(map(get_image_key, cases))
    directory_counts = Counter(case.directories for case in cases)

    def get_exact_key(case: CaseNames) -> Hashable:
        # Only for cases whose base words collide. Otherwise a.png would be silently preferred to a_mask.png.
        return make_key(case, normalize_name(case.stems[0])) if image_key_counts[get_image_key(case)] > 1 else None

    def get_case_directory_key(case: CaseNames) -> Hashable:
        is_only_case = directory_counts[case.directories] == 1
        return make_key(case, _get_directory_words(case.directories)) if is_only_case else None

    def get_stem_keys(file: File) -> list[Hashable]:
        return [make_key(file, normalize_name(file.stem))]

    def get_word_keys(file: File) -> list[Hashable]:
        return [make_key(file, _get_base_words(file.stem))]

    def get_word_or_directory_keys(file: File) -> list[Hashable]:
        return [make_key(file, _get_base_words(file.stem) or _get_directory_words(file.directories))]

    rules: list[MatchRule[CaseNames, File]] = [
        MatchRule(lambda case: make_key(case, normalize_name(case.file_name)), get_stem_keys),
        MatchRule(get_exact_key, get_stem_keys),
        MatchRule(get_image_key, get_word_keys),
        MatchRule(lambda case: make_key(case, _get_base_words(case.stems[-1])), get_word_keys),
        MatchRule(get_case_directory_key, get_word_or_directory_keys),
    ]
    matches = match_names(cases, files, rules, one_to_one=True, is_compatible=trees.is_compatible)
    problems = [
        f"{' and '.join(file.path for file in candidates[:5])} could belong to "
        f"{' or '.join(case.id for case in queries[:5])}."
        for queries, candidates in matches.ambiguous
    ]
    raise_problems(problems, remedy)
    return matches


class _TreeComparison:
    """Compares the directory names of the cases with those of the files."""

    def __init__(self, case_paths: list[Directories], file_paths: list[Directories]) -> None:
        self._names = {path: frozenset(filter(None, map(_get_base_words, path))) for path in {*case_paths, *file_paths}}
        trees = [[self._names[path] for path in set(paths)] or [frozenset()] for paths in (case_paths, file_paths)]
        self._shared_names = frozenset().union(*trees[0]) & frozenset().union(*trees[1])
        self._common_ancestors = [frozenset.intersection(*tree) for tree in trees]

    def get_shared_names(self, directories: Directories) -> frozenset[Words]:
        """Return the names in ``directories`` that occur in both trees."""
        return self._names[directories] & self._shared_names

    def is_compatible(self, case: CaseNames, file: File) -> bool:
        """Return false for patient1/3.png and patient9/3.png: each is in a directory that the other tree lacks."""
        return not all(
            self._names[directories] - self._shared_names - ancestors
            for directories, ancestors in zip((case.directories, file.directories), self._common_ancestors, strict=True)
        )


@lru_cache(maxsize=1 << 16)
def _get_base_words(name: str) -> Words:
    """Remove role words and an image suffix: ``a_mask``, ``a_pred`` and ``a.jpg`` all give ``("a",)``."""
    stem, suffix = split_suffix(name)
    words = get_identifying_words(stem if suffix in IMAGE_SUFFIXES else name)
    return tuple(word for word in words if word not in _PREDICTION_WORDS)


def _get_directory_words(directories: Directories) -> Words | None:
    return next(filter(None, map(_get_base_words, reversed(directories))), None)
