import pytest

from medseg_monai.data import check_cases, find_cases
from medseg_monai.errors import InputError

from .trees import write_invalid_dataset


def test_check_cases_lists_all_invalid_headers(tmp_path):
    write_invalid_dataset(tmp_path)
    with pytest.raises(InputError, match=r"(?s)^4 problems.*a\.png.*b\.png.*two.*2 channel.*volume.nii.gz is a volume"):
        check_cases(find_cases(tmp_path), channels=3)
