import logging
import signal
from pathlib import Path

import numpy as np
import pytest
from ignite.engine import Events
from PIL import Image

import medseg_monai
from medseg_monai.errors import InputError
from medseg_monai.model import ModelInfo
from medseg_monai.storage import read_json

from ..helpers.bundles import make_bundle, run_inference
from ..helpers.cli import TINY_OPTIONS, TINY_SETTINGS, run_medseg


class InterruptHandler:
    """Sends this process the signal of Ctrl-C during the second step."""

    def attach(self, engine):
        engine.add_event_handler(Events.ITERATION_STARTED(once=2), lambda: signal.raise_signal(signal.SIGINT))


INTERRUPT = [{"_target_": f"{__name__}.InterruptHandler"}]


def read_run_configs(bundle):
    return [read_json(path) for path in sorted(bundle.glob("runs/*/config.json"))]


def test_train_creates_bundle_and_stores_settings_except_those_of_the_run(dataset_dir):
    bundle = Path("@my #bundle $1")
    options = ["--data", dataset_dir.name, *TINY_OPTIONS, "--warp#degrees", "7", "--method", "cross_level"]
    run_medseg("train", bundle, *options, "--epochs", "1", "--image-size", "64")
    config = read_json(bundle / "configs" / "train.json")
    assert (config["image_size"], config["method"], config["warp"]["degrees"]) == (64, "cross_level", 7)
    assert config["epochs"] is None
    assert read_json(bundle / "configs" / "inference.json")["model"]["untrained"]["image_size"] == 64
    assert "The method is supervised" not in (bundle / "docs" / "README.md").read_text(encoding="utf-8")
    assert ModelInfo.read(bundle).image_size == 64
    assert not (bundle / "eval").exists()  # Four masks leave no test split.

    run_medseg("train", bundle, "--epochs", "1", "--method", "supervised")
    run_medseg("train", bundle, *options, "--epochs", "1")
    runs = [(run["method"], run["image_size"]) for run in read_run_configs(bundle)]
    assert runs == [("cross_level", 64), ("supervised", 64), ("cross_level", 32)]
    assert read_json(bundle / "configs" / "train.json") == config


def test_existing_bundle_is_evaluated_and_reuses_the_last_dataset(tmp_path, kvasir, monkeypatch):
    bundle = make_bundle(tmp_path / "bundle")
    with pytest.raises(InputError, match="--data DIR"):
        run_medseg("train", bundle)
    monkeypatch.chdir(kvasir.parent)
    run_medseg("train", bundle, "--data", kvasir.name, "--epochs", "1")
    monkeypatch.chdir(tmp_path)
    run_medseg("train", bundle, "--epochs", "1", "--flip")
    assert [run["dataset_dir"] for run in read_run_configs(bundle)] == [str(kvasir)] * 2
    metrics = read_json(bundle / "eval" / "metrics.json")
    test_cases = read_json(max(bundle.glob("runs/*/split.json")))["test"]
    assert (metrics["cases"], metrics["trained_on"]) == (len(test_cases), 0)
    assert (metrics["run"], metrics["flip"]) == (ModelInfo.read(bundle).run, True)


def test_train_creates_public_bundle_and_fine_tunes_from_a_zip(tmp_path, kvasir, packed_zip):
    options = ["--dataset", "kvasir_seg", "--data", kvasir, "--finetune-from", packed_zip, "--image-size", "32"]
    run_medseg("train", "bundle", *options, "--epochs", "1", "--ckpt-dir", "1e3", "--output-dir", "$runs")
    assert read_json(tmp_path / "$runs" / "eval" / "metrics.json")["dice"] > 0.5
    assert ModelInfo.read(tmp_path / "1e3").network["encoder"] == "test_efficientnet"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--max-minute", "1"], "--max_minutes"),
        (["--warp#degres", "1"], "expected degrees"),
        (["--method", "weak"], "weak_to_strong"),
        (["--epochs", "0"], "epochs is 0"),
        (["--test-fraction", "2"], "test_fraction is 2"),
        (["--split#unknown", "2"], "unknown"),
        (["--finetune-from", "missing"], "missing"),
        (["--ckpt-dir", "models.zip"], "is a zip"),
    ],
)
def test_invalid_setting_leaves_no_bundle(tmp_path, dataset_dir, options, expected):
    with pytest.raises(InputError, match=expected):
        run_medseg("train", "bundle", "--data", dataset_dir, *TINY_OPTIONS, *options)
    assert list(tmp_path.iterdir()) == [dataset_dir]


@pytest.mark.parametrize("option", [["--model", "dino"], ["--dataset", "busi"], ["--mask-values", "classes"]])
def test_creation_option_must_match_an_existing_bundle(tmp_path, dataset_dir, option):
    bundle = make_bundle(tmp_path / "bundle")
    with pytest.raises(InputError, match=f"{' '.join(option)} selects .* but the existing bundle has"):
        run_medseg("train", bundle, "--data", dataset_dir, *option)


def test_interrupt_skips_evaluation_and_resumes_without_data(tmp_path, kvasir):
    bundle = make_bundle(tmp_path / "bundle")
    run_medseg("train", bundle, "--data", kvasir, "--epochs", "3", "--train#handlers", INTERRUPT, exit_code=130)
    assert not (bundle / "eval").exists()
    run_medseg("train", bundle, "--resume")
    (run_dir,) = bundle.glob("runs/*/")
    assert read_json(bundle / "eval" / "metrics.json")["run"] == run_dir.name


def test_python_train_raises_keyboard_interrupt(tmp_path, kvasir):
    with pytest.raises(KeyboardInterrupt):
        medseg_monai.train(make_bundle(tmp_path / "bundle"), kvasir, epochs=3, **{"train#handlers": INTERRUPT})


def test_python_train_returns_the_segmenter_of_the_inference_workflow(tmp_path, kvasir):
    segmenter = medseg_monai.train("bundle", data=str(kvasir), model="fmbff", epochs=10, **TINY_SETTINGS)
    image_path = min(kvasir.rglob("images/*.jpg"))
    with Image.open(run_inference(tmp_path / "bundle", image_path, tmp_path / "out") / f"{image_path.stem}.png") as png:
        np.testing.assert_array_equal(segmenter.predict(image_path).mask > 0, np.asarray(png) > 0)


@pytest.mark.parametrize("is_configured", [False, True])
def test_python_train_prints_once_and_restores_logging(tmp_path, kvasir, monkeypatch, capsys, is_configured):
    handlers = [logging.NullHandler()] if is_configured else []
    package_logger = logging.getLogger("medseg_monai")
    monkeypatch.setattr(logging.root, "handlers", list(handlers))
    monkeypatch.setattr(package_logger, "level", logging.NOTSET)
    root_level = logging.root.level
    bundle = make_bundle(tmp_path / "bundle")
    for _ in range(2):
        medseg_monai.train(bundle, kvasir, epochs=1)
        assert capsys.readouterr().out.count("report.html") == (0 if is_configured else 1)
    assert (logging.root.handlers, logging.root.level, package_logger.level) == (handlers, root_level, logging.NOTSET)


def test_python_train_raises_input_error_unwrapped(tmp_path):
    with pytest.raises(InputError, match="absent") as caught:
        medseg_monai.train(make_bundle(tmp_path / "bundle"), "absent")
    assert caught.value.__cause__ is None
