"""The schema of model.json."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigParser
from monai.utils import ensure_tuple_rep
from torch import nn

from ..data.labels import LabelSchema
from ..errors import InputError
from ..preprocessing import PreprocessingPlan
from ..storage import read_json
from .files import PACKAGE, check_format_version, find_model_directory, get_info_path, replace_package_name

MODEL_FORMAT_VERSION = 2
_EXTENT_TOLERANCE = 0.25  # between the fields of view of two models; within the zoom augmentation


@dataclass(frozen=True)
class ModelInfo:
    """Everything that is needed to use a set of weights. It names no case and no path, so it can be shared.

    A field that format version 1 lacks defaults to that version's behavior.

    Attributes:
        network: the network's MONAI config, a ``_target_`` with plain arguments.
        in_channels: channels of the network's input.
        classes: class names, background first.
        image_size: the network's input size, as a side or ``[height, width]``.
        tiled: whether images are predicted by sliding window, and not resized to ``image_size``.
        intensity: the argument of ``ScaleScand``.
        mask_coding: the label encoding; see ``LabelSchema``.
        reader: the dataset reader that training used.
        run: the name of the training run.
        preprocessing: the stored fields of ``PreprocessingPlan``. Without them, images are squeezed to ``image_size``,
            each volume chooses its own slicing plane, and a large JPEG is decoded at a reduced size.
    """

    network: dict[str, Any]
    in_channels: int
    classes: list[str]
    image_size: int | list[int]
    tiled: bool
    intensity: str | list[float]
    mask_coding: dict[str, Any]
    reader: str
    run: str | None = None
    preprocessing: dict[str, Any] | None = None

    @property
    def size(self) -> tuple[int, ...]:
        """``image_size`` as ``(height, width)``."""
        return ensure_tuple_rep(self.image_size, 2)

    @cached_property
    def plan(self) -> PreprocessingPlan | None:
        """The preprocessing that was derived from the training set."""
        return PreprocessingPlan(size=self.size, tiled=self.tiled, **self.preprocessing) if self.preprocessing else None

    @property
    def fixed_axes(self) -> list[int]:
        """The axes (0 is vertical) along which a flip would change a class."""
        return self.plan.fixed_axes if self.plan else []

    @property
    def padding(self) -> str:
        """What fills a tile beyond the image: ``zeros`` or ``reflection``."""
        return self.plan.padding if self.plan else "zeros"

    @property
    def resize_to(self) -> tuple[int, ...] | None:
        """The usual size of a preprocessed image, or None for a tiled model."""
        return None if self.tiled else self.size

    @property
    def tile_size(self) -> tuple[int, ...] | None:
        """The size of the sliding window, or None if every image is resized to ``size``."""
        return self.size if self.tiled or self.plan else None

    @property
    def label_schema(self) -> LabelSchema:
        """The classes, their encoding in mask files, the regions and the ignore index."""
        return LabelSchema.from_config(self.mask_coding, self.classes)

    @property
    def scored_regions(self) -> Mapping[str, Sequence[int]]:
        """The class indices of each region that is scored."""
        return self.label_schema.regions

    def replace_fields(self, **fields: Any) -> "ModelInfo":
        """Return a copy with other ``fields``. For whole images, another ``image_size`` keeps the field of view."""
        model = dataclasses.replace(self, **fields)
        if self.plan and self.plan.spacing and not self.tiled and model.size != self.size:
            spacing = np.multiply(self.plan.spacing, np.divide(self.size, model.size).max()).tolist()
            return dataclasses.replace(model, preprocessing=self.plan.to_json() | {"spacing": spacing})
        return model

    def build_network(self) -> nn.Module:
        """Instantiate the network, without its trained weights."""
        return ConfigParser({"network": copy.deepcopy(self.network)}).get_parsed_content("network")

    def validate_same_task(self, other: "ModelInfo", role: str, fields: Sequence[str] = ()) -> None:
        """Raise ``InputError`` unless ``other`` can take this model's preprocessed images, and agrees in ``fields``.

        Args:
            other: a teacher or an ensemble member.
            role: the subject of the error message, such as "The teacher".
            fields: further attributes to compare.
        """
        pairs = {field: (getattr(self, field), getattr(other, field)) for field in ("in_channels", *fields)}
        pairs["class count"] = len(self.classes), len(other.classes)
        if not {str(self.intensity), str(other.intensity)} <= {"range", "robust"}:  # These differ only in outliers.
            pairs["intensity"] = self.intensity, other.intensity
        if self.plan and other.plan:
            pairs["slice_plane"] = self.plan.slice_plane, other.plan.slice_plane
            extent, other_extent = (
                np.multiply(plan.spacing or 0, 1 if plan.tiled else plan.size) for plan in (self.plan, other.plan)
            )
            if not np.allclose(extent, other_extent, rtol=_EXTENT_TOLERANCE):
                pairs["spacing"] = self.plan.spacing, other.plan.spacing
        for field, (expected, actual) in pairs.items():
            if expected != actual:
                raise InputError(f"{role} has {field} {actual}, but this model has {expected}. They must agree.")

    @classmethod
    def read(cls, bundle: str | Path) -> "ModelInfo":
        """Read the model.json of a bundle, a packed zip or a ``models`` directory."""
        path = get_info_path(find_model_directory(bundle))
        content = replace_package_name(read_json(path), PACKAGE)
        check_format_version(content, path, MODEL_FORMAT_VERSION)
        try:
            return cls.from_json(content)
        except TypeError as error:
            raise InputError(f"{path} does not describe a model: {error}") from error

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "ModelInfo":
        """Build from the fields in ``content``, of any format version. Other keys are ignored."""
        return cls(**{field.name: content[field.name] for field in dataclasses.fields(cls) if field.name in content})

    def to_json(self) -> dict[str, Any]:
        """Return the content of model.json, in the lowest format version that can hold it."""
        content = {"format_version": MODEL_FORMAT_VERSION, **dataclasses.asdict(self)}
        if self.preprocessing is None:
            del content["preprocessing"]
            content["format_version"] = 1
        return content
