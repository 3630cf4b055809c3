import struct
import zlib

import nibabel
import pytest

from medseg_monai.data.formats import (
    read_image,
)
from medseg_monai.errors import InputError

from .files import (
    GRAY,
    write_image,
)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_oversized_file_is_rejected_from_its_header(tmp_path, side):
    path = write_image(tmp_path / "huge.png", GRAY)
    content = path.read_bytes()
    chunk = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[33:])
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    for huge in (path, tmp_path / "huge.nii"):
        with pytest.raises(InputError, match=r"huge.*the limit is"):
            read_image(huge)
