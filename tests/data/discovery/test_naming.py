from medseg_monai.data import find_cases

from ..trees import touch_files


def test_directories_define_splits_and_groups(tmp_path):
    for split_name, patient in (("Training", "p1"), ("valid", "p2"), ("test", "p3")):
        touch_files(
            tmp_path, *(f"{split_name}/{patient}/{role}/{n}.png" for role in ("images", "masks") for n in (1, 2))
        )
    actual = [(case["split"], case["group"]) for case in find_cases(tmp_path)]
    assert actual[::2] == actual[1::2] == [("train", "p1"), ("test", "p3"), ("val", "p2")]


def test_groups_use_stem_prefixes_but_not_diagnosis_directories(tmp_path):
    touch_files(tmp_path / "a", *(f"patient{p}_frame{n}.png" for p in (1, 11) for n in (1, 2)))
    assert [case["group"] for case in find_cases(tmp_path / "a")] == ["patient11"] * 2 + ["patient1"] * 2
    touch_files(tmp_path / "b", *(f"{kind}/{n}.png" for kind in ("benign", "malignant") for n in (1, 2)))
    assert not any("group" in case for case in find_cases(tmp_path / "b"))
