from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from medseg_monai.annotation.model import AnnotationModel
from medseg_monai.annotation.monai_label.protocol import (
    handle_inference_request,
    parse_class_index,
    parse_clicks,
    parse_region,
    parse_training_options,
)
from medseg_monai.data.formats.geometry import create_image_geometry, create_scan_geometry
from medseg_monai.data.labels import BRATS_SCHEMA

from ...helpers.bundles import get_error_message, run_inference
from ..clients import IRA_AFFINE, write_images

IMAGE_GEOMETRY = create_image_geometry(64, 48, None)
VOLUME_GEOMETRY = create_scan_geometry((6, 40, 32), IRA_AFFINE)


@pytest.mark.parametrize("geometry", [IMAGE_GEOMETRY, create_image_geometry(64, 48, 6), VOLUME_GEOMETRY])
def test_clicks_are_converted_from_native_coordinates(geometry):
    point = [5, 30, 2][: len(geometry.shape)]
    native = np.zeros(geometry.native_shape)
    native[tuple(point)] = 1
    (click,) = parse_clicks({"foreground": [point]}, geometry)
    assert [list(click[3 - native.ndim : 3])] == np.argwhere(geometry.from_native(native)).tolist()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"foreground": [[64, 0]]}, "outside the image"),
        ({"background": [[3, 3, 1]]}, "outside the image"),
        ({"foreground": [3, 3]}, "list of 2 or 3"),
        ({"foreground": [[float("nan"), 3]]}, "list of 2 or 3"),
        ({"foreground": [[3, 3]], "background": [[3, 3, 0]]}, "both foreground and background"),
    ],
)
def test_invalid_clicks_are_rejected(parameters, message):
    assert message in get_error_message(parse_clicks, parameters, IMAGE_GEOMETRY)


def test_region_follows_convention_of_each_client():
    assert parse_region({"location": [0, 0], "size": [0, 0]}, IMAGE_GEOMETRY) == np.s_[0:64, 0:48, 0:1]
    assert parse_region({"location": [-5, 40], "size": [15, 20]}, IMAGE_GEOMETRY) == np.s_[0:10, 40:48, 0:1]
    assert parse_region({"roi": [2, 3, 12, 23]}, IMAGE_GEOMETRY) == np.s_[2:12, 3:23, 0:1]
    assert parse_region({"roi": [4, 1, 9, 20, 7, 7]}, VOLUME_GEOMETRY) == np.s_[1:5, 9:21, 7:8]
    assert "level is 1" in get_error_message(parse_region, {"level": 1}, IMAGE_GEOMETRY)
    assert "[70, 0, 0]" in get_error_message(parse_region, {"roi": [70, 0, 80, 9]}, IMAGE_GEOMETRY)


def test_label_must_name_foreground_class():
    assert parse_class_index({}, BRATS_SCHEMA) is None
    assert parse_class_index({"label": BRATS_SCHEMA.classes[2].upper()}, BRATS_SCHEMA) == 2
    for name in ("background", "liver"):
        assert f"label is '{name}'" in get_error_message(parse_class_index, {"label": name}, BRATS_SCHEMA)


def test_training_options_take_first_choice_and_omit_other_parameters():
    request = {"method": ["supervised", "weak_to_strong"], "max_epochs": 2, "device": "cuda"}
    assert parse_training_options(request) == {"method": "supervised", "max_epochs": 2}


def test_response_mask_matches_run_inference(tmp_path, trained):
    image_path = write_images(tmp_path / "studies") / "a.png"
    output_dir = run_inference(trained, image_path, tmp_path / "out")
    path, response = handle_inference_request(AnnotationModel(trained), {"image": str(image_path)})
    assert np.array_equal(np.array(Image.open(path)) * 255, Image.open(output_dir / "a.png"))
    assert response == {"label_names": {"polyp": 1}}
    Path(path).unlink()
