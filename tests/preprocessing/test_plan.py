import numpy as np
import pytest
from torch.testing import assert_close

from medseg_monai.data import compute_fingerprint
from medseg_monai.data.formats import Geometry
from medseg_monai.errors import InputError

from ..helpers.bundles import get_error_message
from .helpers import fit_model, make_well, preprocess, write_case


def make_volume(seed, depth=4):
    return (np.repeat(array[..., None], depth, 2) for array in make_well(seed))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("volumes")
    return fit_model([write_case(directory, seed, *make_volume(seed), (0.5, 0.5, 0.5)) for seed in range(3)])


def test_wider_field_of_view_keeps_the_scale(model):
    volume, _ = make_volume(9)
    expected = preprocess(model, volume, (0.5, 0.5, 0.5))["image"]
    wide = preprocess(model, np.pad(volume, ((32, 32), (32, 32), (0, 0)), "reflect"), (0.5, 0.5, 0.5))
    assert_close(wide["image"][..., 32:96, 32:96], expected, atol=0.03, rtol=0)
    assert wide["warnings"] == []


def test_slice_plane_is_that_of_training_whatever_the_spacing(model):
    volume, _ = make_volume(9)
    expected = preprocess(model, volume, (0.5, 0.5, 0.5))["image"]
    thick = preprocess(model, volume[::2], (1, 0.5, 0.5))
    assert thick["geometry"].slice_plane == "axial"
    assert thick["image"].shape == expected.shape == (1, 4, 64, 64)
    assert (thick["image"] - expected).abs().mean() < 0.06


def test_single_slice_has_the_orientation_of_a_volume(model):
    volume, _ = make_volume(9)
    expected = preprocess(model, volume, (0.5, 0.5, 0.5))["image"][:, :1]
    assert_close(preprocess(model, volume[..., :1], (0.5, 0.5, 0.5))["image"], expected, atol=0.05, rtol=0)


def test_other_image_size_keeps_the_field_of_view(model):
    volume, _ = make_volume(9)
    assert preprocess(model.replace_fields(image_size=96), volume, (0.5, 0.5, 0.5))["image"].shape == (1, 4, 96, 96)


def test_one_file_without_spacing_does_not_disable_resampling(tmp_path):
    cases = [write_case(tmp_path, seed, *make_well(seed), (2, 2, 1) if seed else None) for seed in range(3)]
    assert fit_model(cases).plan.spacing == [2, 2]


def test_majority_of_training_volumes_decides_the_slice_plane(tmp_path):
    spacings = [(1, 1, 1), (3, 1, 1), (3, 1, 1)]
    cases = [write_case(tmp_path, seed, *make_volume(seed, 64), spacing) for seed, spacing in enumerate(spacings)]
    assert fit_model(cases).plan.slice_plane == "sagittal"
    plan = fit_model(cases, {"slice_plane": "axial", "spacing": None}).plan
    assert (plan.slice_plane, plan.spacing) == ("axial", None)


def test_unexpected_spacing_is_flagged_or_rejected(model):
    volume, _ = make_volume(9)
    assert "field of view" in preprocess(model, volume, (0.05, 0.05, 0.05))["warnings"][0]
    assert "no spacing" in preprocess(model, volume[..., 0])["warnings"][0]
    assert "500 x 500 mm" in get_error_message(preprocess, model, volume, (500, 500, 500))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((90, 120), (64, 64)), ((64, 256), (64, 256)), ((16, 64), (16, 64)), ((128, 640), (64, 320))],
)
def test_elongated_image_keeps_its_aspect_ratio(tmp_path, shape, expected):
    plan = fit_model([write_case(tmp_path, 0, *make_well(0))]).plan
    assert plan.compute_input_size(Geometry(shape)) == expected


def test_elongated_dataset_gets_an_elongated_input(tmp_path):
    for seed in range(3):
        write_case(tmp_path, seed, *make_well(seed, 40, (200, 1600)))
    assert compute_fingerprint(tmp_path).image_size == [96, 736]


def test_models_of_different_scales_cannot_be_combined(tmp_path, model):
    other = fit_model([write_case(tmp_path, 0, *make_volume(0), (1, 1, 1))])
    with pytest.raises(InputError, match="spacing"):
        model.validate_same_task(other, "The teacher")
