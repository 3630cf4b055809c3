import json

import numpy as np
import pytest

from medseg_monai.data import (
    compute_fingerprint,
    find_cases,
    resolve_label_schema,
)
from medseg_monai.data.labels import BRATS_SCHEMA, IGNORE_INDEX, LabelSchema

from ..helpers.datasets import (
    make_image,
    make_tumor_mask,
    save_image,
    save_volume,
    write_brats,
)
from .trees import write_pairs


def test_fingerprint_of_small_binary_images(tmp_path):
    write_pairs(tmp_path)
    save_image(tmp_path / "images/grey.png", make_image("grey")[..., 0])
    fingerprint = compute_fingerprint(tmp_path)
    assert (fingerprint.reader, fingerprint.in_channels, fingerprint.image_size, fingerprint.tiled) == (
        "folder",
        3,
        64,
        False,
    )
    assert (fingerprint.labeled, fingerprint.unlabeled, fingerprint.has_test_split) == (4, 1, False)
    assert (fingerprint.label_schema, fingerprint.intensity, fingerprint.is_volume) == (
        LabelSchema.binary(),
        "robust",
        False,
    )


def test_fingerprint_without_masks_defaults_to_one_foreground_class(tmp_path):
    save_image(tmp_path / "a.png", make_image("a")[..., 0])
    fingerprint = compute_fingerprint(tmp_path)
    assert (
        fingerprint.in_channels,
        fingerprint.label_schema.class_count,
        fingerprint.labeled,
        fingerprint.unlabeled,
    ) == (1, 2, 0, 1)


@pytest.mark.parametrize(("period", "tiled"), [(50, True), (600, False)])
def test_fingerprint_enables_tiling_for_many_small_objects(tmp_path, period, tiled):
    rows, columns = np.indices((500, 600)) % period - period // 2
    mask = np.hypot(rows, columns) < period / 4
    save_image(tmp_path / "a.png", mask)
    save_image(tmp_path / "a_mask.png", mask)
    fingerprint = compute_fingerprint(tmp_path)
    assert (fingerprint.image_size, fingerprint.tiled) == (256, tiled)


@pytest.mark.parametrize(("outside", "inside", "intensity"), [(-1000, 60, [-200, 300]), (0, 900, "zscore")])
def test_fingerprint_uses_nnunet_class_names(tmp_path, outside, inside, intensity):
    for name in "ab":
        labels = np.minimum(make_tumor_mask(name), 2)
        save_volume(tmp_path / f"imagesTr/{name}_0000.nii.gz", np.where(labels, inside, outside).astype(np.int16))
        save_volume(tmp_path / f"labelsTr/{name}.nii.gz", labels)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "tumour": 2, "liver": 1}}))
    fingerprint = compute_fingerprint(tmp_path)
    assert (fingerprint.label_schema.classes, fingerprint.intensity, fingerprint.is_volume) == (
        ("background", "liver", "tumour"),
        intensity,
        True,
    )


def test_ct_window_excludes_ignored_voxels(tmp_path):
    labels = np.where(make_tumor_mask("a"), 1, 0).astype(np.uint8)
    labels[..., 0] = 2
    save_volume(tmp_path / "imagesTr/a_0000.nii.gz", np.where(labels == 1, 60, -1000).astype(np.int16))
    save_volume(tmp_path / "labelsTr/a.nii.gz", labels)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "liver": 1, "ignore": 2}}))
    fingerprint = compute_fingerprint(tmp_path)
    assert (fingerprint.label_schema.ignore_index, fingerprint.intensity) == (IGNORE_INDEX, [-200, 300])


def test_mask_values_option_overrides_declared_schema(tmp_path):
    write_brats(tmp_path)
    cases = find_cases(tmp_path, "brats")
    assert resolve_label_schema(tmp_path, "brats", cases) == BRATS_SCHEMA
    assert resolve_label_schema(tmp_path, "brats", cases, "instances").to_config() == {"kind": "instances"}
