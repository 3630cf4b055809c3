"""Validating submitted labels, and writing label maps that ITK-based viewers align with their image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ..data.formats import Geometry, read_header, read_mask, split_suffix, write_mask
from ..data.formats.geometry import LPS_TO_RAS
from ..data.formats.sources import PILLOW_SUFFIXES
from ..data.labels import IGNORE_INDEX, LabelSchema
from ..transforms.monai_label import LABEL_MAP_SUFFIXES, get_viewer_affine


def write_label_map(
    path: Path, mask: np.ndarray, geometry: Geometry, image_path: str, segment_names: Sequence[str] = ()
) -> None:
    """Write a label map. The write is not atomic, so ``path`` should be a temporary file.

    Args:
        path: a NRRD, NIfTI or PNG file.
        mask: integers ``(x, y, z)``, in the image file's own index order.
        geometry: the image's grid.
        image_path: the image file.
        segment_names: for a ``.seg.nrrd``, the names of the values 1, 2, ...
    """
    volume = sitk.GetImageFromArray(mask.T.astype(np.uint8))
    if path.suffix != ".png":
        affine = LPS_TO_RAS @ get_viewer_affine(geometry, image_path)  # The matrix is its own inverse.
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        volume.SetSpacing(spacing.tolist())
        volume.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
        volume.SetOrigin(affine[:3, 3].tolist())
    for index, name in enumerate(segment_names):
        for key, value in {"ID": name, "Name": name, "Layer": 0, "LabelValue": index + 1}.items():
            volume.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(volume, str(path), useCompression=True, compressionLevel=1)


def prepare_label(
    label_path: Path, image_path: str, schema: LabelSchema, temporary_dir: Path, segment_names: Sequence[str] = ()
) -> Path:
    """Validate a submitted label, and convert it if its values could be misread later.

    A multiclass label map with ``segment_names`` becomes a ``.seg.nrrd`` that stores them, because a viewer numbers
    segments in its own order. A binary 2D mask becomes a 0/255 PNG, because ``medseg new`` would otherwise detect the
    color that it was painted in as a class.

    Args:
        label_path: the submitted file.
        image_path: the image that it annotates.
        schema: the model's label schema.
        temporary_dir: receives the converted file.
        segment_names: the names of the label's values 1, 2, ..., if the client reports them.

    Returns:
        The file to store: ``label_path``, or a file in ``temporary_dir``.

    Raises:
        InputError: training could not use the label, for example because of its size or a class name.
    """
    geometry = read_header(image_path).geometry
    if segment_names and schema.class_count > 2 and split_suffix(label_path)[1] in LABEL_MAP_SUFFIXES:
        segment_schema = LabelSchema.from_config({"kind": "values", "values": list(range(len(segment_names) + 1))})
        segments = np.atleast_3d(geometry.to_native(read_mask(label_path, segment_schema, geometry=geometry)))
        label_path = temporary_dir / "label.seg.nrrd"
        write_label_map(label_path, segments, geometry, image_path, segment_names)
    mask = read_mask(label_path, schema, image=image_path, geometry=geometry)
    # A 0/255 PNG cannot represent ignored pixels.
    if schema.is_binary and split_suffix(label_path)[1] in PILLOW_SUFFIXES and IGNORE_INDEX not in mask:
        label_path = temporary_dir / "label.png"
        write_mask(label_path, mask, geometry, schema)
    return label_path
