"""Label encodings: one class for each ``kind`` of ``mask_coding``, with its validation, decoding and output values."""

import colorsys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ...errors import InputError
from ..formats.decoders import decode_mask
from ..formats.raster import Raster
from ..formats.sources import UnreadableFileError, wrap_read_errors
from . import brats
from .binary import binarize_mask
from .names import BACKGROUND, FOREGROUND
from .values import (
    IGNORE_INDEX,
    LabelValues,
    apply_lookup_table,
    create_lookup_table,
    find_unique_values,
    pack_colors,
    read_label_values,
)

MAX_CLASSES = 256

_HUE_STEP = 0.618  # Golden-ratio steps keep the hues of any number of classes far apart.

_Channel = Annotated[int, Field(ge=0, le=255)]
_Color = tuple[_Channel, _Channel, _Channel]


class LabelEncoding(BaseModel):
    """How mask files store classes. The fields are the keys of ``mask_coding``; unknown keys are preserved.

    Attributes:
        ignore: the stored value that decodes to ``IGNORE_INDEX``.
        names: default class names, background first.
    """

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    kind: str
    names: tuple[str, ...] | None = None
    ignore: int | _Color | None = None

    @property
    @abstractmethod
    def class_values(self) -> Sequence[int | _Color]:
        """The stored value of each class, background first."""

    @abstractmethod
    def decode(self, raster: Raster, case_paths: Sequence[Path], may_hold_indices: bool) -> np.ndarray:
        """Convert a mask file to uint8 class indices. See ``LabelSchema.decode_raster``."""

    @model_validator(mode="after")
    def _validate_class_values(self) -> "LabelEncoding":
        values, limit = self.class_values, MAX_CLASSES if self.ignore is None else IGNORE_INDEX
        if not 2 <= len(set(values)) == len(values) <= limit:
            raise ValueError(f"expected 2 to {limit} distinct {self.kind}, got {len(set(values))} in {len(values)}")
        if self.ignore in values:
            raise ValueError(f"ignore is {self.ignore}, which is also the value of a class")
        return self

    def get_default_classes(self) -> tuple[str, ...]:
        """Return the class names for data that does not name its classes."""
        _, *values = self.class_values
        return (BACKGROUND, *(map(self._format_class_name, values) if len(values) > 1 else [FOREGROUND]))

    def get_regions(self, classes: Sequence[str]) -> dict[str, list[int]]:
        """Return the class indices of each evaluated region."""
        return {name: [index] for index, name in enumerate(classes) if index}

    def get_volume_values(self, case_paths: Sequence[Path]) -> list[int]:
        """Return the value that a volume stores for each class."""
        return list(range(len(self.class_values)))

    def get_palette(self) -> list[list[int]]:
        """Return the RGB color of each class in a 2D prediction."""
        hues = [index * _HUE_STEP % 1 for index in range(len(self.class_values) - 1)]
        return [[0, 0, 0], *([round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.85, 1)] for hue in hues)]

    def describe(self, classes: Sequence[str]) -> str:
        """Return a sentence that states the value of each class."""
        stored = self.model_dump(mode="json")[self.kind]
        entries = ", ".join(f"{value} is {name}" for value, name in zip(stored, classes, strict=True))
        return f"The masks hold {len(classes)} classes: {entries}."

    def extend_to_predictions(self, paths: Sequence[Path]) -> "LabelEncoding":
        """Return the encoding that also has the classes which occur only in the predicted masks at ``paths``."""
        return self

    def _format_class_name(self, value: Any) -> str:
        return f"class {value}"


class _SingleClassEncoding(LabelEncoding):
    """One foreground class, which has no single stored value."""

    ignore: int | None = None

    @property
    def class_values(self) -> Sequence[int]:
        return (0, 1)

    @abstractmethod
    def _find_foreground(self, labels: LabelValues) -> np.ndarray: ...

    def decode(self, raster: Raster, case_paths: Sequence[Path], may_hold_indices: bool) -> np.ndarray:
        labels = read_label_values(raster)
        if _has_colored_background(raster):
            labels = LabelValues(raster.values)
        if self.ignore is None or raster.is_prediction:
            return self._find_foreground(labels).view(np.uint8)
        _validate_exact(labels)
        is_ignored = ((raster.values if _has_color_palette(raster) else labels.values) == self.ignore).all(axis=0)
        mask = self._find_foreground(LabelValues(labels.values * ~is_ignored)).view(np.uint8)
        mask[is_ignored] = IGNORE_INDEX
        return mask


class BinaryEncoding(_SingleClassEncoding):
    """Bright pixels are foreground. Soft edges and JPEG noise are thresholded."""

    kind: Literal["binary"]

    def _find_foreground(self, labels: LabelValues) -> np.ndarray:
        return binarize_mask(labels)

    def describe(self, classes: Sequence[str]) -> str:
        return f"The masks are binary: what is bright is {classes[1]}."


