from pathlib import Path

from medseg_monai.data import find_cases

from ...helpers.datasets import write_isic


def test_reader_selects_only_its_year(tmp_path):
    for year in (2016, 2017, 2018):
        write_isic(tmp_path, year)
    for year in (2016, 2017, 2018):
        cases = find_cases(tmp_path, f"isic{year}")
        assert len(cases) == 8
        assert all(str(year) in Path(case[key]).parent.name for case in cases for key in ("image", "label"))
