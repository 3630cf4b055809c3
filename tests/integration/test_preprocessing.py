"""The preprocessing plan, from training through to the outputs."""

import csv
import shutil

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

import medseg_monai
from medseg_monai.errors import InputError
from medseg_monai.storage import read_json, write_json
from medseg_monai.workflows.new import create_bundle

from ..helpers.bundles import TINY, TINY_NETWORKS, evaluate_bundle, run_inference
from ..preprocessing.helpers import make_disk, make_well, write_case


def train_tiny_model(bundle, data):
    network = {f"network_def#{name}": value for name, value in TINY_NETWORKS["fmbff"].items()}
    return medseg_monai.train(bundle, data, model="fmbff", default_steps=120, **TINY, **network)


def compute_dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def test_hot_pixel_changes_nothing_and_blank_well_is_empty_and_listed_first(tmp_path):
    for seed in range(12):
        write_case(tmp_path / "data", seed, *make_well(seed))
    train_tiny_model(tmp_path / "bundle", tmp_path / "data")
    clean, target = make_well(20)
    hot, blank = clean.copy(), np.random.default_rng(0).normal(300, 30, clean.shape).astype(np.uint16)
    hot[2, 2] = 65535
    (tmp_path / "new").mkdir()
    for name, image in {"clean": clean, "hot": hot, "blank": blank}.items():
        tifffile.imwrite(tmp_path / "new" / f"{name}.tif", image)
    output = run_inference(tmp_path / "bundle", tmp_path / "new", tmp_path / "out")
    masks = {path.stem: np.array(Image.open(path)) > 0 for path in output.glob("*.png")}
    assert compute_dice(masks["clean"], target) > 0.85
    assert compute_dice(masks["hot"], masks["clean"]) > 0.99
    assert not masks["blank"].any()
    with (output / "uncertainty.csv").open() as file:
        first, *others = csv.DictReader(file)
    assert first["case"] == "blank"
    assert "contrast" in first["warning"]
    assert [row["warning"] for row in others] == ["", ""]


def test_one_sided_class_is_learned_at_any_field_of_view_and_spacing(tmp_path):
    def make_case(seed):
        rng = np.random.default_rng(seed)
        small, large = (make_disk(x, rng.integers(24, 40), radius) for x, radius in ((48, 6), (18, 12)))
        image = 200 * (small | large) + rng.normal(-950, 10, large.shape)
        return [np.repeat(array[..., None], 3, 2) for array in (image.astype(np.float32), large)]

    for seed in range(10):
        write_case(tmp_path / "data", seed, *make_case(seed), (1, 1, 1))
    assert any("no left-right flips" in line for line in create_bundle(tmp_path / "new", tmp_path / "data").decisions)
    segmenter = train_tiny_model(tmp_path / "bundle", tmp_path / "data")
    assert (segmenter.model.fixed_axes, segmenter.inferer.padding) == ([1], "zeros")
    volume, target = make_case(20)
    padding = ((16, 16), (16, 16), (0, 0))
    for image, expected, spacing in [
        (volume, target, 1),
        (np.pad(volume, padding, constant_values=-950), np.pad(target, padding), 1),
        (volume[::2], target[::2], 2),
        (volume[..., :1], target[..., :1], 1),
    ]:
        assert compute_dice(segmenter.predict(image, affine=np.diag([spacing, 1, 1, 1])).mask > 0, expected) > 0.88


def test_single_slice_is_scored_and_written_on_its_own_grid(tmp_path):
    for seed in range(8):
        write_case(tmp_path / "data", seed, *(x[..., None].repeat(3, 2) for x in make_well(seed)), (1, 1, 1))
    train_tiny_model(tmp_path / "bundle", tmp_path / "data")
    image, target = (array[:, :50, None] for array in make_well(20))
    write_case(tmp_path / "slice", "a", image, target, (1, 1, 1))
    output = run_inference(tmp_path / "bundle", tmp_path / "slice" / "images", tmp_path / "out")
    mask = nibabel.load(output / "a.nii.gz").get_fdata() > 0
    metrics = evaluate_bundle(tmp_path / "bundle", tmp_path / "slice")
    assert metrics["dice"] == pytest.approx(compute_dice(mask, target))
    assert metrics["dice"] > 0.8


def test_config_that_ignores_the_plan_is_rejected(tmp_path, trained):
    bundle = shutil.copytree(trained, tmp_path / "bundle")
    config = read_json(bundle / "configs" / "inference.json")
    del config["preprocessing"]["transforms"][0]["plan"]
    write_json(bundle / "configs" / "inference.json", config)
    with pytest.raises(InputError, match="preprocessing plan"):
        medseg_monai.Segmenter.from_bundle(bundle)
