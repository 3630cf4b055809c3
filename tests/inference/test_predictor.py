import csv
import shutil

import numpy as np
import pytest
from PIL import Image

from medseg_monai.storage import read_json, write_json

from ..helpers.bundles import get_error_message, make_bundle, run_inference, train_bundle


@pytest.fixture
def image(kvasir):
    return Image.open(sorted(kvasir.rglob("images/*.jpg"))[0]).convert("RGB")


def read_pixels(path):
    return np.array(Image.open(path))


def test_predictor_mirrors_input_names_and_lists_unreadable_files(tmp_path, trained, image):
    inputs = tmp_path / "in"
    (inputs / "day 2").mkdir(parents=True)
    for name in ("a.jpg", "a.png", "day 2/é.b.TIF", "=1+1.png"):
        image.save(inputs / name)
    (inputs / "broken.png").write_bytes((inputs / "a.png").read_bytes()[:200])
    (inputs / "empty.jpg").touch()
    message = get_error_message(run_inference, trained, inputs, tmp_path / "out")
    assert all(part in message for part in ("2 of 6", "broken.png", "empty.jpg"))
    written = {path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.png")}
    assert written == {"a.jpg.png", "a.png.png", "day 2/é.b.png", "=1+1.png"}
    np.testing.assert_array_equal(read_pixels(tmp_path / "out/a.png.png"), read_pixels(tmp_path / "out/day 2/é.b.png"))
    assert "'=1+1" in (tmp_path / "out" / "uncertainty.csv").read_text(encoding="utf-8")


def test_predictor_writes_maps_and_sorted_uncertainty(tmp_path, trained, kvasir):
    options = {"probabilities": "true", "uncertainty": True, "flip": True}
    output = run_inference(trained, next(kvasir.rglob("images")), tmp_path / "out", **options)
    with (output / "uncertainty.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    rows = [row for row in rows if not row["warning"]]
    scores = [float(row["uncertainty"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    mask, probability, entropy = (
        read_pixels(output / directory / f"{rows[0]['case']}.png")
        for directory in (".", "probabilities", "uncertainty")
    )
    np.testing.assert_array_equal(mask > 0, probability > 127)
    assert entropy[abs(probability - 127.5) < 40].mean() > entropy[abs(probability - 127.5) > 100].mean()


def test_ensemble_averages_its_members(tmp_path, trained, kvasir, image):
    image.save(tmp_path / "a.png")
    other = make_bundle(tmp_path / "other", model="dino")
    train_bundle(other, kvasir)

    def predict_probability(name, **options):
        output = run_inference(trained, tmp_path / "a.png", tmp_path / name, probabilities=True, **options)
        return read_pixels(output / "probabilities" / "a.png").astype(float)

    first, second = predict_probability("first"), predict_probability("second", ckpt_dir=other / "models")
    both = predict_probability("both", ensemble=[str(trained), str(other / "models")])
    assert abs(both - (first + second) / 2).mean() < 0.1 * abs(both - first).mean()
    train_bundle(other, kvasir, image_size=48)
    assert "size" in get_error_message(predict_probability, "unlike", ensemble=[str(trained), str(other)])


def test_ct_model_writes_no_mask_for_png(tmp_path, trained, image):
    models = shutil.copytree(trained / "models", tmp_path / "models")
    write_json(models / "model.json", read_json(models / "model.json") | {"intensity": [-200, 300]})
    image.save(tmp_path / "a.png")
    assert "Hounsfield" in get_error_message(
        run_inference, trained, tmp_path / "a.png", tmp_path / "out", ckpt_dir=models
    )
    assert not list((tmp_path / "out").glob("*.png"))
