"""Tracing and pruning of roads below the threshold."""

import numpy as np
import pytest
import shapely
from shapely import LineString, Point

from tests.graph.drawings import Drawing, measure_max_deviation_m

LOW_PROBABILITY_U8 = 60


def make_drawing(*roads):
    return Drawing(*roads, gsd_m=1, binary=False)


def test_low_confidence_link_follows_ridge():
    kink = [(x, 104 + 4 * np.cos((x - 100) * np.pi / 20)) for x in range(80, 121)]
    roads = [(0, 100), (80, 100)], [(120, 100), (200, 100)]
    scene = make_drawing(*roads).draw_road(kink, 4, LOW_PROBABILITY_U8).apply_blur()
    graph = scene.extract_graph()
    assert len(graph.lines) == 1
    assert graph.lines[0].distance(Point(100, 108)) < 1.5
    assert graph.bridged_m[0] == pytest.approx(LineString(kink).length, abs=6)
    assert len(scene.extract_graph(max_gap_m=30).lines) == len(scene.extract_graph(max_gap_m=0).lines) == 2


def test_low_confidence_link_must_shorten_detour():
    def is_linked(*others):
        scene = make_drawing().draw_road([(100, 80), (100, 120)], 5, LOW_PROBABILITY_U8)
        for road in ([(0, 80), (200, 80)], [(0, 120), (200, 120)], *others):
            scene.draw_road(road)
        return shapely.distance(scene.apply_blur().extract_graph().lines, Point(100, 100)).min() < 1

    assert is_linked()
    assert not is_linked([(120, 80), (120, 120)])


def test_low_confidence_dangles_are_dropped():
    scene = (
        make_drawing()
        .draw_road([(60, 100), (60, 140)], 5, LOW_PROBABILITY_U8)
        .draw_road([(120, 100), (160, 100)], 5, LOW_PROBABILITY_U8)
    )
    graph = scene.draw_road([(0, 100), (120, 100)]).apply_blur().extract_graph()
    assert graph.length_m == pytest.approx([119], abs=4)


def test_shallow_valley_separates_carriageways():
    lanes = [(0, 96), (200, 96)], [(0, 104), (200, 104)]
    scene = (
        make_drawing()
        .draw_road([(0, 100), (200, 100)], 12, 150)
        .draw_road(lanes[0], 4)
        .draw_road(lanes[1], 4)
    )
    graph = scene.apply_blur(1).extract_graph()
    assert len(graph.lines) == 2
    assert measure_max_deviation_m(graph, *lanes) < 1


@pytest.mark.parametrize(("probability_u8", "expected_edge_count"), [(140, 1), (220, 3)])
def test_dead_end_requires_margin_above_threshold(probability_u8, expected_edge_count):
    scene = (
        make_drawing()
        .draw_road([(100, 100), (100, 160)], 7, probability_u8)
        .draw_road([(0, 100), (200, 100)])
    )
    assert len(scene.apply_blur().extract_graph().lines) == expected_edge_count


@pytest.mark.parametrize(("probability_u8", "expected_edge_count"), [(140, 2), (220, 5)])
def test_gap_is_bridged_only_from_confident_dead_end(probability_u8, expected_edge_count):
    scene = make_drawing().draw_road([(100, 50), (100, 142)], 7, probability_u8)
    scene.draw_road([(0, 50), (200, 50)]).draw_road([(0, 150), (200, 150)])
    assert len(scene.apply_blur().extract_graph().lines) == expected_edge_count
