"""Gap bridging."""

import cv2
import pytest
import shapely
from shapely import LineString, Point

from tests.graph.drawings import Drawing, draw_gapped_road, make_ray, measure_max_deviation_m


@pytest.mark.parametrize("width_m", [3, 7, 20])
@pytest.mark.parametrize("gap_m", [3, 10, 15])
def test_binary_gap_is_bridged_and_reported_in_bridged_m(gap_m, width_m):
    graph = draw_gapped_road(gap_m, width_m=width_m).extract_graph()
    assert len(graph.lines) == 1
    assert graph.bridged_m[0] == pytest.approx(gap_m, abs=1)
    assert measure_max_deviation_m(graph, make_ray(20)) < 1


def test_max_gap_limits_bridging():
    assert len(draw_gapped_road(17).extract_graph().lines) == 2
    assert len(draw_gapped_road(17).extract_graph(max_gap_m=20).lines) == 1
    assert len(draw_gapped_road(3).extract_graph(max_gap_m=0).lines) == 2


def test_dangle_is_bridged_to_edge_interior():
    graph = Drawing(make_ray(10), make_ray(100, start_m=15)).extract_graph()
    assert sorted(graph.degree) == [1, 1, 1, 3]
    assert graph.bridged_m.sum() == pytest.approx(11.5, abs=1)
    assert measure_max_deviation_m(graph, make_ray(10), make_ray(100)) < 0.5


@pytest.mark.parametrize("bearings", [(0, 90, 180), (0, 90, 180, 270)])
def test_occluded_junction_is_rebuilt(bearings):
    graph = Drawing(*(make_ray(10 + degrees, start_m=6) for degrees in bearings)).extract_graph()
    assert sorted(graph.degree) == [1] * len(bearings) + [len(bearings)]


def test_bridging_requires_probability_support():
    def count_edges(gap_m, probability_u8):
        return len(
            draw_gapped_road(gap_m, binary=False)
            .draw_road(make_ray(20, start_m=-gap_m / 2, stop_m=gap_m / 2), 7, probability_u8)
            .extract_graph()
            .lines
        )

    assert count_edges(30, 80) == 1
    assert count_edges(30, 0) == 2
    assert count_edges(14, 0) == 2  # the model confidently predicts background


def test_blurred_ends_do_not_support_bridge():
    drawing = draw_gapped_road(18, binary=False)
    drawing.probability_u8 = cv2.GaussianBlur(drawing.probability_u8, (0, 0), 4)
    assert len(drawing.extract_graph().lines) == 2


def test_uniform_background_does_not_support_bridge():
    drawing = draw_gapped_road(30, binary=False)
    drawing.probability_u8 = drawing.probability_u8.clip(min=25)
    assert len(drawing.extract_graph().lines) == 2


def test_turning_circles_are_not_bridged():
    drawing = (
        draw_gapped_road(30)
        .paint_shape(Point(make_ray(20, start_m=-15)[0]).buffer(10))
        .paint_shape(Point(make_ray(20, stop_m=15)[1]).buffer(10))
    )
    assert drawing.extract_graph().component.max() == 1


@pytest.mark.parametrize("binary", [True, False])
def test_parallel_carriageways_are_not_bridged(binary):
    def extract_roads(*roads):
        drawing = Drawing(binary=binary).paint_shape(shapely.box(0, 90, 200, 120), 0 if binary else 70)
        for road in roads:
            drawing.draw_road(road)
        return drawing.extract_graph()

    both_cut = extract_roads(*([(x, y), (x + 95, y)] for x in (0, 105) for y in (100, 110)))
    assert len(both_cut.lines) == 2
    assert measure_max_deviation_m(both_cut, [(0, 100), (200, 100)], [(0, 110), (200, 110)]) < 0.5
    assert extract_roads([(0, 100), (100, 100)], [(0, 110), (100, 110)]).component.max() == 1
    assert extract_roads([(0, 100), (100, 100)], [(0, 110), (200, 110)]).component.max() == 1
    assert extract_roads([(0, 100), (100, 100)], [(104, 110), (200, 110)]).component.max() == 1


def test_rounded_dead_end_is_not_bridged():
    road, close = make_ray(10), LineString(make_ray(100, start_m=18))
    assert Drawing(road).paint_shape(close.buffer(3.5)).extract_graph().component.max() == 1
    assert Drawing(road).paint_shape(close.buffer(3.5, cap_style="flat")).extract_graph().component.max() == 0
