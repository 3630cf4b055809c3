import json

import pytest
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    get_ddti_annotation_state,
    read_mask,
)
from medseg_monai.errors import InputError

from ..files import (
    BINARY,
    CLASSES,
    GEOMETRY,
    write_text,
)


def test_ddti_polygon_is_selected_by_image_number(tmp_path):
    svg = json.dumps([{"points": [{"x": x, "y": y} for x, y in [(10, 10), (19, 10), (19, 19), (10, 19)]]}])
    marks = "".join(f"<mark><image>{i}</image><svg>{s}</svg></mark>" for i, s in [(1, svg[:40]), (2, svg), (3, "")])
    path = write_text(tmp_path / "7.xml", f"<case>{marks}</case>")
    assert [get_ddti_annotation_state(path, i) for i in (1, 2, 3, 4)] == ["truncated", "complete", "empty", "empty"]
    assert_array_equal(read_mask(path, BINARY, image="7_2.jpg", geometry=GEOMETRY), CLASSES == 2)
    for image, cause in [("7_1.jpg", "truncated"), ("7_3.jpg", "no polygon")]:
        with pytest.raises(InputError, match=rf"7\.xml.*{cause}"):
            read_mask(path, BINARY, image=image, geometry=GEOMETRY)
