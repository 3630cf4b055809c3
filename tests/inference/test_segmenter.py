import zipfile

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

from medseg_monai.bundling.packing import pack_bundle
from medseg_monai.data import find_cases
from medseg_monai.errors import InputError
from medseg_monai.inference import Segmenter

from ..helpers.bundles import make_bundle, run_inference, train_bundle
from ..helpers.datasets import FAKES


@pytest.fixture(scope="module")
def segmenter(trained):
    return Segmenter.from_bundle(trained)


@pytest.fixture
def image_path(kvasir):
    return sorted(kvasir.rglob("images/*.jpg"))[0]


@pytest.mark.parametrize(("mode", "suffix"), [("RGB", "jpg"), ("RGB", "png"), ("RGBA", "png"), ("L", "png")])
def test_array_and_path_give_the_mask_of_run_inference(tmp_path, trained, segmenter, image_path, mode, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.open(image_path).resize((331, 207)).convert(mode).save(path)  # Large enough for reduced-size decoding.
    run_inference(trained, path, tmp_path / "out", probabilities=True)
    expected = np.array(Image.open(tmp_path / "out" / "a.png")) // 255
    assert mode == "L" or 0 < expected.mean() < 1
    array = np.array(Image.open(path))
    for image in (path, str(path), array, torch.from_numpy(array)):
        prediction = segmenter.predict(image)
        np.testing.assert_array_equal(prediction.mask, expected, strict=True)
    saved_map = np.array(Image.open(tmp_path / "out" / "probabilities" / "a.png"))
    np.testing.assert_allclose(255 * prediction.probabilities[1], saved_map, atol=0.51)
    np.testing.assert_allclose(prediction.probabilities.sum(0), 1, atol=1e-6)


def test_float_array_gives_the_mask_of_its_uint8_values(segmenter, image_path):
    array = np.array(Image.open(image_path))
    expected = segmenter.predict(array).mask
    assert (segmenter.predict(array.astype(np.float32)).mask != expected).sum() < 0.02 * expected.sum()


def test_volume_array_gives_the_mask_of_run_inference(tmp_path):
    FAKES["brats"](tmp_path / "data")
    bundle = make_bundle(tmp_path / "bundle", dataset="brats")
    train_bundle(bundle, tmp_path / "data", epochs=4)
    paths = find_cases(tmp_path / "data", "brats")[0]["image"]
    volumes = [nibabel.load(path) for path in paths]
    case_dir = (tmp_path / paths[0]).parent
    (mask_path,) = run_inference(bundle, case_dir, tmp_path / "out").rglob("*.nii.gz")
    expected = np.minimum(nibabel.load(mask_path).get_fdata(), 3)  # BraTS stores class 3 as 4.
    assert len(np.unique(expected)) > 1

    segmenter = Segmenter.from_bundle(bundle)
    array = np.stack([volume.get_fdata() for volume in volumes], axis=-1)
    prediction = segmenter.predict(array, affine=volumes[0].affine)
    for mask in (prediction.mask, segmenter.predict(paths).mask, segmenter.predict(case_dir).mask):
        np.testing.assert_array_equal(mask, expected)
    np.testing.assert_array_equal(prediction.probabilities.argmax(0), expected)


@pytest.mark.parametrize(
    ("image", "expected_message"),
    [
        (np.zeros(40, np.uint8), r"\(40,\)"),
        (np.zeros((3, 40, 50), np.uint8), r"\(3, 40, 50\)"),
        (np.zeros((40, 50, 7), np.uint8), "7"),
        (np.zeros((40, 50, 3), complex), "complex"),
        (Image.new("P", (40, 50)), "NumPy array"),
        ("missing.png", r"missing\.png"),
    ],
)
def test_invalid_input_raises_input_error(segmenter, image, expected_message):
    with pytest.raises(InputError, match=expected_message):
        segmenter.predict(image)


def test_directory_of_several_images_is_rejected(segmenter, image_path):
    with pytest.raises(InputError, match="medseg predict"):
        segmenter.predict(image_path.parent)


def test_from_bundle_applies_and_validates_settings(tmp_path, trained, segmenter, image_path):
    flipped = Segmenter.from_bundle(trained, flip=True).predict(image_path)
    assert not np.array_equal(flipped.probabilities, segmenter.predict(image_path).probabilities)
    for settings in ({"flips": True}, {"flip": "false"}, {"runtime": "unknown"}, {"ensemble": "other"}):
        with pytest.raises(InputError, match=next(iter(settings))):
            Segmenter.from_bundle(trained, **settings)
    with pytest.raises(InputError, match="no weights"):
        Segmenter.from_bundle(make_bundle(tmp_path / "untrained"))


def test_from_bundle_reads_a_packed_zip(tmp_path, trained, segmenter, image_path):
    pack_bundle(trained, tmp_path / "shared.zip")
    prediction = Segmenter.from_bundle(tmp_path / "shared.zip").predict(image_path)
    np.testing.assert_array_equal(prediction.mask, segmenter.predict(image_path).mask)
    assert [path.name for path in tmp_path.iterdir()] == ["shared.zip"]


def test_zip_that_is_not_a_bundle_is_rejected(tmp_path):
    (tmp_path / "damaged.zip").write_bytes(b"PK")
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        archive.writestr("a.png", b"")
    for name in ("damaged.zip", "images.zip", "missing.zip"):
        with pytest.raises(InputError, match=name):
            Segmenter.from_bundle(tmp_path / name)
