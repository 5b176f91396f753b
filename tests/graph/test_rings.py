"""Roundabout fitting and collapse of paved faces."""

import numpy as np
import pytest
import shapely
from shapely import Point

from tests.graph.drawings import Drawing, make_ray, measure_max_deviation_m


@pytest.mark.parametrize(("gsd_m", "binary"), [(0.5, True), (1, True), (1, False)])
@pytest.mark.parametrize("radius_m", [8, 12, 20, 30])
@pytest.mark.parametrize("bearings", [(10, 190), (20, 140, 260), (0, 90, 180, 270), (5, 70, 150, 215, 290)])
def test_roundabout_is_fitted_to_circle(bearings, radius_m, gsd_m, binary):
    ring = Point(60.2, 60.1).buffer(radius_m, 32).exterior
    roads = ring.coords, *(make_ray(degrees, (60.2, 60.1), radius_m) for degrees in bearings)
    drawing = Drawing(*roads, gsd_m=gsd_m, size_m=(120, 120), binary=binary)
    graph = (drawing if binary else drawing.apply_blur()).extract_graph()
    assert sorted(graph.degree) == [1] * len(bearings) + [3] * len(bearings)
    arcs = graph.lines[(graph.degree[graph.u] == 3) & (graph.degree[graph.v] == 3)]
    assert shapely.hausdorff_distance(shapely.MultiLineString(list(arcs)), ring, 0.2) < 0.6
    assert measure_max_deviation_m(graph, *roads) < 1


@pytest.mark.parametrize("side_m", [24, 50])
def test_square_block_is_not_fitted_to_circle(side_m):
    block = shapely.box(100, 100, 100 + side_m, 100 + side_m).exterior.coords
    street = [(0, 112), (100, 112)]
    assert measure_max_deviation_m(Drawing(block, street, gsd_m=1).extract_graph(), block, street) < 1.5


@pytest.mark.parametrize(("from_m", "degree"), [(-300, 4), (0, 3)])
def test_junction_of_wide_roads_is_one_node(from_m, degree):
    roads = make_ray(20, (150, 150)), make_ray(110, (150, 150), from_m)
    graph = Drawing(*roads, width_m=44, gsd_m=1, size_m=(300, 300)).extract_graph()
    assert sorted(graph.degree) == [1] * degree + [degree]
    assert np.hypot(*(graph.node_xy[graph.degree.argmax()] - 150)) < 2


def test_vehicle_on_wide_road_creates_no_loop():
    drawing = Drawing(make_ray(0), width_m=20, gsd_m=1, binary=False).paint_shape(
        shapely.box(96, 97, 104, 103), 110
    )
    graph = drawing.extract_graph()
    assert len(graph.lines) == 1
    assert measure_max_deviation_m(graph, make_ray(0)) < 1.5
