"""Synthetic training sets, and the preprocessing that is planned for them."""

from dataclasses import replace

import nibabel
import numpy as np
import tifffile
from monai.transforms import Compose

from medseg_monai.data.formats import scan_from_array
from medseg_monai.model import ModelInfo
from medseg_monai.training.data.planning import plan_preprocessing
from medseg_monai.transforms import LoadScand, ResizeScand, ScaleScand


def make_disk(row, column, radius, shape=(64, 64)):
    rows, columns = np.indices(shape)
    return np.hypot(rows - row, columns - column) <= radius


def make_well(seed, radius=10, shape=(64, 64)):
    """Return a 16-bit fluorescence image with one cell, and its mask."""
    rng = np.random.default_rng(seed)
    mask = make_disk(*rng.uniform(0.25, 0.75, 2) * shape, radius, shape)
    return (rng.normal(300, 30, shape) + 500 * mask).astype(np.uint16), mask


def write_case(directory, index, image, mask, spacing=None):
    """Write a TIFF pair or, given ``spacing``, a NIfTI pair."""
    case = {"id": str(index)}
    for key, array in (("image", image), ("label", mask.astype(np.uint8))):
        path = directory / f"{key}s" / f"{index}.{'nii' if spacing else 'tif'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if spacing:
            nibabel.save(nibabel.Nifti1Image(array, np.diag([*spacing, 1])), path)
        else:
            tifffile.imwrite(path, array, metadata={"axes": "CYX"} if array.shape[0] == 2 else {})
        case[key] = str(path)
    return case


def fit_model(cases, planning=None, **fields):
    defaults = {"network": {}, "in_channels": 1, "classes": ["background", "cell"], "image_size": 64, "tiled": False}
    defaults |= {"intensity": "robust", "mask_coding": {"kind": "binary"}, "reader": "folder"}
    model = ModelInfo(**defaults | fields)
    return replace(model, preprocessing=plan_preprocessing(model, cases, **planning or {}).to_json())


def preprocess(model, array, spacing=None):
    scan = scan_from_array(array, affine=spacing and np.diag([*spacing, 1]), channels=model.in_channels)
    steps = [
        LoadScand(channels=model.in_channels, plan=model.plan),
        ResizeScand("image", size=model.resize_to),
        ScaleScand("image", intensity=model.intensity, plan=model.plan),
    ]
    return Compose(steps)({"image": scan})
