"""MONAI Label's requests and responses. Coordinates are the file's own pixels, as ``[x, y]`` or ``[x, y, z]``."""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...data.formats import Geometry
from ...data.formats.raster import format_size
from ...data.labels import LabelSchema
from ...errors import InputError
from ...storage import write_bytes
from ...transforms.monai_label import get_response_suffix
from ..clicks import Click, apply_clicks, infer_clicked_class
from ..labels import write_label_map
from ..model import AnnotationModel
from .polygons import convert_mask_to_elements, format_asap_xml

OUTPUT_FORMATS = ("mask", "json", "asap")
TRAINING_OPTIONS = ("max_minutes", "max_epochs", "method", "from_current_model")


def parse_integers(name: str, value: Any, lengths: tuple[int, ...]) -> np.ndarray:
    """Round down ``value``, the request parameter ``name``, which must be a list of numbers with one of ``lengths``."""
    has_valid_length = isinstance(value, list | tuple) and len(value) in lengths
    if not has_valid_length or not all(isinstance(number, int | float) and abs(number) < 2**31 for number in value):
        raise InputError(f"{name} has {value!r}; expected a list of {' or '.join(map(str, lengths))} numbers.")
    return np.floor(value).astype(int)


def parse_clicks(request: Mapping[str, Any], geometry: Geometry) -> list[Click]:
    """Convert the points in ``foreground`` and ``background`` to distinct clicks on the grid of ``geometry``.

    Raises:
        InputError: a point is malformed, lies outside the image, or is in both lists.
    """
    size = (*geometry.native_shape, 1)[:3]
    clicks: dict[tuple[int, ...], Click] = {}
    for name in ("foreground", "background"):
        points = request.get(name) or []
        for point in points if isinstance(points, list) else [points]:
            native = np.append(parse_integers(name, point, (3,) if geometry.is_volume else (2, 3)), 0)[:3]
            if (native < 0).any() or (native >= size).any():
                raise InputError(
                    f"{name} has the point {point}, which is outside the image of size {format_size(geometry)}. "
                    "Remove it."
                )
            axes = zip(geometry.axes, geometry.flips, strict=True)
            index = (0, *(int(size[axis] - 1 - native[axis] if flip else native[axis]) for axis, flip in axes))[-3:]
            click = Click(index[0], index[1], index[2], name == "foreground")
            if clicks.setdefault(index, click) != click:
                raise InputError(f"The point {point} is in both foreground and background. Remove one of the clicks.")
    return list(clicks.values())


def parse_class_index(request: Mapping[str, Any], schema: LabelSchema) -> int | None:
    """Return the foreground class in ``label``, the segment that 3D Slicer's clicks are for, or None without one."""
    if not request.get("label"):
        return None
    if not (class_index := schema.find_class_index(str(request["label"]))):
        raise InputError(f"label is {request['label']!r}; expected one of {list(schema.classes[1:])}.")
    return class_index


def parse_region(request: Mapping[str, Any], geometry: Geometry) -> tuple[slice, ...]:
    """Return the ``(x, y, z)`` slices of ``roi``, or of QuPath's ``location`` and ``size``, clipped to the image.

    Raises:
        InputError: the region is malformed or outside the image, or ``level`` is not 0.
    """
    if request.get("level"):
        raise InputError(f"level is {request['level']!r}; expected 0, since images are read at full resolution only.")
    size = np.array((*geometry.native_shape, 1)[:3])
    start, stop = np.zeros(3, int), size.copy()
    if request.get("roi"):
        roi = parse_integers("roi", request["roi"], (4, 6))
        # CVAT sends two corners of a rectangle. 3D Slicer sends each axis's first and last voxel, in either order.
        bounds = np.sort(roi.reshape(2, 2).T) if len(roi) == 4 else np.sort(roi.reshape(3, 2)) + np.array([0, 1])
        start[: len(bounds)], stop[: len(bounds)] = bounds.T
    else:
        start[:2], extent = (parse_integers(name, request.get(name) or [0, 0], (2,)) for name in ("location", "size"))
        stop[:2] = np.where(extent == 0, size[:2], start[:2] + extent)
    if (np.maximum(start, 0) >= np.minimum(stop, size)).any():
        raise InputError(
            f"The region from {start.tolist()} to {stop.tolist()} contains no pixel of the image of size "
            f"{format_size(geometry)}. Draw it on the image."
        )
    return tuple(map(slice, np.maximum(start, 0), np.minimum(stop, size)))


def parse_training_options(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments for ``train_model``. A list is a choice whose first entry is the default."""
    options = {name: request[name] for name in TRAINING_OPTIONS if name in request}
    return {name: value[0] if value and isinstance(value, list) else value for name, value in options.items()}


def parse_segment_names(label_info: Mapping[str, Any]) -> list[str]:
    """Return the names of the label values 1, 2, ..., which 3D Slicer sends with a submitted label."""
    return [str(segment["name"]) for segment in label_info.get("label_info") or []]


def get_label_values(classes: Sequence[str]) -> dict[str, int]:
    """Return the value of each foreground class in a response's mask, by name."""
    return {name: index for index, name in enumerate(classes) if index}


def handle_inference_request(model: AnnotationModel, request: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Segment ``request["image"]``, an image file, and apply the request's clicks.

    The whole image is always predicted. If the request has a region, the mask is cleared outside it.

    Returns:
        The path of a temporary label map or ASAP XML file, or None if ``output`` is json; and the JSON response.

    Raises:
        InputError: the model is untrained, the image is unreadable, or a parameter is invalid.
    """
    output_format = request.get("output") or "mask"
    if output_format not in OUTPUT_FORMATS:
        raise InputError(f"output is {output_format!r}; expected one of {', '.join(OUTPUT_FORMATS)}.")
    proposal = model.get_proposal(request["image"])
    geometry, classes = proposal.geometry, model.info.classes
    clicks, region = parse_clicks(request, geometry), parse_region(request, geometry)
    class_index = parse_class_index(request, model.info.label_schema)
    full_mask = proposal.mask
    if clicks:
        full_mask = apply_clicks(model, proposal, clicks, class_index or infer_clicked_class(proposal, clicks))
    native_mask = np.atleast_3d(geometry.to_native(full_mask))
    mask = np.zeros_like(native_mask)
    mask[region] = native_mask[region]
    if class_index:  # 3D Slicer fills the segment that it named from the value 1.
        mask, classes = (mask == class_index).astype(np.uint8), [classes[0], classes[class_index]]
    response: dict[str, Any] = {"label_names": get_label_values(classes)}
    if output_format == "mask":
        path = _make_response_path(get_response_suffix(request, geometry))
        write_label_map(path, mask, geometry, request["image"])
        return str(path), response

    if geometry.is_volume:
        raise InputError(f"output is {output_format!r}, but polygons need a 2D image. For a volume, request a mask.")
    clicked = np.zeros(geometry.shape, bool)
    for click in clicks:
        clicked[click.row, click.column] = click.is_positive
    (min_area,) = parse_integers("min_poly_area", [request.get("min_poly_area") or 0], (1,))
    elements = convert_mask_to_elements(mask[..., 0], classes, min_area, geometry.to_native(clicked))
    if output_format == "json":
        return None, response | {"annotations": [{"annotation": {"elements": elements}}]}
    path = _make_response_path(".xml")
    write_bytes(path, format_asap_xml(elements, model.info.classes))
    return str(path), response


def _make_response_path(suffix: str) -> Path:
    """MONAI Label deletes the file after sending it."""
    return Path(tempfile.gettempdir()) / f"{uuid.uuid4().hex}{suffix}"
