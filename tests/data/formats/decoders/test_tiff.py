import nibabel
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    get_output_suffix,
    read_header,
    read_image,
    read_mask,
    write_mask,
)
from medseg_monai.errors import InputError
from medseg_monai.evaluation import score_directories

from ..files import (
    BINARY,
    BLOB_255,
    GRAY,
    RGB,
    VOLUME,
    create_tiff_writer,
    write_appended_pages,
    write_image,
)

PLANES = np.random.default_rng(2).integers(100, 250, (5, 12, 20)).astype(np.uint16)


@pytest.mark.parametrize(
    "write",
    [
        write_appended_pages,
        create_tiff_writer(VOLUME, photometric="minisblack"),
        create_tiff_writer(VOLUME, imagej=True),
    ],
)
@pytest.mark.parametrize("fraction", [0.3, 0.5, 0.7])
def test_truncated_stack_raises_instead_of_dropping_slices(tmp_path, write, fraction):
    path = tmp_path / "stack.tif"
    write(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=r"stack\.tif"):
        read_image(path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(("count", "channel_axis"), [(2, 0), (3, 0), (4, 0), (3, -1), (4, -1)])
def test_default_layout_keeps_every_channel(tmp_path, name, dtype, count, channel_axis):
    expected = PLANES[:count].astype(dtype)
    tifffile.imwrite(tmp_path / name, np.moveaxis(expected, 0, channel_axis))
    assert read_header(tmp_path / name).channels == count
    for channels in (None, count):
        assert_array_equal(read_image(tmp_path / name, channels=channels).pixels, expected, strict=True)


@pytest.mark.parametrize("count", [2, 5])
def test_narrow_last_axis_is_channels(tmp_path, count):
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(PLANES[:count], 0, -1))
    assert_array_equal(read_image(tmp_path / "a.tif").pixels, PLANES[:count])


@pytest.mark.parametrize("alpha", [np.full_like(GRAY, 255), (GRAY > 200) * np.uint8(255)])
def test_opacity_is_dropped(tmp_path, alpha):
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([RGB, alpha]))
    assert read_header(tmp_path / "a.tif").is_color
    assert_array_equal(read_image(tmp_path / "a.tif").pixels, np.moveaxis(RGB, -1, 0))


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("count", [2, 4])
def test_declared_slices_are_never_channels(tmp_path, count, options):
    tifffile.imwrite(tmp_path / "a.tif", PLANES[:count], metadata={"axes": "ZYX"}, **options)
    assert read_image(tmp_path / "a.tif").pixels.shape == (1, count, 12, 20)
    with pytest.raises(InputError, match="has 1 channel"):
        read_image(tmp_path / "a.tif", channels=count)


@pytest.mark.parametrize("count", [2, 4, 5])
def test_expected_channel_count_resolves_undeclared_planes(tmp_path, count):
    options = {"photometric": "rgb", "planarconfig": "separate"} if count == 4 else {}
    tifffile.imwrite(tmp_path / "a.tif", PLANES[:count], **options)
    assert_array_equal(read_image(tmp_path / "a.tif", channels=count).pixels, PLANES[:count])
    assert_array_equal(read_image(tmp_path / "a.tif", channels=1).pixels, PLANES[None, :count])


def test_undeclared_planes_that_contradict_the_mask_raise(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([BLOB_255] * 5))
    with pytest.raises(InputError, match=r"is a 2D image .*stack\.tif is a stack .*CYX"):
        read_mask(write_image(tmp_path / "a.png", BLOB_255), BINARY, image=tmp_path / "stack.tif")
    for count, options in ((2, {}), (4, {"photometric": "rgb", "planarconfig": "separate"})):
        tifffile.imwrite(tmp_path / "image.tif", PLANES[:count], **options)
        tifffile.imwrite(tmp_path / "mask.tif", (PLANES[:count] > 200) * np.uint8(255), **options)
        with pytest.raises(InputError, match=r"is a stack .*image\.tif is a 2D image .*ZYX"):
            read_mask(tmp_path / "mask.tif", BINARY, image=tmp_path / "image.tif")


