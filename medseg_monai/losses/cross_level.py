"""The semi-supervised losses of the fused-attention paper (Eq. 8, 9 and 11).

They compare the network's output for a whole image with its outputs for that image's patches, processed separately.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from .supervised import compute_probabilities


def _validate_shapes(first: Tensor, second: Tensor, layout: tuple[str, ...]) -> None:
    if first.shape != second.shape or first.dim() != len(layout):
        raise InputError(
            f"The loss inputs have shapes {tuple(first.shape)} and {tuple(second.shape)}; "
            f"expected two tensors of the same shape, ({', '.join(layout)})."
        )


class CrossLevelContrastiveLoss(nn.Module):
    """Eq. 8: InfoNCE between the regions of a whole image and its patches, averaged over regions and images.

    Vectors are L2-normalized. A region's positive is its own patch, and its negatives are the same image's other
    patches.

    Args:
        temperature: the divisor of the cosine similarities.
        detach_patches: stop the gradient to ``patch_vectors``.
    """

    def __init__(self, temperature: float = 0.07, detach_patches: bool = False) -> None:
        super().__init__()
        if not temperature > 0:
            raise InputError(f"temperature is {temperature}; expected a positive number. The default is 0.07.")
        self.temperature = temperature
        self.detach_patches = detach_patches

    def forward(self, global_vectors: Tensor, patch_vectors: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            global_vectors: ``(B, N, D)``, the embeddings of N regions of each whole image.
            patch_vectors: ``(B, N, D)``, the embeddings of the corresponding patches.

        Returns:
            A float32 scalar.
        """
        _validate_shapes(global_vectors, patch_vectors, ("B", "N", "D"))
        if self.detach_patches:
            patch_vectors = patch_vectors.detach()
        with torch.autocast(global_vectors.device.type, enabled=False):
            regions = F.normalize(global_vectors.float(), dim=-1)
            patches = F.normalize(patch_vectors.float(), dim=-1)
            similarity = regions @ patches.transpose(1, 2) / self.temperature
            return -similarity.log_softmax(dim=2).diagonal(dim1=1, dim2=2).mean()


class PatchConsistencyLoss(nn.Module):
    """Eq. 9: the mean squared error of the probabilities in each patch, summed over ``grid`` x ``grid`` patches.

    Args:
        grid: patches along each side. A side that is not divisible is split as by ``torch.tensor_split``.
        detach_whole: stop the gradient to ``whole_logits``.
    """

    def __init__(self, grid: int = 4, detach_whole: bool = False) -> None:
        super().__init__()
        if not isinstance(grid, int) or grid < 1:
            raise InputError(f"grid is {grid!r}; expected a positive integer. The default is 4.")
        self.grid = grid
        self.detach_whole = detach_whole

    def forward(self, stitched_patch_logits: Tensor, whole_logits: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            stitched_patch_logits: ``(B, K, H, W)``, the logits of each patch at its position in the image.
            whole_logits: ``(B, K, H, W)``, the logits of the whole image.

        Returns:
            A float32 scalar.
        """
        _validate_shapes(stitched_patch_logits, whole_logits, ("B", "K", "H", "W"))
        if min(whole_logits.shape[2:]) < self.grid:
            raise InputError(
                f"whole_logits has spatial size {tuple(whole_logits.shape[2:])}; expected at least {self.grid} pixels "
                f"on each side for grid={self.grid}. Use larger images or a smaller grid."
            )
        if self.detach_whole:
            whole_logits = whole_logits.detach()
        difference = compute_probabilities(stitched_patch_logits) - compute_probabilities(whole_logits)
        rows = difference.square().mean(dim=(0, 1)).tensor_split(self.grid, dim=0)
        return torch.stack([patch.mean() for row in rows for patch in row.tensor_split(self.grid, dim=1)]).sum()


class CrossLevelTotalLoss(nn.Module):
    """Eq. 11: ``supervised + lambda * contrastive + gamma * consistency``, in two stages.

    Args:
        contrastive_share: the initial fraction of training that uses the contrastive loss. The remainder uses the
            consistency loss.
        contrastive_weight: lambda in the first stage; it is 0 in the second.
        consistency_weight: gamma in the second stage; it is 0 in the first.
    """

    def __init__(
        self, contrastive_share: float = 1 / 3, contrastive_weight: float = 1.0, consistency_weight: float = 1.0
    ) -> None:
        super().__init__()
        if not 0 <= contrastive_share <= 1:
            raise InputError(f"contrastive_share is {contrastive_share}; expected 0 to 1. The default is 1/3.")
        if not (contrastive_weight >= 0 and consistency_weight >= 0):
            raise InputError(
                f"contrastive_weight is {contrastive_weight} and consistency_weight is {consistency_weight}; "
                "expected non-negative values. Use 0 to disable a term."
            )
        self.contrastive_share = contrastive_share
        self.contrastive_weight = float(contrastive_weight)
        self.consistency_weight = float(consistency_weight)

    def compute_weights(self, progress: float) -> tuple[float, float]:
        """Return lambda and gamma at ``progress``, the completed fraction of training."""
        if progress < self.contrastive_share or self.contrastive_share == 1:
            return self.contrastive_weight, 0.0
        return 0.0, self.consistency_weight

    def forward(
        self,
        supervised: Tensor,
        contrastive: Tensor | float | None,
        consistency: Tensor | float | None,
        progress: float,
    ) -> Tensor:
        """Compute the weighted sum.

        Args:
            supervised, contrastive, consistency: scalar losses. A term with weight 0 is not read, and may be None.
            progress: the completed fraction of training, from 0 to 1.

        Returns:
            A float32 scalar.
        """
        total = supervised.float()
        terms = {"contrastive": contrastive, "consistency": consistency}
        for (name, term), weight in zip(terms.items(), self.compute_weights(progress), strict=True):
            if weight == 0:
                continue
            if term is None:
                raise InputError(
                    f"{name} is None; expected a loss, because its weight is {weight} at progress {progress}."
                )
            total = total + weight * torch.as_tensor(term, dtype=torch.float32)
        return total
