"""Deterministic splitting into training, validation, test and unlabeled cases.

The salt strings and the hash determine which cases stored bundles were trained on, and must not change.
"""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ..errors import InputError
from .case import Case, compute_digest, map_cases, remove_label
from .clusters import ClusterFinder
from .discovery.grouping import describe_groups
from .discovery.listing import format_names, group_by

logger = logging.getLogger(__name__)

MIN_LABELS = 2
MIN_LABELS_TO_VALIDATE = 50


@dataclass
class Split:
    """Disjoint lists of cases, each sorted by id. The ``unlabeled`` cases have no ``label`` key."""

    train: list[Case]
    val: list[Case]
    test: list[Case]
    unlabeled: list[Case]


def split_cases(
    cases: Iterable[Case],
    *,
    seed: int,
    split_seed: int = 0,
    test_fraction: float,
    val_fraction: float,
    labeled_fraction: float = 1.0,
    fold: int | None = None,
    folds: int = 5,
    fold_role: str = "val",
    unlabeled: Iterable[Case] = (),
    min_cases_for_test: int = 0,
    keep_predefined_split: bool = False,
    stored_split: Mapping[str, Any] | None = None,
) -> Split:
    """Split cases by their ``split`` keys, and pseudo-randomly where those are absent. No mask is opened.

    A random split never separates the cases of one group, or the duplicates of one image. In the user's
    predefined split, the cases that share a group or an image with a held-out case are excluded from training.

    Args:
        cases: Cases with unique ids. They are not modified.
        seed: Selects the cases that keep their labels.
        split_seed: Selects the test split, the validation split and the folds.
        test_fraction: The test fraction of each subset that has no predefined split, in [0, 1).
        val_fraction: The validation fraction of the labeled cases in use, in [0, 1). Ignored below 50 such cases.
        labeled_fraction: The fraction of the non-test labels to use, including validation, in (0, 1].
        fold: The zero-based fold to hold out, or None for no cross-validation.
        folds: The number of folds.
        fold_role: "val" partitions the labeled cases in use into validation folds. "test" partitions all labeled
            cases into test folds, ignoring their ``split`` keys.
        unlabeled: Additional images. Those that duplicate a held-out image or share its group are dropped.
        min_cases_for_test: With fewer labeled cases, no test split is sampled. A predefined one is kept.
        keep_predefined_split: Whether to exclude only byte-identical files from the user's predefined split, as from
            a publisher's.
        stored_split: The content of a run's split.json. If given, its assignment is restored, cases that it lacks are
            omitted, and the other options have no effect.

    Returns:
        The split. Its cases are copies with a ``digest`` key.

    Raises:
        InputError: An argument is out of range, ids are not unique, there are fewer groups than ``folds``, most
            training cases leak into a predefined split, or a case of ``stored_split`` is missing or modified.
    """
    _validate_arguments(seed, split_seed, test_fraction, val_fraction, labeled_fraction, fold, folds, fold_role)
    if not isinstance(min_cases_for_test, Integral) or isinstance(min_cases_for_test, bool) or min_cases_for_test < 0:
        raise InputError(f"min_cases_for_test is {min_cases_for_test!r}; expected a non-negative integer.")
    pool = _CasePool(list(cases), list(unlabeled))
    if stored_split is not None:
        return _restore_split(pool.cases, stored_split)
    logger.info("%s", describe_groups([case for case in pool.cases if case["id"] not in pool.extra_ids]))
    labeled = [case for case in pool.cases if "label" in case]
    if len(labeled) < min_cases_for_test:
        test_fraction = 0
    predefined_val = [] if fold is not None else [case for case in labeled if case.get("split") == "val"]
    if predefined_val and all(case.get("split") in ("val", "test") for case in labeled):
        logger.warning("The dataset has a validation split but no training split, so the validation cases are resplit.")
        predefined_val = []

    has_test_folds = fold is not None and fold_role == "test"
    if fold is not None and has_test_folds:
        test = _select_fold(pool.rank_clusters(labeled, f"fold {split_seed}"), fold, folds)
    else:
        test = _select_test_cases(pool, _exclude_cases(labeled, predefined_val), test_fraction, split_seed)
    remaining = _exclude_exact_duplicates(_exclude_cases(labeled, test), test)
    predefined_val = _exclude_cases(predefined_val, _exclude_cases(predefined_val, remaining))
    remaining = _exclude_exact_duplicates(_exclude_cases(remaining, predefined_val), predefined_val)
    maskless = [case for case in pool.cases if "label" not in case]
    held_out_maskless = [case for case in maskless if case.get("split") in ("val", "test")]
    held_out = [] if has_test_folds else [case for case in test + held_out_maskless if case.get("split") == "test"]
    if keep_predefined_split or any("dataset" in case for case in labeled):
        _warn_shared_groups(remaining, held_out + predefined_val)
    else:
        predefined_val = pool.exclude_leaks(predefined_val, held_out, "validation")
        remaining = pool.exclude_leaks(remaining, held_out + predefined_val, "training", is_required=True)
        if not has_test_folds:  # A sampled test split may share a group with the predefined validation split.
            predefined_val = pool.exclude_leaks(predefined_val, _exclude_cases(test, held_out), "validation")

    sample_count, val_count = _allocate_labels(len(remaining), len(predefined_val), labeled_fraction)
    sampled, val = _sample_cases(remaining, sample_count, seed), _sample_cases(predefined_val, val_count, seed)
    if fold is not None and fold_role == "val":
        val = _select_fold(pool.rank_clusters(sampled, f"fold {split_seed}"), fold, folds)
    elif not predefined_val and len(sampled) >= MIN_LABELS_TO_VALIDATE and val_fraction:
        val = _select_fraction(pool.rank_clusters(sampled, f"val {split_seed}"), val_fraction, "validation")

    candidates = _exclude_cases(remaining, sampled) + _exclude_cases(maskless, held_out_maskless)
    usable = pool.cluster_finder.exclude_related(candidates, test + val + predefined_val + held_out_maskless)
    if excluded_count := len(candidates) + len(held_out_maskless) - len(usable):
        logger.info(
            "Excluded %d images from the unlabeled data: they are held out, or duplicate or share a group with a "
            "held-out case.",
            excluded_count,
        )
    splits = _exclude_cases(sampled, val), val, test, [remove_label(case) for case in usable]
    return Split(*(sorted(split, key=lambda case: case["id"]) for split in splits))


