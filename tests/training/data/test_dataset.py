import torch

from medseg_monai.data.labels import IGNORE_INDEX
from medseg_monai.training import SliceDataset

from ..helpers import load_dataset


def test_volume_yields_all_foreground_slices_and_half_as_many_background_slices():
    image, label = torch.ones(1, 300, 2, 2), torch.zeros(1, 300, 2, 2)
    image[:, :5], label[:, 20:60] = 0, 1
    indices = set(SliceDataset([], None).select_slices(image, label))
    assert indices > set(range(20, 60))
    assert len(indices) == 60
    assert min(indices) >= 5


def test_evenly_spaced_slices_include_a_small_lesion():
    image, label = torch.ones(1, 80, 2, 2), torch.zeros(1, 80, 2, 2)
    label[:, 20:22] = 1
    assert SliceDataset([], None, slices_per_volume=4).select_slices(image, label).tolist() == [10, 20, 21, 30, 50, 70]


def test_ignored_pixels_are_not_foreground_and_unannotated_slices_are_skipped(store):
    label = torch.full((1, 4, 2, 2), IGNORE_INDEX).byte()
    label[0, 1, 0, 0], label[0, 3, 0, 0] = 0, 1
    image = torch.arange(1.0, 5).view(1, 4, 1, 1).expand(1, 4, 2, 2)
    dataset = load_dataset(store, [{"image": image, "label": label}], IGNORE_INDEX)
    assert [dataset.get_sample(index)["image"].max() for index in dataset.epoch_indices] == [2, 4]
    assert dataset.foreground_indices == [1]
