import json
import math
import re

import numpy as np
import pytest

from medseg_monai.errors import InputError
from medseg_monai.evaluation import score_case, summary_text, write_results

from .helpers import BINARY_REGIONS, make_score, read_csv


def test_output_files_match_manual_calculation(tmp_path):
    scores = [
        make_score("perfect", 60, 60, subset="a", trained_on=True),
        make_score("half", 10, 30, subset="a"),
        make_score("miss", 0, 10, subset="b"),
        make_score("alarm", 10, 0, subset="b"),
        make_score("empty", 0, 0, subset="b"),
    ]
    curves = [{"step": 1, "loss": math.nan}, {"step": 2, "loss": 0.5, "stage": "main"}, {"step": 3, "val_dice": None}]
    metrics = write_results(scores, tmp_path, title="Test", curves=curves, notes=["Custom note."])

    assert metrics == json.loads((tmp_path / "metrics.json").read_text("utf-8"))
    assert (metrics["cases"], metrics["dice"], metrics["dice_where_present"]) == (5, 0.5 / 3, 0.25)
    assert (metrics["dice_cases"], metrics["training"]["dice"], metrics["format_version"]) == (3, 1, 2)
    assert metrics["pooled"]["dice"] == pytest.approx(20 / 60)
    assert (metrics["misses"], metrics["false_alarms"], metrics["correctly_empty"]) == (1, 1, 1)
    assert {name: group["dice"] for name, group in metrics["subsets"].items()} == pytest.approx({"a": 0.5, "b": 0})
    assert (metrics["trained_on"], metrics["dice_not_trained_on"]) == (1, 0.5 / 3)
    rows = read_csv(tmp_path / "cases.csv")
    assert {row["case"]: float(row["dice"]) for row in rows} == {score.id: score.dice for score in scores}
    assert ",".join(rows[0]) == (
        "case,subset,dice,jaccard,miou,mae,accuracy,sensitivity,specificity,precision,hd95,hd95_merged,surface_dice,"
        "distance_unit,trained_on,uncertainty,tp,fp,fn,tn,warnings"
    )
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Custom note." in html
    assert re.findall(r"Curve of (\w+)", html) == ["loss"]
    for text in (html, summary_text(metrics)):
        assert "validated on 1 of these 5" in text
    assert summary_text(metrics).startswith("Dice 0.1667, the mean of 3 cases")


def test_no_scores_raises_and_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="no case"):
        write_results([], tmp_path, title="Test")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_fully_ignored_case_is_excluded_with_note(tmp_path):
    target = np.full((4, 4), 255, np.uint8)
    ignored = score_case("ignored", target // 255, target, regions=BINARY_REGIONS, foreground=target, ignore_index=255)
    metrics = write_results([ignored, make_score("half", 10, 30)], tmp_path, title="Test")
    assert (metrics["cases"], metrics["dice"]) == (1, 0.5)
    assert metrics["notes"] == ["Excluded 1 of 2 cases, whose pixels are all ignored."]
    with pytest.raises(InputError, match="not ignored"):
        write_results([ignored], tmp_path, title="Test")


def test_single_empty_case_has_no_interval_and_no_nan(tmp_path):
    metrics = write_results([make_score("only", 0, 0, uncertainty=0.1)], tmp_path, title="Test")
    assert (metrics["dice"], metrics["intervals"], metrics["dice_where_present"]) == (None, {}, None)
    assert summary_text(metrics).startswith("Dice is undefined")
    assert metrics["uncertainty"] == {"cases": 1, "spearman": None, "worst_fifth_found": None}


def test_distances_in_different_units_are_averaged_separately(tmp_path):
    scores = [make_score("photo", 1, 21, subset="a"), make_score("scan", 1, 21, spacing=(1, 0.5), subset="b")]
    metrics = write_results(scores, tmp_path, title="Test")
    assert "hd95" not in metrics
    assert (metrics["hd95_px"], metrics["hd95_mm"]) == pytest.approx((19, 9.5))
    assert "HD95" not in summary_text(metrics)


@pytest.mark.parametrize("class_count", [1, 3])
def test_class_that_is_never_predicted_has_dice_zero(tmp_path, class_count):
    regions = dict([("rare", [1]), ("common", [2]), ("absent", [3])][:class_count])
    prediction = np.uint8([[0, 0, 2, 2]]) * (class_count > 1)
    targets = [prediction + np.uint8([[index < 2, 0, 0, 0]]) for index in range(20)]
    scores = [score_case(str(index), prediction, target, regions=regions) for index, target in enumerate(targets)]
    metrics = write_results(scores, tmp_path, title="Test")
    rare = metrics["regions"]["rare"]
    assert (rare["dice"], rare["jaccard"], rare["surface_dice"], rare["dice_cases"], rare["misses"]) == (0, 0, 0, 2, 2)
    assert "0.9000" not in summary_text(metrics) + (tmp_path / "report.html").read_text(encoding="utf-8")
    if class_count == 1:
        assert (metrics["dice"], metrics["dice_median"], metrics["accuracy"]) == (0, 0, pytest.approx(0.975))
    else:
        assert "rare 0.0000, common 1.0000, absent undefined" in summary_text(metrics)
        assert {row["rare/dice"] for row in read_csv(tmp_path / "cases.csv")} == {"0.0", ""}


def test_prediction_that_does_not_overlap_the_target_is_a_miss(tmp_path):
    target = np.uint8([[1, 1, 0, 0]])
    predictions = [1 - target] * 19 + [np.uint8([[0, 1, 1, 1]])]
    scores = [score_case("case", prediction, target, regions=BINARY_REGIONS) for prediction in predictions]
    assert "Misses 19, false alarms 0" in summary_text(write_results(scores, tmp_path, title="Test"))


def test_training_score_is_not_a_headline(tmp_path):
    metrics = write_results([make_score(name, 10, 30, trained_on=True) for name in "ab"], tmp_path, title="Test")
    assert (metrics["dice"], metrics["pooled"]["dice"], metrics["regions"]["lesion"]["dice"]) == (None, None, None)
    assert (metrics["cases"], metrics["trained_on"], metrics["training"]["dice"]) == (2, 2, 0.5)
    assert summary_text(metrics).startswith("No held-out case was scored")
    cards, details = (tmp_path / "report.html").read_text(encoding="utf-8").split('class="cards"')[1].split("<h2>", 1)
    assert "0.5000" not in cards
    assert details.startswith("Summary (training cases)")


def test_input_warnings_appear_in_all_outputs(tmp_path):
    scores = [make_score("a", 1, 1), make_score("b", 1, 1, warnings=["It is dark.", "It is large."])]
    metrics = write_results(scores, tmp_path, title="Test")
    assert [row["warnings"] for row in read_csv(tmp_path / "cases.csv")] == ["", "It is dark. | It is large."]
    assert re.fullmatch(r"1 of 2 images .* b: It is dark\.", metrics["notes"][0])
    assert "It is large." in (tmp_path / "report.html").read_text(encoding="utf-8")
