"""DDTI XML: one file for each case, with the polygons of each image as JSON. Some published files are truncated."""

import json
import re
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import Element

import numpy as np

from ..sources import UnreadableFileError, split_suffix, wrap_read_errors
from .base import AnnotationFormat, load_xml
from .polygon import Polygon


def get_ddti_annotation_state(xml: str | Path, image_number: int | str) -> Literal["complete", "truncated", "empty"]:
    """Return whether the file ``xml`` has usable polygons for the image ``<case>_<image_number>.jpg``."""
    with wrap_read_errors(Path(xml)):
        try:
            return "complete" if _parse_marks(load_xml(Path(xml)), int(image_number)) else "empty"
        except json.JSONDecodeError:
            return "truncated"


def _read_polygons(root: Element, image: Path | None) -> list[Polygon]:
    if not (match := re.search(r"_(\d+)$", split_suffix(image)[0] if image else "")):
        raise UnreadableFileError(f"DDTI annotations need an image named <case>_<number>.jpg, got {image}.")
    try:
        polygons = _parse_marks(root, int(match[1]))
    except json.JSONDecodeError:
        raise UnreadableFileError(f"the polygon for {image} is truncated. Exclude that image.") from None
    if not polygons:
        raise UnreadableFileError(f"the file has no polygon for {image}. Exclude that image.")
    return polygons


def _parse_marks(root: Element, image_number: int) -> list[Polygon]:
    marks = [mark for mark in root.iter("mark") if mark.findtext("image", "").strip() == str(image_number)]
    rings = [region["points"] for mark in marks for region in json.loads(mark.findtext("svg", "").strip() or "[]")]
    return [Polygon("", [np.array([(p["x"], p["y"]) for p in ring], float)]) for ring in rings if len(ring) > 2]


FORMAT = AnnotationFormat("DDTI", ".xml", load_xml, lambda root: root.tag == "case", _read_polygons, has_names=False)
