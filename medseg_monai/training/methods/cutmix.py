"""CutMix (Yun et al., 2019), applied consistently to the images, masks and cached features of a batch."""

import torch

from ..data.dataset import Sample


def apply_cutmix(batch: Sample, probability: float) -> Sample:
    """Replace a random box of a sample with the same box of the previous sample.

    Args:
        batch: tensors ``(B, C, H, W)``, whose sizes may differ. Boxes are aligned to the coarsest tensor's pixels.
        probability: the probability that a sample is mixed.

    Returns:
        A batch of the same keys, shapes and dtypes. ``batch`` is not modified.
    """
    if not probability:
        return batch
    batch_size, _, *grid = min(batch.values(), key=lambda tensor: tensor.shape[-1]).shape
    sizes = torch.empty(batch_size, 2).uniform_(0.25, 0.7)
    starts = torch.rand(batch_size, 2) * (1 - sizes)
    corners = (torch.stack([starts, starts + sizes], dim=1) * torch.tensor(grid)).round() / torch.tensor(grid)
    mixed_indices = (torch.rand(batch_size) < probability).nonzero().flatten().tolist()
    mixed = {key: tensor.clone() for key, tensor in batch.items()}
    for key, tensor in batch.items():
        boxes = (corners * torch.tensor(tensor.shape[2:])).round().int().tolist()
        for index in mixed_indices:
            (top, left), (bottom, right) = boxes[index]
            mixed[key][index, :, top:bottom, left:right] = tensor[index - 1, :, top:bottom, left:right]
    return mixed
