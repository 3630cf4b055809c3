"""Random augmentation of a ``(C, H, W)`` sample, or of a whole batch. Each runs on the data's device."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform
from monai.utils import ensure_tuple_rep
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from ..devices import to_device
from ..preprocessing.symmetry import MAX_UPRIGHT_DEGREES


class BatchTransform(RandomizableTransform, MapTransform):
    """Augments each sample of a batch independently, with no more kernel launches than one sample takes."""

    def augment_arrays(self, arrays: Mapping[Hashable, Tensor]) -> Mapping[Hashable, Tensor]:
        """Return the augmented ``(B, C, H, W)`` tensor for each key of ``arrays``."""
        raise NotImplementedError

    def on_batch(self, batch: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        """Return ``batch``, a dictionary of ``(B, C, H, W)`` tensors, with those at ``keys`` augmented."""
        return {**batch, **self.augment_arrays({key: batch[key] for key in self.key_iterator(batch)})}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        augmented = self.augment_arrays({key: data[key][None] for key in self.key_iterator(data)})
        return {**data, **{key: array[0] for key, array in augmented.items()}}


class RandWarpd(BatchTransform):
    """Flip, rotate, zoom, shift and crop to ``size``, in one resampling. Floats are interpolated and integers are not.

    MONAI's flip, affine and crop transforms do the same in several passes, with bookkeeping for an inverse that
    training never needs.

    Args:
        size: of the result. A larger input is cropped at a random position.
        flip_axes: each is flipped half of the time; 0 is up-down and 1 is left-right.
        fixed_axes: these are not flipped after all, and any of them limits ``degrees`` to 15.
        degrees: the largest rotation, either way.
        degree_step: if not 0, rotations are multiples of it.
        zoom: the range of magnification.
        shift: the largest shift, as a fraction of ``size``.
        padding: ``zeros`` or ``reflection``, for what lies outside the input.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        size: int | Sequence[int],
        flip_axes: Sequence[int] = (),
        fixed_axes: Sequence[int] = (),
        degrees: float = 0,
        degree_step: float = 0,
        zoom: Sequence[float] = (1, 1),
        shift: float = 0,
        padding: str = "zeros",
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys=True)
        RandomizableTransform.__init__(self)
        self.size = ensure_tuple_rep(size, 2)
        self.flip_axes = [axis for axis in flip_axes if axis not in fixed_axes]
        self.degrees = min(degrees, MAX_UPRIGHT_DEGREES) if fixed_axes else degrees
        self.degree_step = degree_step
        self.zoom = zoom
        self.shift = shift
        self.padding = padding

    def _sample_affines(self, count: int, input_size: Sequence[int]) -> np.ndarray:
        """Return ``(count, 3, 2)``: the input displacement of one output row and one output column, and the center.

        All are in pixels, as (row, column) from the input's center.
        """
        degrees = self.R.uniform(-self.degrees, self.degrees, count)
        angles = np.radians((degrees / self.degree_step).round() * self.degree_step if self.degree_step else degrees)
        zooms = np.exp(self.R.uniform(np.log(self.zoom[0]), np.log(self.zoom[1]), (count, 1)))
        flipped = (self.R.rand(count, 2) < 0.5) & [axis in self.flip_axes for axis in range(2)]
        rotations = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).T
        steps = rotations * (np.where(flipped, -1, 1) / zooms)[..., None]
        margin = np.subtract(input_size, self.size).clip(0)
        shifts = (self.R.uniform(-self.shift, self.shift, (count, 2)) * self.size).round()
        centers = self.R.randint(margin + 1, size=(count, 2)) - margin / 2 + shifts
        return np.concatenate([steps, centers[:, None]], axis=1)

    def _sample_grid(self, batch: Tensor) -> Tensor:
        """Return the ``(B, H, W, 2)`` input coordinates of each output pixel, for ``grid_sample``."""
        affines = self._sample_affines(len(batch), batch.shape[2:]) * 2 / batch.shape[2:]
        down, right, center = to_device(torch.tensor(affines).float().flip(2).contiguous(), batch.device).unbind(1)
        y, x = (torch.arange(side, device=batch.device)[:, None] - (side - 1) / 2 for side in self.size)
        rows, columns = y * down[:, None] + center[:, None], x * right[:, None]
        # As complex numbers, the pairs are summed in one vectorised pass.
        return torch.view_as_real(torch.view_as_complex(rows)[:, :, None] + torch.view_as_complex(columns)[:, None])

    def augment_arrays(self, arrays: Mapping[Hashable, Tensor]) -> Mapping[Hashable, Tensor]:
        grid, warped = self._sample_grid(next(iter(arrays.values()))), {}
        for key, array in arrays.items():
            mode = "bilinear" if array.is_floating_point() else "nearest"
            warped[key] = grid_sample(array.float(), grid, mode, self.padding, align_corners=False).to(array.dtype)
        return warped


class RandColord(BatchTransform):
    """Color jitter and blur, for an image with values of about 0 to 1.

    Args:
        brightness, contrast, saturation: each is scaled by a factor within ``1 +- value``. Saturation applies to
            three channels only.
        tint: likewise, a gain for each channel alone.
        blur: the probability of blurring.
        prob: the probability of any change.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        brightness: float = 0,
        contrast: float = 0,
        saturation: float = 0,
        tint: float = 0,
        blur: float = 0,
        prob: float = 1,
    ) -> None:
        MapTransform.__init__(self, keys)
        RandomizableTransform.__init__(self, prob)
        self.brightness = brightness
        self.contrast = contrast
        self.saturation = saturation
        self.tint = tint
        self.blur = blur

    def _jitter_colors(self, images: Tensor, is_selected: np.ndarray) -> Tensor:
        def sample_factors(spread: float, channels: int = 1) -> np.ndarray:
            return 1 + is_selected[:, None] * self.R.uniform(-spread, spread, (len(images), channels))

        gains = sample_factors(self.brightness) * sample_factors(self.tint, images.shape[1])
        contrast, saturation = (
            sample_factors(self.contrast),
            sample_factors(self.saturation if images.shape[1] == 3 else 0),
        )
        weights = gains * [contrast * saturation, contrast * (1 - saturation), 1 - contrast]
        pixel_weight, gray_weight, mean_weight = to_device(torch.tensor(weights, dtype=images.dtype), images.device)[
            ..., None, None
        ]
        gray = images.mean(1, keepdim=True)
        return (pixel_weight * images).addcmul_(gray_weight, gray).add_(mean_weight * gray.mean((2, 3), keepdim=True))

    def _blur_image(self, image: Tensor) -> Tensor:
        size, scale = image.shape[1:], self.R.uniform(0.3, 0.8)
        coarse = interpolate(image[None], [max(round(side * scale), 1) for side in size], mode="bilinear")
        return interpolate(coarse, size, mode="bilinear")[0]

    def augment_arrays(self, arrays: Mapping[Hashable, Tensor]) -> Mapping[Hashable, Tensor]:
        is_selected = self.R.rand(len(next(iter(arrays.values())))) < self.prob
        if not is_selected.any():
            return arrays
        augmented = {key: self._jitter_colors(images, is_selected) for key, images in arrays.items()}
        for images in augmented.values():
            for index in np.flatnonzero(is_selected & (self.R.rand(len(images)) < self.blur)).tolist():
                images[index] = self._blur_image(images[index])
        return augmented
