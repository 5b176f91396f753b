"""Smoothing and simplification of curves."""

import numpy as np
import pytest
import shapely
from shapely import LineString

from tests.graph.drawings import Drawing, measure_max_deviation_m


@pytest.mark.parametrize("gsd_m", [0.3, 1])
@pytest.mark.parametrize("radius_m", [15, 60])
def test_curve_has_bounded_turn_per_vertex(radius_m, gsd_m):
    bend = LineString([(-9, 50), (150, 50), (150, 209)])
    bend = bend.offset_curve(radius_m).offset_curve(-radius_m, quad_segs=32).coords
    graph = Drawing(bend, gsd_m=gsd_m).extract_graph()
    east, south = np.diff(shapely.get_coordinates(graph.lines), axis=0).T
    assert np.abs(np.diff(np.unwrap(np.arctan2(south, east)))).max() < np.radians(9)
    assert measure_max_deviation_m(graph, bend) < 0.6
