import pytest
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import (
    Geometry,
    infer_coding,
    read_mask,
)
from medseg_monai.errors import InputError

from ..files import (
    BINARY,
    CLASSES,
    GEOMETRY,
    format_rectangle,
    write_text,
)


def test_aperio_regions_are_filled_and_negative_regions_erased(tmp_path):
    regions = f"""<Region Type="0">{format_rectangle("Vertex", 5.5, 3.5, 29.5, 29.5)}</Region>
        <Region NegativeROA="1">{format_rectangle("Vertex", 9.5, 9.5, 19.5, 19.5)}</Region>
        <Region Type="0"><Vertex X="1" Y="1"/></Region>"""
    path = write_text(tmp_path / "a.xml", f'<Annotations><Annotation Name="">{regions}</Annotation></Annotations>')
    assert_array_equal(read_mask(path, BINARY, geometry=GEOMETRY), CLASSES == 1)
    assert infer_coding([path])[0] == BINARY
    with pytest.raises(InputError, match="lie outside"):
        read_mask(path, BINARY, geometry=Geometry((3, 3)))