class _CasePool:
    """All cases with their digests and clusters."""

    def __init__(self, cases: list[Case], extra_cases: list[Case]) -> None:
        ids = {case["id"] for case in cases}
        if len(ids) < len(cases):
            duplicates = next(group for group in group_by(cases, lambda case: case["id"]).values() if len(group) > 1)
            raise InputError(f"{len(duplicates)} cases have the id {duplicates[0]['id']!r}. Make the ids unique.")
        self.cases = [case.copy() for case in cases]
        image_sources = {str(case["image"]) for case in cases}  # unlabeled_dir may be inside dataset_dir
        for case in (remove_label(case) for case in extra_cases if str(case["image"]) not in image_sources):
            while case["id"] in ids:
                case["id"] = f"unlabeled/{case['id']}"
            ids.add(case["id"])
            self.cases.append(case)
        self.extra_ids = {case["id"] for case in self.cases[len(cases) :]}
        self.cases.sort(key=lambda case: case["id"])
        for case, digest in zip(self.cases, map_cases(_compute_digest_or_hash_id, self.cases), strict=True):
            case["digest"] = digest
        self.cluster_finder = ClusterFinder(self.cases, self.extra_ids)

    def rank_clusters(self, cases: list[Case], salt: str) -> list[list[Case]]:
        """Cluster labeled ``cases`` and sort the clusters by hash, so that adding a file reassigns few others."""
        cluster_by_id = self.cluster_finder.assign_clusters([case for case in self.cases if "label" in case])
        return sorted(
            group_by(cases, lambda case: cluster_by_id[case["id"]]).values(),
            key=lambda cluster: _hash_text(salt, min(case.get("group") or case["digest"] for case in cluster)),
        )

    def exclude_leaks(
        self, cases: list[Case], held_out: list[Case], name: str, is_required: bool = False
    ) -> list[Case]:
        """Return the ``cases`` unrelated to ``held_out``. If ``is_required``, at least half of them must remain."""
        kept = self.cluster_finder.exclude_related(cases, held_out, use_unlabeled=False)
        if leaked_ids := [case["id"] for case in _exclude_cases(cases, kept)]:
            message = (
                f"{len(leaked_ids)} of {len(cases)} {name} cases share a patient or an image with a held-out case: "
                f"{format_names(leaked_ids)}."
            )
            if is_required and len(kept) < len(leaked_ids):
                raise InputError(
                    f"{message} `medseg check` lists the leaks. Put each patient in one split, or remove the "
                    "predefined split to get a grouped one. If the patients differ, list them in a CSV with the "
                    "columns image and patient. To accept the leaks, set split#keep_predefined_split to true."
                )
            logger.warning("%s They are excluded.", message)
        return kept


