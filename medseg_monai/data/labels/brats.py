"""The label values of the BraTS editions, which file names and, since 2024, the masks themselves identify."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..formats.decoders import decode_mask
from ..formats.raster import Raster
from ..formats.sources import split_suffix, wrap_read_errors
from .names import BACKGROUND

CLASSES = (BACKGROUND, "necrotic core", "oedema", "enhancing tumour", "resection cavity")
PEDIATRIC_2024_CLASSES = (BACKGROUND, "enhancing tumour", "non-enhancing tumour", "cystic component", "oedema")
VALUE_OF_CAVITY = 4
VALUES_2017 = (0, 1, 2, 4, 5)  # These editions have no cavity, so a predicted one gets the first free value.
VALUES_2023 = (0, 1, 2, 3, VALUE_OF_CAVITY)

_POST_TREATMENT_STEM = r"(?i)^BraTS-GLI-\d+-1\d\d(?!\d)"  # Time points after treatment are numbered from 100.
_VALUES_BY_STEM = (
    (_POST_TREATMENT_STEM, VALUES_2023),
    (r"(?i)_(flair|t1|t1ce|t2)$", VALUES_2017),
    (r"(?i)-(t2f|t1n|t1c|t2w|seg)$|^BraTS-[a-z]+-\d", VALUES_2023),
    (r"^BRATS_\d+(_\d{4})?$", (0, 2, 1, 3, VALUE_OF_CAVITY)),  # Decathlon Task01
)
_SAMPLE_SIZE = 64  # masks


def find_edition_values(case_paths: Sequence[Path]) -> tuple[int, ...] | None:
    """Return the stored value of each of ``CLASSES`` for the first recognized file name, or None."""
    stems = [split_suffix(path)[0] for path in case_paths]
    return next((values for stem in stems for pattern, values in _VALUES_BY_STEM if re.search(pattern, stem)), None)


def is_pediatric(case_paths: Sequence[Path]) -> bool:
    """Return whether a case is from BraTS-PED, whose values have other meanings since 2024."""
    return any(path.name.upper().startswith("BRATS-PED") for path in case_paths)


def has_value_4(raster: Raster) -> bool:
    """Return whether a mask holds the value that BraTS 2024 added."""
    values = np.rint(raster.values) if raster.values.dtype.kind == "f" else raster.values
    return bool((values == VALUE_OF_CAVITY).any())


def has_2024_labels(cases: Sequence[Sequence[Path]]) -> bool:
    """Return whether masks named as since 2023 have a fourth foreground class.

    Args:
        cases: for each case, its image files and then its mask file. Unless a name marks a post-treatment scan, up to
            64 evenly spaced masks are read.
    """
    if any(re.search(_POST_TREATMENT_STEM, paths[0].name) for paths in cases):
        return True
    masks = [paths[-1] for paths in cases if find_edition_values(paths) == VALUES_2023]
    for path in masks[:: math.ceil(len(masks) / _SAMPLE_SIZE) or 1]:
        with wrap_read_errors(path):
            if has_value_4(decode_mask(path)):
                return True
    return False
