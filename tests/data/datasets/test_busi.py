import numpy as np
import pytest

from medseg_monai.data import find_cases
from medseg_monai.data.formats import read_mask
from medseg_monai.errors import InputError

from ...helpers.datasets import make_mask, write_busi
from ..trees import index_by_id, touch_files


def test_reader_merges_masks_and_excludes_normal_images(tmp_path):
    write_busi(tmp_path)
    cases = index_by_id(find_cases(tmp_path, "busi", include_normal=False))
    assert len(cases) == 7
    expected = make_mask("benign (2)")
    expected[1:7, 1:9] = True
    assert np.array_equal(read_mask(cases["benign (2)"]["label"], {"kind": "binary"}), expected)


def test_duplicate_stems_raise(tmp_path):
    touch_files(
        tmp_path, "benign (1).png", "benign (1)_mask.png", "benign (1)_mask.bmp", "normal (1).png", "normal (1).bmp"
    )
    touch_files(tmp_path, "benign (2).png", "benign (2)_mask.png")
    with pytest.raises(InputError, match=r"(?s)^2 problems.*_mask.bmp.*same stem.*normal.*same stem"):
        find_cases(tmp_path, "busi")
