import pytest
import torch

from medseg_monai.transforms import (
    RandColord,
    RandWarpd,
)


@pytest.mark.parametrize("seed", range(5))
def test_warp_keeps_image_and_label_aligned(seed):
    label = torch.zeros(1, 60, 90, dtype=torch.uint8)
    label[:, 15:45, 25:60] = 3
    warp = RandWarpd(["image", "label"], size=(48, 64), flip_axes=[0, 1], degrees=180, zoom=(0.7, 1.3), shift=0.1)
    warped = warp.set_random_state(seed)({"image": label / 3, "label": label})
    assert warped["label"].unique().tolist() == [0, 3]
    assert ((warped["image"] > 0.5) != (warped["label"] > 0)).sum() < 8


def test_crop_and_flip_do_not_blur():
    image = torch.arange(99.0).view(1, 9, 11)
    crop = RandWarpd("image", size=(4, 6))({"image": image})["image"]
    top, left = divmod(round(float(crop[0, 0, 0])), 11)
    torch.testing.assert_close(crop, image[:, top : top + 4, left : left + 6], atol=1e-3, rtol=0)
    flip = RandWarpd("image", size=(9, 11), flip_axes=[1]).set_random_state(0)
    assert {round(float(flip({"image": image})["image"][0, 0, 0]), 2) for _ in range(12)} == {0, 10}


def test_warp_rotates_each_sample_independently_without_distortion():
    label = torch.zeros(32, 1, 64, 96, dtype=torch.uint8)
    label[..., 27:37, 28:68] = 1
    warp = RandWarpd(["image", "label"], size=(64, 96), flip_axes=[0, 1], degrees=180).set_random_state(0)
    warped = warp.on_batch({"image": label.float(), "label": label, "other": "kept"})
    assert warped["other"] == "kept"
    assert len(warped["label"].unique(dim=0)) > 28
    assert ((warped["image"] > 0.5) != (warped["label"] > 0)).float().mean() < 0.002
    for mask in warped["label"]:
        variances = torch.linalg.eigvalsh(mask[0].nonzero().T.float().cov())
        assert (12 * variances).sqrt().tolist() == pytest.approx([10, 40], abs=0.6)


def test_color_jitter_applies_with_prob_and_does_not_mutate_input():
    images = torch.rand(1, 3, 8, 8).repeat(200, 1, 1, 1)
    color = RandColord("image", brightness=0.2, contrast=0.2, saturation=0.2, tint=0.1, blur=0.5, prob=0.3)
    changed = color.set_random_state(0).on_batch({"image": images})["image"]
    count = (changed != images).flatten(1).any(1).sum()
    assert 40 < count < 80
    assert len(changed.unique(dim=0)) == count + 1
    assert len(images.unique(dim=0)) == 1


@pytest.mark.parametrize(("setting", "axes"), [("saturation", (0,)), ("contrast", (0, 1, 2))])
def test_saturation_and_contrast_scale_distance_from_gray(setting, axes):
    image = torch.rand(3, 5, 5, dtype=torch.float64)
    changed = RandColord("image", **{setting: 0.5}).set_random_state(1)({"image": image})["image"]
    factors = (changed - image.mean(axes)) / (image - image.mean(axes))
    assert factors.std() < 1e-6
    assert 0.01 < abs(factors.mean() - 1) <= 0.5


def test_brightness_scales_within_its_range():
    image = torch.rand(3, 5, 5) + 0.1
    gains = RandColord("image", brightness=0.2).set_random_state(1)({"image": image})["image"] / image
    assert gains.std() < 1e-5
    assert 0.8 <= gains.mean() <= 1.2
    assert gains.mean() != pytest.approx(1, abs=1e-3)


def test_augmentation_stays_on_device_without_synchronizing():
    """The meta device stands in for a GPU: it refuses CPU operands, and has no values to read."""
    image, label = torch.empty(4, 3, 16, 20, device="meta"), torch.empty(4, 1, 16, 20, dtype=torch.uint8, device="meta")
    batch = RandWarpd(["image", "label"], size=12, degrees=30).on_batch({"image": image, "label": label})
    batch = RandColord("image", brightness=0.2, saturation=0.2, blur=1).on_batch(batch)
    assert [(x.device.type, *x.shape) for x in batch.values()] == [("meta", 4, 3, 12, 12), ("meta", 4, 1, 12, 12)]
