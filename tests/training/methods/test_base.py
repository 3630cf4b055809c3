import pytest
import torch
from torch import nn

from medseg_monai.data.labels import IGNORE_INDEX
from medseg_monai.losses import SupervisedLoss
from medseg_monai.training import Supervised

from ..helpers import make_model_stub


def test_setup_passes_ignore_index_to_loss():
    method, network = Supervised(), nn.Conv2d(1, 2, 1)
    method.setup(network, SupervisedLoss(), make_model_stub(IGNORE_INDEX))
    image, label = torch.rand(1, 1, 2, 2), torch.tensor([[[[0, 1], [IGNORE_INDEX, IGNORE_INDEX]]]]).byte()
    expected = SupervisedLoss()(network(image[:, :, :1]), label[:, :, :1])
    assert method({"image": image, "label": label}, None, 0)["loss"].item() == pytest.approx(expected.item())


def test_setup_keeps_loss_ignore_index_if_schema_has_none():
    loss = nn.CrossEntropyLoss(ignore_index=7)
    Supervised().setup(nn.Identity(), loss, make_model_stub())
    assert loss.ignore_index == 7
