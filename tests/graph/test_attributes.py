"""Width and class estimation from the surface and class maps."""

import cv2
import numpy as np
import pytest
import shapely
from shapely import LineString, Point

from roadextract.geo.probability import MAX_PROBABILITY_U8
from roadextract.graph import GraphSettings, extract_graph
from tests.graph.drawings import Drawing, make_ray


def extract_with_attributes(lines, surface, main=(), minor=()):
    """Extract the graph of `lines`, given the shapes in which each attribute map is 1."""
    maps = []
    for shapes in (surface, main, minor):
        fine = Drawing(gsd_m=0.5)
        for shape in shapes:
            fine.paint_shape(shape)
        maps.append(
            cv2.resize(
                fine.probability_u8 / np.float32(MAX_PROBABILITY_U8), (50, 50), interpolation=cv2.INTER_AREA
            )
        )

    def sample_attributes(col_row):
        positions = (col_row / 4 - 0.5).astype(np.float32)[:, None]
        return cv2.remap(np.dstack(maps), positions, None, cv2.INTER_LINEAR)[:, 0]

    return extract_graph(
        Drawing(*lines, width_m=3.6, gsd_m=1, binary=False), GraphSettings(), sample_attributes
    )


def buffer_line(line, width_m):
    return LineString(line).buffer(width_m / 2)


def find_nearest_edge(graph, x, y):
    return shapely.distance(graph.lines, Point(x, y)).argmin()


@pytest.mark.parametrize("width_m", [4, 7, 12, 22])
def test_width_ignores_adjacent_paved_areas(width_m):
    road = make_ray(20)
    car_park, yard = (
        shapely.box(80, 100, 120, 140),
        shapely.affinity.translate(buffer_line(road, 6), 0, -12 - width_m / 2),
    )
    graph = extract_with_attributes([road], [buffer_line(road, width_m), car_park, yard])
    assert graph.width_m == pytest.approx([width_m], abs=1)


def test_width_is_null_where_no_surface_is_detected():
    trunk, side_road = [(0, 100), (200, 100)], [(100, 100), (100, 0)]
    graph = extract_with_attributes([trunk, side_road], [buffer_line([(0, 100), (100, 100)], 8)])
    rows = [find_nearest_edge(graph, x, y) for x, y in ((40, 100), (160, 100), (100, 40))]
    assert graph.width_m[rows] == pytest.approx([8, np.nan, np.nan], abs=1, nan_ok=True)


def test_width_is_split_between_parallel_carriageways():
    lanes = [(0, 95), (200, 95)], [(0, 105), (200, 105)]
    graph = extract_with_attributes(lanes, [shapely.box(0, 90, 200, 110)])
    assert graph.width_m == pytest.approx([10, 10], abs=0.5)


def test_class_is_smoothed_along_stroke_only():
    trunk, street, track = [(0, 100), (200, 100)], [(85, 100), (85, 0)], [(115, 100), (115, 200)]
    surface = [buffer_line(trunk, 12), buffer_line(street, 7), buffer_line(track, 4)]
    graph = extract_with_attributes(
        [trunk, street, track], surface, [surface[0] - shapely.box(85, 0, 115, 200)], surface[2:]
    )
    positions = (40, 100), (100, 100), (160, 100), (85, 40), (115, 160)
    rows = [find_nearest_edge(graph, *position) for position in positions]
    assert list(graph.highway[rows]) == ["tertiary"] * 3 + ["residential", "service"]
    assert graph.width_m[rows] == pytest.approx([12, 12, 12, 7, 4], abs=1)


def test_highway_defaults_to_road_without_attribute_maps():
    assert list(Drawing(make_ray(20)).extract_graph().highway) == ["road"]
