"""Supervised training."""

from torch import Tensor

from ..data.dataset import Sample
from .base import Method, compute_logits
from .cutmix import apply_cutmix


class Supervised(Method):
    """Trains on the labeled images only.

    Args:
        cutmix: the probability that CutMix is applied to a sample.
    """

    def __init__(self, cutmix: float = 0) -> None:
        super().__init__()
        self.cutmix = cutmix

    def compute_losses(self, labeled: Sample, unlabeled: Sample | None, progress: float) -> dict[str, Tensor]:
        """Return the supervised ``loss``. See ``Method.compute_losses``."""
        batch = apply_cutmix(labeled, self.cutmix)
        return {"loss": self.supervised_loss(compute_logits(self.network, batch), batch["label"])}
