"""Removal of spurs and small components."""

import pytest
import shapely

from roadextract.geo.probability import NO_DATA
from tests.graph.drawings import Drawing, make_ray, measure_max_deviation_m


@pytest.mark.parametrize("gsd_m", [0.3, 1.0])
def test_pinholes_small_components_and_spurs_are_removed(gsd_m):
    drawing = Drawing(make_ray(0), width_m=10, gsd_m=gsd_m)
    drawing.paint_shape(shapely.box(40, 99, 44, 102), 0).paint_shape(shapely.box(60, 99, 62, 101), NO_DATA)
    drawing.paint_shape(shapely.box(20, 20, 32, 26)).paint_shape(shapely.box(120, 100, 126, 109))
    graph = drawing.extract_graph()
    assert len(graph.lines) == 1
    assert measure_max_deviation_m(graph, make_ray(0)) < 0.6


def test_spur_threshold_scales_with_road_width():
    def extract_with_stub(width_m):
        return (
            Drawing(make_ray(0), width_m=width_m)
            .draw_road(make_ray(90, start_m=0, stop_m=width_m / 2 + 10), 5)
            .extract_graph()
        )

    assert len(extract_with_stub(6).lines) == 3
    assert len(extract_with_stub(24).lines) == 1
