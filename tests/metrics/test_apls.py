"""APLS."""

import pytest

from roadextract.metrics.apls import compute_apls, sample_control_points
from roadextract.metrics.linegraph import LineGraph
from tests.line_networks import make_lines


@pytest.mark.parametrize(("length_m", "count"), [(37, 2), (37.5, 3), (50, 3), (100, 3), (101, 4)])
def test_control_points(length_m, count):
    assert len(sample_control_points(LineGraph.from_lines(make_lines([(0, 0), (length_m, 0)])))) == count


def test_apls_of_a_gap():
    # The truth has points at 0, 50, 100 and 150; only the pairs on one side of the gap survive.
    score = compute_apls(make_lines([(0, 0), (150, 0)]), make_lines([(0, 1), (70, 1)], [(80, 1), (150, 1)]))
    assert (score.truth_onto_proposal, score.proposal_onto_truth) == pytest.approx((2 / 6, 1))
    assert score.apls == pytest.approx(0.5)


def test_apls_of_a_detour():
    # 30 m becomes 50 m, and the detour's own midpoint is off the truth.
    score = compute_apls(make_lines([(0, 0), (30, 0)]), make_lines([(0, 0), (15, 20), (30, 0)]))
    assert score.truth_onto_proposal == pytest.approx(1 - 20 / 30)
    assert score.proposal_onto_truth == pytest.approx((1 - 20 / 50) / 3)


@pytest.mark.parametrize(("offset_m", "expected"), [(3.9, 1), (4.1, 0)])
def test_apls_snaps_within_four_metres(offset_m, expected):
    assert compute_apls(
        make_lines([(0, 0), (90, 0)]), make_lines([(0, offset_m), (90, offset_m)])
    ).apls == pytest.approx(expected)


def test_position_keeps_one_snapped_control_point():
    # The fork's junction and both its tips land on the end of the plain road: 1 pair of 6 is left.
    fork = make_lines([(0, 0), (30, 0)], [(30, 0), (30.0001, 0.0001)], [(30, 0), (30.0001, -0.0001)])
    assert compute_apls(fork, make_lines([(0, 0), (30, 0)])).truth_onto_proposal == pytest.approx(
        1 / 6, abs=1e-4
    )


def test_network_with_overpass_matches_itself():
    crossing = make_lines([(-50, 0), (50, 0)], [(0, -50), (0, 50)])
    assert compute_apls(crossing, crossing).apls == pytest.approx(1)
