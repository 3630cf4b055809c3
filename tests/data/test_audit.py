import shutil

import numpy as np
import pytest
from PIL import Image

from medseg_monai.data import audit_dataset
from medseg_monai.data.overlay import TARGET_COLORS
from medseg_monai.errors import InputError

from ..helpers.datasets import KVASIR_TEST, KVASIR_TRAIN, make_mask, save_image, save_pair, save_volume
from .trees import write_invalid_dataset, write_pairs


def test_audit_continues_after_each_problem(tmp_path):
    data = tmp_path / "data"
    write_invalid_dataset(data)
    save_image(data / "masks/orphan.png", make_mask("o"))
    for path in (data / "images/c.png", data / "masks/d.png"):
        path.write_bytes(path.read_bytes()[:-60])
    audit = audit_dataset(data, output_dir=tmp_path / "out")
    assert not audit.ok
    assert len(audit.problems) == 7
    assert all(name in audit.format_report() for name in ("orphan.png", "images/c.png", "masks/d.png", "masks/b.png"))
    assert audit.contact_sheet.exists()


def test_audit_reports_class_counts_duplicates_and_leaks(tmp_path):
    data = tmp_path / "data"
    write_pairs(data / "train", "abc")
    write_pairs(data / "test", "d")
    save_image(data / "train/masks/c.png", np.zeros((48, 64), bool))
    before = sorted(data.rglob("*"))
    audit = audit_dataset(data, output_dir=tmp_path / "out")
    assert audit.ok
    assert audit.class_pixels["foreground"] == sum(make_mask(name).sum() for name in "abd")
    assert audit.empty_masks == ["train/images/c"]
    assert TARGET_COLORS[0] in {color for _, color in Image.open(audit.contact_sheet).getcolors(1 << 24)}
    assert sorted(data.rglob("*")) == before
    with pytest.raises(InputError, match="inside the dataset"):
        audit_dataset(data, output_dir=data / "check")

    shutil.copy(data / "train/images/a.png", data / "train/images/again.png")
    save_pair(data / "test/images/e.jpg", data / "test/masks/e.png", "b")
    audit = audit_dataset(data, output_dir=tmp_path / "out")
    assert audit.exact_duplicates == [["train/images/a", "train/images/again"]]
    assert audit.near_duplicates == [["test/images/e", "train/images/b"]]
    assert audit.leaks == ["The same image is in test (test/images/e) and train (train/images/b)."]
    assert not audit.ok


@pytest.mark.parametrize("has_test_masks", [True, False])
def test_audit_fails_on_a_patient_or_equal_voxels_in_two_splits(tmp_path, has_test_masks):
    volumes = np.random.default_rng(0).integers(0, 900, (3, 12, 10, 6), np.int16)
    files = {"train/patient1_a.nii": 0, "train/patient2_a.nii": 1, "test/patient1_b.nii": 2, "test/x.nii.gz": 1}
    for name, index in files.items():
        save_volume(tmp_path / "data" / name.replace("/", "/images/"), volumes[index])
        if has_test_masks or name.startswith("train"):
            save_volume(tmp_path / "data" / name.replace("/", "/masks/"), (volumes[index] > 450).astype(np.uint8))
    audit = audit_dataset(tmp_path / "data", output_dir=tmp_path / "out")
    assert audit.leaks == [
        "The same image is in test (test/images/x) and train (train/images/patient2_a).",
        "The patient or video 'patient1' is in test (test/images/patient1_b) and train (train/images/patient1_a).",
    ]
    assert "by file names" in audit.format_report()
    assert not audit.ok


def test_leak_in_a_published_split_is_reported_without_failing(tmp_path):
    directory = tmp_path / "Kvasir-SEG"
    for stem in (KVASIR_TEST[0], KVASIR_TRAIN[0]):
        save_pair(directory / f"images/{stem}.jpg", directory / f"masks/{stem}.jpg", "same")
    audit = audit_dataset(directory, output_dir=tmp_path / "out")
    assert audit.ok
    assert f"The same image is in test ({KVASIR_TEST[0]}) and train ({KVASIR_TRAIN[0]})." in audit.format_report()
