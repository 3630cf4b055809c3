"""The type and description of each top-level bundle setting. MONAI itself accepts any name and any value.

The defaults are in the recipes. A value whose range depends on a component, such as ``device`` or ``method``, is
validated by that component.
"""

import difflib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictFloat, StrictInt, StrictStr, TypeAdapter, ValidationError

from ..errors import InputError

# Ids that MONAI or MONAI Label set or read, although no config refers to them.
EXTERNAL_IDS = {"_meta_", "imports", "finalize", "use_click", "displayable_configs", "save_execute_config"} | {
    *("tracking_uri", "experiment_name", "run_name", "is_not_rank0", "execute_config")
}


def is_config_syntax(value: Any) -> bool:
    """Return whether MONAI parses ``value`` as an expression, a reference or a macro."""
    return isinstance(value, str) and value.startswith(("$", "@", "%"))


def as_path(value: Any) -> Path:
    """Convert a config value to a Path, which MONAI does not rewrite, undoing its replacement of '#' with '::'."""
    path = Path(str(value)).expanduser()
    return path if isinstance(value, Path) or os.path.exists(path) else Path(str(path).replace("::", "#"))  # noqa: PTH110


@dataclass(frozen=True)
class ValueType:
    """A pydantic type annotation, and the text that follows "expected" in an error message."""

    annotation: Any
    expected: str

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation)


@dataclass(frozen=True)
class Setting:
    """A top-level setting. ``nullable`` says whether it accepts null."""

    value_type: ValueType
    description: str
    nullable: bool = True


# An integer stays an integer, because experiments hash the settings' JSON.
_Number = StrictInt | StrictFloat
_Path = Annotated[Any, AfterValidator(lambda value: value if is_config_syntax(value) else as_path(value))]
_Side = Annotated[StrictInt, Field(ge=16)]

BOOLEAN = ValueType(bool, "true or false")
POSITIVE_INTEGER = ValueType(Annotated[StrictInt, Field(ge=1)], "an integer of at least 1")
NON_NEGATIVE_INTEGER = ValueType(Annotated[StrictInt, Field(ge=0)], "an integer of at least 0")
POSITIVE_NUMBER = ValueType(Annotated[_Number, Field(gt=0)], "a number above 0")
NON_NEGATIVE_NUMBER = ValueType(Annotated[_Number, Field(ge=0)], "a number of at least 0")
FRACTION = ValueType(Annotated[_Number, Field(ge=0, le=1)], "a number from 0 to 1")
NAME = ValueType(StrictStr, "a name")
MAPPING = ValueType(dict, "a mapping, such as \"{'key': 'value'}\"")
PATH = ValueType(_Path, "a path")
PATH_LIST = ValueType(list[_Path], "a list of paths, such as \"['fold1/models', 'fold2/models']\"")
BOOLEAN_OR_PATH = ValueType(Annotated[bool | _Path, Field(union_mode="left_to_right")], "true, false or a path")
IMAGE_SIZE = ValueType(
    _Side | Annotated[list[_Side], Field(min_length=2, max_length=2)], "an integer of at least 16, or [height, width]"
)
CLASS_NAMES = ValueType(
    Annotated[list[Any], Field(min_length=2)], "a list of at least two names, such as \"['background', 'polyp']\""
)
INTENSITY = ValueType(
    StrictStr | Annotated[list[_Number], Field(min_length=2, max_length=2)],
    "robust, range, zscore or a window [low, high]",
)
SPACING = ValueType(
    Literal["auto"] | Annotated[list[Annotated[_Number, Field(gt=0)]], Field(min_length=2, max_length=2)],
    "auto, null or [height, width] in millimeters",
)
SLICE_PLANE = ValueType(Literal["auto", "axial", "coronal", "sagittal"], "auto, axial, coronal or sagittal")
AXES = ValueType(Literal["auto"] | list[Literal[0, 1]], "auto, or a list of 0 (vertical) and 1 (horizontal)")
UNCHECKED = ValueType(Any, "a value")

