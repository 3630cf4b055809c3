import csv
import tempfile

import nibabel
import numpy as np
import pytest
from PIL import Image

from medseg_monai.data.discovery.manifest import record_prediction
from medseg_monai.inference import Segmenter
from medseg_monai.inference.outputs import write_ranking

from ..helpers.bundles import get_error_message, run_inference

MAPS = {"probabilities": True, "uncertainty": True}


@pytest.fixture
def write_inputs(tmp_path, kvasir):
    def write(directory, *names):
        (tmp_path / directory).mkdir()
        for name in names:
            Image.open(sorted(kvasir.rglob("images/*.jpg"))[0]).save(tmp_path / directory / name)
        return tmp_path / directory

    return write


def list_outputs(output_dir):
    paths = (path for path in output_dir.rglob("[!.]*") if path.is_file() and path.name != "uncertainty.csv")
    return {path.relative_to(output_dir).as_posix() for path in paths}


def read_rows(output_dir):
    with (output_dir / "uncertainty.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_second_run_removes_stale_outputs_and_keeps_those_of_other_inputs(tmp_path, trained, write_inputs):
    first = write_inputs(
        "first", "a.png", "broken.png", "twin.jpg", "twin.png", "single.png", "volume.png", "=kept.png"
    )
    output_dir = run_inference(trained, first, tmp_path / "out", **MAPS)
    kept_row = next(row for row in read_rows(output_dir) if row["case"] == "'=kept")
    class_map = output_dir / "probabilities" / "class_7" / "a.png"
    class_map.parent.mkdir()
    class_map.write_bytes(b"the map of a model with more classes")
    record_prediction(class_map)
    (output_dir / "a.jpg").write_bytes(b"a user's file")

    second = write_inputs("second", "a.png", "twin.jpg", "single.jpg", "single.png")
    (second / "broken.png").write_bytes(b"not an image")
    voxels = np.random.default_rng(0).integers(0, 255, (20, 20, 4), np.uint8)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), second / "volume.nii.gz")
    assert "broken.png" in get_error_message(run_inference, trained, second, output_dir)

    new = {"a.png", "twin.png", "single.jpg.png", "single.png.png", "volume.nii.gz"}
    kept = {root + name for root in ("", "probabilities/", "uncertainty/") for name in ("=kept.png", "twin.png.png")}
    assert list_outputs(output_dir) == new | kept | {"a.jpg"}
    rows = read_rows(output_dir)
    assert kept_row in rows
    expected = ["'=kept", "a", "single.jpg", "single.png", "twin", "twin.png", "volume"]
    assert sorted(row["case"] for row in rows) == expected


def test_interrupted_run_leaves_no_stale_output(tmp_path, trained, write_inputs, monkeypatch):
    output_dir = run_inference(trained, write_inputs("first", "a.png", "b.png"), tmp_path / "out")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Segmenter, "postprocess", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_inference(trained, write_inputs("second", "a.png"), output_dir)
    assert list_outputs(output_dir) == {"b.png"}
    assert [row["case"] for row in read_rows(output_dir)] == ["b"]


def test_rejected_run_removes_nothing(tmp_path, trained, write_inputs):
    inputs = write_inputs("in", "a.png")
    output_dir = run_inference(trained, inputs, tmp_path / "out", **MAPS)
    expected = list_outputs(output_dir)
    assert "runtime" in get_error_message(
        run_inference, trained, inputs, output_dir, runtime="cuda_graph", device="cpu"
    )
    assert "inputs" in get_error_message(run_inference, trained, output_dir / "probabilities" / "a.png", output_dir)
    (output_dir / "uncertainty" / "a.png").write_bytes(b"edited")
    assert "not an unedited prediction" in get_error_message(run_inference, trained, inputs, output_dir)
    assert list_outputs(output_dir) == expected


def test_unwritable_output_dir_is_rejected_before_any_case(tmp_path, trained, write_inputs, monkeypatch):
    inputs = write_inputs("in", "a.png")
    monkeypatch.delattr(Segmenter, "postprocess")
    (tmp_path / "file").touch()
    for output_dir in (tmp_path / "file", tmp_path / "file" / "out"):
        message = get_error_message(run_inference, trained, inputs, output_dir)
        assert f"Cannot write to the output directory {output_dir}" in message

    def deny_permission(**_):  # Mode bits do not restrict root.
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(tempfile, "TemporaryFile", deny_permission)
    assert "Permission denied" in get_error_message(run_inference, trained, inputs, tmp_path / "out")


@pytest.mark.parametrize("other_warning", ["", "gray, but the training images are in color"])
def test_empty_mask_is_never_ranked_as_the_surest(tmp_path, other_warning):
    rows = [("doubtful", 0.9, other_warning), ("empty", 0.5, "empty mask"), ("outlier", 0.95, "no spacing")]
    write_ranking(tmp_path, [dict(zip(("case", "uncertainty", "warning"), row, strict=True)) for row in rows])
    assert [row["case"] for row in read_rows(tmp_path)] == ["empty", "outlier", "doubtful"]


def test_empty_mask_gets_a_warning_and_the_first_row(tmp_path, trained, write_inputs):
    inputs = write_inputs("in", "a.png")
    nibabel.save(nibabel.Nifti1Image(np.zeros((20, 20, 4), np.uint8), np.eye(4)), inputs / "blank.nii.gz")
    first, second = read_rows(run_inference(trained, inputs, tmp_path / "out"))
    assert (first["case"], second["case"]) == ("blank", "a")
    assert "empty mask" in first["warning"] and float(first["uncertainty"]) >= 0.5
