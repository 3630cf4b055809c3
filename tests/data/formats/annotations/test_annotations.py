import pytest

from medseg_monai.data.formats import (
    Geometry,
    read_mask,
)
from medseg_monai.errors import InputError

from ..files import (
    BINARY,
    GEOMETRY,
    write_text,
)


@pytest.mark.parametrize(
    ("root", "geometry", "message"),
    [
        ("svg", GEOMETRY, "expected one of Aperio, ASAP, DDTI"),
        ("Annotations", None, "do not state an image size"),
        ("Annotations", Geometry((2, 3, 4)), "is a volume"),
        ("Annotations", Geometry((3, 4), axes=(0, 1)), "EXIF rotation"),
    ],
)
def test_unknown_format_or_unsuitable_image_raises(tmp_path, root, geometry, message):
    with pytest.raises(InputError, match=rf"a\.xml.*{message}"):
        read_mask(write_text(tmp_path / "a.xml", f"<{root}/>"), BINARY, geometry=geometry)
