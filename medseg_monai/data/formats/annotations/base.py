"""The interface of an annotation format, and the parsing that the XML formats share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from .polygon import Polygon


@dataclass(frozen=True)
class AnnotationFormat:
    """A file format that stores regions as polygons.

    Attributes:
        name: the format's name in error messages.
        suffix: the lower-case file suffix.
        load: parses a file into a document, such as an XML root element or a JSON object.
        matches: returns whether a document is in this format.
        read_polygons: returns a document's polygons for an image. The image is None when only names are needed.
        has_names: whether polygons carry class names.
    """

    name: str
    suffix: str
    load: Callable[[Path], Any]
    matches: Callable[[Any], bool]
    read_polygons: Callable[[Any, Path | None], list[Polygon]]
    has_names: bool = True


def load_xml(path: Path) -> ElementTree.Element:
    """Return the root element of an XML file."""
    return ElementTree.parse(path).getroot()


def read_xml_points(element: ElementTree.Element, tag: str) -> np.ndarray:
    """Return the ``X`` and ``Y`` attributes of each ``tag`` under ``element``, as floats of shape ``(N, 2)``."""
    # ASAP writes decimal commas in some locales.
    return np.array([[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in element.iter(tag)])
