"""Intensity scaling, shared by training and prediction."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from torch import Tensor

from ..errors import InputError
from ..preprocessing import PreprocessingPlan
from ..preprocessing.intensity import MAX_TAIL_FRACTION, has_negative_hounsfield_values, measure_intensity


class ScaleScand(MapTransform):
    """Scales intensities to about 0 to 1, and adds to ``warnings`` how the image deviates from the training set.

    Args:
        keys: float ``(C, [D,] H, W)`` images.
        intensity: ``"robust"`` maps each channel's extreme quantiles to 0 and 1, stretching no further than the
            training images were. ``"range"`` maps the image's minimum and maximum. ``"zscore"``, for MRI, maps each
            channel's non-zero voxels to ``0.5 + z / 6`` and leaves the zeros. ``[low, high]`` maps that window and
            clips the rest. A window that starts below 0 is CT's, and rejects values that are not Hounsfield units.
        plan: holds the training set's fingerprint. Without it there is no limit on the stretch, and no warning.
    """

    def __init__(
        self, keys: KeysCollection, *, intensity: str | Sequence[float] = "range", plan: PreprocessingPlan | None = None
    ) -> None:
        super().__init__(keys)
        is_window = not isinstance(intensity, str) and len(intensity) == 2 and intensity[0] < intensity[1]
        if not is_window and intensity not in ("robust", "range", "zscore"):
            raise InputError(f"intensity is {intensity!r}; expected robust, range, zscore or a window [low, high].")
        self.intensity = intensity
        self.plan = plan
        self.fingerprint = plan.fingerprint if plan else None

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        scaled = dict(data)
        for key in self.key_iterator(data):
            if is_ct_window(self.intensity):
                self._validate_hounsfield_units(data[key], data)
            scaled[key], deviations = self._scale_and_compare(data[key])
            if deviations:
                scaled["warnings"] = [*scaled.get("warnings", ()), *deviations]
        return scaled

    def _scale_and_compare(self, image: Tensor) -> tuple[Tensor, list[str]]:
        if self.fingerprint is None:
            return scale_image(image, self.intensity), []
        if self.intensity == "robust":
            statistics = self.fingerprint.compute_statistics(image.numpy())
            scaled = _apply_window(image, *self.fingerprint.compute_window(statistics))
        else:
            scaled = scale_image(image, self.intensity)
            statistics = self.fingerprint.compute_statistics(scaled.numpy())
        return scaled, self.fingerprint.list_deviations(statistics)

    def _validate_hounsfield_units(self, image: Tensor, data: Mapping[Hashable, Any]) -> None:
        if has_negative_hounsfield_values(image.numpy()):
            return
        # A crop of soft tissue may have no negative value. A model without a plan does not know if it saw such crops.
        is_plausible = not self.plan.has_negative_values if self.plan else image.max() <= float(self.intensity[1])
        # A transform before this one may have shifted an unsigned file's values.
        if not is_plausible or (data.get("is_unsigned") and image.min() >= 0):
            raise InputError(
                f"Cannot use {data.get('source', 'the image')}: its values run from {image.min():.0f} to "
                f"{image.max():.0f} with no air or fat, but intensity is the CT window {list(self.intensity)} and "
                "expects Hounsfield units. For CT, apply the rescale intercept (often -1024). Another modality needs "
                "a model of its own, or training with --intensity robust."
            )


def is_ct_window(intensity: str | Sequence[float]) -> bool:
    """Return whether the ``intensity`` setting is a window in Hounsfield units."""
    return not isinstance(intensity, str) and intensity[0] < 0


def scale_image(image: Tensor, intensity: str | Sequence[float]) -> Tensor:
    """Scale a float ``(C, [D,] H, W)`` image as ``ScaleScand`` does without a plan."""
    if intensity == "zscore":
        return torch.stack([_standardize_channel(channel) for channel in image])
    if intensity == "robust":
        statistics = measure_intensity(image.numpy(), is_color=False, tail_fraction=MAX_TAIL_FRACTION)
        return _apply_window(image, statistics.low, statistics.span)
    low, high = map(float, torch.aminmax(image) if intensity == "range" else intensity)
    return (image - low).div_(high - low or 1).clamp_(0, 1)


def _apply_window(image: Tensor, low: np.ndarray, span: np.ndarray) -> Tensor:
    offset, divisor = image.new_tensor(np.array([low, np.where(span > 0, span, 1)])).view(
        2, -1, *[1] * (image.ndim - 1)
    )
    return (image - offset).div_(divisor).clamp_(0, 1)


def _standardize_channel(channel: Tensor) -> Tensor:
    is_nonzero = channel != 0
    values = channel.numpy()[is_nonzero.numpy()]
    if values.size == 0:
        return channel
    return (channel - float(values.mean())).div_(6 * float(values.std()) or 1).add_(0.5).mul_(is_nonzero)
