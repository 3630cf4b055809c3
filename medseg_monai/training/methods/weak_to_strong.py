"""Weak-to-strong consistency, after FixMatch (Sohn et al., 2020) and UniMatch (Yang et al., 2023)."""

import copy
from pathlib import Path

import numpy as np
import torch
from monai.transforms import Compose
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ...data.formats import Geometry
from ...inference import SegmentationInferer
from ...model import ModelInfo, load_network
from ...networks.resize import get_spatial_size, resize
from ..data.dataset import Sample, SliceDataset
from .base import Method, compute_logits
from .cutmix import apply_cutmix


class WeakToStrong(Method):
    """Trains on strongly augmented unlabeled images, with pseudo-labels predicted from their weakly augmented views.

    The saved network is the EMA teacher, an exponential moving average of the trained network's weights.

    Args:
        strong_augmentation: an intensity augmentation of ``image``. It must not move pixels.
        confidence: the minimum probability of an EMA teacher's pseudo-label. Other pixels are ignored.
        weight: the weight of the unsupervised loss.
        warmup: the initial fraction of the run that uses labeled images only, because an untrained teacher's
            pseudo-labels are harmful.
        teacher_decay: the decay of the moving average.
        cutmix, labeled_cutmix: the probability that CutMix is applied to an unlabeled or a labeled sample.
        first_teacher: a trained bundle, the offline teacher. It predicts every unlabeled image once, and its masks
            replace the EMA teacher's. They are treated as ground truth at any confidence, and there is no warm-up.
    """

    uses_unlabeled = True

    def __init__(
        self,
        *,
        strong_augmentation: Compose,
        confidence: float = 0.9,
        weight: float = 1,
        warmup: float = 0.15,
        teacher_decay: float = 0.98,
        cutmix: float = 0.5,
        labeled_cutmix: float = 0,
        first_teacher: str | Path | None = None,
    ) -> None:
        super().__init__()
        self.strong_augmentation = strong_augmentation
        self.confidence = confidence
        self.weight = weight
        self.warmup = 0 if first_teacher else warmup
        self.teacher_decay = teacher_decay
        self.cutmix = cutmix
        self.labeled_cutmix = labeled_cutmix
        self.offline_teacher = first_teacher

    def setup(self, network: nn.Module, loss: nn.Module, model: ModelInfo) -> None:
        """Bind the method to ``network``. See ``Method.setup``.

        Raises:
            InputError: if the offline teacher was trained for a different task.
        """
        super().setup(network, loss, model)
        self._model = model
        if self.offline_teacher:
            model.validate_same_task(ModelInfo.read(self.offline_teacher), "The teacher", ("tiled",))

    def prepare(self, unlabeled: SliceDataset, device: torch.device, amp: bool) -> None:
        """Create the EMA teacher, and cache the offline teacher's predictions. See ``Method.prepare``."""
        self.teacher = copy.deepcopy(self.network).requires_grad_(False)
        student_state, teacher_state = (module.state_dict(keep_vars=True) for module in (self.network, self.teacher))
        frozen_keys = {key for key, parameter in self.network.named_parameters() if not parameter.requires_grad}
        pairs = [(teacher_state[key], tensor) for key, tensor in student_state.items() if key not in frozen_keys]
        # Each holds two lists, the teacher's tensors and the student's. Integer buffers cannot be averaged.
        self._averaged_tensors, self._copied_tensors = (
            [[pair[side] for pair in pairs if pair[0].is_floating_point() == is_float] for side in (0, 1)]
            for is_float in (True, False)
        )
        if self.offline_teacher:
            _cache_pseudo_labels(self.offline_teacher, self._model, unlabeled, device, amp)

    def needs_unlabeled_batch(self, progress: float) -> bool:
        """Return whether the warm-up has ended."""
        return progress >= self.warmup

    @torch.no_grad()
    def _compute_pseudo_labels(self, unlabeled: Sample) -> tuple[Tensor, Tensor]:
        """Return the class indices and the mask of confident pixels, both ``(B, 1, H, W)``."""
        if "pseudo" in unlabeled:
            foreground = unlabeled["pseudo"][:, 1:]
            # Augmentation can pad every channel with zeros, and such pixels are background.
            probabilities = torch.cat([1 - foreground.sum(1, keepdim=True), foreground], dim=1)
        else:
            probabilities = compute_logits(self.teacher.eval(), unlabeled).contiguous().softmax(1)
        max_probability, pseudo_labels = probabilities.max(1, keepdim=True)
        return pseudo_labels, max_probability >= self.confidence

    def compute_losses(self, labeled: Sample, unlabeled: Sample | None, progress: float) -> dict[str, Tensor]:
        """Return ``loss`` and, with an unlabeled batch, its terms and statistics. See ``Method.compute_losses``."""
        labeled = apply_cutmix(labeled, self.labeled_cutmix)
        if unlabeled is None:
            return {"loss": self.supervised_loss(compute_logits(self.network, labeled), labeled["label"])}
        pseudo_labels, is_confident = self._compute_pseudo_labels(unlabeled)
        inputs: Sample = {key: unlabeled[f"strong_{key}"] for key in ("image", "frozen") if key in unlabeled}
        strong = apply_cutmix({**inputs, "label": pseudo_labels, "is_confident": is_confident}, self.cutmix)
        logits = compute_logits(self.network, {key: torch.cat([labeled[key], strong[key]]) for key in inputs})
        labeled_count = len(labeled["image"])
        supervised = self.supervised_loss(logits[:labeled_count], labeled["label"])
        if "pseudo" in unlabeled:
            unsupervised = self.supervised_loss(logits[labeled_count:], strong["label"])
        else:
            pixel_losses = cross_entropy(logits[labeled_count:].contiguous(), strong["label"][:, 0], reduction="none")
            unsupervised = (pixel_losses * strong["is_confident"][:, 0]).mean()
        return {
            "loss": supervised + self.weight * unsupervised,
            "supervised": supervised,
            "unsupervised": unsupervised,
            "confident_share": is_confident.float().mean(),
            "pseudo_foreground_share": (is_confident & (pseudo_labels > 0)).float().mean(),
        }

    @torch.no_grad()
    def on_step_completed(self, step: int) -> None:
        """Update the EMA teacher."""
        # The decay starts low, because the average would otherwise stay close to the random initialization.
        update_average = get_ema_multi_avg_fn(min(self.teacher_decay, step / (step + 10)))
        update_average(*self._averaged_tensors, step)
        if self._copied_tensors[0]:
            torch._foreach_copy_(self._copied_tensors[0], self._copied_tensors[1])

    @property
    def inference_network(self) -> nn.Module:
        """The EMA teacher."""
        return self.teacher