SETTINGS = {
    # Locations
    "bundle_root": Setting(PATH, "The bundle directory. Defaults to the parent of configs/.", nullable=False),
    "dataset_dir": Setting(PATH, "The dataset to train or evaluate on, or the images to predict."),
    "unlabeled_dir": Setting(PATH, "Additional unlabeled images. Those in dataset_dir are used already."),
    "ckpt_dir": Setting(PATH, "The directory of model.pt and model.json.", nullable=False),
    "output_dir": Setting(PATH, "The directory for training runs, metrics or predictions.", nullable=False),
    # Hardware
    "device": Setting(UNCHECKED, "cpu, cuda or cuda:N."),
    "amp": Setting(BOOLEAN, "Use mixed precision on a GPU, and on a CPU with AVX512-BF16."),
    "runtime": Setting(NAME, "The inference runtime: torch, onnx (CPU) or cuda_graph (GPU).", nullable=False),
    # Training length
    "epochs": Setting(POSITIVE_INTEGER, "The maximum number of passes over the labeled images, slices or tiles."),
    "max_minutes": Setting(POSITIVE_NUMBER, "The training time limit. The schedule and validation adapt to it."),
    "default_steps": Setting(POSITIVE_INTEGER, "The step count if epochs and max_minutes are null.", nullable=False),
    "val_interval": Setting(POSITIVE_INTEGER, "Epochs between validations. Null derives it from the run's length."),
    "patience": Setting(POSITIVE_INTEGER, "Stop after this many validations without improvement."),
    "resume": Setting(BOOLEAN, "Continue the latest run, from step 0 if it has no checkpoint."),
    # Optimization
    "batch_size": Setting(POSITIVE_INTEGER, "Labeled samples per step and process.", nullable=False),
    "unlabeled_batch_size": Setting(POSITIVE_INTEGER, "Unlabeled samples per step and process. Null uses batch_size."),
    "learning_rate": Setting(POSITIVE_NUMBER, "The peak learning rate.", nullable=False),
    "encoder_rate_factor": Setting(NON_NEGATIVE_NUMBER, "The encoder's multiple of learning_rate.", nullable=False),
    "schedule": Setting(NAME, "The learning rate schedule: cosine or plateau.", nullable=False),
    "method": Setting(NAME, "The training method: supervised, weak_to_strong or cross_level.", nullable=False),
    "teacher": Setting(PATH, "A trained bundle or packed zip that provides pseudo-labels for weak_to_strong."),
    "cached_views": Setting(
        NON_NEGATIVE_INTEGER, "Augmented views per image whose frozen features are cached. 0 disables the cache."
    ),
    "pretrained": Setting(BOOLEAN_OR_PATH, "Download the encoder's pretrained weights, or read them from this file."),
    "finetune_from": Setting(PATH, "A trained bundle or packed zip that provides the network and initial weights."),
    "seed": Setting(
        NON_NEGATIVE_INTEGER, "Seeds the labeled subset, weights and batches, but not the test split.", nullable=False
    ),
    # Splits
    "fold": Setting(NON_NEGATIVE_INTEGER, "The index of the cross-validation fold to hold out."),
    "fold_role": Setting(NAME, "The split that the held-out fold becomes: val or test.", nullable=False),
    "labeled_fraction": Setting(FRACTION, "The fraction of non-test masks to use.", nullable=False),
    "test_fraction": Setting(FRACTION, "The fraction of cases held out for testing.", nullable=False),
    "val_fraction": Setting(FRACTION, "The fraction of labeled cases held out for validation.", nullable=False),
    "part": Setting(NAME, "The split to evaluate, such as test or all.", nullable=False),
    # Data. In evaluation and inference, null uses the value in model.json.
    "reader": Setting(NAME, "The dataset layout: folder, or the name of a public dataset."),
    "reader_options": Setting(MAPPING, "Keyword arguments of the reader.", nullable=False),
    "include_normal": Setting(BOOLEAN, "BUSI: include the images without a lesion."),
    "in_channels": Setting(POSITIVE_INTEGER, "The number of input channels.", nullable=False),
    "classes": Setting(CLASS_NAMES, "The class names in index order, background first.", nullable=False),
    "mask_coding": Setting(MAPPING, "The label encoding, which maps stored mask values to class indices."),
    "intensity": Setting(INTENSITY, "The intensity scaling: robust, range, zscore or a [low, high] window."),
    "image_size": Setting(IMAGE_SIZE, "The network's input size in pixels."),
    "tiled": Setting(BOOLEAN, "Train on full-resolution crops and predict by sliding window, instead of resizing."),
    "spacing": Setting(SPACING, "The millimeters per pixel to resample to. Null ignores the files' spacing."),
    "slice_plane": Setting(SLICE_PLANE, "The plane in which volumes are sliced.", nullable=False),
    "fixed_axes": Setting(AXES, "The axes that are never flipped; any limits rotation to 15 degrees.", nullable=False),
    # Networks
    "fmcab": Setting(BOOLEAN, "FMBFFNet: enable the focal modulation attention blocks."),
    "biffm": Setting(BOOLEAN, "FMBFFNet: enable the bidirectional feature fusion modules."),
    "vitm": Setting(BOOLEAN, "FMBFFNet: enable the transformer bottleneck."),
    "size": Setting(UNCHECKED, "FusedAttentionNet: small or paper."),
    "case": Setting(UNCHECKED, "FusedAttentionNet: the row of the paper's ablation table, 1 to 11."),
    "unfrozen_blocks": Setting(NON_NEGATIVE_INTEGER, "DinoSegNet: the number of final encoder blocks to train."),
    "clicks": Setting(BOOLEAN, "DinoSegNet: include the click refiner for interactive annotation."),
    # Prediction
    "flip": Setting(BOOLEAN, "Average the predictions over four flips."),
    "ensemble": Setting(PATH_LIST, "Average these models instead of using ckpt_dir.", nullable=False),
    "probabilities": Setting(BOOLEAN, "Also write a probability map for each foreground class."),
    "uncertainty": Setting(BOOLEAN, "Also write an entropy map."),
}
PATH_SETTINGS = tuple(name for name, setting in SETTINGS.items() if setting.value_type is PATH)
BOOLEAN_SETTINGS = tuple(name for name, setting in SETTINGS.items() if setting.value_type in (BOOLEAN, BOOLEAN_OR_PATH))


