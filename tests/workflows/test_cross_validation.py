import shutil

import pytest

from medseg_monai.errors import InputError
from medseg_monai.storage import read_json

from ..bundling.packing.support import read_model_card
from ..evaluation.helpers import read_csv
from ..helpers.cli import TINY_OPTIONS, run_medseg


def read_fold_records(output_dir):
    return [read_json(path) for path in sorted(output_dir.glob("folds/*/fold*/models/records/*.json"))]


def read_files(directory, pattern):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in directory.rglob(pattern)}


def test_few_masks_are_cross_validated_and_training_scores_are_no_headline(tmp_path, dataset_dir):
    bundle, listing = tmp_path / "bundle", dataset_dir / "listing.csv"
    listing.write_text("image,mask,patient\n" + "".join(f"images/{i}.png,masks/{i}.png,p{i % 2}\n" for i in range(4)))
    run_medseg("new", bundle, "--data", listing, "--model", "fmbff")
    output = run_medseg("train", bundle, *TINY_OPTIONS, "--epochs", "3", "--learning-rate", "0.002")
    assert "--cross-validate 5" in output
    with pytest.raises(InputError, match=r"No case is held out.*--cross-validate.*--part train"):
        run_medseg("evaluate", bundle)
    assert "No held-out case" in run_medseg("evaluate", bundle, "--part", "train")
    assert "without metrics" in read_model_card(bundle, tmp_path)

    model_files = read_files(bundle / "models", "*.*")
    run_medseg("evaluate", bundle, "--cross-validate", "2")
    metrics, rows = read_json(bundle / "eval/metrics.json"), read_csv(bundle / "eval/cases.csv")
    assert (metrics["cases"], metrics["trained_on"], metrics["unverified"], len(metrics["folds"])) == (4, 0, 0, 2)
    assert metrics["dice"] == pytest.approx(sum(float(row["dice"]) for row in rows) / 4)
    records = read_fold_records(bundle / "eval")
    test_names = sorted("".join(case_id[-1] for case_id in record["split"]["test"]) for record in records)
    assert test_names == ["02", "13"]
    for record in records:
        assert (record["config"]["epochs"], record["config"]["learning_rate"]) == (3, 0.002)
        assert record["split"]["train"].keys().isdisjoint(record["split"]["test"])
    assert read_files(bundle / "models", "*.*") == model_files
    assert "2-fold cross-validation" in read_model_card(bundle, tmp_path)

    first_fold, second_fold = sorted(bundle.glob("eval/folds/*/fold*"))
    first_fold_files = read_files(first_fold, "*.json")
    shutil.rmtree(second_fold / "eval")
    run_medseg("evaluate", bundle, "--cross-validate", "2")
    assert read_files(first_fold, "*.json") == first_fold_files
    assert len(list(second_fold.glob("runs/*/"))) == 1
    assert read_json(bundle / "eval/metrics.json")["dice"] == pytest.approx(metrics["dice"])


def test_budget_option_replaces_the_budget_of_the_run(tmp_path, trained):
    run_medseg("evaluate", trained, "--cross-validate", "2", "--default-steps", "2", "--flip", "--output", "out")
    assert [record["steps"] for record in read_fold_records(tmp_path / "out")] == [2, 2]
    metrics = read_json(tmp_path / "out/metrics.json")
    assert (metrics["cases"], metrics["trained_on"], metrics["flip"], metrics["weights_sha256"]) == (8, 0, True, None)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["1"], "at least 2"),
        (["9"], "folds is 9"),
        (["2", "--fold", "1"], "fold does not apply"),
        (["2", "--finetune-from", "TRAINED"], "has learned from 6 of the 8"),
    ],
)
def test_invalid_request_is_rejected_before_training(tmp_path, trained, arguments, expected):
    arguments = [trained if argument == "TRAINED" else argument for argument in arguments]
    with pytest.raises(InputError, match=expected):
        run_medseg("evaluate", trained, "--output", "out", "--cross-validate", *arguments)
    assert not (tmp_path / "out").exists()


def test_zip_is_cross_validated_unless_its_code_is_too_old(tmp_path, packed_zip, kvasir):
    arguments = ["--data", kvasir, "--cross-validate", "2", "--epochs", "1"]
    run_medseg("evaluate", packed_zip, *arguments)
    assert read_json(tmp_path / "shared-eval/metrics.json")["cases"] == 8
    shutil.unpack_archive(packed_zip, tmp_path)
    next(tmp_path.glob("shared/*/evaluation/serialization.py")).unlink()
    with pytest.raises(InputError, match="medseg pack"):
        run_medseg("evaluate", "shared", *arguments)
