"""Clusters: the sets of cases that a split must not separate, connected by group or by duplicate images."""

import logging
from collections.abc import Sequence

from .case import Case
from .discovery.grouping import infer_group_keys
from .discovery.listing import normalize_name
from .duplicates import DuplicateFinder, Edge, label_components, link_equal_values

logger = logging.getLogger(__name__)


class ClusterFinder:
    """Clusters subsets of a dataset, decoding each image at most once.

    Args:
        cases: All cases, with unique ids and ``digest`` keys.
        extra_ids: The ids of the cases from outside the dataset, which its reader has not grouped.
    """

    def __init__(self, cases: Sequence[Case], extra_ids: set[str]) -> None:
        self._cases, self._extra_ids = cases, extra_ids
        self._duplicate_finder = DuplicateFinder()
        self._clusters: dict[tuple[str, ...], dict[str, int]] = {}

    def assign_clusters(self, cases: Sequence[Case]) -> dict[str, int]:
        """Return a cluster number by case id. Only connections among ``cases`` count."""
        ids = tuple(case["id"] for case in cases)
        if ids not in self._clusters:
            edges = link_equal_values(case["digest"] for case in cases) + self._duplicate_finder.link_duplicates(cases)
            duplicate_count = len(cases) - len(set(label_components(len(cases), edges)))
            logger.info(
                "Among %d cases, %d duplicate another (equal, mirrored, rotated or panned), and stay with it.",
                *(len(cases), duplicate_count),
            )
            edges += link_equal_values(case.get("group") for case in cases)
            if not self._extra_ids.isdisjoint(ids):
                edges += self._link_extra_cases(cases)
            self._clusters[ids] = dict(zip(ids, label_components(len(cases), edges), strict=True))
        return self._clusters[ids]

    def exclude_related(self, cases: list[Case], held_out: list[Case], *, use_unlabeled: bool = True) -> list[Case]:
        """Return the ``cases`` that share no cluster with ``held_out``.

        Args:
            cases: The candidates.
            held_out: The validation and test cases.
            use_unlabeled: Whether all cases can connect the two, or only those that are labeled or held out, which
                makes the result independent of the unlabeled data.
        """
        if not cases or not held_out:
            return cases
        members = [
            case for case in self._cases if use_unlabeled or "label" in case or case.get("split") in ("val", "test")
        ]
        cluster_by_id = self.assign_clusters(members)
        held_out_clusters = {cluster_by_id[case["id"]] for case in held_out}
        return [case for case in cases if cluster_by_id[case["id"]] not in held_out_clusters]

    def _link_extra_cases(self, cases: Sequence[Case]) -> list[Edge]:
        """Connect each extra case to the cases with which it shares a key from any source."""
        names: list[set[str]] = [set() for _ in cases]
        for keys in ([case.get("group") for case in cases], *infer_group_keys(cases, require_repeats=False).values()):
            for case_names, key in zip(names, keys, strict=True):
                case_names.update([normalize_name(key)] if key else [])
        extra_indices = {
            name: index for index, case in enumerate(cases) if case["id"] in self._extra_ids for name in names[index]
        }
        return [
            (extra_indices[name], index) for index in range(len(cases)) for name in names[index] & extra_indices.keys()
        ]
