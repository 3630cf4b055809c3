import csv
import shutil

import pytest

from medseg_monai.errors import InputError
from medseg_monai.storage import read_json
from medseg_monai.workflows.experiment import run_experiment, write_results_table

from ..helpers.bundles import make_bundle
from ..helpers.cli import TINY_SETTINGS, run_medseg


def read_rows(output_dir):
    with (output_dir / "results.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def make_results(*dice_values):
    return [{"scores": {"dice": dice}, "costs": {"steps": 10}, "trained_on": 0} for dice in dice_values]


def test_table_reports_means_deviations_and_paired_differences(tmp_path):
    text = write_results_table(tmp_path, {"a": make_results(0.5, 0.7, 0.9), "b": make_results(0.51, 0.72, 0.93)})
    second_row = read_rows(tmp_path)[1]
    assert float(second_row["dice"]) == pytest.approx(0.72)
    assert float(second_row["dice difference"]) == pytest.approx(0.02)
    assert float(second_row["dice difference sd"]) == pytest.approx(0.01)
    assert "70.00 +/- 20.00" in text


def test_experiment_skips_finished_runs_and_preserves_the_model(tmp_path, trained, kvasir):
    bundle = shutil.copytree(trained, tmp_path / "bundle")
    weights = (bundle / "models" / "model.pt").read_bytes()
    output_dir = bundle / "experiments"
    arguments = {"common": "epochs=1", "dataset_dir": kvasir, "folds": "0,1"}
    run_experiment(bundle, settings=[""], **arguments)
    modification_times = {path: path.stat().st_mtime_ns for path in output_dir.rglob("model.pt")}
    run_experiment(bundle, settings=["", "vitm=false"], **arguments)
    assert len(modification_times) == 2
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times
    baseline, ablation = read_rows(output_dir)
    assert (baseline["runs"], baseline["scored cases trained on"]) == ("2", "0")
    assert float(ablation["parameters (M)"]) < float(baseline["parameters (M)"])
    assert (bundle / "models" / "model.pt").read_bytes() == weights


def test_experiment_reads_a_zip_and_writes_to_the_working_directory(tmp_path, packed_zip, kvasir):
    run_medseg("experiment", packed_zip, "--data", kvasir, "--common", f"epochs=1 'finetune_from={packed_zip}'")
    (row,) = read_rows(tmp_path / "shared-experiments")
    assert float(row["dice"]) > 0.5  # One epoch reaches this only from the zip's weights.


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("epoch=1", "--epochs"),
        ("seed=1", "--seeds"),
        ("vitm", "name=value"),
        ("epochs=0", "epochs is 0"),
        ("warp#degres=1", "expected degrees"),
        ("method=weak", "weak_to_strong"),
    ],
)
def test_invalid_row_is_rejected_before_any_training(tmp_path, kvasir, row, expected):
    bundle = make_bundle(tmp_path / "bundle")
    with pytest.raises(InputError, match=expected):
        run_experiment(bundle, settings=["", row], dataset_dir=kvasir, output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_few_masks_require_folds_and_each_fold_is_scored(tmp_path, dataset_dir):
    run_medseg("new", "bundle", "--data", dataset_dir, "--model", "fmbff")
    settings = TINY_SETTINGS | {"epochs": 1, "split#folds": 2}
    arguments = ["experiment", "bundle", "--common", " ".join(f'"{name}={value}"' for name, value in settings.items())]
    with pytest.raises(InputError, match=r"no test case.*--folds"):
        run_medseg(*arguments)
    run_medseg(*arguments, "--folds", "0,1")
    (row,) = read_rows(tmp_path / "bundle" / "experiments")
    assert row["scored cases trained on"] == "0"
    assert {"dice", "dice class 100", "dice class 200"} <= row.keys()
    assert [read_json(path)["cases"] for path in tmp_path.glob("bundle/experiments/*/*/eval/metrics.json")] == [2, 2]


@pytest.mark.parametrize(("output", "expected"), [(".", "results.csv exists"), ("results.csv/out", "Cannot write")])
def test_output_dir_is_validated_before_any_training(tmp_path, trained, kvasir, output, expected):
    (tmp_path / "results.csv").write_text("patient,grade\n")
    with pytest.raises(InputError, match=expected):
        run_medseg("experiment", trained, "--data", kvasir, "--output", output)
    assert [path.name for path in tmp_path.iterdir()] == ["results.csv"]
