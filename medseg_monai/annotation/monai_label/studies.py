"""Preparing a directory for MONAI Label, which requires each study to be one file at the top level."""

import gzip
import logging
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from tqdm import tqdm

from ...data import DATASETS, Case, find_inputs
from ...data.discovery.listing import group_by, list_directory
from ...data.formats import IMAGE_SUFFIXES, read_image, read_mask, split_suffix
from ...data.formats.sources import list_files
from ...errors import InputError
from ...model import ModelInfo
from ...storage import write_bytes
from ..labels import write_label_map

logger = logging.getLogger(__name__)

FINAL_TAG = "final"  # MONAI Label's tag for submitted labels.
FINAL_LABEL_DIR = Path("labels", FINAL_TAG)
STACKED_DIR = "stacked"
DATASTORE_ENTRIES = ("labels", "datastore_v2.json")


def prepare_studies(studies_dir: Path, model: ModelInfo) -> Path:
    """Validate a studies directory, and stack its cases if each consists of several files.

    Args:
        studies_dir: the directory of images. It may be empty.
        model: supplies the reader, the channel count and the label schema.

    Returns:
        The directory to serve: ``studies_dir``, or its subdirectory ``stacked``.

    Raises:
        InputError: ``studies_dir`` is not a directory, has images only in subdirectories, or has two with one stem.
    """
    if not studies_dir.is_dir():
        raise InputError(f"--studies is {studies_dir}; expected an existing directory of images.")
    if any(path.name not in DATASTORE_ENTRIES and not path.name.startswith(".") for path in studies_dir.iterdir()):
        cases = find_inputs(studies_dir, model.reader, channels=model.in_channels)
        multi_file = [case for case in cases if isinstance(case["image"], list) or Path(case["image"]).is_dir()]
        single_files = [Path(str(case["image"])) for case in cases if case not in multi_file]
        if multi_file and not any(path.parent == studies_dir for path in single_files):
            _stack_cases(studies_dir, multi_file, model)
            return studies_dir / STACKED_DIR
        if not list_files(studies_dir, IMAGE_SUFFIXES):
            raise InputError(
                f"--studies is {studies_dir}, which has images only in subdirectories, and MONAI Label does not search "
                f"those. Pass the directory that contains the images, such as {Path(str(cases[0]['image'])).parent}."
            )
    for stem, paths in group_by(list_files(studies_dir, IMAGE_SUFFIXES), lambda path: split_suffix(path)[0]).items():
        if len(paths) > 1:
            raise InputError(f"{' and '.join(map(str, paths))} have the same study id {stem!r}. Rename one of them.")
    return studies_dir


def _stack_cases(studies_dir: Path, cases: list[Case], model: ModelInfo) -> None:
    """Write each new case as one NIfTI file. The mask of a public dataset's case becomes its submitted label."""
    stacked_dir = studies_dir / STACKED_DIR
    new_cases = {}
    for study_id, group in group_by(cases, lambda case: case["id"].replace("/", "_")).items():
        if len(group) > 1:
            case_ids = " and ".join(case["id"] for case in group)
            raise InputError(f"The cases {case_ids} have the same study id {study_id!r}. Rename one of them.")
        if not (stacked_dir / f"{study_id}.nii.gz").exists():
            new_cases[study_id] = group[0]
    mask_sources = {}
    if new_cases and (dataset := DATASETS.get(model.reader)) and dataset.defines_inputs:
        dataset_cases = dataset.read_cases(list_directory(studies_dir)).cases
        mask_sources = {str(case["image"]): case["label"] for case in dataset_cases if "label" in case}

    for study_id, case in tqdm(new_cases.items(), "Stacking", disable=None if new_cases else True):
        scan = read_image(case["image"])
        geometry, image_path = scan.geometry, stacked_dir / f"{study_id}.nii.gz"
        if geometry.affine is None:
            raise InputError(f"Cannot stack {case['image']}: the files have no affine. Save them as one TIFF.")
        label_path = stacked_dir / FINAL_LABEL_DIR / f"{study_id}.seg.nrrd"
        if (mask_source := mask_sources.get(str(case["image"]))) and not any(label_path.parent.glob(f"{study_id}.*")):
            mask = read_mask(mask_source, model.label_schema, image=case["image"], geometry=geometry)
            with tempfile.TemporaryDirectory() as temporary_dir:
                temporary_path = Path(temporary_dir) / "label.seg.nrrd"
                write_label_map(temporary_path, geometry.to_native(mask), geometry, str(image_path), model.classes[1:])
                write_bytes(label_path, temporary_path.read_bytes())
        voxels = np.stack([np.atleast_3d(channel) for channel in geometry.to_native(scan.pixels)], axis=-1)
        volume = nibabel.Nifti1Image(
            voxels if voxels.shape[3] > 1 else voxels[..., 0], geometry.affine, dtype=voxels.dtype
        )
        volume.header.set_xyzt_units(geometry.unit)
        write_bytes(image_path, gzip.compress(volume.to_bytes(), 1))
    logger.info("Each case consists of several files, so their stacked copies in %s are served.", stacked_dir)
