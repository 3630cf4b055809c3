import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    read_header,
    read_image,
)
from medseg_monai.errors import InputError

from .files import (
    GRAY,
    GRAY16,
    VOLUME,
    create_png16_writer,
    write_image,
    write_itk,
    write_nifti,
)


def test_read_image_converts_between_grayscale_and_rgb(tmp_path):
    create_png16_writer(np.dstack([GRAY16] * 3))(tmp_path / "gray_rgb.png")
    assert_array_equal(read_image(tmp_path / "gray_rgb.png", channels=1).pixels[0], GRAY16, strict=True)
    assert_array_equal(read_image(write_image(tmp_path / "g.png", GRAY), channels=3).pixels, [GRAY] * 3)
    primaries = write_image(tmp_path / "p.png", np.eye(3, dtype=np.uint8)[None] * 255)
    assert read_image(primaries, channels=1).pixels.ravel().tolist() == [76, 150, 29]
    with pytest.raises(InputError, match=r"p\.png.*3 channel.*4 are needed"):
        read_image(primaries, channels=4)
    with pytest.raises(InputError, match="3 channel"):  # Three modalities have no luma.
        read_image([tmp_path / "g.png"] * 3, channels=1)


def test_several_files_or_fourth_axis_become_channels(tmp_path):
    first = write_nifti(tmp_path / "a.nii", VOLUME.T)
    mirrored = np.diag([1.0, -1, 1, 1])
    mirrored[0, 3] = -19
    second = write_nifti(tmp_path / "b.nii", 2 * VOLUME.T[::-1], mirrored)
    both = np.stack([VOLUME, 2 * VOLUME])
    for source in ([first, second], write_nifti(tmp_path / "c.nii", both.T), write_itk(tmp_path / "d.nrrd", both)):
        assert_array_equal(read_image(source).pixels, both)
        assert read_header(source).channels == 2
    misaligned = write_nifti(tmp_path / "e.nii", VOLUME.T, np.eye(4))
    for read in (read_header, read_image):
        with pytest.raises(InputError, match=r"e\.nii.*another grid.*a\.nii"):
            read([first, misaligned])


def test_nonfinite_values_are_replaced(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[np.nan, np.inf, 7], [-np.inf, -2, 3]], np.float32))
    assert read_image(tmp_path / "a.tif").pixels.tolist() == [[[0, 7, 7], [-2, -2, 3]]]
    with pytest.raises(InputError, match="NaN"):
        read_image(write_nifti(tmp_path / "a.nii", np.full((2, 2, 2), np.nan)))
