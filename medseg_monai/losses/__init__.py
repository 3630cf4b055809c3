"""The losses of the fused-attention paper (Eq. 8-11). All are computed in float32, also under autocast."""

from .cross_level import CrossLevelContrastiveLoss, CrossLevelTotalLoss, PatchConsistencyLoss
from .supervised import SupervisedLoss

__all__ = ["CrossLevelContrastiveLoss", "CrossLevelTotalLoss", "PatchConsistencyLoss", "SupervisedLoss"]
