import shutil

import pytest

from medseg_monai.data import describe_groups, find_cases
from medseg_monai.errors import InputError

from ..trees import find_input_ids, touch_files


@pytest.fixture
def dataset_dir(tmp_path):
    touch_files(tmp_path, *(f"{role}/{stem}.png" for role in ("images", "masks") for stem in "abc"))
    return tmp_path


def get_values(source, key):
    return [case.get(key) for case in find_cases(source)]


@pytest.mark.parametrize("image_title", ["filename", "File Name", "file", "path", "image_id", "ID", "Bild"])
@pytest.mark.parametrize("has_masks", [False, True])
def test_image_column_titles_are_recognized(dataset_dir, image_title, has_masks):
    rows = [(image_title, "mask", "MRN", "split")]
    rows += [
        (f"images/{stem}.png", f"masks/{stem}.png", *rest)
        for stem, *rest in map(str.split, ("a 1 train", "b 1 train", "c 2 test"))
    ]
    (dataset_dir / "t.csv").write_text("\n".join(",".join(row if has_masks else row[:1] + row[2:]) for row in rows))
    for source in (dataset_dir, dataset_dir / "t.csv"):
        assert get_values(source, "split") == ["train", "train", "test"]
        assert get_values(source, "group") == ["1", "1", "2"]
        assert all(get_values(source, "label"))


@pytest.mark.parametrize("title", ["MRN", "pid", "patient id", "PATIENTID", "Subject", "anon_patient_id", "Pat. Nr"])
def test_patient_column_titles_are_recognized(dataset_dir, title):
    (dataset_dir / "t.csv").write_text(f"name,group,{title},patient_age\na,x,1,50\nb,y,1,50\nc,x,2,50\n")
    assert get_values(dataset_dir, "group") == ["1", "1", "2"]
    assert f"the column {title!r} of t.csv" in describe_groups(find_cases(dataset_dir))


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": "a.png,train\nb.png,train\nc.png,test\n"},
        {"t.csv": "file,label,usage\na.png,benign,Training\nb.png,benign,Training\nc.png,cyst,Testing\n"},
        {"t.csv": "file,split\nD:\\study\\images\\c.jpg,test\n"},
        {"t.csv": "case,split\na,train\nb,train\nc,test\n"},
        {"train.txt": "a\nb\n", "test.txt": "c\n"},
        {"test_list.csv": "filename\nc.png\n"},
        {"a.csv": "patient,split\nP1,train\nP2,test\n", "b.csv": "image,patient\na,P1\nb,P1\nc,P2\n"},
        {
            "train.csv": "image,mask\nimages/a.png,masks/a.png\nimages/b.png,masks/b.png",
            "test.csv": "image,mask\nimages/c.png,masks/c.png",
        },
    ],
)
def test_tables_assign_splits(dataset_dir, files):
    for name, content in files.items():
        (dataset_dir / name).write_text(content)
    assert get_values(dataset_dir, "split") == ["train", "train", "test"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("file,is_test\na.png,0\nc.png,1\n", "'is_test' seems to assign splits"),
        ("image,mask,is_test\nimages/a.png,masks/a.png,0\n", "'is_test' seems to assign splits"),
        ("file,fold\na.png,0\nc.png,1\n", "'fold' assigns folds.*Add a column split"),
        ("image,mask,cv_fold\nimages/a.png,masks/a.png,0\n", "'cv_fold' assigns folds"),
        ("train,test\na,c\nb,\n", "'train' seems to assign splits"),
        ("file,split\na.png,0\nc.png,1\n", "line 2: split is '0'"),
        ("key,split\n17,train\n18,test\n", "no row names an image"),
        ("file,MRN\nx.png,1\n", "no row names an image"),
        ("file,split\na.png,train\nb.png,train\ncc.png,test\n", "line 4: 'cc.png' names no image.*images/c"),
        ("file,split\nc.png,test\nc.png,train\n", "line 3: images/c is in train here, and in test"),
    ],
)
def test_table_that_is_not_understood_is_an_error(dataset_dir, content, expected_message):
    (dataset_dir / "t.csv").write_text(content)
    with pytest.raises(InputError, match=expected_message):
        find_cases(dataset_dir)


@pytest.mark.parametrize(
    "name", ["split.xlsx", "Patients.xls", "liver_split_v2.ods", "test set.xlsx", "patient_ids.xlsx", "5-fold.xlsx"]
)
def test_assignment_spreadsheet_is_an_error_until_saved_as_csv(dataset_dir, name):
    touch_files(dataset_dir, name)
    with pytest.raises(InputError, match=f"{name}: .*Save it as CSV.*move it out"):
        find_cases(dataset_dir)
    (dataset_dir / name).with_suffix(".csv").write_text("image,split\na.png,train\nb.png,train\nc.png,test\n")
    assert get_values(dataset_dir, "split") == ["train", "train", "test"]


def test_other_spreadsheets_and_columns_are_accepted(dataset_dir):
    stems = ("PH2_dataset", "Fovea_location", "patient_data_od", "patient07", "test_results", "~$split")
    touch_files(dataset_dir, *(f"{stem}.xlsx" for stem in stems))
    (dataset_dir / "genes.csv").write_text("file,fold change\na.png,2\n")
    assert get_values(dataset_dir, "split") == [None] * 3


def test_fold_column_is_accepted_beside_a_split_column(dataset_dir):
    (dataset_dir / "t.csv").write_text("file,fold,split\na.png,0,train\nb.png,1,train\nc.png,2,test\n")
    assert get_values(dataset_dir, "split") == ["train", "train", "test"]


@pytest.mark.parametrize(("name", "content"), [("t.csv", "patient,age\n17,50\n"), ("patient_data.xlsx", "")])
def test_unused_table_is_logged(dataset_dir, caplog, name, content):
    (dataset_dir / name).write_text(content)
    assert get_values(dataset_dir, "split") == [None] * 3
    assert name in caplog.text


@pytest.mark.parametrize("missing_value", ["", "NaN", "n/a", "#N/A", "#REF!"])
def test_patient_ids_from_spreadsheets_are_normalized(dataset_dir, missing_value):
    (dataset_dir / "t.csv").write_text(f"file,MRN\na.png,12\nb.png,12.0\nc.png,{missing_value}\n")
    assert get_values(dataset_dir, "group") == ["12", "12", None]


def test_csv_without_masks_selects_cases_and_inputs(dataset_dir):
    (dataset_dir / "t.csv").write_text("path\nimages/a.png\nimages/c.png\n")
    assert get_values(dataset_dir / "t.csv", "id") == find_input_ids(dataset_dir / "t.csv") == ["images/a", "images/c"]
    assert len(find_cases(dataset_dir)) == 3


def test_table_assigns_splits_in_a_public_dataset(tmp_path):
    touch_files(tmp_path, *(f"benign ({number}){role}.png" for number in (1, 2) for role in ("", "_mask")))
    (tmp_path / "t.csv").write_text("file,split\nbenign (2).png,test\n")
    assert [case["split"] for case in find_cases(tmp_path, "busi")] == ["train", "test"]


def test_assignment_spreadsheet_in_a_public_dataset_is_an_error(tmp_path, kvasir):
    dataset_dir = shutil.copytree(kvasir, tmp_path / "data")
    touch_files(dataset_dir, "split.xlsx")
    with pytest.raises(InputError, match=r"split\.xlsx"):
        find_cases(dataset_dir, "kvasir_seg")
