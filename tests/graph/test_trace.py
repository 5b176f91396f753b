"""Tracing keeps every road and loop, and centres it."""

import numpy as np
import pytest
import shapely
from shapely import Point

from tests.graph.drawings import Drawing, make_ray, measure_max_deviation_m


@pytest.mark.parametrize("degrees", [0, 7, 22, 45, 63, 90, 118])
@pytest.mark.parametrize(("width_m", "gsd_m"), [(7, 0.5), (8, 1), (22, 1)])
def test_straight_road_gives_one_centred_line(degrees, width_m, gsd_m):
    road = make_ray(degrees, (100, 80))
    graph = Drawing(road, width_m=width_m, gsd_m=gsd_m).extract_graph()
    assert list(graph.kind) == ["boundary", "boundary"]
    assert measure_max_deviation_m(graph, road) < 0.5 * gsd_m
    assert shapely.get_num_points(graph.lines[0]) <= 4
    assert graph.width_m[0] == pytest.approx(width_m, abs=0.6 * gsd_m)


def test_rings_loops_and_parallel_edges_are_kept():
    circle = Point(100, 100).buffer(15, 32).exterior.coords
    ring = Drawing(circle).extract_graph()
    assert list(ring.kind) == ["ring"]
    assert ring.length_m[0] == pytest.approx(2 * np.pi * 15, rel=0.02)
    assert measure_max_deviation_m(ring, circle) < 0.5

    west, east = [(0, 100), (85, 100)], [(115, 100), (200, 100)]
    loop = Drawing(circle, west).extract_graph()
    assert (loop.u == loop.v).sum() == 1
    assert sorted(loop.degree) == [1, 3]
    roundabout = Drawing(circle, west, east).extract_graph()
    assert sorted(roundabout.degree) == [1, 1, 3, 3]
    assert measure_max_deviation_m(roundabout, circle, west, east) < 1


def test_large_paved_area_keeps_streets_connected():
    graph = (
        Drawing(make_ray(0), make_ray(90), gsd_m=1).paint_shape(shapely.box(45, 45, 155, 155)).extract_graph()
    )
    assert graph.component.max() == 0
    assert (graph.kind == "boundary").sum() == 4


def test_coordinates_beyond_16_bits():
    graph = Drawing([(0, 10), (70_000, 14)], gsd_m=1, size_m=(70_000, 24)).extract_graph()
    assert graph.length_m == pytest.approx([70_000], rel=1e-3)
