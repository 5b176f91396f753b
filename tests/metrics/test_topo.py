"""TOPO."""

import numpy as np
import pytest

from roadextract.metrics.linegraph import LineGraph
from roadextract.metrics.topo import STEP_M, _walk_graph, compute_topo
from tests.line_networks import make_lines, make_town_lines


@pytest.mark.parametrize("seed", range(3))
def test_walk_samples_at_every_step(seed):
    graph = LineGraph.from_lines(make_town_lines(seed))
    starts, dense_positions = graph.sample_positions(300), graph.sample_positions(0.25)
    walk, positions = _walk_graph(graph, starts, 167)
    for i in range(len(starts)):
        start = starts[i : i + 1]
        steps = graph.compute_paths_m(start, positions[walk == i])[0] / STEP_M
        np.testing.assert_allclose(steps, steps.round(), atol=1e-6)
        assert steps.max() * STEP_M <= 167
        reached_m = (graph.compute_paths_m(start, dense_positions) <= 167).sum() * 0.25
        assert len(steps) * STEP_M == pytest.approx(reached_m, rel=0.1)


def test_topo_of_half_a_road():
    # Seeds at 28 and 84 m. From the first, the truth has 20 samples and the proposal 10, which all match.
    score = compute_topo(make_lines([(0, 0), (111, 0)]), make_lines([(-1, 2), (55, 2)]))
    assert (score.seeds, score.matched, score.precision) == (2, 1, 1)
    assert score.recall == pytest.approx(10 / 20 / 2)


def test_topo_matches_one_to_one_and_by_direction():
    road = make_lines([(0, 0), (50, 0)])
    there_and_back = compute_topo(road, make_lines([(0, 0), (50, 0), (50, 1), (0, 1)]))
    assert (there_and_back.precision, there_and_back.recall) == (9 / 18, 1)
    assert compute_topo(road, make_lines([(0, -10), (50, 10)])).matched == 0  # 22 degrees
    assert compute_topo(road, make_lines([(0, -5), (50, 5)])).matched == 1  # 11 degrees