@pytest.mark.parametrize(("name", "width"), [("a.ome.tif", 20), ("a.ome.tif", 16), ("a.tif", 16)])
def test_separate_series_raise(tmp_path, name, width):
    with tifffile.TiffWriter(tmp_path / name) as writer:
        writer.write(PLANES[0])
        writer.write(PLANES[1, :, :width])
    with pytest.raises(InputError, match="2 separate images"):
        read_header(tmp_path / name)


def test_ome_thumbnail_is_skipped(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(GRAY)
        writer.write(GRAY[::2, ::2])
    assert_array_equal(read_image(tmp_path / "a.ome.tif").pixels[0], GRAY)


def create_ome_options(**metadata):
    return {"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, **metadata}}


def create_imagej_options(**metadata):
    return {"imagej": True, "resolution": (2, 4), "metadata": metadata}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (create_ome_options(), (0.25e-3, 0.5e-3)),
        (create_ome_options(PhysicalSizeXUnit="nm", PhysicalSizeYUnit="\u00b5m"), (0.25e-3, 0.5e-6)),
        (create_ome_options(PhysicalSizeXUnit="pixel"), None),
        ({"ome": True}, None),
        *((create_imagej_options(unit=unit), (0.25e-3, 0.5e-3)) for unit in ("micron", "um", r"\u00B5m")),
        (create_imagej_options(unit="cm", yunit="mm"), (0.25, 5)),
        (create_imagej_options(unit="mm") | {"extratags": [(274, "H", 1, 6)]}, (0.5, 0.25)),
        (create_imagej_options(unit="inch"), None),
        (create_imagej_options(), None),
        ({"resolution": (300, 300), "resolutionunit": "CENTIMETER"}, None),
    ],
)
def test_calibration_is_read_in_millimeters(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", PLANES[0], **options)
    geometry = read_header(tmp_path / "a.tif").geometry
    assert geometry.spacing == pytest.approx(expected)
    assert read_image(tmp_path / "a.tif").geometry == geometry


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (create_ome_options(axes="ZYX", PhysicalSizeZ=2), (2e-3, 0.25e-3, 0.5e-3)),
        (create_ome_options(axes="CYX", PhysicalSizeZ=2), (0.25e-3, 0.5e-3)),
        (create_ome_options(axes="TYX", PhysicalSizeZ=2), None),
        (create_imagej_options(axes="ZYX", unit="um", spacing=2), (2e-3, 0.25e-3, 0.5e-3)),
        (create_imagej_options(axes="TYX", unit="um", spacing=2), None),
        (create_imagej_options(axes="ZYX", unit="um"), None),
    ],
)
def test_only_a_z_axis_has_a_slice_distance(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", PLANES, **options)
    geometry = read_header(tmp_path / "a.tif").geometry
    assert geometry.spacing == pytest.approx(expected)
    assert geometry.in_plane_spacing == pytest.approx((0.25e-3, 0.5e-3))


@pytest.mark.parametrize(("pixels", "axes", "suffix"), [(PLANES[0], "YX", ".png"), (PLANES, "ZYX", ".nii.gz")])
def test_masks_and_predictions_align_with_calibrated_image(tmp_path, pixels, axes, suffix):
    for name in ("images", "masks"):
        (tmp_path / "data" / name).mkdir(parents=True)
    image_path, expected = tmp_path / "data/images/a.tif", (pixels > 200).astype(np.uint8)
    tifffile.imwrite(image_path, pixels, **create_ome_options(axes=axes, PhysicalSizeZ=2))
    geometry = read_header(image_path).geometry
    tifffile.imwrite(tmp_path / "data/masks/a.tif", expected)
    tifffile.imwrite(tmp_path / "imagej.tif", expected, **create_imagej_options(axes=axes, unit="mm", spacing=3))
    nibabel.save(nibabel.Nifti1Image(expected.T, np.diag([-3.0, 1, 1, 1])), tmp_path / "a.nii")
    assert get_output_suffix(geometry) == suffix
    write_mask(tmp_path / f"pred/a{suffix}", expected, geometry, BINARY)
    for name in ("data/masks/a.tif", "imagej.tif", "a.nii", f"pred/a{suffix}"):
        assert_array_equal(read_mask(tmp_path / name, BINARY, image=image_path), expected)
    metrics = score_directories(tmp_path / "pred", tmp_path / "data", tmp_path / "scores")
    assert (metrics["dice"], metrics["distance_unit"]) == (1, "px")
