"""End-to-end runs of the shipped bundles."""

import shutil
from pathlib import Path

import monai.bundle
import nibabel
import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow
from PIL import Image

from medseg_monai.bundling.generate import write_shipped_bundles
from medseg_monai.bundling.recipe import SHIPPED_MODELS, list_recipes
from medseg_monai.bundling.run import run_bundle
from medseg_monai.inference import SegmentationInferer
from medseg_monai.storage import read_json
from medseg_monai.training import Batches, SliceDataset

from ..helpers.bundles import (
    TINY,
    TINY_NETWORKS,
    evaluate_bundle,
    make_bundle,
    read_weights,
    run_inference,
    train_bundle,
)
from ..helpers.datasets import FAKES, KVASIR_TEST, make_image, make_mask, save_image, save_pair
from ..training.helpers import POINTWISE_NETWORK, read_training_record, record_calls

BUNDLES_DIR = Path(__file__).parents[2] / "bundles"
SHIPPED = [(dataset, model) for dataset in list_recipes("datasets") for model in SHIPPED_MODELS]


def read_bundle_files(root):
    patterns = ("*/configs/*", "*/docs/*", "*/LICENSE")
    return {path.relative_to(root): path.read_text("utf-8") for pattern in patterns for path in root.glob(pattern)}


def get_tiny_overrides(model):
    return TINY | {f"network_def#{name}": value for name, value in TINY_NETWORKS[model].items()}


def copy_shipped_bundle(name, directory):
    return shutil.copytree(BUNDLES_DIR / name, directory / name, ignore=shutil.ignore_patterns("models", "runs"))


def test_committed_bundles_equal_the_recipes(tmp_path):
    write_shipped_bundles(tmp_path)
    assert len(list(tmp_path.iterdir())) == 18
    assert read_bundle_files(BUNDLES_DIR) == read_bundle_files(tmp_path), (
        "Run: python -m medseg_monai.bundling.generate bundles"
    )


@pytest.mark.parametrize(("dataset", "model"), SHIPPED)
def test_shipped_bundle_trains_evaluates_and_predicts(tmp_path, dataset, model):
    bundle, data = copy_shipped_bundle(f"{dataset}_{model}", tmp_path), tmp_path / "data"
    data.mkdir()
    FAKES[dataset](data)
    train_bundle(bundle, data, epochs=None, default_steps=1, **get_tiny_overrides(model))
    metrics = evaluate_bundle(bundle, data)
    (record_path,) = bundle.glob("models/records/*.json")
    split = read_json(record_path)["split"]
    assert metrics["cases"] == len(split["test"]) > 0
    assert metrics["trained_on"] == 0
    assert (bundle / "eval" / "report.html").is_file()
    if dataset in ("polyp", "nuclei"):
        assert len(metrics["subsets"]) >= 2
    output = run_inference(bundle, data, tmp_path / "out")
    masks = list(output.rglob("*.nii.gz" if dataset == "brats" else "*.png"))
    assert len(masks) >= sum(len(split[name]) for name in ("train", "val", "test")) >= 4
    if dataset == "brats":
        assert len(metrics["regions"]) == 3
        name = masks[0].name.removesuffix(".nii.gz")
        mask, image = nibabel.load(masks[0]), nibabel.load(next(data.rglob(f"{name}*flair*")))
        assert mask.shape == image.shape
        np.testing.assert_allclose(mask.affine, image.affine)


@pytest.mark.parametrize(
    ("dataset", "model"), [("kvasir_seg", "fmbff"), ("busi", "fmbff"), ("kvasir_seg", "fused_attention")]
)
def test_paper_overlay_trains(tmp_path, dataset, model):
    bundle, data = copy_shipped_bundle(f"{dataset}_{model}", tmp_path), tmp_path / "data"
    data.mkdir()
    FAKES[dataset](data)
    overrides = get_tiny_overrides(model) | ({"size": "small"} if model == "fused_attention" else {})
    run_bundle(bundle, "training", ["paper.json"], dataset_dir=data, epochs=1, **overrides)
    network = read_json(bundle / "models" / "model.json")["network"]
    method = read_json(next(bundle.glob("models/records/*")))["method"]
    expected = (True, "Supervised") if model == "fmbff" else (None, "CrossLevel")
    assert (network.get("full_resolution"), method) == expected


