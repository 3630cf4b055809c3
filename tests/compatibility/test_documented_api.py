"""The Python examples of the released user docs. Users' scripts hold these imports and calls, so do not rename them."""

import nibabel
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser

from .support import FIXTURES_DIR, get_case_ids, read_array, read_json, write_split_dataset

IMAGES_DIR = FIXTURES_DIR / "images"


def test_training_example_predicts_stored_mask():
    from medseg_monai.inference import ModelInfo, SegmentationInferer, load_network, with_runtime

    bundle = IMAGES_DIR / "bundle"
    pixels = torch.from_numpy(read_array(IMAGES_DIR / "inputs/native.png")).permute(2, 0, 1)[None].float()
    images = (pixels - pixels.min()) / (pixels.max() - pixels.min())

    forward = with_runtime(load_network(ModelInfo.read(bundle), [bundle]), "torch", "cpu")
    with torch.inference_mode():
        logits = SegmentationInferer(amp=False)(images, forward)

    expected = read_array(IMAGES_DIR / "predictions/native.png") // 255
    assert np.count_nonzero(logits[0].argmax(0).numpy() != expected) <= 3


def test_training_example_builds_loss_without_arguments():
    loss = ConfigParser({"loss": {"_target_": "medseg_monai.losses.SupervisedLoss"}}).get_parsed_content("loss")
    target = torch.eye(8, dtype=torch.long)[None, None]
    logits = 20.0 * torch.cat([1 - target, target], dim=1)
    assert loss(logits, target) < 0.01
    assert loss(-logits, target) > 1


def test_scores_example_reports_dice(tmp_path):
    from medseg_monai.evaluation import score_case, summary_text, write_results

    pred, truth = np.zeros((2, 16, 16), np.uint8)
    pred[4:8, 4:12], truth[4:8, 6:14] = 1, 1

    score = score_case("case 1", pred, truth, regions={"polyp": [1]})
    text = summary_text(write_results([score], str(tmp_path / "out"), title="My model"))

    assert "0.75" in text
    assert read_json(tmp_path / "out/metrics.json")["regions"]["polyp"]["dice"] == pytest.approx(0.75)
    assert "My model" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_file_formats_example_round_trips_mask(tmp_path):
    from medseg_monai.data.formats import infer_coding, read_image, read_mask, write_mask

    image_path, mask_path = IMAGES_DIR / "data/images/case01.jpg", IMAGES_DIR / "data/masks/case01.png"

    coding, classes = infer_coding([str(mask_path), str(IMAGES_DIR / "data/masks/case02.png")])
    scan = read_image(str(image_path), channels=3)
    mask = read_mask(str(mask_path), coding, image=str(image_path), geometry=scan.geometry)
    write_mask(str(tmp_path / "out/a.png"), mask, scan.geometry, coding, class_count=len(classes))

    assert list(classes) == ["background", "foreground"]
    np.testing.assert_array_equal(scan.pixels, read_array(image_path).transpose(2, 0, 1))
    np.testing.assert_array_equal(mask, read_array(mask_path) // 255)
    np.testing.assert_array_equal(read_array(tmp_path / "out/a.png"), read_array(mask_path))


def test_file_formats_geometry_maps_to_native_order():
    from medseg_monai.data.formats import read_header, read_image

    path = FIXTURES_DIR / "volumes/inputs/thick_x.nii.gz"
    header = read_header(str(path))
    assert (header.channels, header.geometry.shape[0]) == (1, 6)
    np.testing.assert_allclose(header.geometry.affine, nibabel.load(path).affine)
    np.testing.assert_array_equal(header.geometry.to_native(read_image(str(path)).pixels)[0], read_array(path))


def test_your_data_example_splits_cases(tmp_path):
    from medseg_monai.data import check_cases, find_cases, split_cases

    write_split_dataset(tmp_path)

    cases = find_cases(str(tmp_path), "folder")
    check_cases(cases, channels=3)
    split = split_cases(cases, seed=0, test_fraction=0.2, val_fraction=0.1)

    assert all({"id", "image", "label"} <= case.keys() for case in cases)
    assert get_case_ids(split) == read_json(FIXTURES_DIR / "expected/splits.json")["seed=0"]["case_ids"]
