"""Average path length similarity, with the settings of SpaceNet's scorer (CosmiQ's `apls`)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import ArrayLike

from roadextract.geo.ragged import Floats, Ints, enumerate_members
from roadextract.metrics.linegraph import LineGraph
from roadextract.metrics.ratios import compute_harmonic_mean

SNAP_M = 4.0
SPACING_M = 50.0
MAX_EXACT_POINTS = 4000  # With more control points than this, paths are sampled.
MIN_SOURCES = 100
_BATCH_PATHS = 1_000_000  # A matrix of this many takes 8 MB.


@dataclass(frozen=True)
class Apls:
    """Directional scores in [0, 1]. Missing roads lower the first, and false positives the second."""

    truth_onto_proposal: float
    proposal_onto_truth: float
    sampled: bool = False

    @property
    def apls(self) -> float:
        return compute_harmonic_mean(self.truth_onto_proposal, self.proposal_onto_truth)


def compute_apls(truth_lines: ArrayLike | LineGraph, proposal_lines: ArrayLike | LineGraph) -> Apls:
    """Score two arrays of shapely lines in one metric CRS. The score is 0 if either is empty.

    A network of more than `MAX_EXACT_POINTS` control points has its paths measured from a sample of them.
    """
    truth, proposal = LineGraph.from_lines(truth_lines), LineGraph.from_lines(proposal_lines)
    if not len(truth.lines) or not len(proposal.lines):
        return Apls(0.0, 0.0)
    forward, forward_sampled = _score_direction(truth, proposal)
    backward, backward_sampled = _score_direction(proposal, truth)
    return Apls(forward, backward, forward_sampled or backward_sampled)


def sample_control_points(graph: LineGraph) -> Floats:
    """Every node, and points at most 50 m apart on each edge of 37.5 m or more."""
    pieces = np.maximum(2, np.ceil(graph.length_m / SPACING_M)).astype(np.intp)
    edge, step = enumerate_members(np.where(graph.length_m < 0.75 * SPACING_M, 0, pieces - 1))
    _, first = np.unique(np.concatenate([graph.u, graph.v]), return_index=True)
    between = graph.get_chainage(edge, graph.length_m[edge] * (step + 1) / pieces[edge])
    return np.append(graph.polylines.ends_m.T.ravel()[first], between)


def _score_direction(source: LineGraph, other: LineGraph) -> tuple[float, bool]:
    """One direction's score, and whether it was sampled."""
    points = sample_control_points(source)
    count, component = len(points), source.component[source.polylines.get_line_index(points)]
    pairs = (_count_group_sizes(component) - 1).sum()
    matched, snapped = _snap_points(points, source, other)
    points = points[matched]

    # Only pairs connected in both networks score above 0, and they are counted without a path search. So
    # missing points and broken paths, which have the highest variance between sources, are never sampled.
    group = component[matched] * len(other.lines) + other.component[other.polylines.get_line_index(snapped)]
    partners = _count_group_sizes(group) - 1
    if not partners.any():
        return 0.0, False
    sources = np.flatnonzero(partners)
    max_sources = max(MIN_SOURCES, MAX_EXACT_POINTS**2 // count)
    sampled = count > MAX_EXACT_POINTS and len(sources) > max_sources
    if sampled:
        sources, weights = _sample_sources(np.argsort(group, kind="stable"), partners, max_sources)
    else:
        weights = np.ones(len(sources))

    rows = max(1, _BATCH_PATHS // max(count, other.node_count))
    similarity = [
        _sum_path_similarity(
            source.compute_paths_m(points[batch], points), other.compute_paths_m(snapped[batch], snapped)
        )
        for batch in np.split(sources, range(rows, len(sources), rows))
    ]
    return min(1.0, float(np.concatenate(similarity) @ weights / pairs)), sampled


def _snap_points(points: Floats, source: LineGraph, other: LineGraph) -> tuple[Ints, Floats]:
    """Return the indexes of the `points` that snap to `other`, and their snapped positions."""
    point, snapped, distance_m = other.find_nearby(source.polylines.interpolate_xy(points), SNAP_M)
    edge, along_m = other.locate_positions(snapped)
    # On an overpass two edges are equally near: take the one whose bounds are closer to the point's edge's.
    bounds = shapely.bounds(source.lines)[source.polylines.get_line_index(points[point])]
    bounds_error_m = np.abs(bounds - shapely.bounds(other.lines)[edge]).sum(axis=1)
    order = np.lexsort((bounds_error_m, distance_m.round(6), point))
    matched, nearest = np.unique(point[order], return_index=True)

    # As in SpaceNet's scorer, a position keeps only the last point snapped to it. The others are missing.
    at_node = [along_m < 1e-6, along_m > other.length_m[edge] - 1e-6]
    key = np.select(at_node, [-1 - other.u[edge], -1 - other.v[edge]], snapped.round(6))[order[nearest]]
    last = np.sort(len(key) - 1 - np.unique(key[::-1], return_index=True)[1])
    return matched[last], snapped[order[nearest[last]]]


def _count_group_sizes(group: Ints) -> Ints:
    """The size of each item's group."""
    _, inverse, sizes = np.unique(group, return_inverse=True, return_counts=True)
    return sizes[inverse]


def _sample_sources(order: Ints, partners: Ints, size: int) -> tuple[Ints, Floats]:
    """Stratified sampling: draw one source from each of `size` equal strata of pairs, with its weight."""
    cumulative = np.cumsum(partners[order])
    stratum_size = cumulative[-1] / size
    draws = (np.arange(size) + np.random.default_rng(0).random(size)) * stratum_size
    sources = order[np.searchsorted(cumulative, draws, side="right")]
    return sources, stratum_size / partners[sources]


def _sum_path_similarity(source_m: Floats, other_m: Floats) -> Floats:
    """Sum 1 - min(1, |L - L'| / L) over each row. Identical or disconnected points contribute 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        cost = np.abs(other_m - source_m) / source_m
    return (1 - np.fmin(cost, 1)).sum(axis=1)  # With `fmin`, 0/0 and inf/inf cost 1.
