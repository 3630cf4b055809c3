import json
import shutil

import pytest

from medseg_monai.data import (
    DATASETS,
    check_cases,
    compute_fingerprint,
    detect_reader,
    find_cases,
    find_inputs,
)
from medseg_monai.errors import InputError

from ..helpers.datasets import (
    FAKES,
    KVASIR_TRAIN,
    make_image,
    save_image,
    write_busi,
    write_kvasir_seg,
)

# reader -> the number of cases, of predefined validation cases and of predefined test cases
EXPECTED_COUNTS = {
    "kvasir_seg": (8, 0, 2),
    "polyp": (17, 0, 8),
    "isic2016": (8, 0, 2),
    "isic2017": (8, 1, 2),
    "isic2018": (8, 1, 2),
    "busi": (8, 0, 0),
    "ddti": (8, 0, 0),
    "nuclei": (9, 0, 1),
    "brats": (8, 0, 0),
}


@pytest.mark.parametrize("reader", FAKES)
def test_public_layout_is_read_at_any_depth(tmp_path, reader, caplog):
    root = tmp_path / "downloads" / "data"
    FAKES[reader](root)
    shutil.copytree(root, tmp_path / "downloads" / "__MACOSX")
    cases = find_cases(root, reader)
    split_names = [case.get("split") for case in cases]
    assert (len(cases), split_names.count("val"), split_names.count("test")) == EXPECTED_COUNTS[reader]
    assert all("label" in case for case in cases)
    assert "is incomplete" in caplog.text
    assert find_cases(tmp_path, reader) == json.loads(json.dumps(cases))
    check_cases(cases, channels=4 if reader == "brats" else 3)
    assert sorted(str(case["image"]) for case in find_inputs(root, reader)) == sorted(str(c["image"]) for c in cases)
    assert compute_fingerprint(root).reader == ("folder" if reader == "ddti" else reader)


@pytest.mark.parametrize("reader", DATASETS)
def test_layout_error_states_expected_layout(tmp_path, reader):
    with pytest.raises(InputError, match="does not exist"):
        find_cases(tmp_path / "typo", reader)
    save_image(tmp_path / "holiday.png", make_image("a"))
    with pytest.raises(InputError) as error:
        find_cases(tmp_path, reader)
    assert DATASETS[reader].layout in str(error.value)


def test_unknown_reader_or_option_raises(tmp_path):
    with pytest.raises(InputError, match="kvasir_seg"):
        find_cases(tmp_path, "kvasir")
    for reader, option in (("busi", "normal"), ("isic2016", "year"), ("folder", "include_normal")):
        with pytest.raises(InputError, match=f"no option '{option}'"):
            find_cases(tmp_path, reader, **{option: 1})


def test_public_images_in_custom_layout_use_generic_reader(tmp_path):
    write_kvasir_seg(tmp_path)
    (tmp_path / "Kvasir-SEG").rename(tmp_path / "mine")
    save_image(tmp_path / f"mine/more/{KVASIR_TRAIN[0]}.png", make_image("more"))
    fingerprint = compute_fingerprint(tmp_path / "mine")
    assert (fingerprint.reader, fingerprint.labeled, fingerprint.unlabeled, fingerprint.has_test_split) == (
        "folder",
        8,
        1,
        False,
    )


def test_user_split_of_public_dataset_uses_generic_reader(tmp_path):
    write_busi(tmp_path)
    assert detect_reader(tmp_path) == "busi"
    (tmp_path / "Dataset_BUSI_with_GT/benign").rename(tmp_path / "test")
    assert detect_reader(tmp_path) == "folder"