def train_with_paper_overlay(name, directory, data, **overrides):
    """Train a shipped bundle for one epoch with a trivial network, and return the bundle and its split record."""
    bundle = copy_shipped_bundle(name, directory)
    settings = {"network_def": POINTWISE_NETWORK, "pretrained": False, "amp": False, "epochs": 1} | overrides
    run_bundle(bundle, "training", ["paper.json"], dataset_dir=data, **settings)
    return bundle, read_training_record(bundle)["split"]


def write_isic(directory, year):
    """Write 60 training, 5 validation and 4 test cases, and return the ids of each official split."""
    numbers = {"Training": range(60), "Validation": range(60, 65), "Test": range(65, 69)}
    ids = {split: {f"ISIC_{number:07d}" for number in numbers[split]} for split in numbers}
    for split, names in ids.items():
        prefix = directory / f"ISIC-{year}_{split}"
        for name in names:
            save_pair(Path(f"{prefix}_Data/{name}.jpg"), Path(f"{prefix}_GroundTruth/{name}_segmentation.png"))
    return ids


@pytest.mark.parametrize("year", [2017, 2018])
def test_fmbff_overlay_splits_isic_training_images_80_20_and_scores_official_test_images(tmp_path, year):
    official = write_isic(data := tmp_path / "data", year)
    bundle, split = train_with_paper_overlay(f"isic{year}_fmbff", tmp_path, data, image_size=16)
    assert (len(split["train"]), len(split["val"])) == (48, 12)
    assert split["train"].keys() | split["val"].keys() == official["Training"]
    assert split["test"].keys() == official["Test"]
    assert evaluate_bundle(bundle, data)["cases"] == 4


def test_fused_attention_overlay_splits_isic_training_images_90_10_also_in_evaluation(tmp_path):
    official = write_isic(data := tmp_path / "data", 2018)
    overrides = {"image_size": 16, "method": "weak_to_strong"}
    bundle, split = train_with_paper_overlay("isic2018_fused_attention", tmp_path, data, **overrides)
    assert [len(split[name]) for name in ("train", "unlabeled", "test")] == [11, 43, 6]
    assert {*split["train"], *split["unlabeled"], *split["test"]} == official["Training"]
    metrics = evaluate_bundle(bundle, data)
    assert (metrics["cases"], metrics["trained_on"]) == (6, 0)


def test_fused_attention_overlay_resizes_all_nuclei_images_and_splits_them_90_10(tmp_path, monkeypatch):
    data = tmp_path / "data"
    for number in range(10):
        name, mask = str(number) * 64, make_mask(str(number), (120, 300))
        save_image(data / f"stage1_train/{name}/images/{name}.png", make_image(name, mask))
        save_image(data / f"stage1_train/{name}/masks/nucleus.png", mask)
        name, directory = f"TCGA-A{number}-0000-01Z", data / f"MoNuSeg{'Test' if number < 4 else 'Training'}Data"
        save_pair(directory / f"images/{name}.tif", directory / f"masks/{name}.png")
    samples = record_calls(monkeypatch, SliceDataset, "_add_sample")
    bundle, split = train_with_paper_overlay("nuclei_fused_attention", tmp_path, data, method="weak_to_strong")
    assert [sample["image"].shape for *_, sample in samples] == [(3, 256, 256)] * 18
    assert sorted(name.partition("/")[0] for name in split["test"]) == ["DSB2018", "MoNuSeg"]
    inferences = record_calls(monkeypatch, SegmentationInferer, "__call__")
    metrics = evaluate_bundle(bundle, data)
    assert (metrics["cases"], metrics["trained_on"]) == (2, 0)
    assert {images.shape[1:] for _, images, _ in inferences} == {(3, 256, 256)}