class InstancesEncoding(_SingleClassEncoding):
    """Every nonzero value is foreground."""

    kind: Literal["instances"]

    def _find_foreground(self, labels: LabelValues) -> np.ndarray:
        return np.asarray(labels.values.any(axis=0)) if labels.is_exact else binarize_mask(labels)

    def describe(self, classes: Sequence[str]) -> str:
        return f"Every mask value but zero is {classes[1]}."


class _IntegerEncoding(LabelEncoding):
    """Each class is an integer, stored as a gray value or a palette index."""

    ignore: int | None = None

    def decode(self, raster: Raster, case_paths: Sequence[Path], may_hold_indices: bool) -> np.ndarray:
        labels = read_label_values(raster)
        _validate_exact(labels)
        values = self.get_volume_values(case_paths)
        table = create_lookup_table(values, self.ignore)
        if raster.palette is not None and (
            _has_color_palette(raster) or set(find_unique_values(labels.values)) - set(table)
        ):
            labels = LabelValues(raster.values)
        if labels.is_color:
            raise UnreadableFileError(f"the mask is in color; expected the values {values}. Save it with one channel.")
        if may_hold_indices:
            table = self._select_lookup_table(find_unique_values(labels.values), values)
        return apply_lookup_table(labels.values[0], table)

    def _select_lookup_table(self, present: list[int], values: list[int]) -> dict[int, int]:
        """Choose between reading ``present`` as the dataset's values and as class indices."""
        by_value, by_index = (create_lookup_table(keys, self.ignore) for keys in (values, range(len(values))))
        if not set(present) <= set(by_index):
            return by_value
        if all(by_value[value] == by_index[value] for value in present if value in by_value):
            return by_index
        raise UnreadableFileError(
            f"the values {present} may be class indices, as 3D Slicer saves them, or the dataset's values {values}. "
            "Save the mask as .seg.nrrd with each segment named after its class."
        )


class ValuesEncoding(_IntegerEncoding):
    """Class ``i`` is stored as ``values[i]``."""

    kind: Literal["values"]
    values: tuple[int, ...]

    @property
    def class_values(self) -> Sequence[int]:
        return self.values

    def get_volume_values(self, case_paths: Sequence[Path]) -> list[int]:
        return list(self.values)

    def extend_to_predictions(self, paths: Sequence[Path]) -> LabelEncoding:
        count = len(self.values)
        is_consecutive = self.values == tuple(range(count))
        extra_values: set[int] = set()
        for path in paths:
            with wrap_read_errors(path):
                raster = decode_mask(path)
                if not is_consecutive:
                    _validate_palette_size(raster, count)
                elif len(raster.values) == 1:
                    extra_values.update(int(value) for value in find_unique_values(raster.values) if value >= count)
        values = (*self.values, *sorted(value for value in extra_values if value != self.ignore))
        # A gap in the values is an error in a file, which decoding that file reports.
        return self.model_copy(update={"values": values}) if values == tuple(range(len(values))) else self


class BratsEncoding(_IntegerEncoding):
    """The BraTS classes, whose values depend on the edition. The first recognized file name selects it.

    Attributes:
        resection_cavity: whether there is this further class, which the post-treatment cases have since 2024.
    """

    kind: Literal["brats"]
    ignore: Annotated[int, Field(gt=brats.VALUE_OF_CAVITY)] | None = None
    resection_cavity: bool = False

    @property
    def class_values(self) -> Sequence[int]:
        return brats.VALUES_2017[: 4 + self.resection_cavity]

    def get_default_classes(self) -> tuple[str, ...]:
        return brats.CLASSES[: len(self.class_values)]

    def get_regions(self, classes: Sequence[str]) -> dict[str, list[int]]:
        regions = {"whole tumour": [1, 2, 3], "tumour core": [1, 3], "enhancing tumour": [3]}
        return regions | {"resection cavity": [4]} if self.resection_cavity else regions

    def get_volume_values(self, case_paths: Sequence[Path]) -> list[int]:
        default = brats.VALUES_2023 if self.resection_cavity else brats.VALUES_2017
        return list((brats.find_edition_values(case_paths) or default)[: len(self.class_values)])

    def decode(self, raster: Raster, case_paths: Sequence[Path], may_hold_indices: bool) -> np.ndarray:
        is_pediatric = brats.is_pediatric(case_paths)
        lacks_class = is_pediatric or brats.VALUE_OF_CAVITY not in self.get_volume_values(case_paths)
        if lacks_class and brats.has_value_4(raster):
            meaning = "oedema in BraTS-PED" if is_pediatric else "the resection cavity"
            raise UnreadableFileError(
                f"the mask holds 4, which is {meaning} since BraTS 2024, but mask_coding "
                f"{self.model_dump(exclude_unset=True)} has no such class. Create a bundle for this data with "
                "`medseg new BUNDLE --data DIR`, without --dataset, or score predictions with `medseg score`."
            )
        return super().decode(raster, case_paths, may_hold_indices)

    def extend_to_predictions(self, paths: Sequence[Path]) -> LabelEncoding:
        if self.resection_cavity or not brats.has_2024_labels([[path] for path in paths]):
            return self
        return self.model_copy(update={"resection_cavity": True})

    def describe(self, classes: Sequence[str]) -> str:
        return f"The masks follow BraTS: {', '.join(classes[1:])}."


