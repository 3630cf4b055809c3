import numpy as np

from medseg_monai.data.formats.annotations.polygon import Polygon, rasterize_polygons


def create_square(low, high):
    return np.array([(low, low), (high, low), (high, high), (low, high)], float)


def test_rasterization_includes_edges_and_clips_to_image():
    mask = rasterize_polygons([Polygon("1", [create_square(-5, 1)])], (3, 4), int)
    assert mask.tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0]]


def test_nested_polygon_and_hole_remain_in_any_order():
    polygons = [Polygon("1", [create_square(1, 5)]), Polygon("2", [create_square(0, 6)])]
    assert rasterize_polygons(polygons, (7, 7), int)[3].tolist() == [2, 1, 1, 1, 1, 1, 2]
    annulus = Polygon("1", [create_square(2, 4), create_square(0, 6)])
    assert rasterize_polygons([annulus], (7, 7), int)[3].tolist() == [1, 1, 0, 0, 0, 1, 1]
