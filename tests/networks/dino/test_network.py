import pytest
import torch

from medseg_monai.networks import DinoSegNet


@pytest.mark.parametrize("unfrozen_blocks", [0, 2])
def test_forward_from_frozen_equals_forward(unfrozen_blocks):
    network, image = DinoSegNet(encoder="test_vit", unfrozen_blocks=unfrozen_blocks).eval(), torch.rand(2, 3, 45, 70)
    frozen_features = network.compute_frozen_features(image)
    assert not frozen_features.requires_grad
    assert torch.equal(network.forward_from_frozen(frozen_features, image), network(image))


@pytest.mark.parametrize(("pixels_per_token", "grid_size"), [(8, (6, 9)), (16, (3, 4)), (64, (2, 2))])
def test_pixels_per_token_sets_grid_size(pixels_per_token, grid_size):
    network = DinoSegNet(encoder="test_vit", pixels_per_token=pixels_per_token)
    assert network.encode(torch.rand(1, 3, 45, 70)).shape[2:] == grid_size
