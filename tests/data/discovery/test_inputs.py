from ..trees import find_input_ids, touch_files


def test_every_input_gets_unique_id(tmp_path):
    touch_files(tmp_path, "a.jpg", "A.png", "a.jpg.png", "sub/a.png", "face_mask.png", "p1.png", "1.png", "v.1.nii.gz")
    assert find_input_ids(tmp_path) == ["1", "A.png", "a.jpg", "a.jpg.png", "face_mask", "p1", "sub/a", "v.1"]
    assert find_input_ids(tmp_path / "v.1.nii.gz") == ["v.1"]
    touch_files(tmp_path / "unrelated", "a.png", "segmentation/b.png")
    assert find_input_ids(tmp_path / "unrelated") == ["a", "segmentation/b"]


def test_excluded_files_are_logged(tmp_path, caplog):
    caplog.set_level("INFO")
    touch_files(tmp_path, "a.png", "a_mask.png", "b.heic")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert find_input_ids(tmp_path) == ["a"]
    assert "a_mask.png" in caplog.text
    assert "b.heic" in caplog.text
