from medseg_monai.data.discovery.matching import MatchRule, match_names

EXACT_RULE = MatchRule(str, lambda name: [name])
CASELESS_RULE = MatchRule(str.lower, lambda name: [name.lower()])
RULES = [EXACT_RULE, CASELESS_RULE]


def test_first_rule_with_a_candidate_decides():
    result = match_names(["a", "B", "cc", "d"], ["a", "A", "b", "cC", "Cc"], RULES)
    assert result.matched == {"a": "a", "B": "b"}
    assert result.ambiguous == [(["cc"], ["cC", "Cc"])]
    assert result.unmatched == ["d"]


def test_later_rule_does_not_resolve_ambiguity():
    result = match_names(["a"], ["a", "A"], [CASELESS_RULE, EXACT_RULE])
    assert (result.matched, result.get_candidates_by_query()) == ({}, {"a": ["a", "A"]})


def test_one_to_one_assigns_each_candidate_once():
    assert match_names(["a", "A"], ["a"], RULES).matched == {"a": "a", "A": "a"}
    result = match_names(["a", "A", "bB", "Bb"], ["a", "bb"], RULES, one_to_one=True)
    assert (result.matched, result.ambiguous, result.unmatched) == ({"a": "a"}, [(["bB", "Bb"], ["bb"])], ["A"])


def test_incompatible_candidate_is_skipped():
    assert match_names(["a"], ["a", "A"], RULES, is_compatible=lambda query, name: query != name).matched == {"a": "A"}


def test_none_key_matches_nothing():
    assert match_names(["a"], ["a"], [MatchRule(lambda name: None, lambda name: [None])]).unmatched == ["a"]


def test_rules_share_one_index():
    indexed_names = []

    def get_keys(name):
        indexed_names.append(name)
        return [name]

    result = match_names(["A", "B"], ["a", "b"], [MatchRule(str, get_keys), MatchRule(str.lower, get_keys)])
    assert (result.matched, indexed_names) == ({"A": "a", "B": "b"}, ["a", "b"])
