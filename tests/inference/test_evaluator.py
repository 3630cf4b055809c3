import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

from medseg_monai.data import find_cases
from medseg_monai.errors import InputError
from medseg_monai.evaluation.serialization import read_scores

from ..helpers.bundles import evaluate_bundle, make_bundle, train_bundle
from ..helpers.packing import pack_and_extract


def test_evaluation_identifies_renamed_training_cases(tmp_path, trained, kvasir):
    assert evaluate_bundle(trained, kvasir, output_dir=tmp_path / "test")["trained_on"] == 0
    moved = shutil.copytree(kvasir, tmp_path / "moved")
    for path in list(moved.rglob("cj*.jpg")):
        path.rename(path.with_stem(f"renamed_{path.stem}"))
    seen = evaluate_bundle(trained, moved, reader="folder", part="train", output_dir=tmp_path / "train")
    assert seen["trained_on"] == seen["cases"] > 0
    assert "was trained or validated on" in seen["notes"][0]


def test_training_cases_of_finetune_source_count_as_trained_on(tmp_path, trained, kvasir):
    bundle = make_bundle(tmp_path / "bundle")
    train_bundle(bundle, kvasir, finetune_from=trained, labeled_fraction=0.3)
    own, source = (evaluate_bundle(b, kvasir, part="all", output_dir=tmp_path / "eval") for b in (bundle, trained))
    assert own["trained_on"] == source["trained_on"] > 2


def test_official_test_cases_added_after_training_are_scored(tmp_path, kvasir):
    data = shutil.copytree(kvasir, tmp_path / "data")
    test = [case for case in find_cases(data, "kvasir_seg") if case["split"] == "test"]
    for key in ("image", "label"):
        Path(test[0][key]).unlink()
    bundle = make_bundle(tmp_path / "bundle")
    train_bundle(bundle, data)
    assert evaluate_bundle(bundle, kvasir)["cases"] == len(test) > 1


def test_converted_training_images_stay_out_of_the_test_split(tmp_path, trained, kvasir):
    converted = shutil.copytree(kvasir, tmp_path / "converted")
    for path in list(converted.rglob("cj*.jpg")):
        Image.open(path).save(path.with_name(f"new_{path.stem}.png"))
        path.unlink()
    student = make_bundle(tmp_path / "student")
    train_bundle(student, kvasir, finetune_from=trained, labeled_fraction=0.3)
    expected = evaluate_bundle(trained, kvasir, output_dir=tmp_path / "eval")
    actual = evaluate_bundle(trained, converted, reader="folder", output_dir=tmp_path / "eval")
    assert (actual["cases"], actual["trained_on"], actual["unverified"]) == (2, 0, 0)
    assert actual["dice"] == pytest.approx(expected["dice"], abs=0.01)
    assert evaluate_bundle(student, converted, reader="folder", part="all")["trained_on"] == 6


def test_cases_are_unverified_if_a_source_model_has_no_record(tmp_path, trained, kvasir):
    bundle = make_bundle(tmp_path / "bundle")
    train_bundle(bundle, kvasir, finetune_from=pack_and_extract(trained, tmp_path))
    metrics = evaluate_bundle(bundle, kvasir)
    assert metrics["unverified"] == metrics["cases"] == 2
    assert "not known to be held out" in metrics["notes"][0]


def test_output_dir_is_validated_before_inference(tmp_path, trained, kvasir, monkeypatch):
    monkeypatch.delattr("medseg_monai.inference.engine.CaseEngine.run_cases")
    (tmp_path / "cases.csv").write_text("image,mask\n")
    for output_dir, expected in ((tmp_path, "cases.csv exists"), (tmp_path / "cases.csv" / "out", "Cannot write")):
        with pytest.raises(InputError, match=expected):
            evaluate_bundle(trained, kvasir, output_dir=output_dir)


def test_resliced_volumes_are_reported_in_the_plane_of_the_plan(tmp_path):
    rng = np.random.default_rng(0)
    mask = np.zeros((16, 32, 24), np.uint8)
    mask[4:12, 8:24, 18:22] = 1
    for index in range(3):
        image = (100 * mask + rng.integers(1, 100, mask.shape)).astype(np.uint8)
        for directory, voxels in (("images", image), ("masks", mask)):
            path = tmp_path / "data" / directory / f"{index}.nii"
            path.parent.mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(voxels, np.diag([2.0, 1, 1, 1])), path)
    bundle = make_bundle(tmp_path / "bundle", reader="folder", slice_plane="axial")
    train_bundle(bundle, tmp_path / "data")
    evaluate_bundle(bundle, tmp_path / "data", part="all", **{"evaluator#scores_path": tmp_path / "scores.json"})
    assert [score.slice_plane for score in read_scores(tmp_path / "scores.json")] == ["axial"] * 3
    assert (bundle / "eval" / "report.html").is_file()
