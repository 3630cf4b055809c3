import numpy as np

from medseg_monai.annotation.monai_label.polygons import convert_mask_to_elements, format_asap_xml
from medseg_monai.data.formats import read_mask
from medseg_monai.data.formats.geometry import create_image_geometry
from medseg_monai.data.labels import LabelSchema

from ..clients import rasterize_polygons


def test_polygons_with_holes_round_trip_exactly(tmp_path):
    schema = LabelSchema.from_config({"kind": "values", "values": [0, 1, 2]}, ["background", 'a "<b>"', "c"])
    mask = np.random.default_rng(0).choice(3, (20, 30), p=[0.15, 0.7, 0.15]).astype(np.uint8)
    elements = convert_mask_to_elements(mask.T, schema.classes, 0, np.zeros((30, 20), bool))
    for index, element in enumerate(elements, start=1):
        assert np.array_equal(rasterize_polygons(element["contours"], mask.shape), mask == index)
    (tmp_path / "a.xml").write_bytes(format_asap_xml(elements, schema.classes))
    assert np.array_equal(read_mask(tmp_path / "a.xml", schema, geometry=create_image_geometry(30, 20, None)), mask)


def test_small_components_are_omitted_unless_clicked():
    mask, clicked = np.zeros((2, 8, 8), np.uint8)
    mask[1, 2] = mask[5, 5] = clicked[1, 2] = 1
    (element,) = convert_mask_to_elements(mask, ["background", "polyp"], 30, clicked)
    assert [sorted(polygon) for polygon in element["contours"]] == [[[1, 2], [1, 3], [2, 2], [2, 3]]]
