import pytest

from medseg_monai.data.formats import read_header

from ..files import VOLUME, write_itk

DIRECTIONS = "space: LPS\nspace directions: (2,0,0) (0,3,0) (0,0,4)\n"


@pytest.mark.parametrize(
    ("fields", "spacing", "in_plane_spacing"),
    [
        ("", None, None),
        (DIRECTIONS, (4, 3, 2), (3, 2)),
        (DIRECTIONS + 'space units: "microns" "microns" "microns"\n', (0.004, 0.003, 0.002), (0.003, 0.002)),
        (DIRECTIONS + 'space units: "cm" "cm" "cm"\n', (40, 30, 20), (30, 20)),
        (DIRECTIONS + 'space units: "pixel" "pixel" "pixel"\n', None, None),
        ("spacings: 2 3 4\n", (4, 3, 2), (3, 2)),
        ("spacings: 2 3 NaN\n", None, (3, 2)),
        ('spacings: 2 3 33\nunits: "um" "um" "ms"\n', None, (0.003, 0.002)),
        ("spacings: 2 3 33\nkinds: domain domain time\n", None, (3, 2)),
    ],
)
def test_nrrd_spacing_is_in_millimeters_or_none(tmp_path, fields, spacing, in_plane_spacing):
    header = f"NRRD0005\ntype: short\ndimension: 3\nsizes: 20 12 5\n{fields}endian: little\nencoding: raw\n\n"
    (tmp_path / "a.nrrd").write_bytes(header.encode() + VOLUME.tobytes())
    geometry = read_header(tmp_path / "a.nrrd").geometry
    assert geometry.spacing == (spacing and pytest.approx(spacing))
    assert geometry.in_plane_spacing == (in_plane_spacing and pytest.approx(in_plane_spacing))


@pytest.mark.parametrize(
    ("fields", "spacing"),
    [
        ("", None),
        ("ElementSpacing = 2 3 4\n", (4, 3, 2)),
        ("ElementSize = 2 3 4\n", (4, 3, 2)),
        ("DistanceUnits = um\nElementSpacing = 2 3 4\n", (0.004, 0.003, 0.002)),
    ],
)
def test_metaimage_spacing_is_in_millimeters_or_none(tmp_path, fields, spacing):
    header = f"NDims = 3\nDimSize = 20 12 5\n{fields}ElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    (tmp_path / "a.mha").write_bytes(header.encode() + VOLUME.tobytes())
    assert read_header(tmp_path / "a.mha").geometry.spacing == (spacing and pytest.approx(spacing))


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_channel_axis_has_no_spacing(tmp_path, name):
    path = write_itk(tmp_path / name, VOLUME[..., None].repeat(2, axis=-1), spacing=(2, 3, 4), vector=True)
    assert read_header(path).geometry.spacing == (4, 3, 2)