def _warn_shared_groups(cases: list[Case], held_out: list[Case]) -> None:
    if groups := {case["group"] for case in cases if "group" in case} & {case.get("group") for case in held_out}:
        logger.warning(
            "The predefined split is kept, although %d patients or videos are in training and held out: %s. Its "
            "metrics overestimate the accuracy on new patients.",
            *(len(groups), format_names(sorted(groups))),
        )


def _restore_split(cases: list[Case], stored_split: Mapping[str, Any]) -> Split:
    cases_by_digest = group_by(cases, lambda case: case["digest"])
    restored: dict[str, list[Case]] = {}
    for name in ("train", "val", "test", "unlabeled", "unused"):
        restored[name] = []
        for case_id, digest in sorted(stored_split.get(name, {}).items()):
            candidates = [case for case in cases_by_digest.get(digest, []) if "label" in case or name.startswith("un")]
            if candidates:
                case = next((case for case in candidates if case["id"] == case_id), candidates[0])
                restored[name].append({**case, "id": case_id})
            elif name != "unused":
                raise InputError(
                    f"The stored {name} split contains {case_id!r}, which is now missing or modified. Restore the "
                    "file, or start a new run."
                )
    unlabeled = [remove_label(case) for case in restored["unlabeled"] + restored["unused"]]
    return Split(restored["train"], restored["val"], restored["test"], unlabeled)


def _allocate_labels(train_count: int, val_count: int, labeled_fraction: float) -> tuple[int, int]:
    """Return how many training cases and how many predefined validation cases keep their labels."""
    total_count = train_count + val_count
    budget = min(total_count, max(MIN_LABELS, round(labeled_fraction * total_count)))
    val_budget = round(budget * val_count / total_count) if val_count else 0
    if val_count and labeled_fraction < 1:
        val_budget = max(budget - train_count, min(max(val_budget, 1), budget - MIN_LABELS))
    return budget - val_budget, val_budget


def _select_test_cases(pool: _CasePool, labeled: list[Case], fraction: float, split_seed: int) -> list[Case]:
    test = [case for case in labeled if case.get("split") == "test"]
    for subset in group_by(labeled, lambda case: case.get("subset")).values():
        if fraction and not any(case.get("split") in ("train", "test") for case in subset):
            test += _select_fraction(pool.rank_clusters(subset, f"test {split_seed}"), fraction, "test")
    return test


