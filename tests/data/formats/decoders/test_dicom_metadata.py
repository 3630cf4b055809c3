import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import read_header, read_mask, reslice_geometry, write_mask

from ..dicom_files import CINE, ENHANCED_MR, SOP_CLASSES, create_item, create_region, write_dataset
from ..files import BINARY, BLOB, GRAY16, write_itk

FRAMES = np.stack([GRAY16] * 3)
REGION = create_region(0.03, 0.02)
SPECTRUM = create_region(0.5, 0.004, spatial_format=3, x_unit=4)


@pytest.mark.parametrize("kind", SOP_CLASSES)
def test_pixel_spacing_is_read_rows_first_for_every_sop_class(tmp_path, kind):
    path = write_dataset(tmp_path / "a.dcm", GRAY16, SOP_CLASSES[kind], PixelSpacing=[0.07, 0.09])
    assert read_header(path).geometry.spacing == (0.07, 0.09)


@pytest.mark.parametrize(
    ("kind", "attributes", "expected"),
    [
        ("DX", {}, None),
        ("DX", {"PixelSpacing": [0, 0]}, None),
        ("DX", {"PixelAspectRatio": [2, 1]}, None),
        ("DX", {"ImagerPixelSpacing": [0.2, 0.4]}, (0.2, 0.4)),
        ("DX", {"ImagerPixelSpacing": [0.2, 0.4], "PixelSpacing": [0.15, 0.3]}, (0.15, 0.3)),
        ("MG", {"ImagerPixelSpacing": [0.2, 0.4], "EstimatedRadiographicMagnificationFactor": 2}, (0.1, 0.2)),
        (
            "MG",
            {
                "ImagerPixelSpacing": [0.2, 0.4],
                "PixelSpacing": [0.2, 0.4],
                "EstimatedRadiographicMagnificationFactor": 2,
            },
            (0.1, 0.2),
        ),
        (
            "XA",
            {"ImagerPixelSpacing": [0.3, 0.3], "DistanceSourceToDetector": 1200, "DistanceSourceToPatient": 800},
            (0.2, 0.2),
        ),
        ("SC", {"NominalScannedPixelSpacing": [0.1, 0.2]}, (0.1, 0.2)),
        ("SC", {"ImagePlanePixelSpacing": [0.3, 0.6], "RTImageSID": 1500, "RadiationMachineSAD": 1000}, (0.2, 0.4)),
        ("US", {"SequenceOfUltrasoundRegions": [REGION]}, (0.3, 0.2)),
        ("US", {"SequenceOfUltrasoundRegions": [SPECTRUM, REGION, REGION]}, (0.3, 0.2)),
        ("US", {"SequenceOfUltrasoundRegions": [SPECTRUM]}, None),
        ("US", {"SequenceOfUltrasoundRegions": [REGION, create_region(0.01, 0.01)]}, None),
    ],
)
def test_spacing_is_a_distance_in_the_patient_or_none(tmp_path, kind, attributes, expected):
    spacing = read_header(write_dataset(tmp_path / "a.dcm", GRAY16, SOP_CLASSES[kind], **attributes)).geometry.spacing
    assert spacing == (expected and pytest.approx(expected))


def test_cine_has_only_in_plane_spacing_and_keeps_its_frames(tmp_path):
    attributes = {"FrameTime": 33, "FrameIncrementPointer": 0x00181063, "SequenceOfUltrasoundRegions": [REGION]}
    geometry = read_header(write_dataset(tmp_path / "a.dcm", FRAMES, CINE, **attributes)).geometry
    assert (geometry.shape, geometry.spacing) == (FRAMES.shape, None)
    assert geometry.in_plane_spacing == pytest.approx((0.3, 0.2))
    assert reslice_geometry(geometry, "sagittal") == geometry
    write_mask(tmp_path / "mask.nii.gz", FRAMES > 9000, geometry, BINARY)
    assert read_header(tmp_path / "mask.nii.gz").geometry.spacing is None
    assert_array_equal(read_mask(tmp_path / "mask.nii.gz", BINARY, image=tmp_path / "a.dcm"), FRAMES > 9000)


@pytest.mark.parametrize(("positions", "expected"), [((0, 3, 6), (3, 0.5, 0.7)), ((0, 0, 0), None), ((0, 3, 0), None)])
def test_enhanced_frames_have_a_distance_only_if_evenly_spaced(tmp_path, positions, expected):
    shared = create_item(
        PixelMeasuresSequence=[create_item(PixelSpacing=[0.5, 0.7], SliceThickness=5)],
        PlaneOrientationSequence=[create_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    frames = [create_item(PlanePositionSequence=[create_item(ImagePositionPatient=[0, 0, z])]) for z in positions]
    path = write_dataset(
        tmp_path / "a.dcm",
        FRAMES,
        ENHANCED_MR,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
    )
    geometry = read_header(path).geometry
    assert (geometry.spacing, geometry.in_plane_spacing) == (expected, (0.5, 0.7))


@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.parametrize("frame_count", [1, 3])
def test_cropped_slicer_segmentation_aligns(tmp_path, frame_count, is_calibrated):
    mask = np.stack([BLOB] * frame_count)
    attributes = {"FrameTime": 33, "FrameIncrementPointer": 0x00181063, "PixelSpacing": [0.07, 0.09]}
    image = write_dataset(tmp_path / "a.dcm", mask.astype(np.uint16), SOP_CLASSES["XA"], **attributes)
    spacing = (
        (0.09, 0.07, sitk.ReadImage(image).GetSpacing()[2]) if is_calibrated else sitk.ReadImage(image).GetSpacing()
    )
    tags = {"Segment0_Name": "Segment_1", "Segment0_Layer": 0, "Segment0_LabelValue": 1}
    origin = (5 * spacing[0], 2 * spacing[1], 0)
    label = write_itk(tmp_path / "a.seg.nrrd", mask[:, 2:30, 5:35], spacing=spacing, origin=origin, tags=tags)
    assert_array_equal(read_mask(label, BINARY, image=image), mask.squeeze())


def test_cine_mask_aligns_at_any_scale(tmp_path):
    image = write_dataset(tmp_path / "a.dcm", FRAMES, CINE, FrameTime=33, FrameIncrementPointer=0x00181063)
    label = write_itk(tmp_path / "a.nrrd", (FRAMES > 9000).astype(np.uint8), spacing=(0.2, 0.2, 7))
    assert_array_equal(read_mask(label, BINARY, image=image), FRAMES > 9000)
