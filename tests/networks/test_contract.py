"""The contract of every network. A new network needs one entry in ``NETWORK_ARGUMENTS``."""

from pathlib import Path

import onnxruntime
import pytest
import timm
import torch
from monai.bundle import ConfigParser

import medseg_monai
from medseg_monai import networks
from medseg_monai.inference.export import export_model
from medseg_monai.losses import SupervisedLoss
from medseg_monai.networks import DeformableConv2d
from medseg_monai.networks.fused_attention.network import SIZES, SizeConfig

from ..helpers.bundles import TINY_NETWORKS, make_bundle
from .helpers import write_model

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")

NETWORK_ARGUMENTS = {
    "FMBFFNet": TINY_NETWORKS["fmbff"],
    "FusedAttentionNet": {"size": "tiny"},
    "DinoSegNet": TINY_NETWORKS["dino"] | {"unfrozen_blocks": 2},
}
RECIPE_NAMES = sorted(path.stem for path in Path(medseg_monai.__file__).parent.glob("bundling/recipes/models/*.yaml"))


@pytest.fixture(params=NETWORK_ARGUMENTS)
def network_config(request, monkeypatch):
    # One transformer stage instead of three, because the ONNX export time grows with the operator count.
    monkeypatch.setitem(SIZES, "tiny", SizeConfig(widths=(16, 32, 48), stem_levels=2, dual_decoder=False))
    return {"_target_": f"medseg_monai.networks.{request.param}", **NETWORK_ARGUMENTS[request.param]}


def build_network(config, **arguments):
    return ConfigParser({"network": config | arguments}).get_parsed_content("network")


def test_contract_covers_every_network():
    assert NETWORK_ARGUMENTS.keys() == set(networks.__all__) - {"DeformableConv2d"}
    assert len(RECIPE_NAMES) >= len(NETWORK_ARGUMENTS)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("input_shape", "class_count"), [((2, 1, 37, 53), 1), ((2, 4, 64, 32), 5), ((2, 3, 5, 9), 2), ((1, 3, 9, 8), 2)]
)
def test_output_shapes_follow_input_size_and_channels(network_config, input_shape, class_count, training):
    batch_size, channels, *size = input_shape
    network = build_network(network_config, in_channels=channels, out_channels=class_count).train(training)
    logits, features = network.forward_with_features(torch.rand(input_shape))
    assert logits.shape == (batch_size, class_count, *size)
    assert features.shape[:2] == (batch_size, network.feature_channels)
    assert logits.isfinite().all()


def test_eval_output_is_independent_of_other_images_in_batch(network_config):
    network, images = build_network(network_config).eval(), torch.rand(3, 3, 24, 40)
    torch.testing.assert_close(network(images)[1:2], network(images[1:2]))


def test_network_overfits_one_batch_with_gradients_for_all_parameters(network_config):
    network = build_network(network_config)
    target = torch.zeros(2, 1, 32, 48)
    target[0, :, 4:20, 6:22] = target[1, :, 14:30, 26:44] = 1
    images = 0.6 * torch.rand(2, 3, 32, 48) + 0.3 * target
    trainable = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    optimizer, names_with_gradient = torch.optim.Adam(trainable.values(), 5e-3), set()
    for _ in range(60):
        optimizer.zero_grad()
        SupervisedLoss()(network(images), target).backward()
        optimizer.step()
        names_with_gradient |= {name for name, parameter in trainable.items() if parameter.grad.any()}
    assert names_with_gradient == trainable.keys()
    prediction = network(images).argmax(1, keepdim=True)
    assert 2 * (prediction * target).sum() / (prediction.sum() + target.sum()) > 0.95


def test_bfloat16_channels_last_output_is_close_to_float32(network_config):
    network, images = build_network(network_config).eval(), torch.rand(2, 3, 72, 64)
    expected = network(images)
    network.to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        actual = network(images.contiguous(memory_format=torch.channels_last))
        training_logits = network.train()(images.contiguous(memory_format=torch.channels_last))
    assert (actual - expected).norm() < 0.05 * expected.norm()
    training_logits.float().square().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("recipe_name", RECIPE_NAMES)
def test_network_def_does_not_download(recipe_name, tmp_path, monkeypatch):
    create_model = timm.create_model

    def create_offline_model(name, pretrained=False, **kwargs):
        assert not pretrained
        return create_model(name, **kwargs)

    monkeypatch.setattr(timm, "create_model", create_offline_model)
    bundle = make_bundle(tmp_path / "bundle", model=recipe_name, pretrained=True)
    parser = ConfigParser(ConfigParser.load_config_file(bundle / "configs" / "train.json"))
    parser["bundle_root"] = str(bundle)
    assert type(parser.get_parsed_content("network_def")).__name__ in NETWORK_ARGUMENTS


@pytest.fixture
def saved_network(network_config, tmp_path):
    """Return a network in eval mode, after saving it as a model in ``tmp_path``."""
    network = build_network(network_config)
    for module in network.modules():
        if isinstance(module, DeformableConv2d):
            torch.nn.init.normal_(module.offsets.bias, std=1.5)
        elif isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0  # With the initial statistics, the logits hardly depend on the input.
    network.requires_grad_(False)(torch.rand(4, 3, 45, 70))
    write_model(tmp_path, network_config, network, image_size=[45, 70])
    return network.eval()


def test_torchscript_export_matches_eager_at_any_size(saved_network, tmp_path):
    export_model(tmp_path, tmp_path / "model.ts", format="torchscript")
    scripted = torch.jit.load(tmp_path / "model.ts")
    for images in (torch.rand(4, 3, 45, 70), torch.rand(1, 3, 27, 41)):
        torch.testing.assert_close(scripted(images), saved_network(images), atol=1e-4, rtol=1e-4)


def test_onnx_export_matches_eager_at_any_batch_size(saved_network, tmp_path):
    export_model(tmp_path, tmp_path / "model.onnx", format="onnx")
    content = (tmp_path / "model.onnx").read_bytes()
    for package in (medseg_monai, torch):
        assert str(Path(package.__file__).parent).encode() not in content
    session = onnxruntime.InferenceSession(content)
    for images in torch.rand(5, 3, 45, 70).split(4):
        logits = torch.from_numpy(session.run(["pred"], {"image": images.numpy()})[0])
        torch.testing.assert_close(logits, saved_network(images), atol=5e-4, rtol=1e-4)
