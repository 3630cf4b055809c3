import pytest

from medseg_monai.data import find_cases
from medseg_monai.errors import InputError

from ..trees import touch_files


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ("images/a.png masks/a.png masks/b.png", "masks/b.png: no image matches"),
        ("images/a.png masks/b.png", "masks/b.png: no image matches"),
        ("a.png a_mask.png b_mask.png", "b_mask.png: no image matches"),
        ("images/a.png images/a.jpg masks/a.png", "matches 2 images.*a.jpg.*a.png"),
        ("images/a.png masks/liver/a.png masks/kidney/a.png", "matches 2 masks.*kidney.*liver"),
        ("a.png a_mask.png a_mask_1.png", "matches 2 masks"),
        ("c1/t1.nii c1/t2.nii c1/seg.nii", "matches 2 images"),
        ("images/test/1.png masks/train/1.png", "train/1.png: no image matches"),
        ("images/a.png masks/a.heic", "a.heic: the mask format .heic is unsupported"),
        ("notes.txt", "contains no images"),
    ],
)
def test_invalid_pairing_error_lists_files(tmp_path, files, expected_message):
    touch_files(tmp_path, *files.split())
    with pytest.raises(InputError, match=expected_message):
        find_cases(tmp_path)
