"""Exclusion of paths and case names from a packed bundle."""

import zipfile
from pathlib import Path

import pytest

from medseg_monai.bundling.packing import pack_bundle

from ...helpers.bundles import evaluate_bundle, get_error_message, run_inference
from ...helpers.datasets import KVASIR_TEST, KVASIR_TRAIN
from .support import update_config


def test_zip_contains_no_paths_or_case_names(tmp_path, bundle, kvasir):
    evaluate_bundle(bundle, kvasir)
    run_inference(bundle, kvasir, bundle / "predictions")
    path_settings = (
        "dataset_dir",
        "unlabeled_dir",
        "teacher",
        "finetune_from",
        "pretrained",
        "output_dir",
        "bundle_root",
    )
    update_config(bundle, "train", **dict.fromkeys(path_settings, "/home/Hidden/x"))
    for stem in ("evaluate", "inference"):
        update_config(bundle, stem, ensemble=["Hidden/fold1"], output_dir="Hidden")
    for name in ("docs/README.md", "docs/Hidden.png", "configs/mine.json", "configs/logging.conf", "models/notes.txt"):
        (bundle / name).write_text("A patient such as Hidden.")
    pack_bundle(bundle, tmp_path / "shared.zip")

    with zipfile.ZipFile(tmp_path / "shared.zip") as packed:
        files = {name.removeprefix("shared/"): packed.read(name) for name in packed.namelist()}
    assert {name for name in files if not name.startswith("medseg_")} == {
        *("LICENSE", "SHA256SUMS", "docs/README.md", "models/model.pt", "models/model.json", "configs/logging.conf"),
        *(f"configs/{stem}.json" for stem in ("train", "evaluate", "inference", "paper", "metadata")),
    }
    # The reader's own list of the published test cases is public.
    content = b"".join(content for name, content in files.items() if not name.endswith("polyp_test_names.json"))
    for private_text in (
        "/Hidden",
        "Hidden/",
        '"Hidden"',
        "as Hidden",
        tmp_path,
        kvasir,
        Path(__file__).parents[2] / "medseg_monai",
        *KVASIR_TRAIN,
        *KVASIR_TEST,
    ):
        assert str(private_text).encode() not in content


@pytest.mark.parametrize(
    ("stem", "setting"),
    [
        ("train", {"extra": {"_target_": "CSVSaver", "output_dir": "ward7"}}),
        ("train", {"extra": "$'/mnt/' + 'scans'"}),
        ("train", {"extra": "$str(@bundle_root) + '/../scans'"}),
        ("inference", {"extra": ["D:\\scans"]}),
        ("evaluate", {"extra": [{"image": "smith.png"}]}),
        ("evaluate", {"extra": f"$[case for case in @cases if case != '{KVASIR_TRAIN[0]}']"}),
        ("metadata", {"extra": "Trained on /mnt/scans."}),
        ("metadata", {"extra": f"It fails on {KVASIR_TRAIN[1]}."}),
    ],
)
def test_path_or_case_name_in_other_setting_is_rejected(tmp_path, bundle, stem, setting):
    update_config(bundle, stem, **setting)
    assert f"{stem}.json: extra" in get_error_message(pack_bundle, bundle, tmp_path / "shared.zip")
    assert not (tmp_path / "shared.zip").exists()
