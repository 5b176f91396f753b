"""Noding of lines in metric coordinates."""

from itertools import pairwise

import numpy as np
import pytest
import shapely
from shapely.ops import substring

from roadextract.geo.noding import node_lines

MAIN = [(0, 0), (100, 0)]


def node_coordinates(lines):
    lines = np.array([shapely.LineString(line) for line in lines], object)
    return node_lines(lines, np.arange(len(lines)), lambda xy: xy)


def list_degrees(edges):
    """Return the sorted degrees of the junctions and dead ends."""
    ends = shapely.get_coordinates(shapely.get_point(edges[:, None], [0, -1]))
    return sorted(int(n) for n in np.unique(ends, axis=0, return_counts=True)[1] if n != 2)


@pytest.mark.parametrize(
    ("others", "expected", "length_m"),
    [
        ([[(50, 0), (50, 30)]], [1, 1, 1, 3], 130),
        ([[(50, 0.49), (50, 30)]], [1, 1, 1, 3], 130),
        ([[(50, -0.49), (50, 30)]], [1, 1, 1, 3], 130),
        ([[(50, 0.51), (50, 30)]], [1, 1, 1, 1], 129.49),
        ([[(50, -30), (50, 30)]], [1, 1, 1, 1], 160),
        ([[(50, -30), (50, 0), (50, 30)]], [1, 1, 1, 1], 160),
        ([[(50, -30), (50, 0)], [(50, 0), (50, 30)]], [1, 1, 1, 1, 4], 160),
        ([[(50, -30), (50, -0.2)], [(50, 0.2), (50, 30)]], [1, 1, 1, 1, 4], 160),
        ([[(100.3, 0), (150, 0)]], [1, 1], 150),
        ([[(100, 0), (0, 0)]], [1, 1], 100),
        ([[(0, 0), (30, 0), (70, 0), (100, 0)]], [1, 1], 100),
        ([[(0, 0.2), (100, 0.2)]], [1, 1], 100),
        ([[(60, 0), (150, 0)]], [1, 1], 150),
        ([[(0, 2), (100, 2)]], [1, 1, 1, 1], 200),
        ([[(100, 0), (100, 30), (60, 30), (60, 10), (99.7, 10)]], [1, 3], 230),
    ],
    ids=[
        *("touches", "undershoots", "overshoots", "too far", "bridge", "bridge with a vertex"),
        *("crossroads", "unsnapped crossroads", "gap", "both ways", "other vertices", "parallel", "overlaps"),
        *("two carriageways", "ends on itself"),
    ],
)
def test_noding_snaps_endpoints_and_drops_duplicates(others, expected, length_m):
    edges, _ = node_coordinates([MAIN, *others])
    assert (list_degrees(edges), shapely.length(edges).sum()) == (expected, pytest.approx(length_m, abs=1e-6))


def test_side_road_snaps_to_main_road_and_edges_keep_line_index():
    edges, line = node_coordinates([[(40, 30), (40, 0.3)], MAIN])
    assert [list(edge.coords) for edge in edges] == [
        [(40, 30), (40, 0)],
        [(0, 0), (40, 0)],
        [(40, 0), (100, 0)],
    ]
    assert line.tolist() == [0, 1, 1]


def test_close_vertices_and_short_edges_are_preserved():
    dense = shapely.LineString(MAIN).segmentize(0.2).coords
    lines = [*pairwise(dense), [dense[250], (50, 20)], [dense[251], (50, -20)]]
    assert [list(edge.coords) for edge in node_coordinates(lines)[0]] == [list(line) for line in lines]


@pytest.mark.parametrize("seed", range(20))
def test_noding_is_invariant_to_splitting_duplication_and_order(seed):
    rng = np.random.default_rng(seed)
    corners = np.stack(np.mgrid[:5, :5], -1) * 60 + rng.uniform(-10, 10, (5, 5, 2))
    streets = [shapely.LineString(row) for row in (*corners, *corners.transpose(1, 0, 2))]
    lines = []
    for street in streets * 2:
        street = street.segmentize(rng.choice([7, 1000]))
        cuts = np.sort([0, 1, *rng.uniform(0.02, 0.98, rng.integers(4))])
        for part in (substring(street, *ends, normalized=True) for ends in pairwise(cuts)):
            xy = shapely.get_coordinates(part)[:: rng.choice([1, -1])]
            lines.append(xy + rng.normal(0, 0.002, xy.shape))
    edges, _ = node_coordinates([lines[index] for index in rng.permutation(len(lines))])
    assert list_degrees(edges) == [3] * 12 + [4] * 9
    assert shapely.length(edges).sum() == pytest.approx(shapely.length(streets).sum(), abs=1)


@pytest.mark.parametrize("error_m", [0.01, 0.03, 0.1])
def test_noisy_duplicate_lines_add_no_edges(error_m):
    corners = np.stack(np.mgrid[:8, :8], -1) * 60.0
    streets = np.array([pair for row in (*corners, *corners.transpose(1, 0, 2)) for pair in pairwise(row)])
    edges, _ = node_coordinates(
        [*streets, *(streets + np.random.default_rng(0).normal(0, error_m, streets.shape))]
    )
    assert (len(edges), list_degrees(edges)) == (len(streets), [3] * 24 + [4] * 36)
