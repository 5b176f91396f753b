"""Classification of end nodes as dead ends or boundary nodes."""

import pytest
import shapely

from roadextract.geo.probability import NO_DATA
from tests.graph.drawings import Drawing, make_ray, measure_max_deviation_m


def test_nodata_gap_is_not_bridged():
    graph = Drawing(make_ray(20)).paint_shape(shapely.box(95, 0, 105, 200), NO_DATA).extract_graph()
    assert list(graph.kind) == ["boundary"] * 4
    assert graph.coverage.area == pytest.approx(200 * 190)
    assert measure_max_deviation_m(graph, make_ray(20)) < 0.3


def test_road_ending_before_boundary_is_dead_end():
    assert sorted(Drawing([(0, 100), (197, 100)]).extract_graph().kind) == ["boundary", "dead_end"]


def test_short_side_road_at_boundary_is_kept():
    graph = Drawing([(0, 6), (200, 6)], [(100, 6), (100, -9)]).extract_graph()
    assert sorted(graph.kind) == ["boundary"] * 3 + ["junction"]
