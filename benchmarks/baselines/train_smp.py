"""The U-Net of segmentation_models_pytorch on our pretrained encoder, for a fixed time, in a plain PyTorch loop.

Its settings are competitive: images resized once, augmentation like ours, bfloat16, channels-last, a
cosine schedule fitted to the budget, and the best of four validations.
"""

import copy
import json
import math
import time
from itertools import chain, count, repeat

import segmentation_models_pytorch as smp
import torch
from common import create_parser, load_image, load_mask, save_mask
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from medseg_monai.devices import autocast

ENCODER = "tu-tf_efficientnetv2_s.in21k_ft_in1k"
VALIDATION_COUNT = 4


def load_tensor(case: dict) -> torch.Tensor:
    return torch.from_numpy(load_image(case)).permute(2, 0, 1)


class AugmentedDataset(Dataset):
    def __init__(self, cases: list[dict]) -> None:
        self.pairs = [(tv_tensors.Image(load_tensor(case)), tv_tensors.Mask(load_mask(case)[None])) for case in cases]
        warp = v2.RandomAffine(180, (0.1, 0.1), (0.75, 1.3), interpolation=v2.InterpolationMode.BILINEAR)
        self.augment = v2.Compose([v2.RandomHorizontalFlip(), warp, v2.ColorJitter(0.2, 0.2, 0.2)])

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.augment(*self.pairs[index])


def compute_logits(network: torch.nn.Module, images: torch.Tensor, device: torch.device) -> torch.Tensor:
    scaled = (images.to(device, non_blocking=True) / 127.5 - 1).contiguous(memory_format=torch.channels_last)
    with autocast(device, True):
        return network(scaled).float()


@torch.no_grad()
def predict_probability(network: torch.nn.Module, case: dict, device: torch.device) -> torch.Tensor:
    return compute_logits(network.eval(), load_tensor(case)[None], device)[0, 0].sigmoid().cpu()


def compute_mean_dice(network: torch.nn.Module, cases: list[dict], device: torch.device) -> float:
    pairs = [(predict_probability(network, case, device).numpy() > 0.5, load_mask(case) > 0) for case in cases]
    return sum(
        2 * (prediction & target).sum() / (prediction.sum() + target.sum()) for prediction, target in pairs
    ) / len(pairs)


class BaselineTrainer:
    def __init__(self, cases: list[dict], batch_size: int, device: torch.device) -> None:
        self.network = smp.Unet(ENCODER, encoder_weights=True).to(device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.AdamW(self.network.parameters(), fused=True)
        self.dice_loss, self.device = smp.losses.DiceLoss("binary"), device
        loader_options = (
            {"num_workers": 4, "persistent_workers": True, "pin_memory": True} if device.type == "cuda" else {}
        )
        loader = DataLoader(AugmentedDataset(cases), batch_size, shuffle=True, drop_last=True, **loader_options)
        self.batches = chain.from_iterable(repeat(loader))

    def step(self, learning_rate: float) -> None:
        images, masks = next(self.batches)
        logits = compute_logits(self.network.train(), images, self.device)
        masks = masks.to(self.device, non_blocking=True).float()
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.zero_grad()
        (self.dice_loss(logits, masks) + binary_cross_entropy_with_logits(logits, masks)).backward()
        self.optimizer.step()


def main() -> None:
    parser = create_parser()
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument("--steps", type=int, default=math.inf, help="maximum number of steps")
    options = parser.parse_args()
    start, device = time.monotonic(), torch.device(options.device)
    torch.manual_seed(0)
    trainer = BaselineTrainer(options.split["train"], options.batch_size, device)
    network, checkpoints = trainer.network, []
    for step in count():
        progress = min(max((time.monotonic() - start) / (60 * options.minutes), step / options.steps), 1)
        if progress * VALIDATION_COUNT >= len(checkpoints) + 1:
            checkpoints.append(
                (compute_mean_dice(network, options.split["val"], device), copy.deepcopy(network.state_dict()))
            )
        if progress == 1:
            break
        trainer.step(options.learning_rate * min(0.1 + 30 * progress, (1 + math.cos(math.pi * progress)) / 2))
    best_dice, weights = max(checkpoints, key=lambda pair: pair[0])
    print(f"validation Dice {best_dice:.4f}")
    network.load_state_dict(weights)
    for case in options.split["test"]:
        save_mask(predict_probability(network, case, device).numpy(), case, options.output)
    (options.output / "steps.json").write_text(json.dumps(step))


if __name__ == "__main__":
    main()
