import json

import pytest

from medseg_monai.data import describe_groups, find_cases, find_inputs, split_cases

from ..trees import touch_files, write_dicom


def get_groups(root):
    return [case.get("group") for case in find_cases(root)]


@pytest.mark.parametrize("layout", ["directories", "datalist", "csv"])
def test_file_names_define_groups_for_every_reader(tmp_path, layout):
    stems = [f"patient{patient}_frame{frame}" for patient in range(3) for frame in (1, 12)]
    pairs = [(f"imagesTr/{stem}.png", f"labelsTr/{stem}.png") for stem in stems]
    touch_files(tmp_path, *(path for pair in pairs for path in pair))
    if layout == "datalist":
        training = [{"image": image, "label": label} for image, label in pairs]
        (tmp_path / "dataset.json").write_text(json.dumps({"training": training}))
    elif layout == "csv":
        (tmp_path / "list.csv").write_text("\n".join(["image,mask", *map(",".join, pairs)]))
    assert get_groups(tmp_path) == [stem[:8] for stem in stems]
    assert "3 patients or videos by file names" in describe_groups(find_cases(tmp_path))


def test_datalist_key_defines_groups(tmp_path):
    touch_files(tmp_path, "a.png", "b.png")
    entries = [{"image": "a.png", "subject_id": 0}, {"image": "b.png", "subject_id": 0}]
    (tmp_path / "dataset.json").write_text(json.dumps({"training": entries}))
    assert get_groups(tmp_path) == ["0", "0"]


def test_description_states_that_no_groups_were_found(tmp_path):
    touch_files(tmp_path, *(f"img_{number:03}.png" for number in range(9)))
    assert "each image is treated as its own patient" in describe_groups(find_cases(tmp_path))


@pytest.mark.parametrize(
    ("patient_ids", "expected_source", "expected_count"),
    [
        (["A", "A", "A", "A", "B", "B"], "PatientID", 2),
        (["Anonymous"] * 6, "StudyInstanceUID", 3),
        (["Clinic export"] * 6, "StudyInstanceUID", 3),
        (["ANON", "ANON", "ANON", "ANON", "0000", "0000"], "StudyInstanceUID", 3),
    ],
)
def test_dicom_headers_define_groups(tmp_path, patient_ids, expected_source, expected_count):
    for index, patient_id in enumerate(patient_ids):
        tags = {"0010|0020": patient_id, "0020|000d": f"1.3.{index // 2}"}
        write_dicom(tmp_path / f"IM{index}", f"1.2.{index}", 0, tags)
    groups = get_groups(tmp_path)
    assert groups[::2] == groups[1::2]
    assert len(set(groups)) == expected_count
    assert expected_source in describe_groups(find_cases(tmp_path))


def test_dicom_series_of_one_patient_share_a_group(tmp_path):
    for index, patient_id in enumerate("AAB"):
        for z_position in range(2):
            write_dicom(tmp_path / f"s{index}/{z_position}.dcm", f"1.2.{index}", z_position, {"0010|0020": patient_id})
    assert get_groups(tmp_path) == ["a", "a", "b"]


def test_patient_names_take_precedence_over_visit_directories(tmp_path):
    touch_files(tmp_path, *(f"month{month}/patient{patient}.png" for month in range(5) for patient in (1, 2)))
    assert get_groups(tmp_path) == ["patient1", "patient2"] * 5


def test_diagnosis_directories_in_several_splits_are_not_groups(tmp_path):
    names = ("glioma", "meningioma", "pituitary", "normal", "cyst")
    paths = [f"{split}/{name}/{split}{n}.png" for split in ("test", "val") for name in names for n in (1, 2)]
    touch_files(tmp_path, *paths)
    assert set(get_groups(tmp_path)) == {None}


def test_numbering_that_restarts_in_each_split_gives_separate_groups(tmp_path):
    touch_files(tmp_path, *(f"{split}/{n}_{m}.png" for split in ("test", "val") for n in range(5) for m in (1, 2)))
    assert len(set(get_groups(tmp_path))) == 10


def test_row_without_patient_joins_the_group_of_its_common_stem(tmp_path):
    stems = ["10234_left", "10234_right", "10235_left", "10235_right"]
    touch_files(tmp_path, *(f"{stem}.png" for stem in stems))
    (tmp_path / "patients.csv").write_text("file,MRN\n10234_left.png,M1\n10234_right.png,\n")
    assert get_groups(tmp_path) == ["m1", "m1", "10235", "10235"]


@pytest.mark.parametrize("template", ["{}_right.png", "export/{}_right.png"])
def test_unlabeled_directory_is_grouped_together_with_the_dataset(tmp_path, template):
    patients = [str(10230 + number) for number in range(10)]
    paths = [f"data/{role}/{patient}_left.png" for role in ("images", "masks") for patient in patients]
    paths += [f"more/{template.format(patient)}" for patient in patients]
    touch_files(tmp_path, *paths)
    for path in paths:
        (tmp_path / path).write_text(path)
    cases, unlabeled = find_cases(tmp_path / "data"), find_inputs(tmp_path / "more")
    split = split_cases(cases, seed=0, test_fraction=0.2, val_fraction=0, unlabeled=unlabeled)
    assert [case["id"][-11:-6] for case in split.unlabeled] == [case["id"][-10:-5] for case in split.train]
    assert len(split.test) == 2
