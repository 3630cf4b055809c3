"""Muon (Jordan et al., 2024), with its updates scaled to the magnitude of AdamW's (Liu et al., 2025).

timm's Muon cannot replace this one. It always orthogonalizes in bfloat16, which most CPUs only emulate, and one matrix
at a time, so its step is several times slower there. It also cannot load the optimizer state of our checkpoints,
whose state keys and settings differ. PyTorch's Muon is limited to bfloat16 and single matrices too.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ..devices import get_mixed_precision_dtype

# Five Newton-Schulz iterations of this odd polynomial map all but the smallest singular values to about 0.7 to 1.2.
NEWTON_SCHULZ_STEPS = 5
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
ADAMW_UPDATE_RMS = 0.2  # The typical root mean square of an AdamW update.
MIN_MATRIX_SIZE = 12  # Narrower tensors, such as heads, gates and depthwise filters, are optimized with AdamW.


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Approximately replace the singular values of each matrix with 1, keeping its singular vectors.

    Args:
        matrices: ``(B, rows, columns)``.

    Returns:
        A tensor of the same shape and dtype. It is computed in bfloat16 if the device supports that natively.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if get_mixed_precision_dtype(x.device) == torch.bfloat16:
        x = x.bfloat16()
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC), x, beta=LINEAR)
    return x.to(matrices.dtype)


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(len(parameter), parameter.numel() // len(parameter)) >= MIN_MATRIX_SIZE


class Muon(torch.optim.Optimizer):
    """Updates each weight matrix with its orthogonalized Nesterov momentum, and all other parameters with AdamW.

    From random weights, it needs several times fewer steps than AdamW; see docs/results.md.

    Args:
        params: parameters or parameter groups.
        lr: the learning rate, on the scale of AdamW's.
        weight_decay: the decoupled weight decay.
        momentum: the momentum factor of the matrices.
        fused: whether the other parameters use the fused AdamW kernel.
    """

    def __init__(
        self, params: Any, *, lr: float, weight_decay: float = 0.01, momentum: float = 0.95, fused: bool = True
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "fused": fused})

    def step(self, closure: Any = None) -> Any:
        """Update the parameters that have a gradient, and return the result of ``closure``, if one is given."""
        loss = closure() if closure else None
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if matrices := [parameter for parameter in parameters if _is_matrix(parameter)]:
                self._apply_muon(matrices, group)
            self._apply_adamw([parameter for parameter in parameters if not _is_matrix(parameter)], group)
        return loss

    def _get_state(self, key: str, parameters: list[Tensor], *, is_scalar: bool = False) -> list[Tensor]:
        """Return each parameter's state tensor ``key``, which is initialized to zero on first use."""
        for parameter in parameters:
            if key not in self.state[parameter]:
                self.state[parameter][key] = parameter.new_zeros(()) if is_scalar else torch.zeros_like(parameter)
        return [self.state[parameter][key] for parameter in parameters]

    @torch.no_grad()
    def _apply_muon(self, parameters: list[Any], group: dict[str, Any]) -> None:
        gradients, momenta = [parameter.grad for parameter in parameters], self._get_state("momentum", parameters)
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        pairs_by_shape = defaultdict(list)
        for pair in zip(parameters, torch._foreach_lerp(gradients, momenta, group["momentum"]), strict=True):
            pairs_by_shape[pair[0].shape].append(pair)
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        for shape, pairs in pairs_by_shape.items():
            matrices, directions = zip(*pairs, strict=True)
            updates = orthogonalize_matrices(torch.stack(directions).flatten(2))
            step_size = group["lr"] * ADAMW_UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            torch._foreach_add_(matrices, updates.reshape(-1, *shape).unbind(), alpha=-step_size)

    @torch.no_grad()
    def _apply_adamw(self, parameters: list[Any], group: dict[str, Any]) -> None:
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            self._get_state("exp_avg", parameters),
            self._get_state("exp_avg_sq", parameters),
            [],
            self._get_state("steps", parameters, is_scalar=True),
            fused=group["fused"],
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )
