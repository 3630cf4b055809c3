import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from medseg_monai.data.formats import (
    read_header,
    read_image,
)
from medseg_monai.errors import InputError

from ..files import (
    GRAY,
    GRAY16,
    RGB,
    RGB16,
    VOLUME,
    create_png16_writer,
    create_tiff_writer,
    write_appended_pages,
    write_dicom,
    write_dicom_series,
    write_image,
    write_itk,
    write_nifti,
)

PALETTE = np.random.default_rng(1).integers(0, 256, (256, 3), np.uint8)
BITS = GRAY > 127


def write_mistagged_tiff(path):
    tifffile.imwrite(path, RGB, photometric="rgb", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["PhotometricInterpretation"].overwrite(1)


def write_tiff_with_thumbnail(path):
    tifffile.imwrite(path, RGB[::4, ::4], metadata=None)
    tifffile.imwrite(path, RGB, metadata=None, append=True)


IMAGE_VARIANTS = {
    "gray é.PNG": (lambda p: write_image(p, GRAY), GRAY),
    "la.png": (lambda p: write_image(p, GRAY, mode="LA"), GRAY),
    "rgb.bmp": (lambda p: write_image(p, RGB), RGB),
    "rgba.png": (lambda p: write_image(p, np.dstack([RGB, GRAY])), RGB),
    "really_png.jpg": (lambda p: write_image(p, RGB, format="PNG"), RGB),
    "palette.png": (lambda p: write_image(p, GRAY, palette=PALETTE), PALETTE[GRAY]),
    "palette.bmp": (lambda p: write_image(p, GRAY, palette=PALETTE), PALETTE[GRAY]),
    "palette.gif": (lambda p: write_image(p, GRAY, palette=PALETTE), PALETTE[GRAY]),
    "rgb.webp": (lambda p: write_image(p, RGB, lossless=True), RGB),
    "bits.png": (lambda p: write_image(p, BITS), BITS * np.uint8(255)),
    "gray16.png": (create_png16_writer(GRAY16), GRAY16),
    "la16.png": (create_png16_writer(RGB16[..., :2]), GRAY16),
    "rgb16.png": (create_png16_writer(RGB16), RGB16),
    "rgba16.png": (create_png16_writer(np.dstack([RGB16, GRAY16])), RGB16),
    "lzw.tif": (create_tiff_writer(RGB, compression="lzw"), RGB),
    "big_endian.TIFF": (create_tiff_writer(GRAY16, byteorder=">"), GRAY16),
    "planar.tif": (create_tiff_writer(RGB16.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), RGB16),
    "rgba.tif": (lambda p: write_image(p, np.dstack([RGB, GRAY])), RGB),
    "la.tif": (lambda p: write_image(p, GRAY, mode="LA"), GRAY),
    "cmyk.tif": (lambda p: write_image(p, RGB, mode="CMYK"), RGB),
    "palette.tif": (lambda p: write_image(p, GRAY, palette=PALETTE), PALETTE[GRAY]),
    "bits.tif": (lambda p: write_image(p, BITS), BITS * np.uint8(255)),
    "white_is_zero.tif": (create_tiff_writer(65535 - GRAY16, photometric="miniswhite"), GRAY16),
    "channels.tif": (
        create_tiff_writer(RGB16.transpose(2, 0, 1)[:2], imagej=True, metadata={"axes": "CYX"}),
        RGB16[..., :2],
    ),
    "rotated.tif": (create_tiff_writer(np.rot90(GRAY), extratags=[(274, "H", 1, 6)]), GRAY),
    "mistagged.tif": (write_mistagged_tiff, RGB),
    "thumbnail.tif": (write_tiff_with_thumbnail, RGB),
    "flat.nii": (lambda p: write_nifti(p, GRAY16.T), GRAY16),
    "one_slice.NII.GZ": (lambda p: write_nifti(p, GRAY16.T[..., None]), GRAY16),
    "vector.nii.gz": (lambda p: write_itk(p, RGB, vector=True), RGB),
    "one_slice.nrrd": (lambda p: write_itk(p, GRAY16[None]), GRAY16),
    "rgb.mha": (lambda p: write_itk(p, RGB, vector=True), RGB),
    "flat.mhd": (lambda p: write_itk(p, GRAY16), GRAY16),
    "slice.DCM": (lambda p: write_dicom(p, GRAY16), GRAY16),
    "rgb.dcm": (lambda p: write_itk(p, RGB, vector=True), RGB),
    "monochrome1.dcm": (lambda p: write_dicom(p, 65535 - GRAY16, tags={0x00280004: ("CS", "MONOCHROME1")}), GRAY16),
}


@pytest.mark.parametrize("name", IMAGE_VARIANTS)
def test_image_variant_decodes_to_source_pixels(tmp_path, name):
    write, expected = IMAGE_VARIANTS[name]
    write(tmp_path / name)
    scan, header = read_image(tmp_path / name), read_header(str(tmp_path / name))
    assert_array_equal(scan.pixels, np.atleast_3d(expected).transpose(2, 0, 1), strict=True)
    assert (header.geometry, header.channels) == (scan.geometry, len(scan.pixels))
    assert scan.geometry.shape == (12, 20)
    assert pickle.loads(pickle.dumps(scan.geometry)) == scan.geometry


@pytest.mark.parametrize("name", IMAGE_VARIANTS)
@pytest.mark.parametrize("fraction", [0.4, 0.8])
def test_truncated_file_raises_with_its_name(tmp_path, name, fraction):
    path = tmp_path / name
    IMAGE_VARIANTS[name][0](path)
    data_path = path.with_suffix(".raw") if path.suffix == ".mhd" else path
    data_path.write_bytes(data_path.read_bytes()[: int(data_path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=name):
        read_image(path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("stack.tif", create_tiff_writer(VOLUME, photometric="minisblack")),
        ("pages.tif", write_appended_pages),
        ("a.nii.gz", lambda p: write_nifti(p, VOLUME.T)),
        ("a.nrrd", lambda p: write_itk(p, VOLUME)),
        ("a.mha", lambda p: write_itk(p, VOLUME)),
        ("série", write_dicom_series),
    ],
)
def test_volume_format_decodes_to_source_voxels(tmp_path, name, write):
    write(tmp_path / name)
    scan = read_image(tmp_path / name)
    assert_array_equal(scan.pixels, VOLUME[None], strict=True)
    assert scan.geometry.is_volume and read_header(tmp_path / name).geometry == scan.geometry


def test_cmyk_jpeg_and_jpeg_tiff_decode_to_rgb(tmp_path):
    orange = np.full((16, 16, 3), (200, 120, 40), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", orange, compression="jpeg")
    for path in (write_image(tmp_path / "a.jpg", orange, mode="CMYK"), tmp_path / "a.tif"):
        assert_allclose(read_image(path).pixels.transpose(1, 2, 0).astype(int), orange, atol=3)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.nii.gz", "a.nrrd", "a.mha", "a.dcm", "a.gif", "a.heic"])
def test_missing_empty_and_non_image_files_raise(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}: there is no such file"):
        read_header(tmp_path / name)
    for content in (b"", b"<html>Not found</html>"):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=name):
            read_image(tmp_path / name)


def test_concurrent_reads_return_source_pixels(tmp_path):
    for name, (write, _) in IMAGE_VARIANTS.items():
        write(tmp_path / name)
    with ThreadPoolExecutor(8) as pool:
        for name, scan in zip(
            [*IMAGE_VARIANTS] * 3, pool.map(read_image, [tmp_path / n for n in IMAGE_VARIANTS] * 3), strict=True
        ):
            assert_array_equal(scan.pixels, np.atleast_3d(IMAGE_VARIANTS[name][1]).transpose(2, 0, 1))


def test_import_loads_no_decoder_library():
    heavy = "{'torch', 'SimpleITK', 'nibabel', 'pydicom', 'tifffile', 'skimage'}"
    code = f"import sys, medseg_monai.data.formats; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").strip() == "set()"
