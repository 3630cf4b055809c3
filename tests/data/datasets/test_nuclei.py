from pathlib import Path

from medseg_monai.data import find_cases

from ...helpers.datasets import write_monuseg


def test_monuseg_prefers_polygons_to_raster_masks(tmp_path):
    write_monuseg(tmp_path)
    assert [Path(case["label"]).suffix for case in find_cases(tmp_path, "monuseg")] == [".png", ".xml", ".xml", ".xml"]
