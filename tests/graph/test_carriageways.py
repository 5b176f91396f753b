"""Sliver faces collapse into one line."""

import pytest

from tests.graph.drawings import Drawing, make_ray, measure_max_deviation_m

CENTRE = (200, 60)


@pytest.mark.parametrize("side", [1, -1])
def test_sliver_faces_collapse_and_keep_side_street(side):
    avenue, street = make_ray(10, CENTRE), make_ray(10 + 90 * side, make_ray(10, CENTRE, 20)[0], 0)
    drawing = Drawing(street, gsd_m=1, size_m=(400, 120)).draw_road(avenue, 17)
    graph = (
        drawing.draw_road(make_ray(10, CENTRE, -120, -90), 3, 0)
        .draw_road(make_ray(10, CENTRE, 0, 40), 3, 0)
        .extract_graph()
    )
    assert sorted(graph.degree) == [1, 1, 1, 3]
    assert measure_max_deviation_m(graph, avenue, street) < 2


def test_lay_by_is_not_collapsed():
    road, lay_by = [(0, 60), (400, 60)], [(160, 60), (175, 70), (215, 70), (230, 60)]
    graph = Drawing(road, lay_by, gsd_m=1, size_m=(400, 120), binary=False).extract_graph()
    assert sorted(graph.degree) == [1, 1, 3, 3]
