from medseg_monai.data.formats import (
    split_suffix,
)


def test_split_suffix_handles_case_and_double_suffixes():
    assert [split_suffix(name) for name in ("d/a.b.JPG", "B.NII.gz", "c.seg.nrrd", "d.OME.tif", "IM1")] == [
        ("a.b", ".jpg"),
        ("B", ".nii.gz"),
        ("c", ".seg.nrrd"),
        ("d", ".ome.tif"),
        ("IM1", ""),
    ]
