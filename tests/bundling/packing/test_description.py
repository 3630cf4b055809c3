"""The metadata and model card of a packed bundle."""

import shutil

import pytest

from medseg_monai.bundling.packing import pack_bundle
from medseg_monai.data import DATASETS
from medseg_monai.storage import read_json, write_json

from ...compatibility.support import FIXTURES_DIR
from ...helpers.bundles import evaluate_bundle, get_error_message, train_bundle
from ...helpers.packing import pack_and_extract
from .support import read_model_card, update_config


def test_third_party_component_is_listed_and_local_module_is_rejected(tmp_path, bundle):
    update_config(bundle, "train", extra={"_target_": "sklearn.dummy.DummyClassifier"})
    assert (
        "scikit-learn"
        in read_json(pack_and_extract(bundle, tmp_path) / "configs/metadata.json")["required_packages_version"]
    )
    update_config(bundle, "train", extra={"_target_": "my_own_scripts.Net"})
    assert "my_own_scripts" in get_error_message(pack_bundle, bundle, tmp_path / "shared.zip")


def test_model_card_reports_metrics_of_current_weights_only(tmp_path, bundle, kvasir):
    assert "without metrics" in read_model_card(bundle, tmp_path)
    dice = evaluate_bundle(bundle, kvasir)["dice"]
    text = read_model_card(bundle, tmp_path)
    assert f"| all | 2 | {dice:.4f} |" in text
    assert DATASETS["kvasir_seg"].terms in text
    assert "used in training" not in text
    assert read_json(tmp_path / "shared/configs/metadata.json")["eval_metrics"] == {"mean_dice": round(dice, 4)}

    evaluate_bundle(bundle, kvasir, part="all")
    text = read_model_card(bundle, tmp_path)
    assert "6 further cases were used in training" in text
    assert f"| all | 2 | {dice:.4f} |" in text

    evaluate_bundle(bundle, kvasir, part="train")
    assert "without metrics" in read_model_card(bundle, tmp_path)
    assert read_json(tmp_path / "shared/configs/metadata.json")["eval_metrics"] == {}

    train_bundle(bundle, kvasir, epochs=41, resume=True)
    assert "without metrics" in read_model_card(bundle, tmp_path)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Segmentation of your data with FM-BFF-Net", "Segmentation of polyp with FMBFFNet"),
        ("Get the most out of your data", "Get the most out of your data"),
    ],
)
def test_only_placeholder_name_is_replaced(tmp_path, bundle, name, expected):
    edits = {"authors": "A. Author", "data_type": "CT/MRI, see https://example.org/data"}
    update_config(bundle, "metadata", name=name, task=name, description=f"{name}. Summary.", **edits)
    assert read_model_card(bundle, tmp_path).startswith(f"# {expected}\n\nSummary.\n")
    metadata = read_json(tmp_path / "shared/configs/metadata.json")
    assert metadata.items() >= {"name": expected, "task": expected, **edits}.items()


@pytest.mark.parametrize("changes", [{}, {"cases": 15}, {"trained_on": 1}, {"correctly_empty": 1}])
def test_format_1_metrics_are_published_only_if_their_meaning_is_unchanged(tmp_path, changes):
    bundle = shutil.copytree(FIXTURES_DIR / "images/bundle", tmp_path / "bundle")
    write_json(bundle / "eval/metrics.json", read_json(bundle / "eval/metrics.json") | changes)
    assert ("without metrics" if changes else "| all | 3 | 0.9930 |") in read_model_card(bundle, tmp_path)