def _select_fraction(clusters: list[list[Case]], fraction: float, split_name: str) -> list[Case]:
    """Greedily select clusters in order, to approximate ``fraction`` of their cases."""
    total_count = sum(map(len, clusters))
    max_count = total_count - MIN_LABELS
    target_count = min(max(1, round(fraction * total_count)), max_count)
    selected: list[Case] = []
    for cluster in clusters:
        count = len(selected) + len(cluster)
        if count <= max_count and abs(count - target_count) < abs(len(selected) - target_count):
            selected += cluster
    if not selected and len(smallest_cluster := min(clusters, key=len)) <= max_count:
        selected = smallest_cluster
    if not selected:
        logger.warning(
            "The %s split is empty: %d labeled cases in %d independent groups are too few.",
            *(split_name, total_count, len(clusters)),
        )
    return selected


def _select_fold(clusters: list[list[Case]], fold: int, folds: int) -> list[Case]:
    if len(clusters) < folds:
        raise InputError(
            f"folds is {folds}; expected at most {len(clusters)}, the number of independent groups among the labeled "
            "cases. Use fewer folds or more labels."
        )
    fold_cases: list[list[Case]] = [[] for _ in range(folds)]
    for cluster in sorted(clusters, key=len, reverse=True):
        min(fold_cases, key=len).extend(cluster)
    return fold_cases[fold]


def _sample_cases(cases: list[Case], count: int, seed: int) -> list[Case]:
    return sorted(cases, key=lambda case: _hash_text(f"labels {seed}", case["digest"]))[:count]


def _exclude_cases(cases: list[Case], excluded: list[Case]) -> list[Case]:
    excluded_ids = {case["id"] for case in excluded}
    return [case for case in cases if case["id"] not in excluded_ids]


def _exclude_exact_duplicates(cases: list[Case], held_out: list[Case]) -> list[Case]:
    """Keep byte-identical files out of training. This is the only change made to a publisher's split."""
    held_out_digests = {case["digest"] for case in held_out}
    if duplicates := [case for case in cases if case["digest"] in held_out_digests]:
        names = format_names([case["id"] for case in duplicates])
        logger.warning("Excluded %d exact duplicates of held-out images: %s.", len(duplicates), names)
    return _exclude_cases(cases, duplicates)


def _compute_digest_or_hash_id(case: Case) -> str:
    try:
        return compute_digest(case)
    except InputError:  # check_cases reports the file
        return _hash_text("unreadable", case["id"])


def _hash_text(salt: str, text: str) -> str:
    return hashlib.sha256(f"{salt} {text}".encode(errors="surrogateescape")).hexdigest()


def _validate_arguments(
    seed: Any, split_seed: Any, test: Any, val: Any, labeled: Any, fold: Any, folds: Any, fold_role: Any
) -> None:
    # No coercion, because the seeds are hashed as text. NumPy scalars are accepted, and booleans are not.
    def is_number(value: Any, number_type: type) -> bool:
        return isinstance(value, number_type) and not isinstance(value, bool)

    def validate(name: str, value: Any, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise InputError(f"{name} is {value!r}; expected {expected}.")

    for name, value in (("seed", seed), ("split_seed", split_seed)):
        validate(name, value, is_number(value, Integral), "an integer")
    for name, value in (("test_fraction", test), ("val_fraction", val)):
        validate(name, value, is_number(value, Real) and 0 <= value < 1, "a number in [0, 1), such as 0.1")
    is_fraction = is_number(labeled, Real) and 0 < labeled <= 1
    validate("labeled_fraction", labeled, is_fraction, "a number in (0, 1], such as 0.2")
    validate("folds", folds, is_number(folds, Integral) and folds >= 2, "an integer of at least 2")
    is_fold = fold is None or (is_number(fold, Integral) and 0 <= fold < folds)
    validate("fold", fold, is_fold, f"an integer from 0 to {folds - 1}")
    validate("fold_role", fold_role, fold_role in ("val", "test"), '"val" or "test"')
