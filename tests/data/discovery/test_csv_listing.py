import pytest

from medseg_monai.data import find_cases
from medseg_monai.errors import InputError

from ..trees import find_pairs, touch_files

CSV_TEXT = "image,mask,patient,split\na/é 1.png,b/x.png,P1,train\na/2.png,b/y.png,P2,test\na/3.png,,P1,\n"


@pytest.mark.parametrize(
    "content",
    [
        CSV_TEXT.encode(),
        CSV_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV_TEXT.replace(",", ";").replace("/", "\\").encode("cp1252"),
        CSV_TEXT.replace(",", "\t").encode("utf-16"),
        CSV_TEXT.upper().encode(),
        ("sep=,\nOur study,,,\n\n" + CSV_TEXT.replace(",", " , ") + ",,,\n").encode(),
        CSV_TEXT.replace("image,mask,patient", "Image Path,label_file,PatientID").encode(),
    ],
)
def test_csv_dialects_and_encodings_are_read(tmp_path, content):
    touch_files(tmp_path, "a/é 1.png", "a/2.png", "a/3.png", "b/x.png", "b/y.png")
    (tmp_path / "Cases.CSV").write_bytes(content)
    for source in (tmp_path, tmp_path / "Cases.CSV"):
        assert find_pairs(tmp_path, source) == {"a/é 1.png": "b/x.png", "a/2.png": "b/y.png", "a/3.png": None}
    actual = [(case["group"], case.get("split")) for case in find_cases(tmp_path)]
    assert actual == [("p2", "test"), ("p1", None), ("p1", "train")]


def test_error_lists_all_invalid_rows(tmp_path):
    touch_files(tmp_path, "1.png", "2.png", "m.png")
    (tmp_path / "t.csv").write_text("image,mask,split\n0.png,m.png,\n1.png,n.png,\n1.png,m.png,tset\n2.png\n2.png\n")
    with pytest.raises(
        InputError, match=r"(?s)line 2: image '0.png'.*line 3: mask 'n.png'.*line 4.*tset.*line 6.*line 5"
    ):
        find_cases(tmp_path / "t.csv")


def test_csv_of_diagnoses_is_ignored(tmp_path):
    touch_files(tmp_path, "images/a.png", "masks/a.png")
    (tmp_path / "labels.csv").write_text("image,label\na.png,benign\n")
    assert find_pairs(tmp_path) == {"images/a.png": "masks/a.png"}
