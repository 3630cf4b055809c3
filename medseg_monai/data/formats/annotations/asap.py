"""ASAP XML, which MONAI Label's QuPath plugin writes too. An annotation's group, else its name, is the class name."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from .base import AnnotationFormat, load_xml, read_xml_points
from .polygon import Polygon, create_ellipse_ring

_MARKER_TYPES = ("dot", "pointset", "points", "line", "polyline", "measurement")
_MULTI_RING_TYPES = ("geometry", "area")


def _read_polygons(root: Element, image: Path | None) -> list[Polygon]:
    polygons = []
    for annotation in root.iter("Annotation"):
        shape_type, group = annotation.get("Type", "").lower(), annotation.get("PartOfGroup", "None")
        points = read_xml_points(annotation, "Coordinate") - 0.5  # ASAP's origin is the corner of the first pixel.
        if shape_type == "ellipse":
            points = create_ellipse_ring(points)
        if len(points) > 2 and shape_type not in _MARKER_TYPES:
            rings = _split_rings(points) if shape_type in _MULTI_RING_TYPES else [points]
            polygons.append(Polygon(annotation.get("Name", "") if group == "None" else group, rings))
    return polygons


def _split_rings(points: np.ndarray) -> list[np.ndarray]:
    """QuPath concatenates a shape's exterior rings and holes, each closed by repeating its first point."""
    rings = []
    while len(points) > 2:
        closing_indices = np.flatnonzero((points[3:] == points[0]).all(axis=1))
        end = closing_indices[0] + 4 if len(closing_indices) else len(points)
        rings.append(points[:end])
        points = points[end:]
    return rings


FORMAT = AnnotationFormat("ASAP", ".xml", load_xml, lambda root: root.tag == "ASAP_Annotations", _read_polygons)
