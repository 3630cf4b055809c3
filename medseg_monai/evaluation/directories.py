"""``medseg score``: scoring a directory of masks or probability maps from any tool."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..data import resolve_label_schema
from ..data.case import Case
from ..data.discovery.listing import resolve_existing_path
from ..data.formats import Geometry, read_header, read_mask
from ..data.formats.alignment import align_to_geometry
from ..data.formats.decoders import decode_file
from ..data.formats.raster import Raster
from ..data.formats.sources import UnreadableFileError, get_paths, wrap_read_errors
from ..data.labels import LabelSchema
from ..data.labels.values import find_unique_values, read_label_values
from ..data.readers import detect_reader
from .case import CaseScore, score_case, select_scoring_spacing
from .outputs import EVALUATION_FILENAMES, validate_output_dir
from .pairs import Target, attach_images, find_predictions, find_targets
from .results import write_results

_MAX_THREADS = 4  # each holds a few copies of one mask
_MAX_MASK_GRAY_VALUES = 16  # a file with more mid-range values may be a probability map


def score_directories(
    pred_dir: Path | str,
    truth_dir: Path | str,
    output_dir: Path | str,
    *,
    images_dir: Path | str | None = None,
    mask_values: str | None = None,
    only_predicted: bool = False,
) -> dict[str, Any]:
    """Score predictions against the ground-truth masks of the same names, and write the files of `write_results`.

    Args:
        pred_dir: a directory of predicted masks or, for one foreground class, of probability maps.
        truth_dir: a directory of ground-truth masks, or a whole dataset with its images.
        output_dir: the directory for metrics.json, cases.csv and report.html.
        images_dir: the images for a directory of masks. They supply the spacing and the report's overlays.
        mask_values: "binary", "instances" or "classes", for ground-truth masks whose values are ambiguous.
        only_predicted: exclude ground-truth masks that have no prediction, with a note, instead of raising an error.

    Returns:
        The content of metrics.json.

    Raises:
        InputError: if files cannot be paired or read, a prediction's size differs from its ground truth's, or
            `validate_output_dir` rejects ``output_dir``.
    """
    validate_output_dir(output_dir, EVALUATION_FILENAMES)
    pred_dir, truth_dir = resolve_existing_path(pred_dir), resolve_existing_path(truth_dir)
    reader = detect_reader(truth_dir)
    all_targets = find_targets(truth_dir, reader)
    targets, prediction_paths = zip(*find_predictions(pred_dir, all_targets, only_predicted), strict=True)
    if images_dir is not None:
        targets = tuple(attach_images(targets, resolve_existing_path(images_dir), reader))

    labeled_cases: list[Case] = [
        {"id": target.names.id, "image": target.image or target.label, "label": target.label} for target in all_targets
    ]
    schema = resolve_label_schema(truth_dir, reader, labeled_cases, mask_values)
    has_probabilities = schema.class_count == 2 and any(map(_is_probability_map, prediction_paths))
    if not has_probabilities:
        schema = schema.with_predicted_classes(prediction_paths)

    score_pair = partial(_score_pair, schema=schema, has_probabilities=has_probabilities)
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        results = pool.map(score_pair, targets, prediction_paths)
        scores = list(tqdm(results, "Scoring", total=len(targets), unit="case", leave=False, disable=None))
    notes = []
    if len(targets) < len(all_targets):
        notes.append(f"Only the {len(targets)} of {len(all_targets)} ground-truth masks with a prediction were scored.")
    if has_probabilities:
        notes.append("The predictions are probability maps, thresholded at 0.5 (128 of 255).")
    return write_results(scores, output_dir, title=f"{pred_dir.name} against {truth_dir.name}", notes=notes)


def _score_pair(target: Target, prediction_path: Path, *, schema: LabelSchema, has_probabilities: bool) -> CaseScore:
    reference = target.image or target.label
    geometry = read_header(reference).geometry
    target_mask = read_mask(target.label, schema, image=reference, geometry=geometry)
    probabilities = None
    if has_probabilities:
        probabilities = _read_probability_map(prediction_path, geometry, str(get_paths(reference)[0]))
        prediction = probabilities >= 128
    else:
        prediction_schema = _select_prediction_schema(prediction_path, schema)
        prediction = read_mask(prediction_path, prediction_schema, image=reference, geometry=geometry)
    return score_case(
        target.names.id,
        prediction,
        target_mask,
        regions=schema.regions,
        spacing=select_scoring_spacing(geometry),
        foreground=probabilities,
        ignore_index=schema.ignore_index,
        subset=target.subset,
        image=target.image,
    )


def _select_prediction_schema(path: Path, schema: LabelSchema) -> LabelSchema:
    """Read a 0/255 prediction as binary. A schema with an ignore label would reject 255, or ignore it."""
    if schema.class_count != 2 or schema.ignore_index is None:
        return schema
    with wrap_read_errors(path):
        values = find_unique_values(decode_file(path).values)
    return LabelSchema.binary(schema.classes[1]) if values and set(values) <= {0, 255} else schema


def _is_probability_map(path: Path) -> bool:
    """Detect intensity gradients. In an instance mask, by contrast, most value changes are to or from 0."""
    with wrap_read_errors(path):
        grayscale = _convert_to_grayscale(decode_file(path))
    if grayscale is None:
        return False
    pixels = grayscale.ravel(order="K")
    change_indices = np.flatnonzero(pixels[1:] != pixels[:-1])
    before, after = pixels[change_indices], pixels[change_indices + 1]
    mid_range_values = np.unique(after[(after >= 32) & (after < 224)])  # JPEG ringing stays outside this range
    return len(mid_range_values) > _MAX_MASK_GRAY_VALUES and bool(np.mean((before > 0) & (after > 0)) > 0.5)


def _read_probability_map(path: Path, geometry: Geometry, image_name: str) -> np.ndarray:
    """Read a probability map as uint8 0..255 on the image's grid."""
    with wrap_read_errors(path):
        raster = decode_file(path)
        grayscale = _convert_to_grayscale(raster)
        if grayscale is None:
            raise UnreadableFileError(
                "expected a grayscale map of 0..1, 0..255 or uint16, because other predictions in this directory are "
                "probability maps. Save all predictions in the same format."
            )
        return align_to_geometry(grayscale, raster.header.geometry, geometry, image_name)


def _convert_to_grayscale(raster: Raster) -> np.ndarray | None:
    """Convert float 0..1, uint8 or uint16 pixels to uint8 0..255. Return None for any other content."""
    if raster.segments:
        return None
    values = raster.values
    if values.dtype.kind == "f" and len(values) == 1 and 0 <= values.min() <= values.max() <= 1:
        return np.rint(values[0] * 255).astype(np.uint8)
    labels = read_label_values(raster)
    grayscale = labels.values[0] >> 8 if labels.values.dtype == np.uint16 else labels.values[0]
    return None if labels.is_color or grayscale.min() < 0 or grayscale.max() > 255 else grayscale.astype(np.uint8)
