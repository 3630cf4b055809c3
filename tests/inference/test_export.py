import hashlib
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from monai.inferers import sliding_window_inference
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.nn import functional as F

import medseg_monai
from medseg_monai.bundling.packing import pack_bundle
from medseg_monai.errors import InputError
from medseg_monai.inference import export
from medseg_monai.inference.export import export_model
from medseg_monai.model import ModelInfo, load_network
from medseg_monai.storage import read_json, write_json

from ..helpers.bundles import make_bundle, run_inference
from ..networks.helpers import write_model

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
CONVOLUTION = {"_target_": "torch.nn.Conv2d", "in_channels": 3, "out_channels": 2, "kernel_size": 3, "padding": 1}


class UnexportableNetwork(nn.Conv2d):
    def forward(self, image):
        return torch.from_numpy(gaussian_filter(super().forward(image).numpy(), 1))


class DivergentNetwork(nn.Conv2d):
    def forward(self, image):
        return self._conv_forward(image, self.weight, self.bias) + (1 if torch.jit.is_scripting() else 0)


@pytest.fixture
def model_dir(tmp_path):
    return write_model(tmp_path / "models", CONVOLUTION, image_size=[8, 12])


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def predict_from_specification(network, specification, pixels):
    """Predict a uint8 (H, W, 3) array using only the values in the specification."""
    image = torch.tensor(pixels).permute(2, 0, 1)[None]
    steps = {step["step"]: step for step in specification["preprocessing"]}
    if resize := steps.get("resize"):
        image = image if "rounding" in resize else image.float()
        image = F.interpolate(image, resize["size"], mode=resize["mode"], antialias=resize["antialias"])
    image, scaling, tile = image.float(), steps["scale_intensity"], steps["tile"]
    assert (scaling["intensity"], scaling["is_color"]) == ("robust", True)
    values = image.flatten().sort().values
    tail = min(max(round(scaling["tail_fraction"] * len(values)), 8), len(values) // 100)
    low, median, span = values[tail], values[len(values) // 2], values[-1 - tail] - values[tail]
    roughness = image.clip(low, low + span).diff().abs().mean()
    (max_level,), (max_roughness,), (position,) = map(scaling.get, ("max_level", "max_roughness", "median_position"))
    wide = max(span, median / max(1.2 * max_level, 0.5), roughness / max(1.2 * max_roughness, 0.001))
    image = ((image - (median - wide * position).clip(low + span - wide, low)) / wide).clip(0, 1)
    logits = sliding_window_inference(image, tile["size"], 4, network, tile["overlap"], tile["blending"])
    logits = F.interpolate(logits, pixels.shape[:2], mode=specification["postprocessing"][1]["mode"])
    return logits.argmax(1)[0].numpy()


@pytest.mark.parametrize(
    ("tiled", "steps"),
    [
        (False, ["load", "resize", "scale_intensity", "slice", "tile"]),
        (True, ["load", "scale_intensity", "slice", "tile"]),
    ],
)
def test_specification_reproduces_masks_of_inference(trained, kvasir, tmp_path, tiled, steps):
    bundle = shutil.copytree(trained, tmp_path / "bundle")
    write_json(bundle / "models" / "model.json", read_json(bundle / "models" / "model.json") | {"tiled": tiled})
    pixels = np.array(Image.open(min(kvasir.rglob("images/*.jpg"))).resize((90, 70)))
    (tmp_path / "images").mkdir()
    Image.fromarray(pixels).save(tmp_path / "images" / "case.png")
    run_inference(bundle, tmp_path / "images", tmp_path / "masks", amp=False)
    expected = np.array(Image.open(tmp_path / "masks" / "case.png")) > 0

    specification = read_json(export_model(bundle, tmp_path / "model.ts", format="torchscript"))
    assert [step["step"] for step in specification["preprocessing"]] == steps
    assert 0 < expected.mean() < 1
    actual = predict_from_specification(torch.jit.load(tmp_path / "model.ts"), specification, pixels)
    np.testing.assert_array_equal(actual, expected)


def test_onnx_export_writes_network_and_specification(model_dir, tmp_path):
    output = tmp_path / "exported" / "model.onnx"
    specification = read_json(export_model(model_dir, output, format="onnx"))
    assert sorted(path.name for path in output.parent.iterdir()) == ["model.onnx", "model.onnx.json"]
    onnx.checker.check_model(output.read_bytes())
    session = onnxruntime.InferenceSession(output)
    tensors = [*session.get_inputs(), *session.get_outputs()]
    assert [(tensor.name, tensor.shape) for tensor in tensors] == [
        ("image", ["batch", 3, 8, 12]),
        ("pred", ["batch", 2, 8, 12]),
    ]
    assert [(specification[key]["name"], specification[key]["shape"]) for key in ("input", "output")] == [
        ("image", [None, 3, 8, 12]),
        ("pred", [None, 2, 8, 12]),
    ]
    assert specification["model"] == ModelInfo.read(model_dir).to_json()
    assert specification["export"]["sha256"] == hashlib.sha256(output.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("intensity", "rule"), [("range", "(x - min)"), ("zscore", "0.5 + (x - mean)"), ([-100, 300], "clip((x - low)")]
)
def test_specification_states_intensity_rule(tmp_path, intensity, rule):
    model_dir = write_model(tmp_path / "models", CONVOLUTION, intensity=intensity)
    step = read_json(export_model(model_dir, tmp_path / "model.ts", format="torchscript"))["preprocessing"][2]
    assert step["intensity"] == intensity
    assert step["rule"].startswith(rule)


def test_packed_zip_exports_without_local_paths(trained, tmp_path):
    pack_bundle(trained, tmp_path / "packed.zip")
    specification_path = export_model(tmp_path / "packed.zip", tmp_path / "model.ts", format="torchscript")
    images = torch.rand(5, 3, 32, 32)
    expected = load_network(ModelInfo.read(trained), [trained])(images)
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(images), expected)
    with zipfile.ZipFile(tmp_path / "model.ts") as archive:
        content = b"".join(map(archive.read, archive.namelist())) + specification_path.read_bytes()
    for directory in (tmp_path, trained, Path(medseg_monai.__file__).parent, Path(torch.__file__).parent):
        assert str(directory).encode() not in content


def test_export_replaces_earlier_export(model_dir, tmp_path):
    output = tmp_path / "model.ts"
    export_model(model_dir, output, format="torchscript")
    other_dir = write_model(tmp_path / "other", CONVOLUTION | {"in_channels": 1}, in_channels=1)
    specification_path = export_model(other_dir, output, format="torchscript")
    assert torch.jit.load(output).weight.shape[1] == read_json(specification_path)["input"]["shape"][1] == 1


@pytest.mark.parametrize("name", ["model.pt", "model.json", "model", "notes.txt", "list", "modified.ts"])
def test_export_does_not_overwrite_other_files(model_dir, name):
    export_model(model_dir, model_dir / "modified.ts", format="torchscript")
    for filename in ("notes.txt", "list.json", "modified.ts"):
        (model_dir / filename).write_text("[]")
    before = read_files(model_dir)
    with pytest.raises(InputError, match="exists and is not"):
        export_model(model_dir, model_dir / name, format="torchscript")
    assert read_files(model_dir) == before


def test_failed_specification_write_keeps_earlier_export(model_dir, tmp_path, monkeypatch):
    def raise_disk_full(*args):
        raise OSError("No space left on device")

    export_model(model_dir, tmp_path / "model.ts", format="torchscript")
    other_dir = write_model(tmp_path / "other", CONVOLUTION | {"bias": False})
    before = read_files(tmp_path)
    monkeypatch.setattr(export, "write_json", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        export_model(other_dir, tmp_path / "model.ts", format="torchscript")
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    ("network_class", "format", "message"),
    [
        (UnexportableNetwork, "onnx", "Cannot export UnexportableNetwork with format onnx"),
        (UnexportableNetwork, "torchscript", "Cannot export UnexportableNetwork with format torchscript"),
        (DivergentNetwork, "torchscript", "logits differ from eager"),
    ],
)
def test_failed_export_writes_nothing(tmp_path, network_class, format, message):
    model_dir = write_model(tmp_path / "models", CONVOLUTION | {"_target_": f"{__name__}.{network_class.__name__}"})
    with pytest.raises(InputError, match=message):
        export_model(model_dir, tmp_path / "exported", format=format)
    assert list(tmp_path.iterdir()) == [model_dir]


def test_nan_weights_raise_input_error(model_dir, tmp_path):
    torch.save({"weight": torch.full((2, 3, 3, 3), torch.nan), "bias": torch.zeros(2)}, model_dir / "model.pt")
    with pytest.raises(InputError, match="NaN"):
        export_model(model_dir, tmp_path / "model.ts", format="torchscript")


def test_invalid_arguments_raise_input_error(model_dir, tmp_path):
    with pytest.raises(InputError, match="format is 'tflite'; expected one of onnx, torchscript"):
        export_model(model_dir, tmp_path / "model.tflite", format="tflite")
    with pytest.raises(InputError, match="expected a file path"):
        export_model(model_dir, tmp_path, format="torchscript")
    with pytest.raises(InputError, match=r"model\.pt"):
        export_model(make_bundle(tmp_path / "untrained"), tmp_path / "model.ts", format="torchscript")


def test_missing_package_raises_input_error(model_dir, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match=r"pip install onnxscript$"):
        export_model(model_dir, tmp_path / "model.onnx", format="onnx")
