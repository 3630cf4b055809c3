import numpy as np
import pytest
import torch

from medseg_monai.annotation.clicks import Click, apply_clicks, infer_clicked_class, paint_disks
from medseg_monai.annotation.model import AnnotationModel, Proposal
from medseg_monai.data.formats import Geometry

from ..helpers.datasets import make_image, make_mask, save_image


def test_negative_click_removes_object_without_running_encoder(refiner_bundle, tmp_path):
    kept, removed = np.zeros((2, 48, 64), bool)
    kept[6:24, 6:24] = removed[26:44, 40:58] = True
    save_image(tmp_path / "two.png", make_image("two", kept | removed))
    model = AnnotationModel(refiner_bundle)
    proposal = model.get_proposal(str(tmp_path / "two.png"))
    assert proposal.mask[removed].mean() > 0.7
    model.segmenter.network.encode = None
    (tmp_path / "upload.png").write_bytes((tmp_path / "two.png").read_bytes())
    mask = apply_clicks(model, model.get_proposal(str(tmp_path / "upload.png")), [Click(0, 35, 49, False)], 1)
    assert mask[removed].mean() < 0.3
    assert mask[kept].mean() > 0.7


@pytest.mark.parametrize("bundle_fixture", ["refiner_bundle", "trained"])
def test_every_click_holds_at_its_pixel(bundle_fixture, request, tmp_path):
    save_image(tmp_path / "a.png", make_image("a"))
    model = AnnotationModel(request.getfixturevalue(bundle_fixture))
    proposal = model.get_proposal(str(tmp_path / "a.png"))
    original_mask = proposal.mask.copy()
    object_pixels = np.random.default_rng(0).permutation(np.argwhere(make_mask("a")))[:30].tolist()
    pixels = [(0, 0), (0, 1), (47, 63), *object_pixels]
    clicks = [Click(0, row, column, index % 2 == 0) for index, (row, column) in enumerate(pixels)]
    mask = apply_clicks(model, proposal, clicks, 1)
    assert [mask[click.row, click.column] for click in clicks] == [click.is_positive for click in clicks]
    assert np.array_equal(proposal.mask, original_mask)


def test_negative_click_reveals_second_class_on_its_slice_only(trained):
    model = AnnotationModel(trained)
    model.load_weights()
    logits = torch.tensor([0.0, 1, 2]).view(3, 1, 1, 1).expand(3, 2, 8, 8)
    proposal = Proposal(Geometry((2, 40, 50)), torch.ones(1, 2, 8, 8), logits, np.full((2, 40, 50), 2, np.uint8), 0)
    clicks = [Click(1, 39, 49, False)]
    assert infer_clicked_class(proposal, clicks) == 2
    assert apply_clicks(model, proposal, clicks, 2)[:, 39, 49].tolist() == [2, 1]


def test_disk_extends_to_mask_boundary():
    mask = np.zeros((21, 40), bool)
    mask[:, :10] = True
    paint_disks(mask, [Click(0, 10, 13, True)], min_radius=1, max_radius=8)
    assert mask[10].tolist() == [True] * 18 + [False] * 22
    assert np.flatnonzero(mask[:, 13]).tolist() == list(range(6, 15))
