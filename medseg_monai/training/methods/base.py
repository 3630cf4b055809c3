"""The interface between the training loop and a training method."""

from pathlib import Path
from typing import Any

import torch
from monai.transforms import Compose
from torch import Tensor, nn

from ...model import ModelInfo
from ...networks.protocols import get_click_refiner
from ..data.dataset import Sample, SliceDataset
from .clicks import compute_click_loss


class Method(nn.Module):
    """The base class of the training methods.

    A method is a module that holds the network and any training-only submodules, so that one state dict and one
    DistributedDataParallel wrapper cover them all. Constructors only store settings, because a config instantiates
    every method and uses one.

    Attributes:
        uses_unlabeled: whether the unlabeled cases are loaded.
        uses_frozen_features: whether the method accepts batches with cached ``frozen`` features.
        strong_augmentation: produces the ``strong_image`` of an unlabeled batch.
        offline_teacher: a trained bundle whose predictions the method trains on.
        click_probability: the probability that a step also trains the network's click refiner.
    """

    network: nn.Module
    uses_unlabeled = False
    uses_frozen_features = True
    strong_augmentation: Compose | None = None
    offline_teacher: str | Path | None = None
    click_probability: float = 1

    def setup(self, network: nn.Module, loss: nn.Module, model: ModelInfo) -> None:
        """Bind the method to a network, before any data is loaded.

        Args:
            network: maps images ``(B, C, H, W)`` to logits ``(B, K, H, W)``.
            loss: the supervised loss. If it has an ``ignore_index`` attribute, it receives that of the label schema.
            model: the description of the model.
        """
        self.network = network
        self.supervised_loss = loss
        self.ignore_index = model.label_schema.ignore_index
        if self.ignore_index is not None and hasattr(loss, "ignore_index"):
            loss.ignore_index = self.ignore_index  # type: ignore[assignment]
        self.trains_click_refiner = get_click_refiner(network) is not None and not model.tiled

    def prepare(self, unlabeled: SliceDataset, device: torch.device, amp: bool) -> None:
        """Finish initialization, after the samples and the starting weights are loaded.

        Args:
            unlabeled: the unlabeled dataset, loaded if ``uses_unlabeled``.
            device: the training device.
            amp: whether mixed precision is enabled.
        """

    def needs_unlabeled_batch(self, progress: float) -> bool:
        """Return whether the step at ``progress``, the completed fraction of the run, uses an unlabeled batch."""
        return self.uses_unlabeled

    def compute_losses(self, labeled: Sample, unlabeled: Sample | None, progress: float) -> dict[str, Tensor]:
        """Compute the losses of one step.

        Args:
            labeled: a batch from ``Batches.get_labeled_batch``.
            unlabeled: a batch from ``Batches.get_unlabeled_batch``, or None.
            progress: the completed fraction of the run, from 0 to 1.

        Returns:
            Scalar tensors: ``loss``, which is minimized, and any others to log.
        """
        raise NotImplementedError

    def forward(self, labeled: Sample, unlabeled: Sample | None, progress: float) -> dict[str, Tensor]:
        """Return ``compute_losses``, with the click refiner's loss added at ``click_probability``."""
        losses = self.compute_losses(labeled, unlabeled, progress)
        if not self.trains_click_refiner or torch.rand(()) >= self.click_probability:
            return losses
        click_loss = compute_click_loss(self.network, labeled, self.ignore_index)
        return losses | {"loss": losses["loss"] + click_loss, "clicks": click_loss}

    def on_step_completed(self, step: int) -> None:
        """Update any state of the method, after the optimizer step with index ``step``."""

    @property
    def inference_network(self) -> nn.Module:
        """The network that is validated and saved."""
        return self.network


def compute_logits(network: Any, batch: Sample) -> Tensor:
    """Return float32 logits ``(B, K, H, W)`` for ``batch``, from its cached ``frozen`` features if it has them."""
    if "frozen" in batch:
        return network.forward_from_frozen(batch["frozen"], batch["image"]).float()
    return network(batch["image"]).float()
