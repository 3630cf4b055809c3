import numpy as np
import pytest

from medseg_monai.data.labels import IGNORE_INDEX
from medseg_monai.data.overlay import PREDICTION_COLORS, TARGET_COLORS, draw_overlay


@pytest.mark.parametrize("pixels", [np.zeros((1, 20, 40), np.uint16), np.full((4, 20, 40), np.nan, np.float32)])
def test_boundaries_align_with_masks_at_any_resolution(pixels):
    target, prediction = np.zeros((10, 20), bool), np.zeros((80, 160), np.int64)
    target[1:4, 2:6], prediction[48:72, 96:144] = True, 2
    overlay = np.array(draw_overlay(pixels, target, prediction, size=80))
    assert overlay.shape == (40, 80, 3)
    for color, box in ((TARGET_COLORS[0], [4, 8, 15, 23]), (PREDICTION_COLORS[1], [24, 48, 35, 71])):
        coordinates = np.argwhere((overlay == color).all(axis=-1))
        assert [*coordinates.min(axis=0), *coordinates.max(axis=0)] == box
    assert not overlay[10, 16].any()


def test_ignored_pixels_have_no_boundary():
    target = np.pad(np.full((8, 8), IGNORE_INDEX, np.uint8), 4)
    assert not np.array(draw_overlay(np.zeros((1, 16, 16), np.uint8), target)).any()
