from pathlib import Path

import pytest

from medseg_monai.data import find_cases, split_cases
from medseg_monai.errors import InputError

from ...helpers.datasets import KVASIR_TEST, KVASIR_TRAIN, save_pair, write_kvasir_seg, write_polyp
from ..trees import index_by_id


def test_missing_file_does_not_affect_other_pairs(tmp_path):
    write_kvasir_seg(tmp_path)
    first, second = KVASIR_TRAIN[:2]
    (tmp_path / f"Kvasir-SEG/masks/{first}.jpg").unlink()
    cases = index_by_id(find_cases(tmp_path, "kvasir_seg"))
    assert "label" not in cases.pop(first)
    assert all(Path(case["label"]).stem == name for name, case in cases.items())
    (tmp_path / f"Kvasir-SEG/images/{second}.jpg").unlink()
    with pytest.raises(InputError, match=f"{second}.jpg: no image matches"):
        find_cases(tmp_path, "kvasir_seg")


def test_subsets_have_expected_ids_groups_and_masks(tmp_path):
    write_polyp(tmp_path)
    save_pair(tmp_path / "CVC-ClinicDB/PNG/Original/1.png", tmp_path / "CVC-ClinicDB/PNG/Ground Truth/1.png")
    cases = index_by_id(find_cases(tmp_path, "polyp"))
    assert cases["CVC-ClinicDB/1"]["image"].endswith("1.tif")
    assert cases["CVC-ClinicDB/1"]["group"] == cases["CVC-ClinicDB/2"]["group"] != cases["CVC-ClinicDB/30"]["group"]
    assert Path(cases["CVC-ColonDB/77"]["label"]).name == "p77.tiff"
    assert {name for name, case in cases.items() if case["split"] == "test" and case["subset"] != "Kvasir-SEG"} == {
        *("CVC-ClinicDB/100", "CVC-ClinicDB/300", "CVC-ColonDB/1", "CVC-ColonDB/77", "CVC-300/149", "CVC-300/150")
    }
    for reader, count in (("cvc_clinicdb", 5), ("cvc_colondb", 2), ("cvc_300", 2), ("kvasir_seg", 8)):
        assert len(find_cases(tmp_path, reader)) == count
    with pytest.raises(InputError, match="Kvasir-SEG"):
        find_cases(tmp_path / "CVC-300", "kvasir_seg")


@pytest.mark.parametrize(("reader", "directory"), [("cvc_colondb", "CVC-ColonDB"), ("cvc_300", "CVC-300")])
def test_random_split_does_not_separate_colondb_videos(tmp_path, reader, directory):
    videos = [{"149", "155"}, {"156", "203"}, {"204", "208"}]
    for frame in set().union(*videos):
        save_pair(*(tmp_path / directory / role / f"{frame}.png" for role in ("images", "masks")), frame)
    cases = find_cases(tmp_path, reader)
    for seed in range(5):
        test = split_cases(cases, seed=0, split_seed=seed, test_fraction=0.3, val_fraction=0).test
        assert {case["id"] for case in test} in videos


def test_pranet_layout_defines_subsets_and_splits(tmp_path):
    for name in ("7", KVASIR_TRAIN[0]):
        save_pair(tmp_path / f"TrainDataset/image/{name}.png", tmp_path / f"TrainDataset/masks/{name}.png")
    tests = {"Kvasir": KVASIR_TEST[0], "CVC-ClinicDB": 100, "CVC-300": 7, "ETIS-LaribPolypDB": 7}
    for directory, name in tests.items():
        save_pair(*(tmp_path / f"TestDataset/{directory}/{role}/{name}.png" for role in ("images", "masks")))
    assert [(case["subset"], case["split"]) for case in find_cases(tmp_path, "polyp")] == [
        ("CVC-300", "test"),
        ("CVC-ClinicDB", "test"),
        ("CVC-ClinicDB", "train"),
        ("ETIS-LaribPolypDB", "test"),
        ("Kvasir-SEG", "test"),
        ("Kvasir-SEG", "train"),
    ]
