"""Loading and resampling, shared by training and prediction."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Transform
from monai.utils import ensure_tuple_rep
from torch import Tensor
from torch.nn.functional import interpolate

from ..data.formats import Scan, read_image, read_mask, reslice_geometry
from ..data.formats.geometry import convert_to_volume_geometry
from ..data.labels import LabelSchema
from ..errors import InputError
from ..preprocessing import PreprocessingPlan
from ..preprocessing.intensity import fill_scanner_padding, remove_hot_pixels


class LoadScand(Transform):
    """Reads ``image``, a file source or a decoded ``Scan``, and, given a ``mask_coding``, ``label``.

    ``image`` becomes float ``(C, H, W)`` or ``(C, D, H, W)`` and ``label`` class indices with one channel. Adds
    ``source``, the image's files; ``geometry``, which ``RestoreMaskd`` needs to restore the size; ``is_unsigned``,
    whether the file's dtype rules out negative values; and, given a ``plan``, ``input_size`` and ``warnings``.

    Args:
        channels: gray and color are converted into each other to reach this count.
        size: without a ``plan``, a large JPEG is decoded at a reduced size, no smaller than this.
        plan: selects the slicing plane and the size to resample to, and has hot pixels removed.
        mask_coding: what the values in mask files mean, as in docs/file-formats.md.
        classes: names of the classes, for masks that are stored as named polygons.
    """

    def __init__(
        self,
        *,
        channels: int,
        size: int | Sequence[int] | None = None,
        plan: PreprocessingPlan | None = None,
        mask_coding: Mapping[str, Any] | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        self.channels = channels
        self.min_size = None if size is None or plan is not None else ensure_tuple_rep(size, 2)
        self.plan = plan
        self.label_schema = None if mask_coding is None else LabelSchema.from_config(mask_coding, classes)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        source = data["image"]
        if isinstance(source, Scan):
            scan, source = source, "the array"
        else:
            scan = read_image(source, channels=self.channels, min_size=self.min_size)
        loaded = {**data, "source": source, "is_unsigned": scan.pixels.dtype.kind == "u"}
        try:
            loaded |= self._apply_plan(scan, self.plan) if self.plan else _convert_scan(scan)
        except InputError as error:
            raise InputError(f"Cannot use {source}: {error}") from None
        if self.label_schema is not None and "label" in data:
            mask = read_mask(data["label"], self.label_schema, image=source, geometry=loaded["geometry"])
            loaded["label"] = torch.from_numpy(np.require(mask, requirements=["C", "W"]))[None]
        return loaded

    @staticmethod
    def _apply_plan(scan: Scan, plan: PreprocessingPlan) -> dict[Hashable, Any]:
        if plan.slice_plane:
            geometry = reslice_geometry(convert_to_volume_geometry(scan.geometry), plan.slice_plane)
            native = scan.geometry.to_native(scan.pixels)
            scan = Scan(geometry.from_native(native.reshape(len(native), *geometry.native_shape)), geometry)
        size = plan.compute_input_size(scan.geometry)
        planned: dict[Hashable, Any] = {"input_size": size, "warnings": plan.list_deviations(scan.geometry)}
        if scan.pixels.dtype == np.uint8 and not scan.geometry.is_volume:
            # Resized here already, since that is several times faster in uint8 than in float32.
            channels_last = torch.from_numpy(np.moveaxis(scan.pixels, 0, -1).copy()).permute(2, 0, 1)
            image = interpolate(channels_last[None], size, mode="bilinear", antialias=True)[0].float().contiguous()
            return planned | {"image": image, "geometry": scan.geometry}
        planned |= _convert_scan(scan)
        if plan.has_negative_values:  # In CT, extreme values are metal.
            fill_scanner_padding(planned["image"].numpy())
        elif scan.pixels.dtype != np.uint8:
            remove_hot_pixels(planned["image"].numpy(), plan.tail_fraction)
        return planned


def _convert_scan(scan: Scan) -> dict[Hashable, Any]:
    return {"image": torch.from_numpy(np.array(scan.pixels, dtype=np.float32, order="C")), "geometry": scan.geometry}


class ResizeScand(MapTransform):
    """Resizes the last two axes to the ``input_size`` from ``LoadScand``, or else to ``size`` unless it is None.

    Floats are antialiased; integers (class indices) take the nearest pixel center, so masks do not shift.
    """

    def __init__(self, keys: KeysCollection, *, size: int | Sequence[int] | None) -> None:
        super().__init__(keys, allow_missing_keys=True)
        self.size = None if size is None else ensure_tuple_rep(size, 2)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        size = data.get("input_size", self.size)
        return {**data, **{key: _resize_array(data[key], size) for key in self.key_iterator(data)}}


def _resize_array(array: Tensor, size: tuple[int, ...] | None) -> Tensor:
    if size is None or array.shape[-2:] == size:
        return array
    planes = array.reshape(1, -1, *array.shape[-2:])
    if array.is_floating_point():
        planes = interpolate(planes, size=size, mode="bilinear", antialias=True)
    else:
        planes = interpolate(planes, size=size, mode="nearest-exact")
    return planes.reshape(*array.shape[:-2], *size)
