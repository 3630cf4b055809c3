import numpy as np
import pytest
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    read_mask,
)
from medseg_monai.errors import InputError

from .files import (
    BINARY,
    BLOB,
    write_image,
    write_itk,
)


def test_mask_on_another_grid_raises(tmp_path):
    with pytest.raises(InputError, match=r"mask\.png.*40 x 56.*image\.png is 56 x 40"):
        read_mask(write_image(tmp_path / "mask.png", BLOB.T), BINARY, image=write_image(tmp_path / "image.png", BLOB))
    volume = np.stack([BLOB] * 3)
    image = write_itk(tmp_path / "image.mha", volume, spacing=(1, 1, 1.5), origin=(5, 6, 7))
    same = write_itk(tmp_path / "same.nii.gz", volume, spacing=(1, 1, 1.5), origin=(5.001, 6, 7))
    assert_array_equal(read_mask(same, BINARY, image=image), volume)
    with pytest.raises(InputError, match=r"shifted\.nrrd.*another grid.*image\.mha"):
        read_mask(
            write_itk(tmp_path / "shifted.nrrd", volume, spacing=(1, 1, 1.5), origin=(6, 6, 7)), BINARY, image=image
        )
