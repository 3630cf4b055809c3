"""Check our metrics against scikit-learn, MedPy and MONAI on real masks, and time them against MONAI's.

    pip install scikit-learn medpy
    python benchmarks/scoring.py --kvasir DATA/Kvasir-SEG --brats DATA/BraTS [--limit 100]

Each ground-truth mask is scored against a copy that is shifted, and eroded or dilated. The time is CPU time on one
thread, for masks that are already in memory. The exit status is 1 if any metric differs.
"""

import argparse
import sys
import time
import warnings
from collections import defaultdict
from pathlib import Path

import nibabel
import numpy as np
import torch
from medpy.metric import binary as medpy
from monai import metrics as monai
from PIL import Image
from scipy import ndimage
from sklearn import metrics as sklearn

from medseg_monai.evaluation import score_case
from medseg_monai.evaluation.surface import SURFACE_DICE_TOLERANCE

BRATS_REGIONS = {"whole tumour": [1, 2, 4], "tumour core": [1, 4], "enhancing tumour": [4]}
BRATS_SPACING = (0.9, 1.1, 2.5)  # not the real 1 mm, which would hide swapped axes


def read_kvasir_masks(directory):
    for path in sorted(directory.glob("masks/*.jpg")):
        yield (np.asarray(Image.open(path).convert("L")) > 127).astype(np.uint8), {"polyp": [1]}, None


def read_brats_masks(directory):
    for path in sorted(directory.rglob("*_seg.nii*")):
        yield np.ascontiguousarray(nibabel.load(path).dataobj, np.uint8), BRATS_REGIONS, BRATS_SPACING


def perturb_mask(target, rng):
    max_shift = 15 if target.ndim == 2 else 3
    shifted = ndimage.shift(target, rng.integers(-max_shift, max_shift + 1, target.ndim), order=0)
    morphology = ndimage.grey_erosion if rng.random() < 0.5 else ndimage.grey_dilation
    return morphology(shifted, size=(int(rng.integers(1, max_shift + 1)),) * target.ndim)


def compute_monai_metrics(prediction, target, spacing):
    # One confusion matrix for every overlap metric is the fastest way in MONAI.
    prediction, target = torch.from_numpy(prediction)[None, None], torch.from_numpy(target)[None, None]
    confusion = monai.get_confusion_matrix(prediction.byte(), target.byte())  # it miscounts boolean masks
    names = {"dice": "f1 score", "jaccard": "threat score"}
    metrics = {
        name: monai.compute_confusion_matrix_metric(names.get(name, name), confusion)
        for name in ("dice", "jaccard", "accuracy", "sensitivity", "specificity", "precision")
    }
    metrics["hd95"] = monai.compute_hausdorff_distance(prediction, target, True, percentile=95, spacing=spacing)
    metrics["surface_dice"] = monai.compute_surface_dice(
        prediction, target, [SURFACE_DICE_TOLERANCE], True, spacing=spacing
    )
    return {name: value.item() for name, value in metrics.items()}


def compute_sklearn_metrics(prediction, target, spacing):
    # Each of the four outcomes once, weighted by its count: equal to per-pixel scoring, and much faster.
    pair = [0, 0, 1, 1], [0, 1, 0, 1]
    weights = {"sample_weight": sklearn.confusion_matrix(target.ravel(), prediction.ravel()).ravel()}
    return {
        "dice": sklearn.f1_score(*pair, **weights),
        "jaccard": sklearn.jaccard_score(*pair, **weights),
        "miou": sklearn.jaccard_score(*pair, average="macro", **weights),
        "mae": sklearn.mean_absolute_error(*pair, **weights),
        "accuracy": sklearn.accuracy_score(*pair, **weights),
        "sensitivity": sklearn.recall_score(*pair, **weights),
        "specificity": sklearn.recall_score(*pair, pos_label=0, **weights),
        "precision": sklearn.precision_score(*pair, **weights),
    }


def compute_medpy_metrics(prediction, target, spacing):
    return {
        "dice": medpy.dc(prediction, target),
        "jaccard": medpy.jc(prediction, target),
        "sensitivity": medpy.sensitivity(prediction, target),
        "specificity": medpy.specificity(prediction, target),
        "precision": medpy.precision(prediction, target),
        "hd95_merged": medpy.hd95(prediction, target, spacing),
    }


# Each reference implementation, with its tolerance. MONAI computes in float32.
REFERENCES = {
    "MONAI": (compute_monai_metrics, 1e-4),
    "scikit-learn": (compute_sklearn_metrics, 1e-9),
    "MedPy": (compute_medpy_metrics, 1e-9),
}


def compare_metrics(dataset, masks, limit):
    rng = np.random.default_rng(0)
    seconds, differences = defaultdict(float), defaultdict(list)
    case_count = empty_count = 0
    for target, regions, spacing in masks:
        prediction = perturb_mask(target, rng)
        start = time.process_time()
        score = score_case("", prediction, target, regions=regions, spacing=spacing)
        seconds["ours"] += time.process_time() - start
        for name, classes in regions.items():
            pair = np.isin(prediction, classes), np.isin(target, classes)
            if not all(mask.any() for mask in pair):  # the references raise, or return NaN or infinity
                empty_count += 1
                continue
            for reference, (compute, _) in REFERENCES.items():
                start = time.process_time()
                expected = compute(*pair, spacing)
                seconds[reference] += time.process_time() - start
                differences[reference] += [
                    abs(value - score.regions[name].metrics[key]) for key, value in expected.items()
                ]
        case_count += 1
        if case_count == limit:
            break
    if not case_count:
        sys.exit(f"No {dataset} mask was found.")
    ratio = seconds["MONAI"] / seconds["ours"]
    print(f"{dataset}: {case_count} cases; {empty_count} empty regions were not compared")
    print(f"  CPU time: ours {seconds['ours']:.2f} s, MONAI {seconds['MONAI']:.2f} s, {ratio:.1f}x")
    for reference, values in differences.items():
        print(f"  largest difference from {reference}, over {len(values)} metrics: {np.max(values):.1e}")
    return all(np.max(values) <= REFERENCES[reference][1] for reference, values in differences.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kvasir", type=Path, help="the Kvasir-SEG directory")
    parser.add_argument("--brats", type=Path, help="a directory of BraTS cases, 2021 or earlier")
    parser.add_argument("--limit", type=int, help="maximum number of cases per dataset")
    options = parser.parse_args()
    if not (options.kvasir or options.brats):
        parser.error("give --kvasir, --brats or both")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", FutureWarning)
    datasets = ("Kvasir-SEG", options.kvasir, read_kvasir_masks), ("BraTS", options.brats, read_brats_masks)
    agreements = [
        compare_metrics(name, masks(directory), options.limit) for name, directory, masks in datasets if directory
    ]
    sys.exit(0 if all(agreements) else "Some metrics differ.")


if __name__ == "__main__":
    main()
