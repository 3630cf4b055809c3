"""A dataset that decodes each case once and caches it as 2D samples."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from monai.utils import convert_to_tensor
from torch import Tensor
from tqdm import tqdm

from ...data.formats import Geometry
from ...devices import get_rank
from ...errors import InputError
from ...threads import read_ahead
from ...transforms.slicing import find_nonblank_slices, get_slices
from .store import TensorStore, to_storage_dtype

Sample = dict[str, Tensor]

MIN_BACKGROUND_SLICES = 16
# With slices_per_volume, this many foreground slices are added, so that a small lesion is not missed.
EXTRA_FOREGROUND_SLICES = 3


def select_evenly_spaced(indices: np.ndarray, count: int) -> np.ndarray:
    """Divide ``indices`` into at most ``count`` equal intervals, and return the middle element of each."""
    count = min(count, len(indices))
    return indices[((np.arange(count) + 0.5) * len(indices) / max(count, 1)).astype(int)]


class SliceDataset(Dataset):
    """A MONAI dataset of cases, which ``load_samples`` converts to cached 2D samples.

    Args:
        data: the cases.
        transform: returns ``image`` and optionally ``label``, each ``(C, H, W)`` or ``(C, D, H, W)``.
        tile_size: the size to which augmentation crops. A larger image is cached in blocks, and sampled in
            proportion to its area.
        background_ratio: a labeled volume contributes all its foreground slices, and this many times as many
            background slices, but at least ``MIN_BACKGROUND_SLICES``. Blank and unannotated slices are excluded.
        slices_per_volume: instead, take this many evenly spaced slices, plus ``EXTRA_FOREGROUND_SLICES``.

    Attributes:
        case_sample_indices: the sample indices of each loaded case.
        epoch_indices: the sample indices of one epoch. A block appears once for each tile that fits in its area.
        foreground_indices: the indices of the samples that contain foreground.
        checksum: the CRC-32 of all samples. Checkpoints store it.
    """

    def __init__(
        self,
        data: Sequence[Any],
        transform: Callable[..., Any],
        *,
        tile_size: Sequence[int] | None = None,
        background_ratio: float = 0.5,
        slices_per_volume: int | None = None,
    ) -> None:
        super().__init__(data, transform)
        self.tile_size = tile_size
        self.background_ratio = background_ratio
        self.slices_per_volume = slices_per_volume
        self.ignore_index: int | None = None
        self.case_sample_indices: dict[int, range] = {}
        self.epoch_indices: list[int] = []
        self.foreground_indices: list[int] = []
        self.checksum = 0
        self._geometries: dict[int, Geometry | None] = {}

    def load_samples(
        self, store: TensorStore, name: str, *, case_indices: range | None = None, ignore_index: int | None = None
    ) -> list[InputError]:
        """Decode cases and cache their samples.

        Args:
            store: receives the samples.
            name: distinguishes this dataset's keys in ``store``, and labels the progress bar.
            case_indices: the cases to load. The default is all.
            ignore_index: the label of unannotated pixels, which are neither foreground nor background.

        Returns:
            The error of each case that could not be read.
        """
        self.store, self.name, self.ignore_index = store, name, ignore_index
        self.case_sample_indices, self.epoch_indices, self.foreground_indices, self.checksum = {}, [], [], 0
        case_indices = range(len(self)) if case_indices is None else case_indices
        errors, sample_count = [], 0
        for case_index, samples in tqdm(
            read_ahead(self._extract_samples, case_indices),
            desc=f"Reading {name}",
            total=len(case_indices),
            leave=False,
            disable=True if get_rank() or not case_indices else None,
        ):
            if isinstance(samples, InputError):
                errors.append(samples)
                continue
            self.case_sample_indices[case_index] = range(sample_count, sample_count + len(samples))
            for sample in samples:
                self._add_sample(sample_count, sample)
                sample_count += 1
        return errors

    def get_sample(self, index: int) -> Sample:
        """Return a cached sample: float16 ``image`` ``(C, H, W)`` and, if labeled, uint8 ``label`` ``(1, H, W)``."""
        return self.store.get((self.name, index))

    @torch.no_grad()
    def update_samples(self, compute_tensors: Callable[[Sample, Geometry | None], Sample]) -> None:
        """Add tensors, such as a teacher's prediction, to every cached sample.

        Args:
            compute_tensors: receives a sample and its case's ``geometry``, or None if ``transform`` returns none.
        """
        cases = self.case_sample_indices.items()
        items = [(index, self._geometries[case_index]) for case_index, indices in cases for index in indices]
        description = f"Pseudo-labeling {self.name}"
        for index, geometry in tqdm(items, description, leave=False, disable=True if get_rank() else None):
            self.store.put((self.name, index), compute_tensors(self.get_sample(index), geometry))

    def select_slices(self, image: Tensor, label: Tensor | None) -> np.ndarray:
        """Select the slices of a volume that become samples.

        Args:
            image: ``(C, D, H, W)``.
            label: class indices ``(1, D, H, W)``. With None, all non-blank slices are selected.

        Returns:
            Sorted indices along ``D``.
        """
        candidates = find_nonblank_slices(image).numpy()
        if label is None:
            return candidates
        if self.ignore_index is not None:
            candidates = np.intersect1d(candidates, find_nonblank_slices(label != self.ignore_index).numpy())
        foreground = find_nonblank_slices(self._clear_ignored_pixels(label)).numpy()
        if self.slices_per_volume:
            extra_slices = select_evenly_spaced(foreground, EXTRA_FOREGROUND_SLICES)
            return np.union1d(select_evenly_spaced(candidates, self.slices_per_volume), extra_slices)
        background_count = max(round(self.background_ratio * len(foreground)), MIN_BACKGROUND_SLICES)
        return np.union1d(foreground, select_evenly_spaced(np.setdiff1d(candidates, foreground), background_count))

    def _clear_ignored_pixels(self, label: Tensor) -> Tensor:
        return label if self.ignore_index is None else label.masked_fill(label == self.ignore_index, 0)

    def _split_into_blocks(self, sample: Sample) -> Iterator[Sample]:
        """Split a sample into equal blocks of at most twice ``tile_size``."""
        shape = sample["image"].shape[1:]
        row_count, column_count = (-(-a // (2 * b)) for a, b in zip(shape, self.tile_size or shape, strict=True))
        for row, column in np.ndindex(row_count, column_count):
            yield {
                key: tensor.tensor_split(row_count, 1)[row].tensor_split(column_count, 2)[column]
                for key, tensor in sample.items()
            }

    def _extract_samples(self, case_index: int) -> list[Sample]:
        case = self[case_index]
        self._geometries[case_index] = case.get("geometry")
        tensors = {key: to_storage_dtype(convert_to_tensor(case[key])) for key in ("image", "label") if key in case}
        samples = [tensors]
        if tensors["image"].ndim == 4:
            indices = torch.from_numpy(self.select_slices(tensors["image"], tensors.get("label")))
            slices = {key: get_slices(volume, indices) for key, volume in tensors.items()}
            samples = [{key: slices[key][index] for key in slices} for index in range(len(indices))]
        return [block for sample in samples for block in self._split_into_blocks(sample)]

    def _add_sample(self, index: int, sample: Sample) -> None:
        self.store.put((self.name, index), sample)
        for tensor in sample.values():
            self.checksum = zlib.crc32(tensor.contiguous().numpy().data, self.checksum)
        tile_count = sample["image"][0].numel() / np.prod(self.tile_size) if self.tile_size else 1
        self.epoch_indices += [index] * max(round(tile_count), 1)
        if "label" in sample and self._clear_ignored_pixels(sample["label"]).any():
            self.foreground_indices.append(index)
