"""Validation during training, on the cached samples at the network's input resolution."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from statistics import fmean
from typing import Any

import numpy as np
import torch
from monai.engines import Evaluator
from monai.inferers import Inferer
from torch import nn

from ..devices import all_gather_objects, get_rank, get_world_size
from ..evaluation.overlap import compute_case_dice, compute_confusion_matrix, compute_region_counts
from .data.dataset import Sample, SliceDataset, select_evenly_spaced
from .data.store import to_compute_tensors

# Without validation cases, this many training samples are enough to detect a collapse to the background class.
PROBE_SAMPLE_COUNT = 8
BATCH_SIZE = 8


class Validator(Evaluator):
    """Computes the metrics by which training selects the weights to save.

    Args:
        dataset: the validation cases. It may be empty.
        inferer: maps images ``(B, C, H, W)`` and the network to logits ``(B, K, H, W)``.
        regions: the class indices of each scored region.
        val_handlers: Ignite or MONAI handlers.

    Attributes:
        confusion_matrices: a ``(K, K)`` matrix for each case that this process scored in the last validation.
    """

    def __init__(
        self,
        *,
        dataset: SliceDataset,
        inferer: Inferer,
        regions: Mapping[str, Sequence[int]],
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(torch.device("cpu"), [], val_handlers=val_handlers, decollate=False)
        self.dataset = dataset
        self.inferer = inferer
        self.regions = regions
        self.confusion_matrices: dict[int, np.ndarray] = {}

    def compute_metrics(
        self, network: nn.Module, train_dataset: SliceDataset, device: torch.device, epoch: int
    ) -> dict[str, float]:
        """Validate ``network``. Every process must call this method, and all receive the same result.

        Pixels labeled with the dataset's ``ignore_index`` are not counted, nor is a case that has no other pixels.

        Args:
            network: the network to validate, on ``device``.
            train_dataset: supplies a few foreground samples if there are no validation cases.
            device: where inference runs.
            epoch: the training epoch, for ``val_handlers``.

        Returns:
            ``foreground_ratio``, the predicted over the true foreground pixel count, and, if there are validation
            cases, ``val_dice``, the mean of ``compute_case_dice`` over them.
        """
        self.network, self.state.device, self.confusion_matrices = network, device, {}
        if len(self.dataset):
            self._source = self.dataset
            cases = self.dataset.case_sample_indices.items()
            items = [(case_index, index) for case_index, indices in cases for index in indices]
        else:
            self._source = train_dataset
            probe_indices = select_evenly_spaced(np.array(train_dataset.foreground_indices), PROBE_SAMPLE_COUNT)
            items = list(enumerate(probe_indices.tolist()))[get_rank() :: get_world_size()]
        self.data_loader = [items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE)]
        self.state.epoch_length = len(self.data_loader)
        if items:
            with self.mode(network):
                self.run(epoch)
        shards = all_gather_objects(list(self.confusion_matrices.values()))
        matrices = [matrix for shard in shards for matrix in shard if matrix.any()]
        counts = [compute_region_counts(matrix, indices) for matrix in matrices for indices in self.regions.values()]
        predicted_count, target_count = sum(c.tp + c.fp for c in counts), sum(c.tp + c.fn for c in counts)
        metrics = {"foreground_ratio": predicted_count / target_count if target_count else 1.0}
        if len(self.dataset) and matrices:
            # As in evaluation, a case that is correctly empty earns nothing.
            scored = [matrix for matrix in matrices if matrix.sum() > matrix[0, 0]] or matrices
            metrics["val_dice"] = fmean(compute_case_dice(matrix, self.regions) for matrix in scored)
        return metrics

    def _load_batches(self, items: Sequence[tuple[int, int]]) -> Iterator[list[tuple[int, Sample]]]:
        """Batch consecutive samples of one shape. To bound memory, a batch has at most ``BATCH_SIZE`` tiles' pixels."""
        tile_size = getattr(self.inferer, "tile_size", None)
        samples = ((case_index, self._source.get_sample(index)) for case_index, index in items)
        for shape, group in groupby(samples, lambda item: item[1]["image"].shape[1:]):
            batch_size = max(BATCH_SIZE * math.prod(tile_size or shape) // math.prod(shape), 1)
            while batch := list(islice(group, batch_size)):
                yield batch

    def _iteration(self, engine: Any, batchdata: Any) -> Any:
        """Add the samples in ``batchdata``, a list of (case index, sample index), to their cases' matrices."""
        for group in self._load_batches(batchdata):
            case_indices, samples = zip(*group, strict=True)
            batch = to_compute_tensors({"image": torch.stack([s["image"] for s in samples])}, self.state.device)
            logits = self.inferer(batch["image"], self.network)
            predictions = logits.max(1, keepdim=True).indices.byte().cpu().numpy()
            for case_index, sample, prediction in zip(case_indices, samples, predictions, strict=True):
                matrix = compute_confusion_matrix(
                    sample["label"].byte().numpy(),
                    prediction,
                    class_count=logits.shape[1],
                    ignore_index=self._source.ignore_index,
                )
                self.confusion_matrices[case_index] = self.confusion_matrices.get(case_index, 0) + matrix