class ColorsEncoding(LabelEncoding):
    """Class ``i`` has the color ``colors[i]``, in RGB or through a palette."""

    kind: Literal["colors"]
    colors: tuple[_Color, ...]
    ignore: _Color | None = None

    @property
    def class_values(self) -> Sequence[_Color]:
        return self.colors

    def get_palette(self) -> list[list[int]]:
        return [list(color) for color in self.colors]

    def decode(self, raster: Raster, case_paths: Sequence[Path], may_hold_indices: bool) -> np.ndarray:
        labels = read_label_values(raster)
        _validate_exact(labels)
        if not labels.is_color and raster.header.geometry.affine_rows:  # A NIfTI or NRRD label map holds indices.
            table = create_lookup_table(range(len(self.colors)), None if self.ignore is None else IGNORE_INDEX)
            return apply_lookup_table(labels.values[0], table)
        ignore = None if self.ignore is None else int(pack_colors(np.array(self.ignore)))
        table = create_lookup_table(pack_colors(np.array(self.colors).T).tolist(), ignore)
        colors = np.broadcast_to(labels.values, (3, *labels.values.shape[1:]))
        return apply_lookup_table(pack_colors(colors), table, is_color=True)

    def extend_to_predictions(self, paths: Sequence[Path]) -> LabelEncoding:
        for path in paths:
            with wrap_read_errors(path):
                raster = decode_mask(path)
                if raster.is_prediction and raster.palette is not None and len(raster.palette) != len(self.colors):
                    palette = tuple(map(tuple, raster.palette.tolist()))
                    if set(self.colors) <= set(palette):
                        return self.model_copy(update={"colors": palette})
                _validate_palette_size(raster, len(self.colors))
        return self

    def _format_class_name(self, value: Any) -> str:
        return f"colour {bytes(value).hex()}"


_ENCODINGS: dict[str, type[LabelEncoding]] = {
    "binary": BinaryEncoding,
    "instances": InstancesEncoding,
    "values": ValuesEncoding,
    "colors": ColorsEncoding,
    "brats": BratsEncoding,
}


def parse_encoding(mask_coding: Mapping[str, Any]) -> LabelEncoding:
    """Validate a stored ``mask_coding`` and return its encoding.

    Raises:
        InputError: if the kind is unknown or an entry is invalid.
    """
    encoding_class = _ENCODINGS.get(str(mask_coding.get("kind"))) if isinstance(mask_coding, Mapping) else None
    cause = f"expected an object whose kind is one of {', '.join(_ENCODINGS)}"
    if encoding_class is not None:
        try:
            return encoding_class.model_validate(dict(mask_coding))
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")])
    raise InputError(
        f'mask_coding {mask_coding} is not valid: {cause}. An example is {{"kind": "values", "values": [0, 1, 2]}}.'
    )


def _validate_exact(labels: LabelValues) -> None:
    if not labels.is_exact:
        raise UnreadableFileError(
            "the mask is a JPEG or a lossy WebP, or holds fractions; expected exact label values. "
            "Save it as PNG or NIfTI."
        )


def _validate_palette_size(raster: Raster, class_count: int) -> None:
    """A predicted palette PNG holds class indices, which another list of classes would shift."""
    if raster.is_prediction and raster.palette is not None and len(raster.palette) != class_count:
        raise UnreadableFileError(
            f"its model has {len(raster.palette)} classes, but the ground truth has {class_count}, so the two cannot "
            "be matched. Give the whole dataset as the ground truth, with --only-predicted."
        )


def _has_color_palette(raster: Raster) -> bool:
    return raster.palette is not None and bool(np.ptp(raster.palette, axis=1).any())


def _has_colored_background(raster: Raster) -> bool:
    """Whether the palette is only a colormap for the indices: it is not gray, and no pixel is black."""
    if raster.palette is None or raster.alpha is not None or not _has_color_palette(raster):
        return False
    return bool(raster.palette[1:].any() and raster.palette[find_unique_values(raster.values)].any(axis=1).all())
