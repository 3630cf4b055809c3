"""The preprocessing plan that model.json stores, and the size at which it has an input resampled."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from ..data.formats import Geometry, SlicePlane
from ..errors import InputError
from .intensity import MAX_TAIL_FRACTION, IntensityFingerprint
from .symmetry import MAX_UPRIGHT_DEGREES

MAX_SQUEEZE = 2.0  # the largest change of aspect ratio that resizing to image_size may cause
_MAX_SCALE_DEVIATION = 4  # of a side, beyond which an input is flagged
_MAX_UPSAMPLING = 16  # of a side, beyond both its own length and image_size


class PreprocessingPlan(BaseModel, frozen=True):
    """What preprocessing takes from the training set.

    Attributes:
        size, tiled: the model's ``image_size`` and ``tiled``. They are not stored with the plan.
        median_shape: the training images' ``(H, W)``, or their slices'.
        spacing: the millimeters per network pixel, ``(H, W)``. None unless most training images have a spacing.
        slice_plane: the plane in which volumes are sliced. None if the training images have no orientation.
        fixed_axes: the axes (0 is vertical) along which a flip would change a class.
        padding: what training put around an image that is smaller than ``size``.
        has_negative_values: whether most training images have the values of fat or air, for a CT window.
        fingerprint: the range of the training images' intensity statistics.
    """

    size: tuple[int, ...]
    tiled: bool
    median_shape: list[int]
    spacing: list[float] | None = None
    slice_plane: SlicePlane | None = None
    fixed_axes: list[int] = []
    padding: str = "zeros"
    has_negative_values: bool = False
    fingerprint: IntensityFingerprint | None = None

    @property
    def tail_fraction(self) -> float:
        """The fraction of an image's pixels, at each end of its range, that may be outliers."""
        return self.fingerprint.tail_fraction if self.fingerprint else MAX_TAIL_FRACTION

    def to_json(self) -> dict[str, Any]:
        """Return the value of ``preprocessing`` in model.json."""
        return self.model_dump(mode="json", exclude={"size", "tiled"})

    def compute_input_size(self, geometry: Geometry) -> tuple[int, ...]:
        """Return the ``(H, W)`` to resample an image to. Any other size than ``size`` is then padded or tiled.

        Raises:
            InputError: the image's spacing is so unlike the training set's that its unit must be wrong.
        """
        shape = np.array(geometry.shape[-2:])
        scales = self.size / shape
        if self.spacing and geometry.in_plane_spacing:
            resampled = shape * geometry.in_plane_spacing / self.spacing
            if (resampled > _MAX_UPSAMPLING * np.maximum(shape, self.size)).any():
                raise InputError(
                    f"its spacing is {_format_spacing(geometry.in_plane_spacing)}, but the model works at "
                    f"{_format_spacing(self.spacing)}. Correct the spacing or its unit in the file's header."
                )
        elif self.tiled:
            resampled = shape
        elif self.spacing:
            resampled = shape * scales.min()
        elif scales.max() <= MAX_SQUEEZE * scales.min():
            return self.size
        else:
            training_scale = np.sqrt(np.prod(self.size) / np.prod(self.median_shape))
            resampled = shape * training_scale.clip(scales.min(), scales.max())
        return tuple(max(round(side), 1) for side in resampled.tolist())

    def list_deviations(self, geometry: Geometry) -> list[str]:
        """Return a phrase for each way in which a grid lies far outside those of the training images."""
        if self.slice_plane and geometry.slice_plane not in (None, self.slice_plane):
            return [f"a single {geometry.slice_plane} slice, but the training slices are {self.slice_plane}"]
        if not self.spacing:
            return []
        if not geometry.in_plane_spacing:
            return ["no spacing, but the model resamples by spacing"]
        ratio = max(np.divide(self.compute_input_size(geometry), geometry.shape[-2:] if self.tiled else self.size))
        if not 1 / _MAX_SCALE_DEVIATION <= ratio <= _MAX_SCALE_DEVIATION:
            return [f"{'spacing' if self.tiled else 'field of view'} {ratio:.2g} times that of the training images"]
        return []

    def describe(self) -> list[str]:
        """Return a sentence for each decision, for the user."""
        sentences = [f"Volumes are sliced in the {self.slice_plane} plane."] if self.slice_plane else []
        if self.spacing:
            sentences.append(
                f"Images are resampled to {_format_spacing(self.spacing)}, then padded or tiled to "
                f"{self.size[0]} x {self.size[1]} pixels."
            )
        if not self.fixed_axes:
            return [*sentences, "No class keeps to one side of the image, so the labels rule out no flip or rotation."]
        directions = " or ".join(("up-down", "left-right")[axis] for axis in self.fixed_axes)
        return [
            *sentences,
            f"Augmentation uses no {directions} flips and rotates by at most {MAX_UPRIGHT_DEGREES} degrees: a class "
            "keeps to one side of the image, or of another class.",
        ]


def _format_spacing(spacing: Any) -> str:
    return f"{spacing[0]:.3g} x {spacing[1]:.3g} mm"
