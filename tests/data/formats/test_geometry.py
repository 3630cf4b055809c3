import nibabel
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    read_header,
    read_image,
)

from .files import (
    GRAY,
    GRAY16,
    VOLUME,
    write_dicom,
    write_dicom_series,
    write_image,
    write_nifti,
)


def test_spacing_is_read_in_millimeters(tmp_path):
    assert read_header(write_image(tmp_path / "a.tif", GRAY, dpi=(300, 300))).geometry.spacing is None
    assert read_header(write_dicom_series(tmp_path / "ct")).geometry.spacing == pytest.approx((2.5, 0.5, 0.7))
    assert read_header(write_dicom(tmp_path / "a.dcm", GRAY16, tags={0x00280030: None})).geometry.spacing is None
    microns = nibabel.Nifti1Image(VOLUME.T, np.diag([20.0, 30, 40, 1]))
    microns.header.set_xyzt_units("micron")
    nibabel.save(microns, tmp_path / "a.nii")
    assert read_header(tmp_path / "a.nii").geometry.spacing == pytest.approx((0.04, 0.03, 0.02))


def test_anisotropic_volume_is_sliced_along_coarsest_axis(tmp_path):
    scan = read_image(write_nifti(tmp_path / "coronal.nii", VOLUME.T, np.diag([-1.0, -4, 1, 1])))
    assert scan.geometry.spacing == (4, 1, 1)
    assert_array_equal(scan.pixels[0], VOLUME.transpose(1, 0, 2)[:, ::-1])  # The head is at the top.
