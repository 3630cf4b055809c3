import torch

from medseg_monai.training.methods.cutmix import apply_cutmix


def test_cutmix_uses_same_box_for_features_and_masks():
    torch.manual_seed(0)
    indices = torch.arange(3).view(3, 1, 1, 1)
    batch = {"label": indices.expand(3, 1, 32, 48), "frozen": indices.expand(3, 5, 4, 6).float()}
    mixed = apply_cutmix(batch, probability=1)
    assert [label.unique().tolist() for label in mixed["label"]] == [[0, 2], [0, 1], [1, 2]]
    assert torch.equal(mixed["label"], mixed["frozen"][:, :1].repeat_interleave(8, 2).repeat_interleave(8, 3).long())