def parse_setting(name: str, value: Any) -> Any:
    """Validate a setting and convert it to its type. The command line passes ``false`` and ``null`` as strings.

    Args:
        name: a config id. For an id that is not in ``SETTINGS``, only null, true and false are converted.
        value: the value from the config or the command line. Config syntax is returned unchanged.

    Returns:
        The converted value.

    Raises:
        InputError: ``value`` is invalid for ``name``.
    """
    if is_config_syntax(value):
        return value
    if isinstance(value, str) and value.lower() in ("null", "none"):
        value = None
    setting = SETTINGS.get(name)
    if setting is None or setting.value_type in (MAPPING, UNCHECKED):
        value = _parse_booleans(value)
    if setting is None or (value is None and setting.nullable):
        return value
    message = f"{name} is {value!r}; expected {setting.value_type.expected}."
    if value is None:
        raise InputError(message)
    try:
        return setting.value_type.adapter.validate_python(value)
    except ValidationError as error:
        raise InputError(message) from error


def _parse_booleans(value: Any) -> Any:
    """Convert "true" and "false" at any depth of a mapping, as ``--network_def#vitm false`` requires."""
    if isinstance(value, dict):
        return {key: _parse_booleans(member) for key, member in value.items()}
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


def validate_setting_names(config: dict[str, Any], declared: Collection[str]) -> None:
    """Reject top-level ids that are not declared, not referenced and not expressions, since MONAI ignores them.

    Args:
        config: the config with overrides applied.
        declared: the top-level ids of the bundle's config files.

    Raises:
        InputError: an id is unknown. The message suggests the closest declared id.
    """
    expressions = [text for _, text in iterate_strings(config) if is_config_syntax(text)]
    known = {*declared, *EXTERNAL_IDS, *(name for text in expressions for name in re.findall(r"[@%](\w+)", text))}
    for name, value in config.items():
        if name not in known and not any(text.startswith("$") for _, text in iterate_strings(value)):
            matches = difflib.get_close_matches(name, declared, n=1)
            hint = f"Did you mean --{matches[0]}?" if matches else f"The settings are: {', '.join(sorted(declared))}."
            raise InputError(f"This bundle has no setting {name!r}. {hint}")


def restore_paths(cases: Any) -> Any:
    """Apply ``as_path`` to each string in nested lists and dicts in which MONAI may have replaced a '#'."""
    if isinstance(cases, dict):
        return {key: restore_paths(value) for key, value in cases.items()}
    if isinstance(cases, list):
        return [restore_paths(value) for value in cases]
    return as_path(cases) if isinstance(cases, str) and "::" in cases else cases


def iterate_strings(config: Any, id_: str = "") -> Iterator[tuple[str, str]]:
    """Yield ``(id, string)`` for each string value in nested lists and dicts. The id omits list indices."""
    if isinstance(config, str):
        yield id_, config
    elif isinstance(config, list):
        for member in config:
            yield from iterate_strings(member, id_)
    elif isinstance(config, dict):
        for key, member in config.items():
            yield from iterate_strings(member, f"{id_}#{key}" if id_ else key)
