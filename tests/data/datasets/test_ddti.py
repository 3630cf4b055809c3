from medseg_monai.data import compute_fingerprint, find_cases

from ...helpers.datasets import write_ddti_original
from ..trees import index_by_id


def test_images_with_incomplete_polygons_are_unlabeled(tmp_path):
    write_ddti_original(tmp_path)
    cases = index_by_id(find_cases(tmp_path, "ddti"))
    assert [name for name, case in cases.items() if "label" not in case] == ["3_1", "4_1"]
    assert cases["2_1"]["group"] == cases["2_2"]["group"] != cases["1_1"]["group"]
    assert compute_fingerprint(tmp_path).reader == "ddti"
