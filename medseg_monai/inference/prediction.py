"""The result of ``Segmenter.predict``."""

from functools import cached_property
from typing import Any

import numpy as np

from ..data.formats import Geometry
from ..transforms.blocks import Logits
from ..transforms.disk_arrays import is_large
from ..transforms.restore import restore_probabilities


class Prediction:
    """The segmentation of one image or volume.

    Arrays have the input's spatial shape: ``(H, W)`` for an image, and ``(X, Y, Z)``, in nibabel's index order, for a
    volume.

    Attributes:
        mask: uint8 class indices; 0 is the background.
        classes: the name of each class index.
        uncertainty: from 0 to 1, as in ``uncertainty.csv``.
        warnings: the ways in which the input lies far outside the training images; empty for a usual input.
        geometry: the input's grid, with its ``spacing`` and ``affine`` where it has them.
    """

    def __init__(self, case: dict[str, Any], logits: Logits, classes: list[str], *, has_affine: bool = False) -> None:
        self.geometry: Geometry = case["geometry"]
        self.classes = classes
        self.uncertainty: float | None = case.get("uncertainty")
        self.warnings: list[str] = case.get("warnings", [])
        self._logits = logits
        self._is_native = has_affine or self.geometry.is_volume
        self.mask = np.ascontiguousarray(self._to_input_layout(case["pred"]))

    @cached_property
    def probabilities(self) -> np.ndarray:
        """float32 ``(K, *mask.shape)``, a map for each class, background included. Computed on first use.

        Above 268 MB the array is backed by a file in the system's temporary directory. Logits of that size are not
        kept, so the network then runs again.
        """
        probabilities = self._to_input_layout(restore_probabilities(self._logits, self.geometry.shape))
        return probabilities if is_large(probabilities.shape) else np.ascontiguousarray(probabilities)

    def _to_input_layout(self, array: np.ndarray) -> np.ndarray:
        if self._is_native:
            array = self.geometry.to_native(array)
            array = array if self.geometry.is_volume else array[..., None]
        return array

    def __repr__(self) -> str:
        return f"Prediction(shape={self.mask.shape}, classes={self.classes}, uncertainty={self.uncertainty})"
