import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal

from medseg_monai.data.formats import read_header, read_image, read_mask, reslice_geometry, write_map, write_mask
from medseg_monai.data.formats.decoders.itk import get_lps_affine
from medseg_monai.data.formats.geometry import LPS_TO_RAS
from medseg_monai.transforms.monai_label import get_viewer_affine

from ..files import BINARY, VOLUME

SCANNER = nibabel.affines.from_matvec(np.diag([2.0, 3, 4]), [10, 20, 30])
SHIFTED = nibabel.affines.from_matvec(np.diag([2.0, 3, 4]), [-7, 5, 1])
MIRRORED = nibabel.affines.from_matvec(np.diag([-2.0, 3, 4]), [48, 20, 30])  # the same voxel centers as SCANNER
FORMS = {
    "unset": (0, SCANNER, 0),
    "qform": (1, SHIFTED, 0),
    "sform": (0, SHIFTED, 2),
    "shifted": (1, SHIFTED, 4),
    "mirrored": (1, MIRRORED, 2),
    "both_scanner": (1, SHIFTED, 1),
    "placeholder_sform": (0, np.eye(4), 2),
}


def write_forms(path, qform_code, sform, sform_code, *, image_class=nibabel.Nifti1Image, unit="mm"):
    image = image_class(VOLUME.T, None)
    image.header.set_qform(SCANNER, qform_code)
    image.header.set_sform(sform, sform_code)
    image.header.set_xyzt_units(unit)
    nibabel.save(image, path)
    return path


def get_itk_grid(path):
    image = sitk.ReadImage(path)
    return [*image.GetSize(), *image.GetOrigin(), *image.GetSpacing(), *image.GetDirection()]


@pytest.mark.parametrize("name", FORMS)
def test_outputs_overlay_the_source_in_itk_and_nibabel(tmp_path, name):
    path = write_forms(tmp_path / "a.nii", *FORMS[name])
    scan, source = read_image(path), nibabel.load(path)
    geometry = reslice_geometry(scan.geometry, "coronal")
    mask = geometry.from_native(VOLUME.T > 0)
    write_mask(tmp_path / "mask.nii.gz", mask, geometry, BINARY)
    write_map(tmp_path / "map.nii.gz", mask.astype(float), geometry)
    for output in (tmp_path / "mask.nii.gz", tmp_path / "map.nii.gz"):
        written = nibabel.load(output)
        assert get_itk_grid(output) == get_itk_grid(path)
        assert_array_equal(written.affine, source.affine)
        assert all(written.header[code] == source.header[code] for code in ("qform_code", "sform_code"))
        assert_array_equal(written.get_fdata(), VOLUME.T > 0)
        assert read_header(output).geometry == scan.geometry
    assert scan.geometry.spacing == (4, 3, 2)


@pytest.mark.parametrize("name", FORMS)
def test_mask_drawn_in_itk_aligns(tmp_path, name):
    path = write_forms(tmp_path / "a.nii", *FORMS[name])
    image, scan = sitk.ReadImage(path), read_image(path)
    sitk.WriteImage(image > 0, tmp_path / "mask.nrrd")
    assert_array_equal(read_mask(tmp_path / "mask.nrrd", BINARY, image=path), scan.pixels[0] > 0)
    assert_allclose(get_viewer_affine(scan.geometry, path), LPS_TO_RAS @ get_lps_affine(image))


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("unit", "scale"), [("unknown", 1), ("micron", 1e-3), ("meter", 1e3)])
def test_unit_is_converted_and_copied(tmp_path, unit, scale, image_class):
    geometry = read_header(write_forms(tmp_path / "a.nii", 1, SCANNER, 1, image_class=image_class, unit=unit)).geometry
    assert geometry.spacing == pytest.approx((4 * scale, 3 * scale, 2 * scale))
    write_mask(tmp_path / "mask.nii.gz", VOLUME > 0, geometry, BINARY)
    assert read_header(tmp_path / "mask.nii.gz").geometry == geometry
