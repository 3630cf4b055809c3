"""Masks as polygons. Their vertices are pixel corners, so rasterizing an unedited polygon restores the mask exactly."""

from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
from skimage import measure

CLASS_COLORS = ("#00C853", "#FFD600", "#2979FF", "#FF3D00", "#D500F9", "#00E5FF")


def convert_mask_to_elements(
    mask: np.ndarray, classes: Sequence[str], min_area: float, clicked: np.ndarray
) -> list[dict[str, Any]]:
    """Trace a polygon for each 4-connected component of a mask.

    Args:
        mask: class indices ``(x, y)``.
        classes: the class names, background first.
        min_area: components with fewer pixels are omitted, unless they contain a positive click.
        clicked: bool ``(x, y)``, true at the positive clicks.

    Returns:
        MONAI Label's ``elements``: for each class present, its ``label`` and its ``contours`` of ``[x, y]`` vertices.
    """
    contours: dict[int, list[Any]] = {}
    for component in measure.regionprops(measure.label(mask, connectivity=1)):
        if component.area >= min_area or clicked[component.slice][component.image].any():
            polygon = _trace_polygon(component.image) + component.bbox[:2]
            contours.setdefault(int(mask[component.slice][component.image][0]), []).append(polygon.tolist())
    return [{"label": classes[index], "contours": contours[index]} for index in sorted(contours)]


def format_asap_xml(elements: list[dict[str, Any]], classes: Sequence[str]) -> bytes:
    """Return ``elements`` as ASAP XML, which QuPath reads. A label's index in ``classes`` selects its color."""
    root = ElementTree.Element("ASAP_Annotations")
    annotations, groups = (ElementTree.SubElement(root, tag) for tag in ("Annotations", "AnnotationGroups"))
    for element in elements:
        name = element["label"]
        color = CLASS_COLORS[(classes.index(name) - 1) % len(CLASS_COLORS)]
        ElementTree.SubElement(groups, "Group", Name=name, PartOfGroup="None", Color=color)
        for contour in element["contours"]:
            annotation = ElementTree.SubElement(
                annotations, "Annotation", Name=name, Type="Polygon", PartOfGroup=name, Color=color
            )
            coordinates = ElementTree.SubElement(annotation, "Coordinates")
            for order, (x, y) in enumerate(contour):
                ElementTree.SubElement(coordinates, "Coordinate", Order=str(order), X=str(x), Y=str(y))
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def _trace_polygon(component: np.ndarray) -> np.ndarray:
    """QuPath's and CVAT's plugins accept no holes, so each hole is joined to the exterior by a zero-width bridge."""
    polygon, *holes = _trace_rings(component)
    for hole in holes:
        nearest = np.abs(polygon - hole[0]).sum(axis=1).argmin()
        corner = [[polygon[nearest, 0], hole[0, 1]]]
        polygon = np.concatenate([polygon[: nearest + 1], corner, hole, hole[:1], corner, polygon[nearest:]])
    return polygon


def _trace_rings(component: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the exterior ring of a connected component, then the rings of its holes."""
    for contour in measure.find_contours(np.pad(component, 1), 0.5):
        # A contour joins the midpoints of pixel edges. Advance each to the next corner, and drop collinear vertices.
        midpoints = contour[:-1] - 0.5
        corners = (midpoints + (midpoints % 1) * np.sign(np.diff(contour, axis=0))).astype(int)
        yield corners[(np.roll(corners, 1, axis=0) != np.roll(corners, -1, axis=0)).all(axis=1)]
