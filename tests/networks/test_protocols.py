import inspect

import pytest
from monai.networks.nets import SegResNet
from torch import nn

from medseg_monai.networks import DinoSegNet, FMBFFNet, FusedAttentionNet
from medseg_monai.networks.protocols import (
    SupportsClicks,
    SupportsCudaGraphs,
    SupportsFeatureMaps,
    SupportsFrozenFeatures,
    SupportsPretrained,
    get_click_refiner,
    get_encoder_name,
)

PROTOCOLS = {SupportsClicks, SupportsCudaGraphs, SupportsFeatureMaps, SupportsFrozenFeatures, SupportsPretrained}


class CustomNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.feature_channels = 3

    def forward_with_features(self, x):
        return x, x

    def load_pretrained(self, path):
        pass


def get_capabilities(network):
    return {protocol for protocol in PROTOCOLS if isinstance(network, protocol)}


@pytest.mark.parametrize(
    ("network_class", "arguments", "expected"),
    [
        (DinoSegNet, {"encoder": "test_vit", "clicks": True}, PROTOCOLS),
        (FMBFFNet, {"encoder": "test_efficientnet"}, {SupportsCudaGraphs, SupportsFeatureMaps, SupportsPretrained}),
        (FusedAttentionNet, {"size": "small"}, {SupportsCudaGraphs, SupportsFeatureMaps}),
        (CustomNetwork, {}, {SupportsFeatureMaps, SupportsPretrained}),
        (nn.Identity, {}, set()),
    ],
)
def test_network_has_expected_capabilities(network_class, arguments, expected):
    network = network_class(**arguments)
    assert get_capabilities(network) == expected
    assert get_encoder_name(network) == arguments.get("encoder")
    for protocol in expected:  # From Python 3.12, isinstance uses this lookup, which does not see submodules.
        for name in [*vars(protocol), *inspect.get_annotations(protocol)]:
            if not name.startswith("_"):
                assert inspect.getattr_static(network, name) is not None


def test_subclass_does_not_inherit_cuda_graph_support():
    class Subclass(FusedAttentionNet):
        pass

    assert get_capabilities(Subclass(size="small")) == {SupportsFeatureMaps}


def test_get_click_refiner_returns_refiner_submodule():
    network = DinoSegNet(encoder="test_vit", clicks=True)
    assert get_click_refiner(network) is network.get_submodule("refiner")


def test_get_click_refiner_returns_none_without_click_support():
    unrelated = nn.ModuleDict({"refiner": nn.Identity()})
    for network in (DinoSegNet(encoder="test_vit"), SegResNet(spatial_dims=2), unrelated):
        assert get_click_refiner(network) is None
