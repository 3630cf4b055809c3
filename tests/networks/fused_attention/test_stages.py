import torch
from torch.nn import functional as F

from medseg_monai.networks.fused_attention.stages import DualStage, upsample_and_crop


def test_dual_stage_merges_dcb_and_transformer_branches():
    stage, x = DualStage(("DCB", "FA+GLP"), 8, 16, downsample=True), torch.randn(2, 8, 6, 10)
    dcb = F.gelu(F.batch_norm(stage.first[1](F.max_pool2d(x, 2)), None, None, training=True))
    merged = F.conv2d(torch.cat([dcb, stage.second(x)], dim=1), stage.merge[0].weight)
    torch.testing.assert_close(stage(x), F.gelu(F.batch_norm(merged, None, None, training=True)))
    assert [block.attention.windows.shift for block in stage.second.blocks] == [0, 3]


def test_upsample_to_odd_size_preserves_alignment():
    ramp = torch.tensor([0.0, 4.0, 8.0]).view(1, 1, 1, 3)
    assert upsample_and_crop(ramp, 2, [1, 5]).flatten().tolist() == [0, 1, 3, 5, 7]
