import numpy as np
import pytest
from PIL import Image

from medseg_monai.errors import InputError
from medseg_monai.evaluation import score_directories
from medseg_monai.workflows import demo


def test_demo_reports_dice_of_its_predictions_and_draws_each_test_case(tmp_path, monkeypatch):
    overlay_inputs = []
    draw_overlay = demo.draw_overlay
    monkeypatch.setattr(demo, "draw_overlay", lambda *args: overlay_inputs.append(args) or draw_overlay(*args))
    output_dir = tmp_path / "demo"
    dice, contact_sheet = demo.run_demo(output_dir, minutes=0.01)

    metrics = score_directories(output_dir / "predictions", output_dir / "data" / "test", tmp_path / "scores")
    assert (metrics["cases"], metrics["dice"]) == (16, pytest.approx(dice, abs=1e-6))
    overlay_dice = [
        2 * np.sum(target & prediction) / (target.sum() + prediction.sum()) for _, target, prediction in overlay_inputs
    ]
    assert (len(overlay_dice), np.mean(overlay_dice)) == (16, pytest.approx(dice, abs=1e-6))
    with Image.open(contact_sheet) as image:
        red, green, blue = np.asarray(image.convert("RGB"), int).transpose(2, 0, 1)
    assert np.count_nonzero((green > red + 100) & (green > blue + 100)) > 16 * 20  # Ground-truth boundaries.


def test_demo_rejects_a_directory_with_other_files(dataset_dir):
    with pytest.raises(InputError, match="other files"):
        demo.run_demo(dataset_dir)
    assert sorted(path.name for path in dataset_dir.iterdir()) == ["images", "masks"]
