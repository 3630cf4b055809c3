"""The name matcher, which pairs masks with images and predictions with ground truth."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from .listing import group_by

Query = TypeVar("Query", bound=Hashable)
Candidate = TypeVar("Candidate", bound=Hashable)


@dataclass(frozen=True)
class MatchRule(Generic[Query, Candidate]):
    """A query matches the candidates that have its key.

    Attributes:
        get_query_key: Returns the query's key, or None if the rule does not apply to the query.
        get_candidate_keys: Returns a candidate's distinct keys. Rules that share this function share one index.
    """

    get_query_key: Callable[[Query], Hashable | None]
    get_candidate_keys: Callable[[Candidate], Iterable[Hashable]]


@dataclass
class MatchResult(Generic[Query, Candidate]):
    """The outcome of ``match_names``. Every query is in exactly one attribute.

    Attributes:
        matched: The single candidate of each query that has one.
        ambiguous: ``(queries, candidates)`` that share a key but have no unique assignment.
        unmatched: The queries for which no rule found a candidate.
    """

    matched: dict[Query, Candidate] = field(default_factory=dict)
    ambiguous: list[tuple[list[Query], list[Candidate]]] = field(default_factory=list)
    unmatched: list[Query] = field(default_factory=list)

    def get_candidates_by_query(self) -> dict[Query, list[Candidate]]:
        """Return the candidates of every matched or ambiguous query."""
        candidates_by_query = {query: [candidate] for query, candidate in self.matched.items()}
        for queries, candidates in self.ambiguous:
            candidates_by_query |= dict.fromkeys(queries, candidates)
        return candidates_by_query


def match_names(
    queries: Iterable[Query],
    candidates: Sequence[Candidate],
    rules: Iterable[MatchRule[Query, Candidate]],
    *,
    one_to_one: bool = False,
    is_compatible: Callable[[Query, Candidate], bool] | None = None,
) -> MatchResult[Query, Candidate]:
    """Match queries to candidates by hash lookup, in time linear in their number.

    The first rule that finds a candidate for a query decides it. A later rule never resolves an ambiguity.

    Args:
        queries: The items that each need a candidate.
        candidates: The items to choose from.
        rules: Key rules in descending priority.
        one_to_one: If true, queries that share a key are ambiguous, and a candidate that one key has claimed is
            unavailable afterwards. If false, several queries may match the same candidate.
        is_compatible: Excludes a candidate if it returns false for every query with the candidate's key.

    Returns:
        The matched, ambiguous and unmatched queries.
    """
    result: MatchResult[Query, Candidate] = MatchResult()
    pending = dict.fromkeys(queries)
    claimed: set[Candidate] = set()
    indexes: dict[Callable, dict[Hashable, list[Candidate]]] = {}
    for rule in rules:
        for key, key_queries in group_by(pending, rule.get_query_key).items():
            if key is None:
                continue
            if rule.get_candidate_keys not in indexes:
                indexes[rule.get_candidate_keys] = _build_index(candidates, rule.get_candidate_keys)
            key_candidates = [
                candidate
                for candidate in indexes[rule.get_candidate_keys].get(key, ())
                if candidate not in claimed
                and (is_compatible is None or any(is_compatible(query, candidate) for query in key_queries))
            ]
            if not key_candidates:
                continue
            if len(key_candidates) > 1 or (one_to_one and len(key_queries) > 1):
                result.ambiguous.append((key_queries, key_candidates))
            else:
                result.matched |= dict.fromkeys(key_queries, key_candidates[0])
            for query in key_queries:
                del pending[query]
            if one_to_one:
                claimed.update(key_candidates)
    result.unmatched = list(pending)
    return result


def _build_index(
    candidates: Sequence[Candidate], get_keys: Callable[[Candidate], Iterable[Hashable]]
) -> dict[Hashable, list[Candidate]]:
    index = defaultdict(list)
    for candidate in candidates:
        for key in get_keys(candidate):
            index[key].append(candidate)
    return index
