"""MONAI's export commands, as docs/sharing.md gives them, against eager PyTorch."""

import monai.bundle
import onnx
import onnxruntime
import pytest
import torch

from medseg_monai.model import ModelInfo, load_network
from medseg_monai.networks import DeformableConv2d

from ..helpers.bundles import TINY_NETWORKS, make_bundle, read_weights, train_bundle

pytestmark = pytest.mark.filterwarnings("ignore")  # MONAI calls the deprecated TorchScript exporters, which warn.
IMAGE_SIZE = [32, 48]


@pytest.fixture(scope="module", params=TINY_NETWORKS)
def trained_model(request, tmp_path_factory, kvasir):
    """Return a trained bundle, its eager network and three preprocessed images."""
    bundle = make_bundle(tmp_path_factory.mktemp("export") / "bundle", model=request.param, image_size=IMAGE_SIZE)
    train_bundle(bundle, kvasir)
    model = ModelInfo.read(bundle)
    network = load_network(model, [bundle])
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, DeformableConv2d):  # The offsets are still near zero after one epoch.
            torch.nn.init.normal_(layer.offsets.bias, std=1.5)
    torch.save(network.state_dict(), bundle / "models" / "model.pt")
    paths = sorted(kvasir.rglob("images/*.jpg"))[:3]
    config = monai.bundle.ConfigParser(
        monai.bundle.ConfigParser.load_config_file(bundle / "configs" / "inference.json")
    )
    config["bundle_root"] = bundle
    images = torch.stack([config.get_parsed_content("preprocessing")({"image": str(path)})["image"] for path in paths])
    return bundle, network.requires_grad_(False), torch.as_tensor(images)


def test_ckpt_export_matches_eager_at_any_size(trained_model):
    bundle, network, images = trained_model
    monai.bundle.ckpt_export(config_file=str(bundle / "configs" / "inference.json"), bundle_root=str(bundle))
    scripted = torch.jit.load(bundle / "models" / "model.ts")
    assert scripted.state_dict().keys() >= read_weights(bundle).keys()
    for batch in (images, images[:1, :, :27, :41]):
        torch.testing.assert_close(scripted(batch), network(batch), atol=1e-5, rtol=1e-4)


def test_onnx_export_writes_one_file_that_matches_eager_at_any_batch_size(trained_model, tmp_path, monkeypatch):
    bundle, network, images = trained_model
    monkeypatch.chdir(bundle)
    monai.bundle.onnx_export(
        "network_def",
        filepath=str(tmp_path / "model.onnx"),
        ckpt_file="models/model.pt",
        config_file="configs/inference.json",
        meta_file="configs/metadata.json",
        use_trace=True,
        converter_kwargs={
            "dynamo": False,
            "input_names": ["image"],
            "output_names": ["pred"],
            "dynamic_axes": {"image": {0: "batch"}, "pred": {0: "batch"}},
        },
    )
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    content = (tmp_path / "model.onnx").read_bytes()
    onnx.checker.check_model(content)
    assert b"site-packages" not in content
    session = onnxruntime.InferenceSession(content)
    assert session.get_inputs()[0].shape == ["batch", 3, *IMAGE_SIZE]
    for batch in (images, images[:1]):
        logits = torch.from_numpy(session.run(["pred"], {"image": batch.numpy()})[0])
        torch.testing.assert_close(logits, network(batch), atol=1e-5, rtol=1e-4)
