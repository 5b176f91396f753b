"""Lines as a graph."""

import itertools

import networkx as nx
import numpy as np
import pytest
import shapely

from roadextract.metrics.apls import compute_apls, sample_control_points
from roadextract.metrics.centreline import CentrelineCounts
from roadextract.metrics.linegraph import LineGraph
from roadextract.metrics.topo import compute_topo
from tests.line_networks import make_lines, make_town_lines


def test_lines_join_only_at_shared_vertices():
    across, through = [(0, 0), (10, 0), (20, 0)], [(10, -5), (10, 0), (10, 5)]
    over, duplicate, onward = [(15, -5), (15, 5)], [(10, 0), (0, 0)], [(20, 0), (20, 0), (30, 0)]
    graph = LineGraph.from_lines(make_lines(across, through, over, duplicate, onward))
    assert sorted(graph.length_m) == [5, 5, 10, 10, 20]
    assert (graph.node_count, len(set(graph.component))) == (7, 2)


@pytest.mark.parametrize("seed", range(3))
def test_paths_match_floyd_warshall(seed):
    graph = LineGraph.from_lines(make_town_lines(seed))
    points = sample_control_points(graph)
    edges, along_m = graph.locate_positions(points)
    reference = nx.MultiGraph()
    for edge, length_m in enumerate(graph.length_m):
        stops = sorted((along_m[i], i) for i in np.flatnonzero(edges == edge))
        stops = [(0, f"node {graph.u[edge]}"), *stops, (length_m, f"node {graph.v[edge]}")]
        reference.add_weighted_edges_from((a, b, to - at) for (at, a), (to, b) in itertools.pairwise(stops))
    expected = nx.floyd_warshall_numpy(reference, sorted(reference, key=lambda n: (isinstance(n, str), n)))
    count = len(points)
    np.testing.assert_allclose(graph.compute_paths_m(points, points), expected[:count, :count], atol=1e-6)


def test_empty_network_scores_zero():
    for truth, proposal in [([], make_town_lines(0)), (make_town_lines(0), []), ([], [])]:
        assert compute_apls(truth, proposal).apls == 0
        assert compute_topo(truth, proposal).f1 == 0
        assert CentrelineCounts.from_lines(truth, proposal).f1 == 0


@pytest.mark.parametrize("seed", range(5))
def test_scores_are_invariant_to_line_order_and_direction(seed):
    truth, proposal = make_town_lines(seed), make_town_lines(seed, keep=0.6, jitter_m=1.5)
    shuffled = np.random.default_rng(seed).permutation(shapely.reverse(np.concatenate([truth, truth[:3]])))
    assert compute_apls(truth, shuffled).apls == pytest.approx(1)
    assert compute_topo(truth, shuffled).f1 == pytest.approx(1)
    score = compute_apls(truth, proposal)
    assert 0 < score.truth_onto_proposal < score.proposal_onto_truth < 1
    assert compute_apls(proposal, shuffled).apls == pytest.approx(score.apls)
    worse = compute_topo(truth, proposal)
    assert 0 < worse.recall < worse.precision <= 1


def test_sampled_scores_are_close_and_repeatable(monkeypatch):
    truth, proposal = make_town_lines(1, 18, keep=0.9), make_town_lines(1, 18, keep=0.8, jitter_m=2.5)
    exact_apls, exact_topo = compute_apls(truth, proposal), compute_topo(truth, proposal, walk_m=167)
    monkeypatch.setattr("roadextract.metrics.apls.MAX_EXACT_POINTS", 100)
    monkeypatch.setattr("roadextract.metrics.topo.MAX_EXACT_SEEDS", 200)
    sampled_apls, sampled_topo = compute_apls(truth, proposal), compute_topo(truth, proposal, walk_m=167)
    assert (exact_apls.sampled, sampled_apls.sampled) == (False, True)
    assert 0 < abs(sampled_apls.apls - exact_apls.apls) < 0.01
    assert sampled_apls == compute_apls(truth, proposal)
    assert (exact_topo.sampled, sampled_topo.sampled) == (False, True)
    assert 0 < abs(exact_topo.f1 - sampled_topo.f1) < 0.02
