"""The fused-attention paper's training (Eq. 8 to 11): predictions on isolated patches must match the whole image's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from ...errors import InputError
from ...losses import CrossLevelContrastiveLoss, CrossLevelTotalLoss, PatchConsistencyLoss
from ...model import ModelInfo
from ...networks.protocols import SupportsFeatureMaps
from ..data.dataset import Sample
from .base import Method


def split_into_patches(images: Tensor, grid: int) -> Tensor:
    """Rearrange ``(B, C, H, W)`` to ``(B * grid * grid, C, H / grid, W / grid)``, in row-major patch order."""
    patches = images.unflatten(2, (grid, -1)).unflatten(4, (grid, -1))
    return patches.permute(0, 2, 4, 1, 3, 5).flatten(0, 2).contiguous(memory_format=torch.channels_last)


def merge_patches(patches: Tensor, grid: int) -> Tensor:
    """Invert ``split_into_patches``."""
    return patches.unflatten(0, (-1, grid, grid)).permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3)


@contextmanager
def freeze_running_stats(network: nn.Module) -> Iterator[None]:
    """Stop the batch normalization layers of ``network`` from updating their running statistics."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d) and layer.track_running_stats]
    for layer in layers:
        layer.track_running_stats = False
    try:
        yield
    finally:
        for layer in layers:
            layer.track_running_stats = True


class CrossLevel(Method):
    """A supervised loss on the labeled images, plus first a contrastive and then a consistency loss on all images.

    Args:
        contrastive, consistency, total: Eq. 8, 9 and 11. ``consistency.grid`` sets the patches of both losses.
        projection_channels: the dimension of the embeddings that Eq. 8 compares.
    """

    uses_unlabeled = True
    uses_frozen_features = False

    def __init__(
        self,
        contrastive: CrossLevelContrastiveLoss | None = None,
        consistency: PatchConsistencyLoss | None = None,
        total: CrossLevelTotalLoss | None = None,
        projection_channels: int = 64,
    ) -> None:
        super().__init__()
        self.contrastive = contrastive or CrossLevelContrastiveLoss()
        self.consistency = consistency or PatchConsistencyLoss()
        self.total = total or CrossLevelTotalLoss()
        self.projection_channels = projection_channels

    def setup(self, network: nn.Module, loss: nn.Module, model: ModelInfo) -> None:
        """Bind the method to ``network``, and build the projection head. See ``Method.setup``.

        Raises:
            InputError: if ``network`` has no feature maps, or ``consistency.grid`` does not divide the image size.
        """
        if not isinstance(network, SupportsFeatureMaps):
            raise InputError(
                f"method cross_level compares feature maps, which {type(network).__name__} does not supply. Use "
                "weak_to_strong, or add forward_with_features(image) -> (logits, features) and feature_channels to "
                "the network."
            )
        if any(side % self.consistency.grid for side in model.size):
            raise InputError(
                f"image_size is {model.size}; method cross_level expects a multiple of {self.consistency.grid}. "
                "Change image_size or methods#cross_level#consistency#grid."
            )
        super().setup(network, loss, model)
        width = self.projection_channels
        self.projection = nn.Sequential(nn.Linear(network.feature_channels, width), nn.GELU(), nn.Linear(width, width))

    def compute_losses(self, labeled: Sample, unlabeled: Sample | None, progress: float) -> dict[str, Tensor]:
        """Return ``loss``, ``supervised``, and ``contrastive`` or ``consistency``. See ``Method.compute_losses``."""
        network: Any = self.network
        grid = self.consistency.grid
        images = labeled["image"] if unlabeled is None else torch.cat([labeled["image"], unlabeled["image"]])
        logits, features = network.forward_with_features(images)
        with freeze_running_stats(network):  # Inference normalizes whole images, whose statistics differ.
            patch_logits, patch_features = network.forward_with_features(split_into_patches(images, grid))
        losses = {"supervised": self.supervised_loss(logits[: len(labeled["image"])].float(), labeled["label"])}
        contrastive_weight, consistency_weight = self.total.compute_weights(progress)
        if contrastive_weight:
            region_vectors = adaptive_avg_pool2d(features, grid).flatten(2).transpose(1, 2)
            patch_vectors = patch_features.mean((2, 3)).unflatten(0, (len(images), -1))
            losses["contrastive"] = self.contrastive(self.projection(region_vectors), self.projection(patch_vectors))
        if consistency_weight:
            losses["consistency"] = self.consistency(merge_patches(patch_logits, grid), logits)
        loss = self.total(losses["supervised"], losses.get("contrastive"), losses.get("consistency"), progress)
        return {"loss": loss, **losses}
