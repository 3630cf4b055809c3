"""Recognition of training images, from files to ``trained_on``."""

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from medseg_monai.data import compute_digest
from medseg_monai.evaluation.identity import compute_pixel_identity, decode_descriptors, read_patient_keys
from medseg_monai.evaluation.selection import assign_splits

TRAIN_COUNT = 4
CONVERSIONS = {
    "lossless": (".bmp", lambda image: image.convert("RGB")),
    "lossy": (".jpg", lambda image: image),
    "resized": (".png", lambda image: image.resize((64, 64))),
    "mirrored": (".png", lambda image: image.transpose(Image.Transpose.TRANSVERSE)),
}


def make_texture(seed, shape=(96, 120)):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2)
    return (255 * (values - values.min()) / np.ptp(values)).astype(np.uint8)


def make_case(path, **keys):
    case = {"id": f"images/{path.stem}", "image": str(path), **keys}
    return case | {"digest": compute_digest(case)}


def write_cases(directory, seeds=range(6), *, suffix=".png", convert=lambda image: image, prefix=""):
    directory.mkdir()
    paths = [directory / f"{prefix}{index}{suffix}" for index in range(len(seeds))]
    for path, seed in zip(paths, seeds, strict=True):
        convert(Image.fromarray(make_texture(seed))).save(path)
    return list(map(make_case, paths))


def assign(cases, originals, *, has_pixel_identity=True, **options):
    train, test = originals[:TRAIN_COUNT], originals[TRAIN_COUNT:]
    split = {name: {case["id"]: case["digest"] for case in part} for name, part in (("train", train), ("test", test))}
    images = [case | (compute_pixel_identity(case) if has_pixel_identity else {}) for case in train]
    images = [
        image | ({"patient": key} if key else {}) for image, key in zip(images, read_patient_keys(train), strict=True)
    ]
    assigned = assign_splits(cases, split, images, lambda batch: list(map(compute_pixel_identity, batch)), **options)
    return {key: [case[key] for case in assigned] for key in ("part", "trained_on", "is_unverified")}


@pytest.fixture
def originals(tmp_path):
    return write_cases(tmp_path / "originals")


@pytest.mark.parametrize("prefix", ["", "renamed"])
@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_copies_of_training_images_are_recognized(tmp_path, originals, conversion, prefix):
    suffix, convert = CONVERSIONS[conversion]
    result = assign(write_cases(tmp_path / "copies", suffix=suffix, convert=convert, prefix=prefix), originals)
    assert result["trained_on"] == [True] * 4 + [False] * 2
    assert result["part"] == ["train"] * 4 + [None if prefix else "test"] * 2
    assert not any(result["is_unverified"])


def test_other_images_with_the_same_names_are_held_out(tmp_path, originals):
    result = assign(write_cases(tmp_path / "other", range(10, 16)), originals)
    assert not any(result["trained_on"] + result["is_unverified"] + result["part"])


def test_training_image_under_a_test_name_is_recognized(tmp_path, originals):
    result = assign(write_cases(tmp_path / "renumbered", range(5, -1, -1), suffix=".jpg"), originals)
    assert result["trained_on"] == [False] * 2 + [True] * 4


def test_new_image_of_a_training_patient_is_not_held_out(tmp_path, originals):
    originals = [case | {"group": f"patient{index}"} for index, case in enumerate(originals)]
    first, second = write_cases(tmp_path / "follow_up", [10, 11], prefix="new")
    cases = [first | {"group": "patient0"}, second | {"group": "patient5"}]
    assert assign(cases, originals)["trained_on"] == [True, False]
    assert assign(cases, originals, match_names=False)["trained_on"] == [False, False]


def test_follow_up_is_recognized_without_groups(tmp_path):
    originals = write_cases(tmp_path / "baseline", prefix="patient")
    first, second = write_cases(tmp_path / "follow_up", [10, 11])
    cases = [first | {"id": "Patient3_visit2"}, second | {"id": "patient30_visit2"}]
    assert assign(cases, originals)["trained_on"] == [True, False]


def test_record_with_only_byte_digests_matches_names_and_verifies_nothing_else(tmp_path, originals):
    same_names = assign(write_cases(tmp_path / "a", suffix=".bmp"), originals, has_pixel_identity=False)
    assert same_names["trained_on"] == [True] * 4 + [False] * 2
    assert same_names["is_unverified"] == [False] * 4 + [True] * 2
    renamed = assign(write_cases(tmp_path / "b", suffix=".bmp", prefix="x"), originals, has_pixel_identity=False)
    assert all(renamed["is_unverified"])


def test_record_with_only_byte_digests_uses_the_original_files(tmp_path, originals):
    added = write_cases(tmp_path / "added", [0, 10], suffix=".jpg", prefix="new")
    result = assign(originals + added, originals, has_pixel_identity=False)
    assert result["trained_on"][TRAIN_COUNT:] == [False, False, True, False]
    assert not any(result["is_unverified"])


def test_resampled_volume_is_recognized(tmp_path):
    def write_volume(name, values, spacing):
        nibabel.save(nibabel.Nifti1Image(values, np.diag([*spacing, 1])), tmp_path / f"{name}.nii")
        return make_case(tmp_path / f"{name}.nii")

    volumes = [make_texture(seed, (48, 48, 30)) for seed in range(3)]
    originals = [write_volume(str(index), volumes[index], (1, 1, 1)) for index in range(2)]
    resampled = [ndimage.zoom(volume, (1.5, 1.5, 2), order=1, grid_mode=True, mode="nearest") for volume in volumes]
    cases = [write_volume(f"copy{index}", resampled[index], (2 / 3, 2 / 3, 0.5)) for index in (0, 2)]
    assert assign(cases, originals)["trained_on"] == [True, False]


def test_descriptor_keeps_its_stored_definition(tmp_path):
    rows, columns = np.indices((64, 64))
    Image.fromarray((128 + 100 * np.sin(rows * columns / 90)).astype(np.uint8)).save(tmp_path / "chirp.png")
    descriptor = decode_descriptors([compute_pixel_identity({"image": str(tmp_path / "chirp.png")})])[0]
    assert descriptor.diagonal()[::4] == pytest.approx([0.0066, 0.0036, 0.019, -0.0399, -0.0409, 0.0655], abs=0.002)
