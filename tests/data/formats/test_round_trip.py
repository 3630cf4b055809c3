"""Property tests: masks align with their image for any size, orientation and mode."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from scipy.spatial.transform import Rotation

from medseg_monai.data.formats import (
    get_output_suffix,
    infer_coding,
    read_image,
    read_mask,
    write_map,
    write_mask,
)

from .files import (
    BINARY,
    write_image,
    write_nifti,
)

FAST_SETTINGS = settings(max_examples=40, derandomize=True, deadline=None, database=None)
generators = st.integers(0, 2**32).map(np.random.default_rng)
orientations = st.tuples(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3)).map(np.transpose)
class_values = st.lists(st.integers(0, 1000), min_size=2, max_size=6, unique=True)
colors = st.lists(st.tuples(*[st.integers(0, 255)] * 3).map(list), min_size=2, max_size=6, unique_by=tuple)
encodings = class_values.map(lambda v: {"kind": "values", "values": v}) | colors.map(
    lambda c: {"kind": "colors", "colors": c}
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@FAST_SETTINGS
@given(
    st.tuples(st.integers(1, 24), st.integers(1, 24)),
    st.integers(1, 8),
    st.sampled_from(["L.png", "LA.png", "P.png", "RGBA.png", "1.png", "RGB.jpg", "CMYK.jpg", "L.jpg"]),
    generators,
)
def test_image_round_trip_preserves_orientation(directory, shape, orientation, name, rng):
    noise = rng.integers(0, 256, (*shape, 3), np.uint8)
    path = write_image(directory / name, noise, mode=name.split(".")[0], orientation=orientation)
    scan = read_image(path, channels=3)
    with Image.open(path) as file:
        stored, displayed = np.asarray(file.convert("RGB")), np.asarray(ImageOps.exif_transpose(file).convert("RGB"))
    assert_array_equal(scan.pixels, displayed.transpose(2, 0, 1))
    assert_array_equal(scan.geometry.to_native(scan.pixels), stored.T)

    write_mask(directory / "mask.png", scan.pixels[0] > 127, scan.geometry, BINARY, class_count=2)
    assert_array_equal(Image.open(directory / "mask.png"), (displayed[..., 0] > 127) * 255)
    assert_array_equal(read_mask(directory / "mask.png", BINARY, image=path), displayed[..., 0] > 127)


@FAST_SETTINGS
@given(
    st.tuples(*[st.integers(2, 7)] * 3),
    orientations,
    orientations,
    st.sampled_from([".nii.gz", ".nrrd", ".mha"]),
    generators,
)
def test_volume_round_trip_preserves_orientation_and_affine(
    directory, shape, image_orientation, mask_orientation, suffix, rng
):
    ras = rng.integers(0, 100, shape, np.int16)
    affine = nibabel.affines.from_matvec(
        Rotation.from_rotvec(rng.uniform(-0.2, 0.2, 3)).as_matrix() * rng.uniform(0.8, 1.4, 3), rng.normal(0, 50, 3)
    )
    image = nibabel.Nifti1Image(ras, affine).as_reoriented(image_orientation)
    nibabel.save(image, directory / "source.nii")
    path = directory / f"image{suffix}"
    sitk.WriteImage(sitk.ReadImage(directory / "source.nii"), path)
    scan = read_image(path)
    assert_array_equal(scan.pixels[0], ras[::-1, ::-1].T)

    label = nibabel.Nifti1Image((ras > 50).astype(np.uint8), affine).as_reoriented(mask_orientation)
    mask = read_mask(write_nifti(directory / "label.nii", np.asarray(label.dataobj), label.affine), BINARY, image=path)
    assert_array_equal(mask, scan.pixels[0] > 50)

    write_mask(directory / "mask.nii.gz", mask, scan.geometry, BINARY, class_count=2)
    write_map(directory / "map.nii.gz", scan.pixels[0] / 100, scan.geometry)
    for name, expected in {"mask": image.get_fdata() > 50, "map": image.get_fdata() / 100}.items():
        written = nibabel.load(directory / f"{name}.nii.gz")
        assert_allclose(written.get_fdata(), expected, atol=1e-6)
        assert_allclose(written.affine, image.affine, atol=1e-3)


@FAST_SETTINGS
@given(encodings, st.sampled_from([(5, 7, 1), (5, 7, 3)]), generators)
def test_read_mask_inverts_write_mask(directory, coding, size, rng):
    geometry = read_image(write_nifti(directory / "grid.nii", np.zeros(size))).geometry
    count = len(coding[coding["kind"]])
    classes = rng.integers(0, rng.integers(1, count + 1), geometry.shape)
    path = directory / f"written{get_output_suffix(geometry)}"
    write_mask(path, classes, geometry, coding, class_count=count)
    assert_array_equal(read_mask(path, coding, geometry=geometry), classes)


@FAST_SETTINGS
@given(encodings, generators)
def test_stored_values_decode_to_class_indices(directory, coding, rng):
    table = np.array(coding[coding["kind"]], np.uint16 if coding["kind"] == "values" else np.uint8)
    classes = rng.integers(0, len(table), (9, 6))
    assert_array_equal(read_mask(write_image(directory / "classes.png", table[classes]), coding), classes)


@FAST_SETTINGS
@given(st.integers(1, 12), st.integers(60, 100), st.sampled_from(["L", "RGB"]), generators)
def test_jpeg_noise_does_not_change_binary_mask(directory, radius, quality, mode, rng):
    y, x = np.mgrid[:48, :64]
    disk = np.hypot(y - rng.integers(48), x - rng.integers(64)) <= radius
    path = write_image(directory / "disc.jpg", disk * np.uint8(255), mode=mode, quality=quality)
    assert infer_coding([path])[0] == BINARY
    assert_array_equal(read_mask(path, BINARY), disk)
