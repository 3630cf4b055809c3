import numpy as np
import pytest
import torch

from medseg_monai.data.formats import Geometry
from medseg_monai.errors import InputError
from medseg_monai.transforms import RestoreMaskd, Uncertaintyd, disk_arrays
from medseg_monai.transforms.blocks import iterate_blocks
from medseg_monai.transforms.restore import quantize_foreground, restore_probabilities


def postprocess(logits, shape, **entries):
    case = Uncertaintyd(with_map=True)({"pred": logits, "geometry": Geometry(shape), **entries})
    return RestoreMaskd(probabilities=True)(case) | {"all_probabilities": restore_probabilities(logits, shape)}


@pytest.mark.parametrize("max_values", [50, 3000, 20000])
@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("shape", [(24, 16), (24, 30), (7, 9), (101, 37), (9, 24, 16), (9, 41, 23), (9, 11, 40)])
def test_blocks_give_the_results_of_the_whole_tensor(monkeypatch, max_values, class_count, shape):
    logits = torch.randn(class_count, *shape[:-2], 24, 16, generator=torch.Generator().manual_seed(0))
    expected = postprocess(logits, shape)
    monkeypatch.setattr(disk_arrays, "MAX_VALUES", max_values)
    actual = postprocess(logits, shape)
    np.testing.assert_array_equal(actual["pred"], expected["pred"], strict=True)
    for key in ("probabilities", "all_probabilities", "uncertainty_map", "uncertainty"):
        np.testing.assert_allclose(actual[key], expected[key], atol=1e-5, err_msg=key)
    coverage = np.zeros(shape, int)
    for block in iterate_blocks(logits, shape, resizes_all_classes=True):
        coverage[block.region] += 1
    assert (coverage == 1).all()


def test_merged_classes_give_the_same_foreground():
    logits = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    separate, merged = (postprocess(logits, (3, 9, 7), merges_classes=flag)["probabilities"] for flag in (False, True))
    assert (len(separate), len(merged)) == (3, 1)
    for probabilities in (separate, merged):
        np.testing.assert_array_equal(quantize_foreground(probabilities), np.rint(separate.sum(0) * 255))


def test_file_backed_array_keeps_its_values_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_arrays, "MAX_VALUES", 10)
    array = disk_arrays.allocate((3, 2000), tmp_path)
    array[:] = expected = np.arange(6000).reshape(3, -1)
    disk_arrays.release_pages()
    np.testing.assert_array_equal(array, expected)
    assert not list(tmp_path.iterdir())


def test_array_larger_than_the_disk_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"temporary space.*output_dir"):
        disk_arrays.allocate((1 << 30, 1 << 30), tmp_path)
