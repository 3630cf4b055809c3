import pytest
from torch import nn

from medseg_monai.training.handlers.validation import Selection

from ...helpers.bundles import make_bundle, train_bundle
from ..helpers import POINTWISE_NETWORK, read_training_record


@pytest.mark.parametrize(
    "ratios_and_scores",
    [[(1, 0.5), (1, 0.8), (1, 0.7)], [(1, None), (0.7, None), (0.0, None)], [(0.0, 0.9), (1, 0.6)]],
    ids=["best_dice", "latest_without_dice", "not_collapsed"],
)
def test_selection_keeps_best_weights_that_have_not_collapsed(ratios_and_scores):
    selection, network = Selection(), nn.Linear(1, 1)
    for step, (ratio, dice) in enumerate(ratios_and_scores):
        network.weight.data.fill_(step)
        selection.update(network, step, {"foreground_ratio": ratio} | ({} if dice is None else {"val_dice": dice}))
    assert selection.weights["weight"].item() == selection.step == 1


def test_early_stopping_persists_on_resume_and_resets_when_run_is_extended(tmp_path, kvasir):
    bundle = make_bundle(tmp_path / "bundle")
    settings = {"network_def": POINTWISE_NETWORK, "fold": 0, "learning_rate": 1e-12, "patience": 2, "resume": True}
    for epochs, expected_count in ((50, 3), (50, 3), (60, 5)):
        train_bundle(bundle, kvasir, epochs=epochs, **settings)
        assert sum("val_dice" in point for point in read_training_record(bundle)["curves"]) == expected_count


def test_plateau_schedule_receives_validation_scores(tmp_path, kvasir):
    bundle = make_bundle(tmp_path / "bundle")
    settings = {"network_def": POINTWISE_NETWORK, "fold": 0, "learning_rate": 1e-12, "schedules#plateau#patience": 1}
    for epochs in (3, 4):
        train_bundle(bundle, kvasir, epochs=epochs, schedule="plateau", resume=True, **settings)
    factors = [point["learning_rate"] / 1e-12 for point in read_training_record(bundle)["curves"]]
    assert factors == pytest.approx([1, 1, 0.75, 0.75**2])