def _compute_input_size(model: ModelInfo, geometry: Geometry | None) -> tuple[int, ...]:
    """Return the ``(H, W)`` to which ``model`` resamples a whole image."""
    if geometry is None:
        return model.resize_to or (1, 1)  # Two tiled models then have the same scale.
    return model.plan.compute_input_size(geometry) if model.plan else model.resize_to or geometry.shape[-2:]


def _cache_pseudo_labels(
    bundle: str | Path, student: ModelInfo, dataset: SliceDataset, device: torch.device, amp: bool
) -> None:
    """Add the class probabilities that ``bundle`` predicts to every sample, as ``pseudo`` ``(K, H, W)``.

    A sample has the resolution of ``student`` and may be one block of an image. It is rescaled to the resolution at
    which the teacher would predict that image.
    """
    teacher = ModelInfo.read(bundle)
    network = load_network(teacher, [bundle]).to(device)
    inferer = SegmentationInferer(tile_size=teacher.size, padding=teacher.padding, amp=amp)

    def predict_probabilities(sample: Sample, geometry: Geometry | None) -> Sample:
        image = sample["image"][None].to(device).float()
        size = get_spatial_size(image)
        scales = np.divide(_compute_input_size(teacher, geometry), _compute_input_size(student, geometry))
        logits = inferer(resize(image, (scales * size).round().clip(1).astype(int).tolist()), network)
        return {"pseudo": resize(logits, size)[0].softmax(0)}

    dataset.update_samples(predict_probabilities)
