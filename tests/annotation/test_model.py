import shutil
from unittest.mock import patch

import numpy as np
import torch

from medseg_monai.annotation.model import AnnotationModel
from medseg_monai.inference import Segmenter
from medseg_monai.storage import read_json, write_json

from ..helpers.bundles import get_error_message, read_weights
from ..helpers.datasets import make_image, save_image


def write_image(directory, name="a"):
    save_image(directory / f"{name}.png", make_image(name))
    return str(directory / f"{name}.png")


def test_proposal_matches_segmenter_and_captures_click_context(tmp_path, refiner_bundle):
    path = write_image(tmp_path)
    proposal = AnnotationModel(refiner_bundle).get_proposal(path)
    expected = Segmenter.from_bundle(refiner_bundle).predict(path)
    assert expected.mask.any()
    assert np.array_equal(proposal.mask, expected.mask)
    assert proposal.uncertainty == expected.uncertainty
    assert list(proposal.click_contexts) == [0]


def test_click_context_is_computed_on_demand_for_image_of_another_size(tmp_path, refiner_bundle):
    model = AnnotationModel(refiner_bundle)
    model.load_weights()
    case = model.segmenter.preprocess(path := write_image(tmp_path))
    with patch.object(model.segmenter, "preprocess", return_value={**case, "image": case["image"][..., :27]}):
        proposal = model.get_proposal(path)
    assert not proposal.click_contexts
    assert model.get_click_context(proposal, 0) is model.get_click_context(proposal, 0)


def test_cache_keeps_two_most_recently_used_proposals(tmp_path, trained):
    model = AnnotationModel(trained)
    a, b, c = (write_image(tmp_path, name) for name in "abc")
    first, second, *_ = map(model.get_proposal, (a, b, a, c))
    assert model.get_proposal(a) is first
    assert model.get_proposal(b) is not second


def test_torch_runtime_overrides_bundle_setting(tmp_path, trained):
    bundle = shutil.copytree(trained, tmp_path / "bundle")
    config_path = bundle / "configs" / "inference.json"
    write_json(config_path, read_json(config_path) | {"runtime": "cuda_graph", "device": "cpu"})
    assert AnnotationModel(bundle).get_proposal(write_image(tmp_path)).mask.any()


def test_replaced_weights_are_loaded_strictly(tmp_path, trained):
    bundle = shutil.copytree(trained, tmp_path / "bundle")
    model = AnnotationModel(bundle)
    model.load_weights()
    torch.save(dict(list(read_weights(bundle).items())[:-1]), model.weights_path)
    assert str(model.weights_path) in get_error_message(model.load_weights)
