"""Inference of patients from the common stems of file names."""

import re
from collections.abc import Sequence

from .listing import group_by

PATIENT_WORDS = "patient|pat|pt|pid|p|mrn|subject|subj|sub|participant"
SESSION_WORDS = "case|study|video|vid|sequence|seq"  # Their numbers may restart for each patient.
MIN_GROUP_COUNT = 5  # Fewer names are more likely diagnoses or hospitals than patients.

# Words that distinguish the images of one patient.
_VIEW_WORDS = (
    "left|right|l|r|od|os|cc|mlo|[lr]cc|[lr]mlo|ap|pa|lat|lateral|frontal|axial|coronal|sagittal|pre|post|baseline|"
    "followup|ed|es|[24]ch|ct|mr|mri|pet|t1|t1ce|t2|flair|dwi|adc|orig|original|[hv]?flip(?:ped)?|mirror(?:ed)?|rotated"
)
_COUNTER_WORDS = "slice|frame|tile|patch|crop|aug|copy|rot|view|visit|ses|session|day|week|fov|field|roi|z"
_DESCRIPTOR_PATTERN = re.compile(
    rf"(?<![^\W_])(?:{_VIEW_WORDS}|(?:{_COUNTER_WORDS})(?:[-_ ]?\d+)?)(?![^\W_])"
    rf"|(?<=\d)(?:left|right|(?:{_COUNTER_WORDS})[-_ ]?\d+)(?![^\W_])"
)
_DATE_PATTERN = re.compile(r"(?<!\d)(?:19|20)\d\d([-_.]?)(?:0[1-9]|1[0-2])\1(?:[0-2]\d|3[01])(?!\d)")
_TOKEN_PATTERN = re.compile(r"(?:[^\W_]|(?<=\d)\.(?=\d))+")  # A DICOM UID is one token.
_LETTER_SUFFIX_PATTERN = re.compile(r"^([^\W\d_]*\d+)[^\W\d_]$")
_CATEGORY_PATTERN = re.compile(
    r"(?:^|_)(?:site|center|centre|hospital|scanner|vendor|fold|batch|part|set|class|type|grade|stage|cohort)_?\d+$"
)
_LONG_NUMBER_PATTERN = re.compile(r"(?<!\d)(?!(?:19|20)\d\d(?!\d))\d{4,}")  # not a year
Tokens = tuple[str, ...]


def parse_keyword_stem(stem: str, keywords: str) -> str | None:
    """Return ``stem`` up to its first numbered keyword, without view words: ``CT_Patient01_3`` gives ``patient01``.

    Args:
        stem: A file name without its suffix.
        keywords: ``PATIENT_WORDS``, ``SESSION_WORDS``, or both joined by ``|``.
    """
    stem = stem.casefold()
    match = re.search(rf"(?<![^\W_])(?:{keywords})[-_ ]?\d+(?![^\W_])", stem)
    return "_".join((*_tokenize_stem(stem[: match.start()]), match[0])) if match else None


def is_descriptor(name: str) -> bool:
    """Return whether ``name`` consists of words such as ``left`` or ``visit2``, which identify no patient."""
    return bool(_DESCRIPTOR_PATTERN.search(name.casefold())) and not _tokenize_stem(name, keep_dates=True)


def learn_common_stems(stems: Sequence[str]) -> list[str | None]:
    """Find the part of each name that identifies its patient, by comparing the names.

    It is the shortest prefix that ends in a number, that several different names share, and that divides the names
    plausibly. Words such as ``left`` and ``slice3`` are ignored. A bare counter, as in ``img_001``, is never removed.

    Args:
        stems: File names without suffixes.

    Returns:
        The common stem of each name, or None.
    """
    unique_stems = sorted({stem.casefold() for stem in stems})
    common_stems: dict[str, str] = {}
    for keep_dates in (False, True):  # A date identifies a session, so it is used only if nothing else repeats.
        tokens = {stem: _tokenize_stem(stem, keep_dates) for stem in unique_stems}
        if common_stems := _learn_numbered_prefixes(tokens, 1) or _learn_alphabetic_prefixes(tokens):
            break
    return [common_stems.get(stem.casefold()) for stem in stems]


def _tokenize_stem(stem: str, keep_dates: bool = False) -> Tokens:
    stem = _DATE_PATTERN.sub(lambda date: re.sub(r"\D", "", date[0]) if keep_dates else "", stem.casefold())
    tokens = _TOKEN_PATTERN.findall(_DESCRIPTOR_PATTERN.sub("_", stem))
    return tuple(_LETTER_SUFFIX_PATTERN.sub(r"\1", token) for token in tokens)


def _get_numbered_prefix(tokens: Tokens, number_count: int) -> str | None:
    ends = [index + 1 for index, token in enumerate(tokens) if any(map(str.isdigit, token))]
    return "_".join(tokens[: ends[number_count - 1]]) if len(ends) >= number_count else None


def _learn_numbered_prefixes(tokens: dict[str, Tokens], number_count: int) -> dict[str, str]:
    by_prefix = group_by(tokens, lambda stem: _get_numbered_prefix(tokens[stem], number_count))
    groups = {prefix: stems for prefix, stems in by_prefix.items() if prefix}
    repeated_count = sum(len(stems) > 1 for stems in groups.values())
    if not repeated_count:
        return {}
    common_stems: dict[str, str] = {}
    rejected: dict[str, Tokens] = {}
    for prefix, stems in groups.items():
        differs_only_in_descriptors = len({tokens[stem] for stem in stems}) == 1
        has_long_number = _LONG_NUMBER_PATTERN.search(prefix.rpartition("_")[2])
        max_size = len(tokens) / (2 if repeated_count >= MIN_GROUP_COUNT else MIN_GROUP_COUNT)
        is_plausible = len(stems) <= max(max_size, 2) and len(groups) >= MIN_GROUP_COUNT
        is_identifier = len(groups) > 1 and (differs_only_in_descriptors or has_long_number)
        if (is_identifier or is_plausible) and not _CATEGORY_PATTERN.search(prefix):
            common_stems |= dict.fromkeys(stems, prefix)
        else:
            rejected |= {stem: tokens[stem] for stem in stems}
    common_stems |= _learn_numbered_prefixes(rejected, number_count + 1)
    return common_stems if len(set(common_stems.values())) < len(common_stems) else {}


def _learn_alphabetic_prefixes(tokens: dict[str, Tokens]) -> dict[str, str]:
    """Handle ``smith_left`` and ``smith_1``. Unlike diagnoses, patients are many, and each has few numbered images."""
    prefixes = {stem: re.sub(r"_?\d+$", "", "_".join(stem_tokens)) for stem, stem_tokens in tokens.items()}
    prefixes = {stem: prefix for stem, prefix in prefixes.items() if prefix and not any(map(str.isdigit, prefix))}
    group_count = len(set(prefixes.values()))
    has_counters = any(prefix != "_".join(tokens[stem]) for stem, prefix in prefixes.items())
    min_count = max(2 * MIN_GROUP_COUNT, len(prefixes) ** 0.5) if has_counters else MIN_GROUP_COUNT
    return prefixes if min_count <= group_count < len(prefixes) else {}
