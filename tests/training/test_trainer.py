"""Complete training runs through a bundle's config."""

from itertools import count
from types import SimpleNamespace

import pytest
from ignite.engine import Events

from medseg_monai.model import ModelInfo
from medseg_monai.transforms import load

from ..helpers.bundles import make_bundle, read_weights, train_bundle
from .helpers import POINTWISE_NETWORK, read_checkpoint, read_training_record, record_calls


class TerminateHandler:
    def attach(self, engine):
        engine.add_event_handler(Events.ITERATION_COMPLETED(once=3), lambda: engine.terminate())


def test_time_limit_ends_run_and_completes_schedule(tmp_path, kvasir, monkeypatch):
    clock = SimpleNamespace(monotonic=count().__next__)
    monkeypatch.setattr("medseg_monai.training.loop.time", clock)
    monkeypatch.setattr("medseg_monai.training.handlers.validation.time", clock)
    bundle = make_bundle(tmp_path / "bundle")
    train_bundle(bundle, kvasir, epochs=None, max_minutes=0.2)
    record = read_training_record(bundle)
    assert record["minutes"] == pytest.approx(0.2, abs=0.04)
    # The first validation exceeds 5% of the time limit, so only the final one follows.
    assert sum("foreground_ratio" in point for point in record["curves"]) == 2
    assert record["curves"][-1]["learning_rate"] < 0.2 * record["curves"][0]["learning_rate"]


def test_run_terminated_by_user_handler_is_validated_and_saved(tmp_path, kvasir):
    bundle = make_bundle(tmp_path / "bundle")
    handlers = {"train#handlers": [{"_target_": f"{__name__}.TerminateHandler"}]}
    train_bundle(bundle, kvasir, network_def=POINTWISE_NETWORK, epochs=100, **handlers)
    (point,) = read_training_record(bundle)["curves"]
    assert point["step"] == read_checkpoint(bundle)["progress"]["step"] == 3
    assert "foreground_ratio" in point


@pytest.mark.parametrize("method", ["cross_level", "weak_to_strong"])
@pytest.mark.parametrize("model", ["fmbff", "fused_attention", "dino"])
def test_semi_supervised_run_caches_images_and_reads_no_withheld_mask(tmp_path, kvasir, monkeypatch, model, method):
    image_reads, mask_reads = (record_calls(monkeypatch, load, name) for name in ("read_image", "read_mask"))
    bundle = make_bundle(tmp_path / "bundle", model=model)
    # The more probable of two classes always has a probability of at least 0.5.
    settings = {"methods#weak_to_strong#confidence": 0.49, "train#trainer#click_share": 0}
    train_bundle(bundle, kvasir, method=method, labeled_fraction=0.3, epochs=3, image_size=64, batch_size=2, **settings)
    record = read_training_record(bundle)
    split, curves = record["split"], record["curves"]
    # Labeled cases are read once more, to plan the preprocessing.
    assert len(mask_reads) == 2 * len(split["train"]) == 4
    assert len(image_reads) - 2 == len(set(image_reads)) == 2 + len(split["unlabeled"])
    assert not split["unlabeled"].keys() & split["test"].keys()
    if method == "cross_level":
        assert [("contrastive" in point, "consistency" in point) for point in curves] == [(1, 0), (0, 1), (0, 1)]
    else:
        assert [point.get("confident_share") for point in curves] == [None, 1, 1]  # The first step is the warm-up.
        assert curves[-1]["unsupervised"] > 0
        assert curves[-1]["loss"] == pytest.approx(curves[-1]["supervised"] + curves[-1]["unsupervised"])
    assert read_weights(bundle).keys() == ModelInfo.read(bundle).build_network().state_dict().keys()


@pytest.mark.parametrize(("settings", "expected_count"), [({}, 1), ({"model#planning": {}}, 0)])
def test_training_logs_the_preprocessing_plan_once(tmp_path, kvasir, caplog, settings, expected_count):
    bundle = make_bundle(tmp_path / "bundle")
    with caplog.at_level("INFO", "medseg_monai"):
        train_bundle(bundle, kvasir, network_def=POINTWISE_NETWORK, fixed_axes=[1], logging_file=False, **settings)
    assert caplog.text.count("Augmentation uses no left-right flips") == expected_count
