import numpy as np
import pytest
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    infer_coding,
    read_mask,
)
from medseg_monai.data.labels import IGNORE_INDEX
from medseg_monai.errors import InputError

from ..files import (
    BINARY,
    CLASSES,
    GAPPED_VALUES,
    GEOMETRY,
    format_rectangle,
    write_text,
)


def test_asap_shapes_are_rasterized_by_class_name(tmp_path):
    def write_asap(*shapes):
        body = "".join(f'<Annotation PartOfGroup="{n}" Type="{kind}">{xy}</Annotation>' for n, kind, xy in shapes)
        return write_text(tmp_path / "a.xml", f"<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>")

    boxes = {"Cup": (10, 10, 20, 20), "Disc": (6, 4, 30, 30), "Vessel": (40, 32, 52, 38)}
    path = write_asap(*((name, "Rectangle", format_rectangle("Coordinate", *box)) for name, box in boxes.items()))
    assert_array_equal(
        read_mask(path, GAPPED_VALUES, geometry=GEOMETRY, classes=["background", "disc", "cup", "vessel"]), CLASSES
    )
    assert_array_equal(read_mask(path, infer_coding([path])[0], geometry=GEOMETRY), np.array([0, 2, 1, 3])[CLASSES])
    with pytest.raises(InputError, match="'Vessel'"):
        read_mask(
            path, {"kind": "values", "values": [0, 1, 2]}, geometry=GEOMETRY, classes=["background", "disc", "cup"]
        )
    rings = "".join(format_rectangle("Coordinate", *box, closed=True) for box in boxes.values())
    assert_array_equal(read_mask(write_asap(("a", "Geometry", rings)), BINARY, geometry=GEOMETRY), CLASSES % 2)
    vertices = "".join(f'<Coordinate X="{x}" Y="{y}"/>' for x, y in [(20, 10), (40, 20), (20, 30), (0, 20)])
    assert read_mask(write_asap(("a", "Ellipse", vertices)), BINARY, geometry=GEOMETRY).sum() == pytest.approx(
        np.pi * 200, rel=0.02
    )


@pytest.mark.parametrize(("coding", "expected"), [(BINARY, 1), (BINARY | {"ignore": 128}, IGNORE_INDEX)])
def test_region_named_ignore_is_ignored_only_with_an_ignore_value(tmp_path, coding, expected):
    annotation = f'<Annotation PartOfGroup="Ignore">{format_rectangle("Coordinate", 10, 10, 20, 20)}</Annotation>'
    path = write_text(tmp_path / "a.xml", f"<ASAP_Annotations>{annotation}</ASAP_Annotations>")
    assert_array_equal(read_mask(path, coding, geometry=GEOMETRY), (CLASSES == 2) * expected)
