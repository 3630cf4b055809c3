"""Loading trained weights into a network or an ensemble."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ..errors import InputError
from .files import WEIGHTS_FILENAME, find_model_directory, read_tensors
from .info import ModelInfo


def average_probabilities(logits: Sequence[Tensor]) -> Tensor:
    """Average the softmax of several ``(B, K, H, W)`` tensors, and return the result as float32 logits."""
    return torch.stack([member.float().log_softmax(1) for member in logits]).logsumexp(0)


class Ensemble(nn.Module):
    """The mean of several networks' probabilities, returned as logits."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x: Tensor) -> Tensor:
        return average_probabilities([member(x) for member in self.members])


def load_network(model: ModelInfo, model_dirs: Sequence[str | Path], network: nn.Module | None = None) -> nn.Module:
    """Load trained weights.

    Args:
        model: describes the first of ``model_dirs``.
        model_dirs: bundles, packed zips or model directories. Several form an ensemble.
        network: receives the first weights. By default, ``model`` builds it.

    Returns:
        The network in eval mode, which maps preprocessed ``(B, C, H, W)`` images to ``(B, K, H, W)`` logits.
    """
    members = [_load_weights(network or model.build_network(), model_dirs[0])]
    for model_dir in model_dirs[1:]:
        first, info = ModelInfo.read(model_dirs[0]), ModelInfo.read(model_dir)
        first.validate_same_task(info, f"The model in {model_dir}", ("size", "tiled", "intensity", "mask_coding"))
        members.append(_load_weights(info.build_network(), model_dir))
    return members[0] if len(members) == 1 else Ensemble(members).eval()


def _load_weights(network: nn.Module, model_dir: str | Path) -> nn.Module:
    path = find_model_directory(model_dir) / WEIGHTS_FILENAME
    try:
        network.load_state_dict(read_tensors(path))
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"The weights in {path} do not fit {type(network).__name__}. Restore the model.pt and model.json "
            f"that were trained together, or train again.\n{str(error)[:500]}"
        ) from error
    return network.eval()
