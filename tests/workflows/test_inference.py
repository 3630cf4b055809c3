import shutil

import pytest
import torch
from PIL import Image

from medseg_monai.errors import InputError
from medseg_monai.model import ModelInfo, load_network
from medseg_monai.storage import read_json

from ..helpers.bundles import evaluate_bundle, run_inference
from ..helpers.cli import run_medseg


def read_masks(output_dir):
    return {path.name: Image.open(path).tobytes() for path in output_dir.glob("*.png")}


def test_evaluate_defaults_to_the_training_dataset_and_matches_the_workflow(tmp_path, trained, kvasir, packed_zip):
    expected = evaluate_bundle(trained, kvasir, output_dir=tmp_path / "expected")
    run_medseg("evaluate", shutil.copytree(trained, tmp_path / "bundle"))
    run_medseg("evaluate", packed_zip, "--data", kvasir)
    for output_dir in ("bundle/eval", "shared-eval"):
        metrics = read_json(tmp_path / output_dir / "metrics.json")
        assert (metrics["cases"], metrics["dice"]) == (expected["cases"], pytest.approx(expected["dice"]))
    run_medseg("evaluate", trained, "--part", "train", "--output", "007")
    metrics = read_json(tmp_path / "007" / "metrics.json")
    assert metrics["trained_on"] == metrics["cases"] > 0


def test_evaluate_of_a_zip_requires_data(packed_zip):
    with pytest.raises(InputError, match="--data DIR"):
        run_medseg("evaluate", packed_zip)


def test_predict_matches_the_workflow_for_a_file_a_directory_and_a_zip(tmp_path, trained, kvasir, packed_zip):
    image_path = min(kvasir.rglob("images/*.jpg"))
    images_dir = shutil.copytree(image_path.parent, tmp_path / "$in #1")
    expected = read_masks(run_inference(trained, images_dir, tmp_path / "expected"))
    run_medseg("predict", packed_zip, images_dir.name, "--output", "@out #1")
    assert read_masks(tmp_path / "@out #1") == expected
    run_medseg("predict", trained, image_path, "--output", "none", "--probabilities")
    assert read_masks(tmp_path / "none") == {f"{image_path.stem}.png": expected[f"{image_path.stem}.png"]}
    assert len(list((tmp_path / "none").rglob("*.png"))) == 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["predict", ".", "--output", "out", "--epochs", "1"], "no setting 'epochs'"),
        (["evaluate", "--output", "out", "--flipp"], "--flip"),
        (["export", "--format", "onnx", "--output", "out", "--flip"], "flip does not apply"),
    ],
)
def test_setting_of_another_workflow_is_rejected(tmp_path, trained, arguments, expected):
    with pytest.raises(InputError, match=expected):
        run_medseg(arguments[0], trained, *arguments[1:])
    assert not (tmp_path / "out").exists()


def test_export_of_a_zip_computes_the_trained_logits(tmp_path, trained, packed_zip):
    run_medseg("export", packed_zip, "--format", "torchscript", "--output", "model.ts")
    assert read_json(tmp_path / "model.ts.json")["export"]["format"] == "torchscript"
    images = torch.rand(1, 3, 32, 32)
    expected = load_network(ModelInfo.read(trained), [trained])(images)
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(images), expected, atol=1e-4, rtol=1e-4)
