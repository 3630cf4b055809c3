"""Reading masks as class indices on their image's grid."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..labels.names import is_default_name
from ..labels.schema import LabelSchema, to_label_schema
from .alignment import align_to_geometry
from .annotations import is_annotation_file, read_annotation_mask
from .decoders import decode_mask
from .geometry import Geometry
from .images import read_header
from .mask_files import list_mask_files
from .raster import Raster
from .sources import Source, UnreadableFileError, get_paths, wrap_read_errors


def read_mask(
    source: Source,
    coding: LabelSchema | Mapping[str, Any],
    *,
    image: Source | None = None,
    geometry: Geometry | None = None,
    classes: Sequence[str] | None = None,
) -> np.ndarray:
    """Read a mask as class indices on its image's grid.

    Args:
        source: a file, or several files or a directory of them, which are merged.
        coding: the dataset's label schema, or its ``mask_coding``.
        image: the image's source. Its name selects DDTI's polygons and BraTS's label values.
        geometry: the grid that the mask must fit. Defaults to that of ``image``, else the mask's own.
        classes: the class names of a ``mask_coding``, background first, for named polygons and segments.

    Returns:
        A writable, contiguous uint8 array of shape ``(H, W)`` or ``(D, H, W)``. Ignored pixels are ``IGNORE_INDEX``.

    Raises:
        InputError: if a file is unreadable, or fits neither the schema nor the grid.
    """
    schema = to_label_schema(coding, classes)
    image_paths = get_paths(image) if image else []
    image_path = image_paths[0] if image_paths else None
    if geometry is None and image_path:
        geometry = read_header(image_path).geometry
    paths = list_mask_files(source)
    merged = None
    for path in paths:
        with wrap_read_errors(path):
            if not is_annotation_file(path):
                raster = decode_mask(path)
                geometry = geometry or raster.header.geometry
                reference = image_path or ("its image" if path == paths[0] else f"{paths[0]} and its image")
                mask = _decode_classes(raster, schema, [*image_paths, path], geometry)
                mask = _align_to_image(mask, raster, geometry, str(reference))
            elif geometry is None:
                raise UnreadableFileError("polygon annotations do not state an image size. Pass image or geometry.")
            else:
                mask = read_annotation_mask(path, image_path, geometry, schema.decode_name)
        merged = mask if merged is None else schema.merge_masks(merged, mask)
    return np.require(merged, np.uint8, ["C", "W"])


def _decode_classes(raster: Raster, schema: LabelSchema, case_paths: list[Path], geometry: Geometry) -> np.ndarray:
    """Return class indices on the raster's own grid. The last of ``case_paths`` is the mask file."""
    if raster.segments:
        # With several foreground classes, segments with default names are identified only by their values.
        if schema.class_count == 2 or not all(is_default_name(segment.name) for segment in raster.segments):
            return _decode_segments(raster, schema)
        if len(raster.values) > 1:
            raise UnreadableFileError("the segments overlap and have no class names. Name each after its class.")
    is_from_viewer = raster.header.geometry.affine_rows is not None and (
        geometry.affine_rows is None
        or bool(raster.segments)
        or case_paths[-1].parent.parts[-2:] == ("labels", "final")  # where MONAI Label stores submitted labels
    )
    return schema.decode_raster(raster, case_paths, may_hold_indices=is_from_viewer and not raster.is_prediction)


def _decode_segments(raster: Raster, schema: LabelSchema) -> np.ndarray:
    mask = np.zeros(raster.values.shape[1:], np.uint8)
    for name, layer, value in raster.segments:
        if (region := raster.values[layer] == value).any():
            previous = mask[region]
            mask[region] = schema.merge_masks(previous, np.full_like(previous, schema.decode_name(name)))
    return mask


def _align_to_image(mask: np.ndarray, raster: Raster, geometry: Geometry, image_name: str) -> np.ndarray:
    source = raster.header.geometry
    if raster.is_prediction and source.shape == geometry.shape and not source.is_volume:
        return mask
    aligned = align_to_geometry(mask, source, geometry, image_name, pad=bool(raster.segments))
    # ITK-based tools, which write the files with an affine, always ignore EXIF. Image editors differ.
    is_untagged = source.affine_rows is None and not source.is_exif_rotated
    if is_untagged and geometry.is_exif_rotated and source.shape == geometry.shape and (aligned != mask).any():
        raise UnreadableFileError(
            f"{image_name} has an EXIF rotation and the mask has none, and their sizes do not show whether the mask "
            "was drawn before or after the rotation. Save the image without the tag, in the mask's orientation."
        )
    return aligned
