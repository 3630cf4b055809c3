import numpy as np
import pytest
from torch.testing import assert_close

from medseg_monai.data import compute_fingerprint

from ..helpers.bundles import get_error_message
from .helpers import fit_model, make_disk, make_well, preprocess, write_case

CT_WINDOW = [-200, 300]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wells")
    blank = np.random.default_rng(0).normal(300, 30, (64, 64)).astype(np.uint16)
    pairs = [*map(make_well, range(8)), (blank, blank < 0)]
    return fit_model([write_case(directory, index, *pair) for index, pair in enumerate(pairs)])


@pytest.mark.parametrize("side", [32, 64, 256])
def test_hot_pixels_do_not_change_the_input(model, side):
    clean = make_well(20, side // 6, (side, side))[0]
    hot = clean.copy()
    hot[2, 2:4] = hot[-1, -1] = 65535
    expected, actual = preprocess(model, clean), preprocess(model, hot)
    assert_close(actual["image"], expected["image"], atol=0.15, rtol=0)
    assert (actual["image"] - expected["image"]).abs().mean() < 0.01
    assert actual["warnings"] == []


@pytest.mark.parametrize("convert", [lambda x: 16 * x, lambda x: x / 65535, lambda x: (x // 4).astype(np.uint8)])
def test_scaling_is_invariant_to_exposure_and_bit_depth(model, convert):
    image = make_well(20)[0]
    case = preprocess(model, convert(image))
    assert_close(case["image"], preprocess(model, image)["image"], atol=0.02, rtol=0)
    assert case["warnings"] == []


@pytest.mark.parametrize(("offset", "noise", "shading"), [(300, 30, 0), (0, 30, 0), (300, 1, 80), (300, 0, 0)])
def test_blank_image_is_not_stretched_and_is_flagged(model, offset, noise, shading):
    blank = np.random.default_rng(1).normal(offset, noise, (64, 64)) + shading * np.linspace(0, 1, 64)
    case = preprocess(model, blank)
    assert case["image"].max() < 0.45
    assert "contrast" in case["warnings"][0]


def test_inverted_image_is_flagged(model):
    assert "distribution" in preprocess(model, 1000 - make_well(20)[0])["warnings"][0]


def test_gray_input_to_color_model_is_flagged(tmp_path):
    pairs = [make_well(seed) for seed in range(4)]
    images = [(image[..., None] * [0.25, 0.15, 0.1]).astype(np.uint8) for image, _ in pairs]
    model = fit_model([write_case(tmp_path, n, images[n], pairs[n][1]) for n in range(4)], in_channels=3)
    case = preprocess(model, images[0])
    assert case["warnings"] == []
    assert case["image"][0].max() > 2 * case["image"][2].max()  # Hues are preserved.
    assert any("gray" in warning for warning in preprocess(model, images[0][..., 0])["warnings"])


@pytest.mark.parametrize("gains", [(1, 50), (1, 7, 50)])
def test_fluorescence_channels_are_scaled_separately(tmp_path, gains):
    pairs = [(np.stack([gain * image for gain in gains]), mask) for image, mask in map(make_well, range(4))]
    model = fit_model([write_case(tmp_path, index, *pair) for index, pair in enumerate(pairs)], in_channels=len(gains))
    dim, *_, bright = preprocess(model, np.moveaxis(pairs[0][0], 0, -1))["image"]
    assert_close(dim, bright, atol=1e-3, rtol=0)


def test_tiny_objects_stay_brighter_than_the_noise(tmp_path):
    pairs = [make_well(seed, 3, (256, 256)) for seed in range(4)]
    model = fit_model([write_case(tmp_path, index, *pair) for index, pair in enumerate(pairs)], tiled=True)
    image, mask = make_well(20, 3, (256, 256))
    scaled = preprocess(model, image)["image"][0].numpy()
    assert scaled[mask].min() > 0.7 > 0.5 > scaled[~mask].max()


def test_sole_small_cell_is_not_taken_for_hot_pixels(model):
    image, mask = make_well(20, 6, (512, 512))
    image[mask] = 4000
    assert preprocess(model, image)["image"].max() == 1


@pytest.mark.parametrize(("air", "expected"), [(0, "zscore"), (10, "robust")])
def test_zscore_is_chosen_only_for_a_zero_background(tmp_path, air, expected):
    for index in range(3):
        mask = np.repeat(make_disk(32, 32, 10 + index)[..., None], 4, 2)
        write_case(tmp_path, index, np.where(mask, 500, air).astype(np.int16), mask, (1, 1, 1))
    assert compute_fingerprint(tmp_path).intensity == expected


def make_ct(offset=0):
    body, lesion = (np.repeat(make_disk(32, 32, radius)[..., None], 4, 2) for radius in (25, 6))
    return (np.where(body, 40 + 60 * lesion, -1000) + offset).astype(np.int16), lesion


def make_padded_ct_without_offset():
    volume = make_ct(1024)[0].repeat(2, 0).repeat(2, 1)
    volume[:9] = volume[:, :9] = -2000
    return volume


@pytest.mark.parametrize("volume", [make_ct(1024)[0], make_padded_ct_without_offset(), make_ct(1000)[0] // 5])
def test_ct_model_rejects_mr_and_ct_without_offset(tmp_path, volume):
    model = fit_model([write_case(tmp_path, n, *make_ct(), (1, 1, 1)) for n in range(3)], intensity=CT_WINDOW)
    assert preprocess(model, make_ct()[0], (1, 1, 1))["image"].max() == pytest.approx(0.6)
    assert "Hounsfield" in get_error_message(preprocess, model, volume, (64 / len(volume), 64 / len(volume), 1))


@pytest.mark.parametrize(("ct_indices", "expected"), [([0], "robust"), ([1, 2, 3], CT_WINDOW)])
def test_majority_of_files_decides_whether_a_dataset_is_ct(tmp_path, ct_indices, expected):
    for index in range(4):
        write_case(tmp_path, index, *make_ct(index if index in ct_indices else 1010 + index), (1, 1, 1))
    assert compute_fingerprint(tmp_path).intensity == expected
