import nibabel
import numpy as np
import pytest
import torch
from monai.transforms import Compose
from torch import nn

from medseg_monai.inference import SegmentationInferer
from medseg_monai.losses import SupervisedLoss
from medseg_monai.training import WeakToStrong

from ...helpers.bundles import get_error_message, make_bundle, train_bundle
from ...helpers.datasets import make_image, make_mask, save_image
from ..helpers import POINTWISE_NETWORK, make_model_stub, read_training_record, record_calls


def make_method(network):
    method = WeakToStrong(strong_augmentation=Compose(), cutmix=0, confidence=0.9, teacher_decay=0.75)
    method.setup(network, SupervisedLoss(), make_model_stub())
    method.prepare(None, torch.device("cpu"), amp=False)
    return method


def test_unsupervised_loss_counts_only_confident_pixels():
    network = nn.Conv2d(1, 2, 1, bias=False)
    network.weight.data = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1)
    weak, strong = torch.tensor([[5.0, -5, 1, 0], [1, 2, 3, 4]]).view(2, 1, 1, 2, 2)
    losses = make_method(network)({"image": weak, "label": weak > 0}, {"image": weak, "strong_image": strong}, 0.5)
    assert (losses["confident_share"], losses["pseudo_foreground_share"]) == (0.5, 0.25)
    assert losses["unsupervised"].item() == pytest.approx((np.log1p(np.exp(-1)) + np.log1p(np.exp(2))) / 4)


def test_ema_teacher_averages_floats_and_copies_integer_buffers():
    network = nn.BatchNorm2d(1)
    method = make_method(network)
    network.weight.data.fill_(5)
    network.running_mean.fill_(4)
    network.num_batches_tracked.fill_(7)
    method.on_step_completed(1000)
    teacher = method.inference_network
    assert (teacher.weight.item(), teacher.running_mean.item(), teacher.num_batches_tracked.item()) == (2, 1, 7)


def test_offline_teacher_masks_are_ground_truth_at_any_confidence():
    network = nn.Conv2d(1, 2, 1)
    image, foreground = torch.rand(1, 1, 2, 2), torch.tensor([0.6, 0.4, 0.99, 0]).view(1, 1, 2, 2)
    unlabeled = {"image": image, "strong_image": -image, "pseudo": torch.cat([1 - foreground, foreground], dim=1)}
    losses = make_method(network)({"image": image, "label": image > 0.5}, unlabeled, 0.99)
    assert losses["unsupervised"].item() == pytest.approx(SupervisedLoss()(network(-image), foreground > 0.5).item())


def test_trained_bundle_serves_as_offline_teacher(tmp_path, trained, kvasir):
    bundle = make_bundle(tmp_path / "bundle", model="fused_attention")
    settings = {"methods#weak_to_strong#warmup": 0, "methods#weak_to_strong#confidence": 0.8, "image_size": 48}
    confident_fractions = []
    for teacher in (None, trained):
        train_bundle(bundle, kvasir, method="weak_to_strong", teacher=teacher, labeled_fraction=0.3, **settings)
        confident_fractions.append(read_training_record(bundle)["curves"][0]["confident_share"])
    assert confident_fractions[1] > 0.7 > confident_fractions[0]
    message = get_error_message(train_bundle, bundle, kvasir, method="weak_to_strong", teacher=trained, in_channels=1)
    assert "in_channels" in message


def write_elongated_images(directory):
    for index in range(3):
        mask = make_mask(str(index), (32, 128))
        save_image(directory / f"images/{index}.png", make_image(str(index), mask))
        save_image(directory / f"masks/{index}.png", mask)
    save_image(directory / "images/unlabeled.png", make_image("unlabeled", mask))


def write_volumes_with_smaller_unlabeled_field_of_view(directory):
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True)
    for index, shape in enumerate([(64, 64)] * 3 + [(32, 32)]):
        mask = make_mask(str(index), shape)
        arrays = {"images": make_image(str(index), mask)[..., 0], "masks": mask.astype(np.uint8)}
        for name in arrays if index < 3 else ["images"]:
            volume = nibabel.Nifti1Image(np.dstack([arrays[name]] * 2), np.diag([1.0, 1, 5, 1]))
            nibabel.save(volume, directory / name / f"{index}.nii.gz")


@pytest.mark.parametrize(
    ("write_dataset", "teacher_settings", "expected_size"),
    [
        (write_elongated_images, {}, (24, 96)),
        (write_elongated_images, {"model#planning": {}}, (48, 48)),
        (write_volumes_with_smaller_unlabeled_field_of_view, {}, (24, 24)),
    ],
    ids=["elongated", "teacher_without_plan", "spacing"],
)
def test_offline_teacher_predicts_at_its_own_resolution(
    tmp_path, monkeypatch, write_dataset, teacher_settings, expected_size
):
    write_dataset(data := tmp_path / "data")
    teacher, student = (
        make_bundle(tmp_path / name, reader="folder", test_fraction=0) for name in ("teacher", "student")
    )
    train_bundle(teacher, data, network_def=POINTWISE_NETWORK, image_size=48, **teacher_settings)
    calls = record_calls(monkeypatch, SegmentationInferer, "__call__")
    train_bundle(student, data, network_def=POINTWISE_NETWORK, method="weak_to_strong", teacher=teacher)
    assert {images.shape[2:] for inferer, images, _ in calls if inferer.tile_size == (48, 48)} == {expected_size}
