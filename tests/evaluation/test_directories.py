import json
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from medseg_monai.data.formats import Geometry, write_mask
from medseg_monai.data.labels import LabelSchema
from medseg_monai.errors import InputError
from medseg_monai.evaluation import results, score_directories

from .helpers import read_csv


@pytest.fixture(autouse=True)
def disable_report(monkeypatch):
    """Rendering takes most of the time, and the tests in report/ cover it."""
    monkeypatch.setattr(results, "render_report", lambda *_: "")


def make_bar(length, value=255):
    """The Dice of two bars is 2 * min / sum of their lengths."""
    mask = np.zeros((24, 40), np.uint8)
    mask[8:16, :length] = value
    return mask


def save_files(root, files):
    for name, array in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".nii.gz"):
            volume = nibabel.Nifti1Image(array, np.diag([1.0, 1.0, 1.5, 1.0]))
            volume.header.set_xyzt_units("mm")
            nibabel.save(volume, path)
        else:
            Image.fromarray(array).save(path)


def run_scoring(root, **options):
    return score_directories(root / "pred", root / "truth", root / "out", **options)


def read_case_dice(root):
    return sorted(float(row["dice"]) for row in read_csv(root / "out/cases.csv"))


RGB_IMAGE = np.random.default_rng(0).integers(0, 255, (24, 40, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("target_names", "image_names", "prediction_names"),
    [
        ("a.jpg b.bmp", "", "a.png B.tif"),
        ("a_mask.png b_segmentation.png", "", "a.png b_seg.png"),
        ("a.png b.png", "", "run/a_pred.png run/pred_b.png"),
        ("a_1.png a-1.png", "", "a_1.png a-1.png"),
        ("x/1.png y/1.png", "", "masks/x/1.png masks/y/1.png"),
        ("masks/a.png masks/b.png", "images/a.jpg images/b.jpg", "images/a.png images/b.png"),
        ("masks/a.png masks/b.png", "images/a.jpg images/b.jpg", "a.png b.png"),
        ("masks/a.jpg.png masks/a.bmp.png", "images/a.jpg images/a.bmp", "images/a.jpg.png images/a.bmp.png"),
        ("a_mask.png b_mask.png", "a.png b.png", "a.jpg.png b.png"),
        ("c1/mask.png c2/mask.png", "c1/ct.png c2/ct.png", "c1/ct.png c2/ct.png"),
        ("c1/mask.png c2/mask.png", "c1/ct.png c2/ct.png", "c1.png c2.png"),
        ("c1/mask.png c2/mask.png", "c1/ct.png c2/ct.png", "c1/pred.png c2/pred.png"),
    ],
)
def test_predictions_are_paired_by_name(tmp_path, target_names, image_names, prediction_names):
    save_files(tmp_path / "truth", dict(zip(target_names.split(), (make_bar(8), make_bar(24)), strict=True)))
    save_files(tmp_path / "truth", dict.fromkeys(image_names.split(), RGB_IMAGE))
    first, second = prediction_names.split()
    save_files(tmp_path / "pred", {first: make_bar(8, 1), second: make_bar(16), f"probabilities/{first}": make_bar(3)})
    assert run_scoring(tmp_path)["dice"] == pytest.approx(0.9)
    assert read_case_dice(tmp_path) == [0.8, 1]


@pytest.mark.parametrize(
    ("target_names", "prediction_names", "message"),
    [
        ("a.png b.png", "a.png", "1 of 2 true masks: b.*--only-predicted"),
        ("a.png", "z.png", "Predictions: z. True masks: a"),
        ("a.png", "uncertainty/a.png", "Predictions: none"),
        ("a.png", "a.png a_mask.png", "could belong to a"),
        ("x/1.png y/1.png", "1.png", "could belong to x/1 or y/1"),
        ("p1/3.png p2/3.png", "p2/3.png p9/3.png", "true masks: p1/3"),
        ("a_mask.png a_mask_1.png", "a.png", "second mask"),
        ("images/a.png masks/z.png", "a.png", "masks/z.png"),
    ],
)
def test_pairing_error_names_the_files(tmp_path, target_names, prediction_names, message):
    save_files(tmp_path / "truth", dict.fromkeys(target_names.split(), make_bar(8)))
    save_files(tmp_path / "pred", dict.fromkeys(prediction_names.split(), make_bar(8)))
    with pytest.raises(InputError, match=message):
        run_scoring(tmp_path)
    assert not (tmp_path / "out").exists()


def test_only_predicted_excludes_other_masks_with_note(tmp_path):
    save_files(
        tmp_path,
        {"truth/a.png": make_bar(8), "truth/b.png": make_bar(8), "pred/a.png": make_bar(24), "photos/a.jpg": RGB_IMAGE},
    )
    metrics = run_scoring(tmp_path, only_predicted=True, images_dir=tmp_path / "photos")
    assert (metrics["cases"], metrics["dice"]) == (1, 0.5)
    assert "1 of 2" in metrics["notes"][0]
    assert "mdice" not in metrics


def test_prediction_of_different_size_raises(tmp_path):
    save_files(tmp_path, {"truth/a.png": make_bar(8), "pred/a.png": make_bar(8)[:20]})
    with pytest.raises(InputError, match=r"a\.png: its size is 40 x 20"):
        run_scoring(tmp_path)


@pytest.mark.parametrize(
    ("suffix", "encode"),
    [("png", np.uint8), ("png", lambda values: np.uint16(values) * 257), ("tif", lambda x: np.float32(x / 255))],
)
def test_probability_maps_are_thresholded_without_normalization(tmp_path, suffix, encode):
    ramp = np.tile(np.arange(40)[::-1] * 4, (24, 1))  # 8 columns reach 128
    target = np.uint8(ramp >= 64) * 255  # 24 columns
    save_files(tmp_path / "truth", {"a.png": target, "b.png": target})
    save_files(tmp_path / "pred", {f"a.{suffix}": encode(ramp), f"b.{suffix}": encode(target // 255)})
    metrics = run_scoring(tmp_path)
    assert read_case_dice(tmp_path) == [0, 0.5]
    assert metrics["soft_mae"] == pytest.approx((np.abs(target - ramp).mean() / 255 + 0.6 * 254 / 255) / 2)


def test_instance_mask_is_not_detected_as_probability_map(tmp_path):
    instances = ndimage.label(np.kron(np.ones((10, 10)), np.pad(np.ones((3, 3)), 1)))[0].astype(np.uint8)
    save_files(tmp_path, {"truth/a.png": np.uint8(instances > 0), "pred/a.png": instances})
    with pytest.raises(InputError, match="--mask-values instances"):
        run_scoring(tmp_path)
    assert run_scoring(tmp_path, mask_values="instances")["dice"] == 1


def save_with_write_mask(root, indices, encoding):
    write_mask(root / "pred/a.png", indices, Geometry(indices.shape), LabelSchema.from_config(encoding))


def test_palette_predictions_are_read_as_class_indices(tmp_path):
    save_files(tmp_path, {"truth/a.png": make_bar(24, 100) + make_bar(8, 100)})
    save_with_write_mask(tmp_path, make_bar(16, 1) + make_bar(8, 1), {"kind": "values", "values": [0, 100, 200]})
    regions = run_scoring(tmp_path)["regions"]
    assert {name: region["dice"] for name, region in regions.items()} == {"class 100": 2 / 3, "class 200": 1}

    save_with_write_mask(tmp_path, make_bar(16, 1) + make_bar(8, 1), {"kind": "values", "values": [0, 50, 100, 200]})
    with pytest.raises(InputError, match="4 classes, but the ground truth has 3"):
        run_scoring(tmp_path)


def test_prediction_palette_supplies_color_missing_from_targets(tmp_path):
    colors = np.uint8([[0, 0, 0], [0, 0, 255], [0, 255, 0], [255, 0, 0]])
    indices = make_bar(24, 2) + make_bar(8, 1)
    save_files(tmp_path, {"truth/a.png": colors[indices]})
    save_with_write_mask(tmp_path, indices, {"kind": "colors", "colors": colors.tolist()})
    assert run_scoring(tmp_path, mask_values="classes")["dice"] == 1


def test_class_missing_from_targets_is_false_alarm(tmp_path):
    target = make_bar(24, 1) + make_bar(8, 1)
    prediction = target.copy()
    prediction[:2, :2] = 3
    save_files(tmp_path, {"truth/a.png": target, "pred/a.png": prediction})
    metrics = run_scoring(tmp_path, mask_values="classes")
    assert (metrics["dice"], metrics["false_alarms"]) == (2 / 3, 1)


@pytest.mark.parametrize("whole_dataset", [True, False])
@pytest.mark.parametrize(
    ("name", "suffixes", "enhancing"),
    [("Brats18_X_1", "_seg _flair _t1 _t1ce _t2", 4), ("BraTS-GLI-00001-000", "-seg -t2f -t1n -t1c -t2w", 3)],
)
def test_brats_is_scored_by_region_in_millimeters(tmp_path, name, suffixes, enhancing, whole_dataset):
    target, prediction = np.zeros((2, 6, 7, 8), np.uint8)
    target[3, 3, 1:4] = 1, 2, enhancing
    prediction[3, 3, 1:4] = enhancing, 2, 1
    for suffix in suffixes.split()[: 5 if whole_dataset else 1]:
        save_files(tmp_path / "truth/HGG" / name, {f"{name}{suffix}.nii.gz": target})
    save_files(tmp_path / "pred/HGG", {f"{name}.nii.gz": prediction})
    metrics = run_scoring(tmp_path)
    region_metrics = {region: (group["dice"], group["hd95"]) for region, group in metrics["regions"].items()}
    assert region_metrics == {"whole tumour": (1, 0), "tumour core": (1, 0), "enhancing tumour": (0, 3)}
    assert metrics["distance_unit"] == "mm"


def save_nnunet_dataset(root, labels, target):
    save_files(root / "truth", {"imagesTr/a_0000.png": RGB_IMAGE, "labelsTr/a.png": target})
    description = {"channel_names": {"0": "R", "1": "G", "2": "B"}, "labels": labels, "file_ending": ".png"}
    (root / "truth/dataset.json").write_text(json.dumps(description))


def test_dataset_json_supplies_class_names_and_ignore_label(tmp_path):
    target, prediction = make_bar(24, 1) + make_bar(8, 1), make_bar(16, 1) + make_bar(8, 1)
    target[:4], prediction[:4] = 3, 1
    save_nnunet_dataset(tmp_path, {"background": 0, "disc": 1, "cup": 2, "ignore": 3}, target)
    save_files(tmp_path, {"pred/a.png": prediction})
    metrics = run_scoring(tmp_path)
    assert {name: region["dice"] for name, region in metrics["regions"].items()} == {"disc": 2 / 3, "cup": 1}
    assert (metrics["accuracy"], metrics["regions"]["disc"]["precision"]) == (1 - 64 / 800, 1)


@pytest.mark.parametrize("ignore_value", [2, 255])
@pytest.mark.parametrize("predicted_value", [1, 255])
def test_binary_prediction_is_scored_under_any_ignore_value(tmp_path, ignore_value, predicted_value):
    target, prediction = make_bar(24, 1), make_bar(8, predicted_value)
    target[:4], prediction[:4] = ignore_value, predicted_value
    save_nnunet_dataset(tmp_path, {"background": 0, "lesion": 1, "ignore": ignore_value}, target)
    save_files(tmp_path, {"pred/a.png": prediction})
    assert {name: region["dice"] for name, region in run_scoring(tmp_path)["regions"].items()} == {"lesion": 0.5}


def test_import_loads_no_slow_library():
    code = "import sys, medseg_monai.evaluation; print({'torch', 'scipy.stats', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
