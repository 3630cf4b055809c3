"""Invalid input to a bundle's workflows is rejected by name, before training or prediction starts."""

import re
import shutil
import subprocess
import sys

import monai.bundle
import pytest
import timm
from PIL import Image

from medseg_monai.bundling import monai_internals
from medseg_monai.bundling.run import run_bundle
from medseg_monai.data import find_cases, find_inputs
from medseg_monai.storage import read_json, write_json

from ..helpers.bundles import evaluate_bundle, get_error_message, make_bundle, run_inference, train_bundle
from ..helpers.datasets import KVASIR_TEST


@pytest.fixture
def bundle(tmp_path):
    return make_bundle(tmp_path / "bundle")


@pytest.fixture
def images(tmp_path, kvasir):
    return shutil.copytree(next(kvasir.rglob("images")), tmp_path / "images")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"epoch": 3}, "Did you mean --epochs"),
        ({"epochs": 0}, "epochs is 0"),
        ({"epochs": "many"}, "epochs is 'many'"),
        ({"batch_size": "null"}, "batch_size is None"),
        ({"max_minutes": -1}, "max_minutes is -1"),
        ({"resume": "perhaps"}, "true or false"),
        ({"method": "fixmatch"}, "supervised, cross_level, weak_to_strong"),
        ({"device": "gpu"}, "'gpu'"),
        ({"dataset_dir": None}, "dataset_dir"),
        ({"dataset_dir": "nowhere"}, "nowhere"),
        ({"pretrained": "nowhere.safetensors"}, "nowhere.safetensors"),
        ({"image_size": "null"}, "image_size is None"),
        ({"teacher": "nowhere"}, "weak_to_strong"),
        ({"network_def#out_channels": 1}, "out_channels"),
    ],
)
def test_invalid_training_setting_is_rejected(bundle, kvasir, settings, expected):
    message = get_error_message(train_bundle, bundle, kvasir, **settings)
    assert expected in message
    assert not (bundle / "models" / "model.pt").exists()


def test_empty_dataset_dir_is_rejected(bundle, tmp_path):
    (tmp_path / "empty").mkdir()
    message = get_error_message(train_bundle, bundle, tmp_path / "empty")
    assert str(tmp_path / "empty") in message
    assert re.search(r"\bno (images?|cases|labeled)", message, re.IGNORECASE), message


def test_only_training_with_pretrained_true_downloads_weights(tmp_path, kvasir, images, monkeypatch):
    create_model = timm.create_model

    def create_model_offline(name, pretrained=False, **arguments):
        if pretrained:
            raise ConnectionError("no network")
        return create_model(name, **arguments)

    monkeypatch.setattr(timm, "create_model", create_model_offline)
    bundle = make_bundle(tmp_path / "bundle", pretrained=True)
    message = get_error_message(train_bundle, bundle, kvasir)
    assert "--pretrained PATH" in message
    assert "--pretrained false" in message
    train_bundle(bundle, kvasir, pretrained="false")
    assert evaluate_bundle(bundle, kvasir)["cases"] == len(KVASIR_TEST)
    assert len(list(run_inference(bundle, images, tmp_path / "out").glob("*.png"))) == 8


def test_path_with_config_syntax_characters_is_literal(tmp_path, bundle, kvasir):
    data = shutil.copytree(kvasir, tmp_path / "batch #1 @é 50%")
    train_bundle(bundle, str(data))
    assert evaluate_bundle(bundle, data)["cases"] == len(KVASIR_TEST)


def test_untrained_bundle_is_rejected(bundle, kvasir, images, tmp_path):
    assert str(bundle / "models" / "model.pt") in get_error_message(run_inference, bundle, images, tmp_path / "out")
    assert str(bundle / "models" / "model.pt") in get_error_message(evaluate_bundle, bundle, kvasir)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda info: info["network"].update(vitm=False), "FMBFFNet"),
        (lambda info: info.update(format_version=99), "version 99"),
    ],
)
def test_incompatible_model_json_is_rejected(tmp_path, trained, images, change, message):
    bundle = shutil.copytree(trained, tmp_path / "copy")
    info = read_json(bundle / "models" / "model.json")
    change(info)
    write_json(bundle / "models" / "model.json", info)
    assert message in get_error_message(run_inference, bundle, images, tmp_path / "out")


def test_predictions_never_overwrite_inputs_or_ground_truth(tmp_path, trained, images):
    first_image = sorted(images.glob("*.jpg"))[0]
    assert "output_dir" in get_error_message(run_inference, trained, images, images)
    target_path = tmp_path / "ground_truth" / f"{first_image.stem}.png"
    target_path.parent.mkdir()
    Image.new("L", (4, 4)).save(target_path)
    assert str(target_path) in get_error_message(run_inference, trained, images, target_path.parent)
    assert Image.open(target_path).size == (4, 4)
    assert "output_dir" in get_error_message(run_inference, trained, tmp_path, tmp_path)
    edited_mask = run_inference(trained, images, tmp_path / "out") / target_path.name
    shutil.copy(target_path, edited_mask)
    assert str(edited_mask) in get_error_message(run_inference, trained, images, tmp_path / "out")


def test_only_edited_predictions_count_as_labels(tmp_path, trained, images):
    edited = next(run_inference(trained, images, tmp_path / "masks").glob("*.png"))
    Image.open(edited).save(edited, compress_level=9)
    assert [case["label"] for case in find_cases(tmp_path) if "label" in case] == [str(edited)]
    assert len(find_inputs(tmp_path)) == len(find_inputs(images))


def test_predictions_in_input_subdirectory_are_not_inputs(trained, images):
    image_count = len(list(images.glob("*.jpg")))
    for _ in range(2):
        run_bundle(trained, "inference", dataset_dir=images, output_dir=images / "out", probabilities=True)
    assert len(list((images / "out").rglob("*.png"))) == 2 * image_count


def test_monai_cli_prints_input_error_without_traceback(bundle):
    command = [sys.executable, "-m", "monai.bundle", "run", "training", "--config_file", "configs/train.json"]
    result = subprocess.run([*command, "--epoch", "3"], cwd=bundle, capture_output=True, encoding="utf-8")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == "Error: This bundle has no setting 'epoch'. Did you mean --epochs?"
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("run_id", "filename", "overrides", "expected"),
    [
        ("evaluation", "train.json", {}, "run_id is 'evaluation'"),
        ("evaluation", "evaluate.json", {}, "['configs/train.json', 'configs/evaluate.json']"),
        ("training", "train.json", {"network_def#widht": 3}, "'widht'"),
        ("training", "train.json", {"epochs": "@undefined_id"}, "@undefined_id"),
        ("training", "train.json", {"network_def#_target_": "UnknownNet"}, "UnknownNet"),
    ],
)
def test_monai_cli_reports_config_error(bundle, kvasir, monkeypatch, capsys, run_id, filename, overrides, expected):
    monkeypatch.setattr(monai_internals, "is_monai_cli", lambda: True)
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    with pytest.raises(Exception) as caught:
        monai.bundle.run(run_id, config_file=str(bundle / "configs" / filename), dataset_dir=str(kvasir), **overrides)
    capsys.readouterr()
    sys.excepthook(caught.type, caught.value, caught.tb)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ")
    assert expected in line

    sys.excepthook(ZeroDivisionError, ZeroDivisionError("unexpected"), caught.tb)
    assert "Traceback" in capsys.readouterr().err
