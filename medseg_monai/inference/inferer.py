"""Running a 2D network over images, tiles and slices."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor

from ..devices import autocast
from ..model import average_probabilities
from ..transforms.blocks import Band, assemble_bands
from ..transforms.slicing import find_nonblank_slices, get_slices
from .tiling import infer_tiles

BLANK_SLICE_LOGIT = 20  # of the background


class SegmentationInferer(Inferer):
    """Computes float32 logits for images ``(B, C, H, W)``, or for volumes ``(B, C, D, H, W)`` slice by slice.

    Its inputs are already preprocessed. To predict from files or raw arrays, use ``Segmenter``.

    Args:
        tile_size: if given, slide a window of this size over each image or slice, padding one that is smaller.
        padding: ``zeros`` or ``reflection``, as in training.
        flip: average over the four flips, at four times the cost.
        fixed_axes: the axes (0 is vertical) that ``flip`` leaves alone, since a flip would change a class.
        amp: use mixed precision where the hardware supports it natively.
        batch_size: slices or tiles in one forward pass.
    """

    def __init__(
        self,
        *,
        tile_size: Sequence[int] | None = None,
        padding: str = "zeros",
        flip: bool = False,
        fixed_axes: Sequence[int] = (),
        amp: bool = False,
        batch_size: int = 8,
    ) -> None:
        self.tile_size = tile_size
        self.padding = padding
        self.flip = flip
        self.flip_dims = [dims for dims in ([], [2], [3], [2, 3]) if all(axis + 2 not in dims for axis in fixed_axes)]
        self.amp = amp
        self.batch_size = batch_size

    def __call__(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        if inputs.ndim == 5:
            volumes = [assemble_bands(self.infer_bands(volume, network), volume.shape[1:]) for volume in inputs]
            return (volumes[0][None] if len(volumes) == 1 else torch.stack(volumes)).transpose(1, 2)
        batches = [
            assemble_bands(self._infer_images(batch, network), batch[:, 0].shape)
            if self._is_tiled(batch)
            else self._predict(network, batch)
            for batch in inputs.split(self.batch_size)
        ]
        return batches[0] if len(batches) == 1 else torch.cat(batches)

    def infer_bands(
        self, image: Tensor, network: Callable[..., Tensor], device: torch.device | None = None
    ) -> Iterator[Band]:
        """Yield the logits of one image or volume as they are computed, so that they need not fit in memory.

        Args:
            image: preprocessed, ``(C, [D,] h, w)``. Blank slices, which training never sees, are background.
            network: maps ``(B, C, h, w)`` to logits.
            device: where the network is, if ``image`` is elsewhere.

        Yields:
            Bands that cover each slice from top to bottom. Blank slices come last.
        """
        if image.ndim == 3:
            yield from self._infer_images(image[None].to(device), network)
            return
        nonblank = find_nonblank_slices(image).tolist()
        for start in range(0, len(nonblank) or 1, self.batch_size):
            indices = nonblank[start : start + self.batch_size]
            # A volume that is all blank needs one forward pass too, for the class count.
            for index, top, logits in self._infer_images(get_slices(image, indices or [0]).to(device), network):
                if indices:
                    yield Band(indices[index], top, logits)
        background = logits.new_zeros(len(logits), 1, 1)
        background[0] = BLANK_SLICE_LOGIT
        for index in sorted(set(range(image.shape[1])) - set(nonblank)):
            yield Band(index, 0, background.expand(-1, *image.shape[2:]))

    def _is_tiled(self, batch: Tensor) -> bool:
        return self.tile_size is not None and batch.shape[2:] != tuple(self.tile_size)

    def _infer_images(self, batch: Tensor, network: Callable[..., Tensor]) -> Iterator[Band]:
        if self.tile_size and self._is_tiled(batch):
            return infer_tiles(batch, partial(self._predict, network), self.tile_size, self.batch_size, self.padding)
        return (Band(index, 0, logits) for index, logits in enumerate(self._predict(network, batch)))

    def _predict(self, network: Callable[..., Tensor], batch: Tensor) -> Tensor:
        def forward(x: Tensor) -> Tensor:
            with autocast(x.device, self.amp):
                return network(x.contiguous(memory_format=torch.channels_last)).float()

        if not self.flip:
            return forward(batch)
        return average_probabilities([forward(batch.flip(dims)).flip(dims) for dims in self.flip_dims])
