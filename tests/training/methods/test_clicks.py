import pytest
import torch

from medseg_monai.data.labels import IGNORE_INDEX
from medseg_monai.networks import DinoSegNet
from medseg_monai.training.methods import base
from medseg_monai.training.methods.clicks import compute_click_loss, simulate_clicks

from ...helpers.bundles import TINY_NETWORKS, make_bundle, read_weights, train_bundle


def test_simulated_click_is_at_center_of_largest_error():
    target, margin = torch.zeros(2, 1, 20, 40), -torch.ones(2, 1, 20, 40)
    target[0, 0, 2:11, 25:34] = margin[1, 0, 2:11, 25:34] = margin[:, 0, 15:17, 2:4] = 1
    clicks = simulate_clicks(margin, target)[:, 0]
    assert clicks[:, 2].tolist() == [1, -1]
    assert (clicks[:, :2] * torch.tensor([20, 40]) - torch.tensor([6.5, 29.5])).abs().max() < 1.01


def test_simulated_click_is_never_on_an_ignored_pixel():
    target, margin = torch.zeros(2, 1, 20, 40), -torch.ones(2, 1, 20, 40)
    margin[:, 0, 2:11, 25:34] = margin[0, 0, 15, 2] = 1
    annotated = torch.zeros_like(target, dtype=torch.bool)
    annotated[:, 0, 15, 2] = True
    clicks = simulate_clicks(margin, target, annotated)[:, 0]
    torch.testing.assert_close(clicks, torch.tensor([[15.5 / 20, 2.5 / 40, -1]] * 2))


def test_click_loss_excludes_ignored_pixels():
    network = DinoSegNet(in_channels=3, out_channels=2, pretrained=False, clicks=True, **TINY_NETWORKS["dino"])
    image, label = torch.rand(2, 3, 32, 32), torch.zeros(2, 1, 32, 32).byte()
    label[..., :16] = 1
    losses = []
    for ignore_index in (None, IGNORE_INDEX):
        torch.manual_seed(0)
        losses.append(compute_click_loss(network, {"image": image, "label": label}, ignore_index).item())
    assert losses[0] == pytest.approx(losses[1])
    assert compute_click_loss(network, {"image": image, "label": label.fill_(IGNORE_INDEX)}, IGNORE_INDEX) == 0


def test_click_loss_updates_only_the_refiner(tmp_path, kvasir):
    weights, settings = {}, {"method": "weak_to_strong", "labeled_fraction": 0.5}
    for clicks in (True, False):
        bundle = make_bundle(tmp_path / str(clicks), model="dino", clicks=clicks, **settings)
        train_bundle(bundle, kvasir, epochs=2, **{"train#trainer#click_share": 1})
        weights[clicks] = read_weights(bundle)
    assert weights[True]["refiner.head.bias"].any()
    assert all(torch.equal(weights[True][name], value) for name, value in weights[False].items())


def test_click_share_sets_fraction_of_steps_with_click_loss(tmp_path, kvasir, monkeypatch):
    calls = []
    monkeypatch.setattr(base, "compute_click_loss", lambda *args: calls.append(args) or torch.zeros(()))
    train_bundle(make_bundle(tmp_path, model="dino"), kvasir, epochs=None, default_steps=80)
    assert 10 < len(calls) < 30  # The recipe's click_share is 0.25.
