from pathlib import Path

import numpy as np
import pytest

from medseg_monai.data import check_cases, compute_fingerprint, find_cases, find_inputs
from medseg_monai.data.labels import BRATS_SCHEMA
from medseg_monai.errors import InputError

from ...helpers.datasets import make_brain_scans, make_tumor_mask, save_volume, write_brats


def test_2023_layout_orders_channels_groups_visits_and_reports_missing_modalities(tmp_path):
    for name in ("BraTS-GLI-00002-000", "BraTS-GLI-00002-001"):
        for role in ("t1c", "t1n", "t2f", "t2w", "seg"):
            save_volume(tmp_path / name / f"{name}-{role}.nii.gz", make_tumor_mask(name))
    save_volume(tmp_path / name / "stripped_t1.nii.gz", make_tumor_mask(name))
    first, second = find_cases(tmp_path, "brats")
    assert [path[-10:-7] for path in second["image"]] == ["t2f", "t1n", "t1c", "t2w"]
    assert first["group"] == second["group"] == "BraTS-GLI-00002"
    assert [case["id"] for case in find_inputs(tmp_path / name, "brats")] == [name]

    Path(first["image"][2]).unlink()
    with pytest.raises(InputError, match="is missing t1ce"):
        find_cases(tmp_path, "brats")
    with pytest.raises(InputError, match=r"00002-000_t1ce.nii.gz"):
        check_cases(find_inputs(tmp_path, "brats"), channels=4)


def test_decathlon_layout_uses_brats_schema(tmp_path):
    for directory, name in (("imagesTr", "BRATS_001"), ("imagesTr", "BRATS_002"), ("imagesTs", "BRATS_485")):
        save_volume(tmp_path / directory / f"{name}.nii.gz", np.stack(make_brain_scans(name), -1))
        if directory == "imagesTr":
            save_volume(tmp_path / f"labelsTr/{name}.nii.gz", np.minimum(make_tumor_mask(name), 3))
    assert [("label" in case, case.get("split")) for case in find_cases(tmp_path, "brats")] == [
        *((True, None), (True, None), (False, "test"))
    ]
    fingerprint = compute_fingerprint(tmp_path)
    assert (fingerprint.reader, fingerprint.in_channels, fingerprint.label_schema) == ("brats", 4, BRATS_SCHEMA)


def test_fingerprint_accepts_cases_without_masks(tmp_path):
    write_brats(tmp_path)
    for mask in tmp_path.rglob("*_seg.nii.gz"):
        mask.unlink()
    fingerprint = compute_fingerprint(tmp_path)
    assert (fingerprint.reader, fingerprint.in_channels, fingerprint.unlabeled) == ("brats", 4, 8)
    with pytest.raises(InputError, match="no labeled images"):
        find_cases(tmp_path, "brats")
