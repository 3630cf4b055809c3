"""Dice and cross-entropy against a ground-truth mask."""

import torch
from monai.losses import DiceLoss
from monai.utils import convert_to_tensor
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError


def compute_probabilities(logits: Tensor) -> Tensor:
    """Convert ``(B, K, H, W)`` logits to float32 probabilities: a sigmoid if K is 1, otherwise a softmax."""
    logits = logits.float()
    return logits.sigmoid() if logits.shape[1] == 1 else logits.softmax(dim=1)


class SupervisedLoss(nn.Module):
    """Eq. 10 of the fused-attention paper: ``(Dice + cross-entropy) / 2``.

    Args:
        include_background: whether class 0 counts in the Dice term. It always counts in the cross-entropy.
        batch: pool each class's pixels over the batch before computing Dice. Use it when many masks are empty,
            because the Dice of one empty mask has almost no gradient.
        ignore_index: pixels with this target value count in neither term and receive no gradient. If all pixels
            are ignored, the loss is 0.
    """

    def __init__(
        self, *, include_background: bool = False, batch: bool = False, ignore_index: int | None = None
    ) -> None:
        super().__init__()
        self.include_background = include_background
        self.ignore_index = ignore_index
        self.dice = DiceLoss(batch=batch)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            logits: ``(B, K, H, W)``.
            target: ``(B, 1, H, W)`` class indices of any dtype; 0 or 1 if K is 1.

        Returns:
            A float32 scalar.

        Raises:
            InputError: if ``target`` has the wrong shape, or a value that is neither a class nor ``ignore_index``.
        """
        # A MetaTensor would copy its metadata through every operation below.
        logits, target = convert_to_tensor(logits).float(), convert_to_tensor(target)
        expected_shape = (logits.shape[0], 1, *logits.shape[2:])
        if target.shape != expected_shape:
            raise InputError(
                f"target has shape {tuple(target.shape)}; expected {expected_shape} for logits of shape "
                f"{tuple(logits.shape)}. Pass one channel of class indices at the size of the logits."
            )
        valid_mask = None
        if self.ignore_index is not None:
            # As a float, so that a negative ignore_index does not wrap around in a uint8 comparison.
            valid_mask = target != float(self.ignore_index)
            target = target.masked_fill(~valid_mask, 0)
        one_hot = _encode_one_hot(target, logits.shape[1])
        reduction = "mean" if valid_mask is None else "none"

        if logits.shape[1] == 1:
            probabilities, one_hot = compute_probabilities(logits), one_hot[:, 1:]
            cross_entropy = F.binary_cross_entropy_with_logits(logits, one_hot, reduction=reduction)
        else:
            first_class = 0 if self.include_background else 1
            # One log-softmax serves both terms. On a CPU it is fastest on a contiguous tensor.
            log_probabilities = logits.contiguous().log_softmax(dim=1)
            probabilities, one_hot = log_probabilities[:, first_class:].exp(), one_hot[:, first_class:]
            cross_entropy = F.nll_loss(log_probabilities, target[:, 0].long(), reduction=reduction)
        if valid_mask is not None:
            probabilities, one_hot = probabilities * valid_mask, one_hot * valid_mask
            cross_entropy = (cross_entropy.view_as(valid_mask) * valid_mask).sum() / valid_mask.sum().clamp_min(1)
        return (self.dice(probabilities, one_hot) + cross_entropy) / 2


def _encode_one_hot(target: Tensor, logit_channels: int) -> Tensor:
    """Convert ``(B, 1, H, W)`` class indices to float32 ``(B, max(logit_channels, 2), H, W)``."""
    class_count = max(logit_channels, 2)
    one_hot = torch.stack([target[:, 0] == index for index in range(class_count)], dim=1).float()
    # On a GPU this check would synchronize at every step, and nll_loss rejects an out-of-range class itself.
    if (target.is_cpu or logit_channels == 1) and one_hot.count_nonzero() != target.numel():
        invalid_value = target[one_hot.sum(dim=1, keepdim=True) == 0][0].item()
        raise InputError(
            f"target contains the value {invalid_value:g}; expected class indices 0 to {class_count - 1}. "
            "Map the mask values to class indices, increase out_channels, or set ignore_index."
        )
    return one_hot
