import json

from medseg_monai.data import (
    find_cases,
)

from ..trees import find_pairs, touch_files


def test_datalist_defines_pairs_and_splits(tmp_path):
    touch_files(tmp_path, "x/1.nii", "x/2.nii", "x/3.nii", "y/one.nii", "y/two.nii")
    datalist = {
        "training": [{"image": "./x/1.nii", "label": "./y/one.nii"}, {"image": "x/gone.nii", "label": "y/gone.nii"}],
        "validation": [{"image": "x\\2.nii", "label": "y\\two.nii"}],
        "test": ["./x/3.nii"],
    }
    (tmp_path / "dataset.json").write_text(json.dumps(datalist), "utf-8-sig")
    assert find_pairs(tmp_path) == {"x/1.nii": "y/one.nii", "x/2.nii": "y/two.nii", "x/3.nii": None}
    assert [case.get("split") for case in find_cases(tmp_path)] == [None, "val", "test"]
