"""Detection of a dataset's label schema from its declared names and its masks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import InputError
from ..formats.mask_files import list_mask_files
from ..formats.sources import Source, get_paths
from .binary import is_artifact_value
from .encodings import MAX_CLASSES
from .names import BACKGROUND, FOREGROUND, IGNORE, normalize_name
from .schema import LabelSchema
from .statistics import BORDER_FRACTION, MaskStatistics, compute_mask_statistics, count_components
from .values import unpack_color

MASK_VALUE_OPTIONS = ("binary", "instances", "classes")

_FILES_PER_DIRECTORY = 3  # A directory of masks has one similar file for each object. read_mask validates all.
_MAX_TYPICAL_CLASSES = 20  # more than nearly any 2D dataset has
_COMPONENT_SAMPLE_SIZE = 12  # files
_NEAR_WHITE = 224


def detect_label_schema(
    mask_sources: Sequence[Source], *, mask_values: str | None = None, declared_names: Mapping[int, str] | None = None
) -> LabelSchema:
    """Determine what a dataset's mask values mean: from ``mask_values``, else ``declared_names``, else the pixels.

    Args:
        mask_sources: one source for each case, as ``read_mask`` takes it.
        mask_values: ``binary``, ``instances`` or ``classes``, for masks that can be read in more than one way.
        declared_names: the name of each stored value, as in dataset.json. ``ignore`` marks the ignore value.

    Returns:
        The schema. Without masks or names it is binary.

    Raises:
        InputError: if a mask is unreadable, or the masks are ambiguous.
    """
    if mask_values not in (None, *MASK_VALUE_OPTIONS):
        raise InputError(f"--mask-values is {mask_values!r}. Expected one of {', '.join(MASK_VALUE_OPTIONS)}.")
    names = dict(declared_names or {})
    ignore = next(({"ignore": value} for value, name in names.items() if normalize_name(name) == IGNORE), {})
    if ignore:
        names = {0: BACKGROUND} | names
        del names[ignore["ignore"]]
    if mask_values not in (None, "classes"):
        names = {}
    has_unique_names = len(set(names.values())) == len(names)
    # Two declared names say nothing about the values: such masks are often 0/255.
    if (ignore and len(names) > 1) or (len(names) > 2 and has_unique_names and 0 in names):
        values = sorted(names)
        classes = [BACKGROUND, *(names[value] for value in values[1:])] if has_unique_names else None
        return LabelSchema.from_config({"kind": "values", "values": values, **ignore}, classes)
    schema = _detect_from_masks(mask_sources, mask_values)
    classes = [BACKGROUND, names[1]] if sorted(names) == [0, 1] and schema.class_count == 2 else list(schema.classes)
    return LabelSchema.from_config(schema.to_config() | ignore, classes)


def infer_coding(mask_sources: Sequence[Source], *, meaning: str | None = None) -> tuple[dict[str, Any], list[str]]:
    """Detect a label schema, and return it in the form that a bundle stores.

    Args:
        mask_sources: one source for each case, as ``read_mask`` takes it.
        meaning: the ``mask_values`` of ``detect_label_schema``.

    Returns:
        The ``mask_coding``, and the class names with the background first.
    """
    schema = detect_label_schema(mask_sources, mask_values=meaning)
    return schema.to_config(), list(schema.classes)


def _detect_from_masks(mask_sources: Sequence[Source], mask_values: str | None) -> LabelSchema:
    paths = [path for source in mask_sources for path in get_paths(source)]
    files = [compute_mask_statistics(file) for path in paths for file in list_mask_files(path)[:_FILES_PER_DIRECTORY]]
    names = list({normalize_name(name): name for file in files for name in file.names}.values())
    masks = [file for file in files if file.values]
    if not masks and not names and (count := max((file.predicted_class_count for file in files), default=0)):
        masks = [MaskStatistics(files[0].path, values=list(range(count)), is_binary=False)]
        mask_values = mask_values or "classes"

    if len(names) > 1 and mask_values in (None, "classes"):
        if unnamed := [mask for mask in masks if mask.values != [0]]:
            raise _create_ambiguity_error(
                unnamed[0], f"holds unnamed values, while other masks name the classes {sorted(names)}"
            )
        names = [BACKGROUND, *sorted(names)]
        return LabelSchema.from_config({"kind": "values", "values": list(range(len(names))), "names": names})
    _validate_exact([mask for mask in masks if not mask.is_binary])
    mask_values = mask_values or _detect_mask_values(masks)
    if mask_values == "classes" and len(_collect_values(masks)) > 1:
        return _create_class_schema(masks)
    # With "binary", masks of several values are merged into one class.
    is_binary = mask_values == "classes" or (mask_values == "binary" and all(mask.is_binary for mask in masks))
    classes = [BACKGROUND, names[0] if len(names) == 1 else FOREGROUND]
    return LabelSchema.from_config({"kind": "binary" if is_binary else "instances"}, classes)


def _create_ambiguity_error(mask: MaskStatistics, finding: str) -> InputError:
    return InputError(
        f"The mask values are ambiguous: {mask.path} {finding}. Declare them with --mask-values binary (one bright "
        "class), --mask-values instances (all nonzero values are one class) or --mask-values classes (each value is a "
        "class)."
    )


def _validate_exact(masks: list[MaskStatistics]) -> None:
    if inexact := [mask for mask in masks if not mask.is_exact]:
        raise InputError(
            f"Cannot read classes from {inexact[0].path}: it is a JPEG or a lossy WebP, or holds fractions, which is "
            "valid only for a binary mask. Save the masks with exact values, as PNG or NIfTI."
        )


def _get_values(mask: MaskStatistics, as_colors: bool) -> list[int]:
    return [value * 0x010101 for value in mask.values] if as_colors and not mask.is_color else mask.values


def _collect_values(masks: list[MaskStatistics]) -> list[int]:
    as_colors = any(mask.is_color for mask in masks)
    return sorted({value for mask in masks for value in _get_values(mask, as_colors)})


def _detect_mask_values(masks: list[MaskStatistics]) -> str:
    """Return one of ``MASK_VALUE_OPTIONS``."""
    hues = [mask.hue for mask in masks if mask.hue is not None]
    if all(mask.is_binary for mask in masks) and (not hues or np.ptp(hues, axis=0).max() < 0.3):
        _validate_unambiguous_binary(masks)
        return "binary"
    outlier = max(masks, key=lambda mask: (not mask.is_binary, len(mask.values)))
    if not all(mask.is_exact for mask in masks):
        raise _create_ambiguity_error(outlier, "differs in its values or colors from the binary JPEG masks")
    value_count = len(_collect_values(masks)) - 1
    if value_count > _MAX_TYPICAL_CLASSES and any(mask.is_binary and len(mask.values) > 2 for mask in masks):
        raise _create_ambiguity_error(
            outlier, "has areas of several values, while other masks are binary with soft edges"
        )
    return "classes" if value_count < 2 else _detect_classes_or_instances(masks, value_count)


def _validate_unambiguous_binary(masks: list[MaskStatistics]) -> None:
    nonempty = [mask for mask in masks if mask.hue is not None]
    if not nonempty and (nonzero := [mask for mask in masks if mask.values != [0]]):
        raise InputError(
            f"All masks are nearly black: the maximum of {nonzero[0].path} is {nonzero[0].values[-1]}. JPEG does not "
            "preserve values such as 0 and 1. Save the masks as PNG."
        )
    inverted = [mask for mask in nonempty if mask.has_foreground_border]
    if len(inverted) > len(nonempty) * BORDER_FRACTION:
        raise _create_ambiguity_error(inverted[0], "is dark on a bright background, like the other masks")
    grayscale = [mask for mask in nonempty if mask.is_exact and not mask.is_color and len(mask.values) > 2]
    grays = {v for mask in grayscale for v in mask.values[1:-1] if v < _NEAR_WHITE and not is_artifact_value(v)}
    if 1 <= len(grays) <= 2:
        example = next(mask for mask in grayscale if grays & set(mask.values))
        raise _create_ambiguity_error(
            example, f"holds thin lines of {sorted(grays)}, which may be soft edges or a class"
        )


def _detect_classes_or_instances(masks: list[MaskStatistics], value_count: int) -> str:
    """Instance ids are consecutive from 1, vary in count between images, and each mark one connected component."""
    nonempty = sorted((mask for mask in masks if mask.values != [0]), key=lambda mask: -len(mask.values))
    id_lists = [sorted({*(mask.palette.values() or mask.values)} - {0}) for mask in nonempty]
    is_consecutive = np.mean([ids == list(range(1, len(ids) + 1)) for ids in id_lists]) >= 0.9
    count_varies = len(id_lists[0]) != len(id_lists[-1])
    is_volume, has_few_values = nonempty[0].is_volume, value_count <= _MAX_TYPICAL_CLASSES
    if not count_varies and len(id_lists[0]) == value_count < MAX_CLASSES and (is_volume or has_few_values):
        return "classes"
    if has_few_values and not is_consecutive:
        return "classes"
    sample = nonempty[:_COMPONENT_SAMPLE_SIZE]
    id_count, component_count, merged_count = np.sum([count_components(mask) for mask in sample], axis=0)
    has_connected_ids = component_count <= 1.2 * id_count
    if has_few_values and (not has_connected_ids or merged_count == len(sample)):
        return "classes"
    if not has_few_values and has_connected_ids and (value_count >= MAX_CLASSES or (count_varies and not is_volume)):
        return "instances"
    raise _create_ambiguity_error(
        nonempty[0], f"holds {len(id_lists[0])} nonzero values, which may be classes or instance ids"
    )


def _create_class_schema(masks: list[MaskStatistics]) -> LabelSchema:
    values, as_colors = _collect_values(masks), any(mask.is_color for mask in masks)
    _validate_exact(masks)
    if len(values) > MAX_CLASSES:
        raise InputError(
            f"The masks, such as {max(masks, key=lambda mask: len(mask.values)).path}, hold {len(values)} values, and "
            f"the limit is {MAX_CLASSES} classes. Save them without smoothing, or use --mask-values instances."
        )
    entries = {entry for mask in masks for entry in mask.palette.items()}
    if len(palette := dict(entries)) == len(entries):  # The palettes agree, so their order is the class order.
        values.sort(key=lambda value: palette.get(value, 0) if value else -1)
    border_weights: Counter[int] = Counter()
    for mask in masks:
        for stored_value, value in zip(mask.values, _get_values(mask, as_colors), strict=True):
            border_weights[value] += round(1000 * mask.border_fractions.get(stored_value, 0))
    border_value, weight = border_weights.most_common(1)[0]
    if weight > BORDER_FRACTION * border_weights.total() or (as_colors and 0 not in values and not entries):
        values.sort(key=lambda value: value != border_value)
    if as_colors:
        return LabelSchema.from_config({"kind": "colors", "colors": [unpack_color(value) for value in values]})
    return LabelSchema.from_config({"kind": "values", "values": values})
