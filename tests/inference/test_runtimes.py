import threading
from typing import ClassVar

import numpy as np
import pytest
import torch
from ignite.engine import Events
from PIL import Image

from medseg_monai.errors import InputError
from medseg_monai.inference import SegmentationInferer, runtimes, with_runtime
from medseg_monai.threads import map_in_threads

from ..helpers.bundles import evaluate_bundle, get_error_message, run_inference


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def predict_probabilities(bundle, images, output, **settings):
    run_inference(bundle, images, output, probabilities=True, **settings)
    return {path.stem: np.array(Image.open(path), int) for path in (output / "probabilities").glob("*.png")}


def test_stateful_network_is_isolated_between_threads(two_threads):
    barrier = threading.Barrier(2, timeout=30)

    class StatefulNetwork(torch.nn.Module):
        def forward(self, x):
            self.kept = x
            barrier.wait()
            return self.kept

    assert list(map(int, map_in_threads(with_runtime(StatefulNetwork(), "torch", "cpu"), torch.arange(4)))) == [
        0,
        1,
        2,
        3,
    ]


def test_mask_is_independent_of_other_inputs(tmp_path, trained, kvasir, two_threads):
    images = sorted(kvasir.rglob("images/*.jpg"))
    together = predict_probabilities(trained, images[0].parent, tmp_path / "all")
    assert len(together) == len(images)
    np.testing.assert_array_equal(
        predict_probabilities(trained, images[3], tmp_path / "one")[images[3].stem], together[images[3].stem]
    )


class RecordingHandler:
    seen: ClassVar = []

    def attach(self, engine):
        engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: self.seen.append(engine.state.output))


def test_handlers_receive_each_postprocessed_case(tmp_path, trained, kvasir, two_threads):
    images = next(kvasir.rglob("images"))
    run_inference(trained, images, tmp_path, handlers=[{"_target_": f"{__name__}.RecordingHandler"}])
    assert sorted(case["id"] for case in RecordingHandler.seen) == sorted(path.stem for path in images.glob("*.jpg"))
    for case in RecordingHandler.seen:
        np.testing.assert_array_equal(255 * case["pred"], Image.open(tmp_path / f"{case['id']}.png"))


def test_onnx_matches_torch_probabilities_and_dice(tmp_path, trained, kvasir, two_threads):
    images = next(kvasir.rglob("images"))
    expected = predict_probabilities(trained, images, tmp_path / "torch", amp=False)
    actual = predict_probabilities(trained, images, tmp_path / "onnx", runtime="onnx")
    assert max(abs(actual[name] - expected[name]).max() for name in expected) <= 1
    onnx, exact = (
        evaluate_bundle(trained, kvasir, output_dir=tmp_path, **s) for s in ({"runtime": "onnx"}, {"amp": False})
    )
    assert onnx["dice"] == pytest.approx(exact["dice"], abs=1e-3)


def test_onnx_accepts_any_batch_size():
    network, volume = torch.nn.Conv2d(2, 3, 3, padding=1), torch.rand(1, 2, 11, 20, 24)
    forward = runtimes.OnnxRuntime(network.eval())
    with torch.inference_mode():
        for inferer in SegmentationInferer(), SegmentationInferer(tile_size=(16, 16), flip=True):
            torch.testing.assert_close(inferer(volume, forward), inferer(volume, network), atol=1e-5, rtol=0)


def test_unavailable_runtime_is_rejected(tmp_path, trained, kvasir, monkeypatch):
    message = get_error_message(
        run_inference, trained, next(kvasir.rglob("images")), tmp_path, runtime="cuda_graph", device="cpu"
    )
    assert "torch, onnx" in message
    monkeypatch.setattr(runtimes, "optional_import", lambda name: (None, False))
    with pytest.raises(InputError, match="pip install"):
        with_runtime(torch.nn.Identity(), "onnx", "cpu")


def test_with_runtime_rejects_unscaled_images():
    forward = with_runtime(torch.nn.Identity(), "torch", "cpu")
    images = torch.rand(1, 3, 8, 8)
    with pytest.raises(InputError, match=r"Segmenter\.predict"):
        forward(255 * images)
    torch.testing.assert_close(forward(images), images)
