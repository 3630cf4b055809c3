"""Aperio ImageScope XML, the format of MoNuSeg. A layer's name is the class name of its regions."""

from pathlib import Path
from xml.etree.ElementTree import Element

from .base import AnnotationFormat, load_xml, read_xml_points
from .polygon import Polygon, create_ellipse_ring

_ELLIPSE_TYPE = "2"
_MARKER_TYPES = ("3", "4", "5")  # arrows, rulers and points


def _read_polygons(root: Element, image: Path | None) -> list[Polygon]:
    polygons = []
    for layer in root.iter("Annotation"):
        for region in layer.iter("Region"):
            points = read_xml_points(region, "Vertex")
            if region.get("Type") == _ELLIPSE_TYPE:
                points = create_ellipse_ring(points)
            if len(points) > 2 and region.get("Type") not in _MARKER_TYPES:
                polygons.append(Polygon(layer.get("Name", ""), [points], is_negative=region.get("NegativeROA") == "1"))
    return polygons


FORMAT = AnnotationFormat("Aperio", ".xml", load_xml, lambda root: root.tag == "Annotations", _read_polygons)
