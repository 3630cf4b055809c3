import pytest
import torch
from monai.inferers import SimpleInferer
from torch import nn
from torch.nn.functional import one_hot

from medseg_monai.data.labels import IGNORE_INDEX
from medseg_monai.evaluation import score_case
from medseg_monai.inference import SegmentationInferer
from medseg_monai.training import SliceDataset, Validator

from .helpers import load_dataset, record_calls

REGIONS = {"a": [1], "b": [2], "c": [3]}


class LookupNetwork(nn.Module):
    """Predicts the class index that is one less than each pixel's value."""

    def forward(self, image):
        return one_hot(image[:, 0].long() - 1, 4).movedim(-1, 1).float()


def make_case(prediction, target):
    return {"image": torch.tensor([prediction]).float() + 1, "label": torch.tensor([target]).byte()}


def compute_metrics(dataset, train_dataset=None):
    validator = Validator(dataset=dataset, inferer=SimpleInferer(), regions=REGIONS)
    return validator.compute_metrics(LookupNetwork(), train_dataset, torch.device("cpu"), 1)


@pytest.mark.parametrize(
    ("prediction", "target"),
    [([[1, 0], [0, 0]], [[1, 1], [0, 0]]), ([[[1, 0]], [[0, 0]]], [[[1, 0]], [[1, 0]]])],
    ids=["image", "volume"],
)
def test_four_class_dice_equals_evaluation_dice(store, prediction, target):
    case = make_case(prediction, target)
    score = score_case("case", case["image"][0].byte().numpy() - 1, case["label"][0].numpy(), regions=REGIONS)
    metrics = compute_metrics(load_dataset(store, [case]))
    assert metrics == {"val_dice": score.metrics["dice"], "foreground_ratio": 0.5}
    assert metrics["val_dice"] == pytest.approx(2 / 3)


def test_dice_is_mean_over_cases_that_are_not_correctly_empty(store):
    cases = [make_case([[1, 2]], [[1, 2]]), make_case([[3, 3, 0]], [[0, 0, 3]]), make_case([[0, 0]], [[0, 0]])]
    assert compute_metrics(load_dataset(store, cases)) == pytest.approx({"val_dice": 1 / 2, "foreground_ratio": 4 / 3})


def test_ignored_pixels_and_unannotated_cases_are_not_counted(store):
    cases = [make_case([[1, 0, 2]], [[1, 1, IGNORE_INDEX]]), make_case([[1]], [[IGNORE_INDEX]])]
    metrics = compute_metrics(load_dataset(store, cases, IGNORE_INDEX))
    assert metrics == pytest.approx({"val_dice": 2 / 3, "foreground_ratio": 0.5})


def test_foreground_ratio_uses_training_samples_without_validation_cases(store):
    train_dataset = load_dataset(store, [make_case([[1, 0]], [[1, 1]]), make_case([[1, 1]], [[0, 0]])])
    assert compute_metrics(SliceDataset([], None), train_dataset) == {"foreground_ratio": 0.5}


@pytest.mark.parametrize(("side", "expected_sizes"), [(4, [8, 2]), (8, [2] * 5), (16, [1] * 10)])
def test_samples_are_batched_up_to_the_pixel_count_of_eight_tiles(store, monkeypatch, side, expected_sizes):
    calls, mask = record_calls(monkeypatch, SegmentationInferer, "__call__"), [[1] * side] * side
    dataset = load_dataset(store, [make_case(mask, mask)] * 10)
    validator = Validator(dataset=dataset, inferer=SegmentationInferer(tile_size=(4, 4)), regions=REGIONS)
    assert validator.compute_metrics(LookupNetwork(), None, torch.device("cpu"), 1)["val_dice"] == 1
    assert [len(images) for _, images, _ in calls] == expected_sizes
