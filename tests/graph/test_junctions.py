"""Junctions and corners lie where the drawn roads meet."""

import numpy as np
import pytest
import shapely
from shapely import LineString, Point

from tests.graph.drawings import Drawing, make_ray, measure_max_deviation_m


@pytest.mark.parametrize("crossing_degrees", [90, 60, 30])
@pytest.mark.parametrize(("degrees", "width_m"), [(0, 7), (31, 7), (12, 18)])
def test_crossroads_is_one_node(degrees, width_m, crossing_degrees):
    through = (150.2, 150.1)
    roads = make_ray(degrees, through), make_ray(degrees + crossing_degrees, through)
    graph = Drawing(*roads, width_m=width_m, size_m=(300, 300)).extract_graph()
    assert sorted(graph.degree) == [1, 1, 1, 1, 4]
    assert np.hypot(*(graph.node_xy[graph.degree.argmax()] - through)) < 1


@pytest.mark.parametrize("width_m", [4, 7, 10])
@pytest.mark.parametrize("through", [(40, 40), (40.25, 40.25), (40.1, 40.3)])
def test_crossroads_is_one_node_at_every_rotation(width_m, through):
    for degrees in range(0, 90, 6):
        roads = make_ray(degrees, through), make_ray(degrees + 90, through)
        graph = Drawing(*roads, width_m=width_m, size_m=(80, 80)).extract_graph()
        assert sorted(graph.degree) == [1, 1, 1, 1, 4], degrees
        assert np.hypot(*(graph.node_xy[graph.degree.argmax()] - through)) < 0.5, degrees


@pytest.mark.parametrize("degrees", [0, 25, 45])
@pytest.mark.parametrize(("bar_m", "stem_m"), [(7, 7), (24, 24), (20, 5), (6, 14), (4, 30)])
def test_t_junction_keeps_through_road_straight(degrees, bar_m, stem_m):
    bar, stem = make_ray(degrees), make_ray(degrees + 90, start_m=0)
    graph = Drawing(bar, width_m=bar_m).draw_road(stem, stem_m).extract_graph()
    assert sorted(graph.degree) == [1, 1, 1, 3]
    assert measure_max_deviation_m(graph, bar, stem) < 0.5


def test_corner_and_curve_shapes_are_preserved():
    corner = [(0, 60), (100, 100), (60, 200)]
    graph = Drawing(corner).extract_graph()
    assert graph.lines[0].distance(Point(100, 100)) < 0.5
    assert shapely.get_num_points(graph.lines[0]) == 3
    bend = LineString(corner).offset_curve(-12).coords
    assert measure_max_deviation_m(Drawing(bend).extract_graph(), bend) < 0.5


def test_staggered_side_roads_stay_two_junctions():
    graph = Drawing(make_ray(0), make_ray(90, (90, 100), 0), make_ray(-90, (106, 100), 0)).extract_graph()
    assert sorted(graph.degree) == [1, 1, 1, 1, 3, 3]


@pytest.mark.parametrize("degrees", [10, 15, 25])
def test_ramp_angle_is_preserved(degrees):
    motorway, ramp = make_ray(5), make_ray(5 + degrees, make_ray(5, start_m=-50)[0], 0)
    graph = Drawing(motorway, ramp, gsd_m=1).extract_graph()
    assert sorted(graph.degree) == [1, 1, 1, 3]
    assert measure_max_deviation_m(graph, motorway, ramp) < 1


@pytest.mark.parametrize("degrees", [0, 20, 45])
@pytest.mark.parametrize(("side_from_m", "junctions"), [(-300, [4, 4]), (-6, [3, 4])])
def test_cross_street_has_one_junction_per_carriageway(degrees, side_from_m, junctions):
    lanes = [make_ray(degrees, through) for through in make_ray(degrees + 90, start_m=-6, stop_m=6)]
    street = make_ray(degrees + 90, start_m=side_from_m)
    # the median is paved
    drawing = Drawing(*lanes, street).draw_road(make_ray(degrees, start_m=-14, stop_m=14), 12)
    graph = drawing.extract_graph()
    assert sorted(graph.degree[graph.degree > 1]) == junctions
    assert measure_max_deviation_m(graph, *lanes, street) < 1
