import numpy as np
import pytest

from medseg_monai.annotation.model import AnnotationModel
from medseg_monai.annotation.training import train_model
from medseg_monai.storage import read_json

from ..helpers.bundles import get_error_message, make_bundle, read_weights
from ..helpers.datasets import make_mask, save_image
from .clients import IMAGE_SUFFIX_BY_ID, write_cvat_label, write_images


@pytest.mark.parametrize(("max_minutes", "configured_blocks", "expected_blocks"), [(1, 8, 0), (10, 8, 8), (1, 2, 2)])
def test_short_run_freezes_encoder_unless_configured(tmp_path, max_minutes, configured_blocks, expected_blocks):
    studies = write_images(tmp_path / "studies")
    settings = {"unfrozen_blocks": configured_blocks, "network_def": {"encoder": "vit_tiny_patch16_224"}}
    bundle = make_bundle(tmp_path / "bundle", model="dino", **settings)
    cases = [{"id": "a", "image": str(studies / "a.png"), "label": str(write_cvat_label(tmp_path / "label.png", "a"))}]
    train_model(AnnotationModel(bundle), cases, max_minutes=max_minutes, max_epochs=2)
    assert read_json(bundle / "models" / "model.json")["network"]["unfrozen_blocks"] == expected_blocks
    assert read_weights(bundle)["refiner.head.bias"].any()


def test_training_skips_corrupt_unlabeled_image_and_failed_run_keeps_weights(tmp_path):
    studies, model = write_images(tmp_path / "st#dies"), AnnotationModel(make_bundle(tmp_path / "bundle"))
    cases = [{"id": name, "image": str(studies / (name + suffix))} for name, suffix in IMAGE_SUFFIX_BY_ID.items()]
    (studies / "g.jpg").write_bytes(b"not an image")
    assert "None of the 7 images has a label" in get_error_message(train_model, model, cases)
    cases[3]["label"] = str(write_cvat_label(tmp_path / "@label.png", "d #1 $x"))
    train_model(model, cases, max_epochs=2)
    split = read_json(next(model.bundle.glob("runs/*/split.json")))
    assert (list(split["train"]), sorted(split["unlabeled"])) == (["d #1 $x"], ["a", "b.v2", "c", "e", "f"])

    original_weights = model.weights_path.read_bytes()
    assert "max_minutes is '$1 + 1'" in get_error_message(train_model, model, cases, max_minutes="$1 + 1")
    save_image(tmp_path / "@label.png", np.zeros_like(make_mask("a")))
    assert "empty" in get_error_message(train_model, model, cases, max_epochs=2)
    assert model.weights_path.read_bytes() == original_weights
