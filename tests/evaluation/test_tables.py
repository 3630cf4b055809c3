import math

import numpy as np

from medseg_monai.evaluation.tables import format_distance, write_csv

from .helpers import read_csv


def test_csv_escapes_formulas_but_not_numbers(tmp_path):
    cells = {"=1": "'=1", "+1": "'+1", "-a": "'-a", "@a": "'@a", " =1": "' =1", "a;=1": "a;'=1", 'a-b,"c"': 'a-b,"c"'}
    write_csv(tmp_path / "table.csv", [{"=name": text} for text in cells] + [{"x": np.float64(-0.5)}, {"x": math.nan}])
    rows = read_csv(tmp_path / "table.csv")
    assert [row["'=name"] for row in rows[:-2]] == list(cells.values())
    assert [row["x"] for row in rows[-2:]] == ["-0.5", ""]


def test_distance_below_one_keeps_two_significant_digits():
    assert [format_distance(value) for value in (48.94, 0.7, 0.00234, 0)] == ["48.9", "0.7", "0.0023", "0"]
