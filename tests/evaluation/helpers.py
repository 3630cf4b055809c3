"""Small masks and scores with known metrics."""

import csv

import numpy as np

from medseg_monai.evaluation import score_case

BINARY_REGIONS = {"lesion": [1]}


def make_mask(shape, *boxes):
    mask = np.zeros(shape, np.uint8)
    for box in boxes:
        mask[box] = 1
    return mask


def compute_metrics(prediction, target, regions=BINARY_REGIONS, **options):
    return score_case("case", prediction, target, regions=regions, **options).metrics


def make_score(case_id, predicted_length, target_length, **options):
    """Score two bars that start at the same pixel, so that Dice is 2 * min / sum of their lengths."""
    prediction, target = (np.arange(100)[None] < length for length in (predicted_length, target_length))
    return score_case(case_id, prediction, target, regions=BINARY_REGIONS, **options)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
