import numpy as np

from medseg_monai.evaluation import score_case
from medseg_monai.evaluation.serialization import read_scores, write_scores


def test_scores_round_trip(tmp_path):
    prediction, target = np.random.default_rng(0).integers(0, 3, (2, 3, 8, 9), np.uint8)
    options = {"spacing": (2, 1, 1), "image": ["a.nii", "b.nii"], "uncertainty": 0.5, "warnings": ["Too dark."]}
    options |= {"image_channels": 2, "slice_plane": "coronal"}
    score = score_case("caf\udce9", prediction, target, regions={"a": [1], "b": [1, 2]}, **options)
    write_scores(tmp_path / "scores.json", [score])
    assert read_scores(tmp_path / "scores.json") == [score]
