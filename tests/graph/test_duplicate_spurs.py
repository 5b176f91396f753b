"""Removal of dead ends that overlap another edge."""

import numpy as np
import pytest

from roadextract.graph.clean import drop_duplicate_spurs
from roadextract.graph.paths import COLUMNS, RADIUS, XY, Paths


@pytest.mark.parametrize(("tip", "expected_edge_count"), [((14, 1.5), 3), ((14, 6), 4), ((-14, 1.5), 4)])
def test_only_overlapping_spur_is_dropped(tip, expected_edge_count):
    points = np.zeros((8, COLUMNS))
    points[1::2, XY], points[:, RADIUS] = [(0, 50), (0, -50), (40, 0), tip], 1.8
    paths = drop_duplicate_spurs(Paths(points, np.arange(0, 9, 2), np.zeros(4, np.intp), np.arange(1, 5)))
    assert sorted(paths.length_m)[-3:] == [40, 50, 50]
    assert len(paths) == expected_edge_count