def test_fmbff_overlay_does_not_augment_polyps_and_accepts_an_elongated_image(tmp_path, kvasir, monkeypatch):
    data, mask = shutil.copytree(kvasir, tmp_path / "data"), make_mask("elongated", (32, 128))
    directory = next(data.rglob("images")).parent
    save_image(directory / "images/elongated.png", make_image("elongated", mask))
    save_image(directory / "masks/elongated.png", mask)
    calls = record_calls(monkeypatch, Batches, "_augment_samples")
    train_with_paper_overlay("kvasir_seg_fmbff", tmp_path, data, image_size=32)
    _, samples, augmentation = calls[0]
    assert {sample["image"].shape[1:] == (32, 32) for sample in samples} == {True, False}
    for image in (sample["image"].float() for sample in samples if sample["image"].shape[1:] == (32, 32)):
        torch.testing.assert_close(augmentation({"image": image})["image"], image)


@pytest.mark.parametrize("workflow_type", ["train", "inference"])
def test_untrained_bundle_has_required_properties(workflow_type):
    workflow = ConfigWorkflow(
        str(BUNDLES_DIR / "kvasir_seg_fmbff" / "configs" / f"{workflow_type}.json"), workflow_type=workflow_type
    )
    workflow.initialize()
    assert workflow.check_properties() == []


def test_network_matches_the_metadata():
    configs = BUNDLES_DIR / "brats_fused_attention" / "configs"
    files = {"meta_file": str(configs / "metadata.json"), "config_file": str(configs / "inference.json")}
    monai.bundle.verify_net_in_out("network_def", **files)
    with pytest.raises(ValueError, match="output channel"):
        monai.bundle.verify_net_in_out(
            "network_def", **files, **{"_meta_#network_data_format#outputs#pred#num_channels": 2}
        )


@pytest.mark.parametrize("workflow_type", ["train", "inference"])
def test_monai_load_applies_training_overrides(tmp_path, kvasir, workflow_type):
    bundle = make_bundle(tmp_path / "bundle")
    train_bundle(bundle, kvasir, vitm="false", **{"network_def#widths": [8, 8, 8, 8]})
    network = monai.bundle.load("bundle", bundle_dir=tmp_path, workflow_type=workflow_type)
    assert isinstance(network.bottleneck, torch.nn.Identity)
    torch.testing.assert_close(dict(network.state_dict()), read_weights(bundle), rtol=0, atol=0)


def test_dice_of_predicted_masks_equals_evaluation_dice(tmp_path, trained, kvasir):
    metrics = evaluate_bundle(trained, kvasir, part="all", output_dir=tmp_path / "eval")
    output = run_inference(trained, next(kvasir.rglob("images")), tmp_path / "out")
    dice_values = []
    for path in output.glob("*.png"):
        prediction = np.array(Image.open(path))
        target = np.array(Image.open(next(kvasir.rglob(f"masks/{path.stem}.*"))).convert("L")) > 127
        assert set(np.unique(prediction)) <= {0, 255}
        dice_values.append(2 * (target & (prediction > 0)).sum() / (target.sum() + (prediction > 0).sum()))
    dice_sum = sum(group["dice"] * group["dice_cases"] for group in (metrics, metrics["training"]))
    assert np.mean(dice_values) == pytest.approx(dice_sum / metrics["cases"], abs=1e-6)
    assert metrics["dice"] > 0.8


def test_monai_network_trains_and_evaluates(tmp_path, kvasir):
    bundle = make_bundle(tmp_path / "bundle")
    unet = {"_target_": "UNet", "spatial_dims": 2, "in_channels": 3, "out_channels": 2}
    train_bundle(bundle, kvasir, network_def=unet | {"channels": [4, 8], "strides": [2]}, method="weak_to_strong")
    assert read_json(bundle / "models" / "model.json")["network"]["_target_"] == "UNet"
    assert evaluate_bundle(bundle, kvasir)["cases"] == len(KVASIR_TEST)
