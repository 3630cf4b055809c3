import torch
from torch import nn

from medseg_monai.training.methods.cross_level import freeze_running_stats, merge_patches, split_into_patches

from ...helpers.bundles import get_error_message, make_bundle, train_bundle


def test_network_without_feature_maps_is_rejected(tmp_path, kvasir):
    network = {"_target_": "BasicUNet", "spatial_dims": 2, "in_channels": 3}
    bundle = make_bundle(tmp_path / "bundle")
    message = get_error_message(train_bundle, bundle, kvasir, network_def=network, method="cross_level")
    assert "BasicUNet does not supply" in message


def test_patches_are_in_row_major_order():
    images = torch.rand(2, 3, 8, 12)
    patches = split_into_patches(images, 4)
    assert torch.equal(patches[16 + 1 * 4 + 2], images[1, :, 2:4, 6:9])
    assert torch.equal(merge_patches(patches, 4), images)


def test_running_stats_are_frozen_only_inside_context():
    norm, images = nn.BatchNorm2d(3), torch.rand(2, 3, 8, 12)
    with freeze_running_stats(norm):
        norm(images)
    assert not norm.running_mean.any()
    norm(images)
    assert norm.running_mean.all()
