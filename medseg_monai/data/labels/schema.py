"""The label schema: a dataset's classes, label encoding, regions and ignore index. Compare nnU-Net's LabelManager."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ..formats.raster import Raster
from ..formats.sources import Source, UnreadableFileError, get_paths
from . import brats
from .binary import binarize_mask
from .encodings import BinaryEncoding, BratsEncoding, LabelEncoding, parse_encoding
from .names import BACKGROUND, FOREGROUND, IGNORE, is_default_name, normalize_name
from .values import IGNORE_INDEX, apply_lookup_table, create_lookup_table, read_label_values


@dataclass(frozen=True)
class LabelSchema:
    """What a dataset's mask values mean. Create it with ``from_config``, ``binary`` or ``detect_label_schema``.

    Attributes:
        encoding: how mask files store the classes.
        classes: the class names, background first.

    Example:
        >>> schema = LabelSchema.from_config({"kind": "values", "values": [0, 1, 4]}, ["background", "disc", "cup"])
        >>> schema.regions
        {'disc': [1], 'cup': [2]}
    """

    encoding: LabelEncoding
    classes: tuple[str, ...]

    def __post_init__(self) -> None:
        self.validate_class_count(len(self.classes))

    @classmethod
    def from_config(cls, mask_coding: Mapping[str, Any], classes: Sequence[str] | None = None) -> "LabelSchema":
        """Create a schema from a bundle's settings.

        Args:
            mask_coding: the encoding as a JSON object; docs/file-formats.md lists the kinds.
            classes: the class names, background first. Defaults to the encoding's ``names``, else generated names.

        Raises:
            InputError: if ``mask_coding`` is invalid, or ``classes`` has another length than it implies.
        """
        encoding = parse_encoding(mask_coding)
        return cls(encoding, tuple(classes or encoding.names or encoding.get_default_classes()))

    @classmethod
    def binary(cls, name: str = FOREGROUND) -> "LabelSchema":
        """Create the schema of binary masks whose foreground class is called ``name``."""
        return cls.from_config({"kind": "binary"}, (BACKGROUND, name))

    def to_config(self) -> dict[str, Any]:
        """Return the ``mask_coding`` that the schema was created from."""
        return self.encoding.model_dump(mode="json", exclude_unset=True)

    @property
    def class_count(self) -> int:
        """The number of classes, background included."""
        return len(self.classes)

    @property
    def is_binary(self) -> bool:
        """Whether the encoding is ``binary``. Others can have one foreground class too: test ``class_count == 2``."""
        return isinstance(self.encoding, BinaryEncoding)

    @property
    def ignore_index(self) -> int | None:
        """``IGNORE_INDEX`` if the encoding has an ignore value, else None."""
        return None if self.encoding.ignore is None else IGNORE_INDEX

    @property
    def regions(self) -> dict[str, list[int]]:
        """The class indices of each evaluated region: one for each foreground class, or BraTS's nested ones."""
        return self.encoding.get_regions(self.classes)

    def describe(self) -> str:
        """Return a description of the encoding for the user."""
        description = self.encoding.describe(self.classes)
        if self.ignore_index is None:
            return description
        return f"{description} Pixels of value {self.to_config()['ignore']} are ignored."

    def validate_class_count(self, class_count: int) -> None:
        """Raise ``InputError`` unless the encoding has ``class_count`` classes."""
        if class_count != (expected := len(self.encoding.class_values)):
            raise InputError(
                f"There are {class_count} classes, but mask_coding {self.to_config()} has {expected}. "
                "Give mask_coding one entry for each class, background first."
            )

    def find_class_index(self, name: str) -> int | None:
        """Return the index of the class called ``name``, in any letter case, or None.

        A single foreground class also matches default names such as ``Segment_1``, and any name if it is itself
        called ``foreground``.
        """
        classes = [normalize_name(entry) for entry in self.classes]
        if normalize_name(name) in classes:
            return classes.index(normalize_name(name))
        return 1 if self.class_count == 2 and (is_default_name(name) or classes[1] == FOREGROUND) else None

    def decode_name(self, name: str) -> int:
        """Return the mask value of a named polygon or segment: its class index, or ``ignore_index`` for ``ignore``.

        Raises:
            UnreadableFileError: if no class matches.
        """
        if self.ignore_index is not None and normalize_name(name) == IGNORE:
            return self.ignore_index
        if (index := self.find_class_index(name)) is None:
            raise UnreadableFileError(
                f"a region is named {name!r}, but the classes are {list(self.classes)}. "
                "Name each region after its class."
            )
        return index

    def decode_raster(self, raster: Raster, case_paths: Sequence[Path], *, may_hold_indices: bool) -> np.ndarray:
        """Convert the pixels of a mask file to class indices.

        Args:
            raster: the decoded file.
            case_paths: the case's image files, then its mask file. Their names select the BraTS edition.
            may_hold_indices: whether a viewer may have saved class indices in place of the dataset's values.

        Returns:
            uint8 class indices on the raster's own grid, with ``IGNORE_INDEX`` at ignored pixels.

        Raises:
            UnreadableFileError: if the pixels do not fit the encoding.
        """
        # write_mask stores 2D predictions in the same form under every encoding.
        if raster.is_prediction and raster.palette is not None:
            return apply_lookup_table(raster.values[0], create_lookup_table(range(self.class_count)))
        if raster.is_prediction and self.class_count == 2:
            return binarize_mask(read_label_values(raster)).view(np.uint8)
        return self.encoding.decode(raster, case_paths, may_hold_indices)

    def merge_masks(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the union of two decoded masks. The higher class wins; an ignored pixel overrides only background."""
        merged = np.maximum(first, second)
        if self.ignore_index is None:
            return merged
        lower = np.minimum(first, second)
        return np.where((merged == self.ignore_index) & (lower > 0), lower, merged)

    def select_edition(self, cases: Sequence[tuple[Source, Source]]) -> "LabelSchema":
        """Return a public dataset's schema for the edition that the user has. Only BraTS has several.

        Args:
            cases: the image and the mask of each labeled case.

        Raises:
            InputError: if a mask is unreadable.
        """
        if not isinstance(self.encoding, BratsEncoding):
            return self
        case_paths = [[*get_paths(image), *get_paths(mask)] for image, mask in cases]
        if not brats.has_2024_labels(case_paths):
            return self
        if all(map(brats.is_pediatric, case_paths)):
            return LabelSchema.from_config({"kind": "values", "values": [0, 1, 2, 3, 4]}, brats.PEDIATRIC_2024_CLASSES)
        return LabelSchema.from_config(self.to_config() | {"resection_cavity": True})

    def with_predicted_classes(self, paths: Sequence[Path]) -> "LabelSchema":
        """Add the classes that occur only in predictions, so that they count as false positives.

        Args:
            paths: the predicted masks. They are read only for the ``values``, ``colors`` and ``brats`` encodings.

        Raises:
            InputError: if a prediction's classes cannot be matched with the schema's.
        """
        encoding = self.encoding.extend_to_predictions(paths)
        if encoding == self.encoding:
            return self
        names = dict(zip(self.encoding.class_values, self.classes, strict=True))
        defaults = zip(encoding.class_values[1:], encoding.get_default_classes()[1:], strict=True)
        return LabelSchema(encoding, (self.classes[0], *(names.get(value, name) for value, name in defaults)))


BRATS_SCHEMA = LabelSchema.from_config({"kind": "brats"})


def to_label_schema(schema: LabelSchema | Mapping[str, Any], classes: Sequence[str] | None = None) -> LabelSchema:
    """Return ``schema``, converted if it is a ``mask_coding`` and with its names replaced if ``classes`` is given."""
    if not isinstance(schema, LabelSchema):
        return LabelSchema.from_config(schema, classes)
    return LabelSchema(schema.encoding, tuple(classes)) if classes else schema
