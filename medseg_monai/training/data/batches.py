"""The batches of a step. They are a function of the seed, the step and the rank, so resuming needs no state."""

import math
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.transforms import Compose
from monai.utils import convert_to_tensor
from torch import Tensor

from ...devices import get_rank, get_world_size
from ...transforms.augment import BatchTransform
from .dataset import Sample, SliceDataset
from .store import to_compute_tensors, to_storage_dtype

# Identifiers of independent random number streams.
LABELED_STREAM, UNLABELED_STREAM, STEP_STREAM = range(3)


class ViewKey(NamedTuple):
    """Identifies one augmented view of the sample at ``position`` in a dataset's ``epoch_indices``."""

    stream: int
    position: int
    epoch: int


def derive_seed(*entropy: int) -> int:
    """Return a 32-bit seed that is a hash of the non-negative integers in ``entropy``."""
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


@lru_cache(maxsize=8)
def _get_permutation(count: int, *entropy: int) -> np.ndarray:
    return np.random.default_rng(derive_seed(*entropy)).permutation(count)


def _collate_samples(samples: Sequence[Sample]) -> Sample:
    return {key: torch.stack([sample[key] for sample in samples]) for key in samples[0]}


class Batches:
    """Samples and augments the labeled and unlabeled batch of each step.

    Args:
        labeled, unlabeled: the datasets. Each is reshuffled for each of its epochs.
        augmentation: applied on the training device, with independent random parameters for each sample.
        batch_size: the number of labeled samples in a step, for each process.
        seed: determines the sample order and the augmentation.
        unlabeled_batch_size: the number of unlabeled samples. The default is ``batch_size``.
        cached_views: if nonzero and the network implements ``SupportsFrozenFeatures``, each sample has only this
            many augmented views, and each view passes through the frozen layers once.
        cache_gb: the disk space for cached views. Views that do not fit are recomputed on each use.

    Attributes:
        device: the device of the batches. The training loop sets it.
        encode: computes the frozen features of an image batch. The training loop sets it to enable cached views.
    """

    def __init__(
        self,
        *,
        labeled: SliceDataset,
        unlabeled: SliceDataset,
        augmentation: Compose,
        batch_size: int,
        seed: int,
        unlabeled_batch_size: int | None = None,
        cached_views: int = 0,
        cache_gb: float = 8,
    ) -> None:
        self.labeled = labeled
        self.unlabeled = unlabeled
        self.augmentation = augmentation
        self.batch_size = batch_size
        self.unlabeled_batch_size = unlabeled_batch_size or batch_size
        self.seed = seed
        self.cached_views = cached_views
        self.device = torch.device("cpu")
        self.encode: Callable[[Tensor], Tensor] | None = None
        self._free_cache_bytes = cache_gb * 1e9

    @property
    def steps_per_epoch(self) -> int:
        """The number of steps in which all processes together see every labeled sample."""
        return math.ceil(len(self.labeled.epoch_indices) / (self.batch_size * get_world_size()))

    def fill_cache(self, deadline: float) -> None:
        """Encode labeled views in advance, so that a timed run does not spend its peak learning rate on encoding.

        Args:
            deadline: the ``time.monotonic()`` value at which to stop.
        """
        for epoch, position in product(range(self.cached_views), range(len(self.labeled.epoch_indices))):
            if time.monotonic() > deadline or self._free_cache_bytes <= 0:
                return
            self._get_encoded_view(self.labeled, ViewKey(LABELED_STREAM, position, epoch), None)

    def get_labeled_batch(self, step: int) -> Sample:
        """Return this process's labeled batch for ``step``.

        Returns:
            float32 ``image`` ``(B, C, H, W)``, uint8 ``label`` ``(B, 1, H, W)`` and, with cached views, float32
            ``frozen`` features ``(B, F, h, w)``.
        """
        return self._get_batch(self.labeled, LABELED_STREAM, step, self.batch_size, None)

    def get_unlabeled_batch(self, step: int, strong_augmentation: Compose | None) -> Sample:
        """Return this process's unlabeled batch for ``step``.

        Args:
            step: the index of the step.
            strong_augmentation: an intensity augmentation, applied after ``augmentation``.

        Returns:
            The tensors of a labeled batch without ``label``; an offline teacher's ``pseudo`` probabilities
            ``(B, K, H, W)``; and, with ``strong_augmentation``, ``strong_image`` and ``strong_frozen``.
        """
        return self._get_batch(self.unlabeled, UNLABELED_STREAM, step, self.unlabeled_batch_size, strong_augmentation)

    def _get_batch(
        self, dataset: SliceDataset, stream: int, step: int, size: int, strong_augmentation: Compose | None
    ) -> Sample:
        start = (step * get_world_size() + get_rank()) * size
        epoch_size, keys = len(dataset.epoch_indices), []
        for index in range(start, start + size):
            epoch, offset = divmod(index, epoch_size)
            keys.append(ViewKey(stream, int(_get_permutation(epoch_size, self.seed, stream, epoch)[offset]), epoch))
        if self.encode is None:
            batch = self._create_views(dataset, keys, strong_augmentation)
        else:
            keys = [key._replace(epoch=key.epoch % self.cached_views) for key in keys]
            views = [self._get_encoded_view(dataset, key, strong_augmentation) for key in keys]
            batch = to_compute_tensors(_collate_samples(views), self.device)
        return {name: tensor.to(memory_format=torch.channels_last) for name, tensor in batch.items()}  # type: ignore[call-overload]

    def _create_views(
        self, dataset: SliceDataset, keys: Sequence[ViewKey], strong_augmentation: Compose | None
    ) -> Sample:
        samples = [dataset.get_sample(dataset.epoch_indices[key.position]) for key in keys]
        batch = self._augment_samples(samples, self.augmentation.set_random_state(derive_seed(self.seed, *keys[0])))
        if strong_augmentation is not None:
            strong_augmentation.set_random_state(derive_seed(self.seed + 1, *keys[0]))
            weak_views = [{"image": image} for image in batch["image"]]
            batch["strong_image"] = self._augment_samples(weak_views, strong_augmentation)["image"]
        return batch

    def _augment_samples(self, samples: Sequence[Sample], augmentation: Compose) -> Sample:
        """Augment the samples as one batch if possible, because the overhead is per call and not per pixel."""
        transforms: Sequence[Any] = augmentation.transforms
        # The batched path bypasses __call__, which a subclass may have overridden.
        is_batchable = type(augmentation) is Compose and all(
            type(transform).__call__ is BatchTransform.__call__ for transform in transforms
        )
        if is_batchable and len({sample["image"].shape for sample in samples}) == 1:
            batch = to_compute_tensors(_collate_samples(samples), self.device)
            for transform in transforms:
                batch = transform.on_batch(batch)
            return batch
        views = (augmentation(to_compute_tensors(sample, self.device)) for sample in samples)
        tensors = [{name: convert_to_tensor(view[name]) for name in samples[0]} for view in views]
        return to_compute_tensors(_collate_samples(tensors), self.device)

    def _get_encoded_view(self, dataset: SliceDataset, key: ViewKey, strong_augmentation: Compose | None) -> Sample:
        """Encode one view at a time, so that its values do not depend on the batch that first requested it."""
        if key in dataset.store:
            return dataset.store.get(key)
        assert self.encode is not None
        batch = self._create_views(dataset, [key], strong_augmentation)
        for prefix in ("", "strong_") if strong_augmentation is not None else ("",):
            batch[f"{prefix}frozen"] = self.encode(batch[f"{prefix}image"])
        view = {name: to_storage_dtype(tensor[0]).cpu() for name, tensor in batch.items()}
        if self._free_cache_bytes > 0:
            self._free_cache_bytes -= sum(tensor.nbytes for tensor in view.values())
            dataset.store.put(key, view)
        return view
