import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from pydicom.pixels import convert_color_space
from pydicom.uid import ExplicitVRBigEndian, ExplicitVRLittleEndian, RLELossless

from medseg_monai.data.formats import (
    is_dicom,
    read_header,
    read_image,
    read_mask,
)
from medseg_monai.errors import InputError

from ..dicom_files import ENHANCED_CT, create_item, write_dataset
from ..files import (
    BINARY,
    BLOB,
    GRAY,
    GRAY16,
    RGB,
    RGB16,
    VOLUME,
    write_dicom,
    write_dicom_series,
)


def test_dicom_rescaling_is_applied_per_slice(tmp_path):
    for z, slope in enumerate((1, 0.5)):
        write_dicom(
            tmp_path / f"{z}.dcm", VOLUME[z], z=z, tags={0x00281052: ("DS", "-1024"), 0x00281053: ("DS", f"{slope}")}
        )
    assert_array_equal(read_image(tmp_path).pixels[0], [VOLUME[0] - 1024, VOLUME[1] / 2 - 1024])


def test_incomplete_or_mixed_dicom_series_raises(tmp_path):
    with pytest.raises(InputError, match=r"gap.*2\.5 to 5 mm"):
        read_image(write_dicom_series(tmp_path / "gap", (0, 1, 3, 4)))
    write_dicom(write_dicom_series(tmp_path / "two") / "other.dcm", VOLUME[0], series="1.2.4")
    with pytest.raises(InputError, match="2 DICOM series"):
        read_header(tmp_path / "two")
    (write_dicom_series(tmp_path / "broken") / "last.dcm").write_bytes(b"")
    with pytest.raises(InputError, match=r"last\.dcm"):
        read_header(tmp_path / "broken")
    last = write_dicom_series(tmp_path / "cut") / "IM5"
    last.write_bytes(last.read_bytes()[:-100])
    with pytest.raises(InputError, match="IM5"):
        read_image(tmp_path / "cut")


def test_compressed_dicom_decodes_and_raises_when_truncated(tmp_path):
    path = tmp_path / "a.dcm"
    sitk.WriteImage(sitk.GetImageFromArray(GRAY16), path, useCompression=True)
    assert_array_equal(read_image(path).pixels[0], GRAY16)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=r"a\.dcm"):
        read_image(path)


@pytest.mark.parametrize("name", ["IM0001", "1.2.840.113619", "scan.img", "MR.head"])
def test_dicom_is_recognized_by_content(tmp_path, name):
    path = write_dicom(tmp_path / name, GRAY16)
    assert is_dicom(path)
    assert_array_equal(read_image(path).pixels[0], GRAY16)
    content = path.read_bytes()
    path.write_bytes(content[content.index(b"\x08\x00\x16\x00") :])  # without the preamble and the file metadata
    assert_array_equal(read_image(path).pixels[0], GRAY16)


def test_index_backup_and_raw_files_are_not_dicom(tmp_path):
    (tmp_path / "a.raw").write_bytes(b"\x08\x00\x00\x00" * 200)
    write_dicom(tmp_path / "DICOMDIR", GRAY16)
    write_dicom(tmp_path / "a.dcm.bak", GRAY16)
    assert not any(map(is_dicom, [tmp_path, tmp_path / "missing", *tmp_path.iterdir()]))


def test_mask_series_needs_no_suffix(tmp_path):
    for z in range(2):
        write_dicom(tmp_path / f"IM{z}", BLOB.astype(np.uint16), z=z)
    assert_array_equal(read_mask(tmp_path, BINARY), [BLOB, BLOB])


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, RLELossless])
@pytest.mark.parametrize("pixels", [RGB, RGB16, np.stack([RGB16, RGB16[::-1]])], ids=["8", "16", "16_frames"])
def test_color_decodes_to_source_pixels(tmp_path, pixels, syntax):
    path = write_dataset(tmp_path / "a.dcm", pixels, color="RGB", syntax=syntax)
    assert_array_equal(read_image(path).pixels, np.moveaxis(pixels, -1, 0), strict=True)
    assert read_header(path).is_color


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, RLELossless])
def test_ybr_is_converted_to_rgb(tmp_path, syntax):
    path = write_dataset(
        tmp_path / "a.dcm", convert_color_space(RGB, "RGB", "YBR_FULL"), color="YBR_FULL", syntax=syntax
    )
    assert_allclose(read_image(path).pixels.astype(int), np.moveaxis(RGB, -1, 0), atol=2)


def test_big_endian_32_bit_decodes_to_source_pixels(tmp_path):
    pixels = GRAY16.astype(np.uint32) * 3
    assert_array_equal(
        read_image(write_dataset(tmp_path / "a.dcm", pixels, syntax=ExplicitVRBigEndian)).pixels[0], pixels
    )


@pytest.mark.parametrize("is_inverted", [False, True])
def test_modality_lookup_table_is_applied(tmp_path, is_inverted):
    table = create_item()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "US", [value**2 for value in range(256)])
    photometric = "MONOCHROME1" if is_inverted else "MONOCHROME2"
    path = write_dataset(tmp_path / "a.dcm", GRAY, ModalityLUTSequence=[table], PhotometricInterpretation=photometric)
    expected = GRAY.astype(int) ** 2
    assert_array_equal(read_image(path).pixels[0], 65535 - expected if is_inverted else expected)


def test_enhanced_rescaling_is_applied_per_frame(tmp_path):
    frames = [
        create_item(
            PlanePositionSequence=[create_item(ImagePositionPatient=[0, 0, z])],
            PixelValueTransformationSequence=[create_item(RescaleSlope=slope, RescaleIntercept=-10 * (z + 1))],
        )
        for z, slope in enumerate((2, 0.5))
    ]
    path = write_dataset(tmp_path / "a.dcm", VOLUME[:2], ENHANCED_CT, PerFrameFunctionalGroupsSequence=frames)
    assert_array_equal(read_image(path).pixels[0], [VOLUME[0] * 2 - 10, VOLUME[1] / 2 - 20])


@pytest.mark.parametrize(
    ("modality", "cause"), [("SEG", "segmentation"), ("RTSTRUCT", "structure set"), ("SR", "no DICOM image")]
)
def test_non_image_object_raises_with_its_kind(tmp_path, modality, cause):
    with pytest.raises(InputError, match=cause):
        read_header(write_dicom(tmp_path / "a.dcm", GRAY16, tags={0x00080060: ("CS", modality), 0x00280010: None}))
