"""The TOPO metric: similarity of the subgraphs reachable from matched seeds, with published settings."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow
from scipy.spatial import KDTree

from roadextract.geo.planar import compute_dot
from roadextract.geo.ragged import Floats, Ints, enumerate_members
from roadextract.metrics.linegraph import LineGraph
from roadextract.metrics.ratios import Summable, compute_harmonic_mean, compute_ratio

SEED_SPACING_M = 56.0
STEP_M = 5.6
MATCH_M = 11.0
SEED_ANGLE = np.radians(16)
SAMPLE_ANGLE = np.radians(45)
WALK_M = 333.0
SMALL_TILE_WALK_M = 167.0
SMALL_TILE_M = 1000.0  # The papers' tiles are 400 m or 2 km wide.
MAX_EXACT_SEEDS = 1000  # With more matched seeds than this, walks are sampled.
_BATCH_SEEDS = 16


@dataclass(frozen=True)
class Topo(Summable):
    """Sums over seeds, which add up over a set."""

    seeds: int = 0
    matched: int = 0
    precision_sum: float = 0.0
    recall_sum: float = 0.0
    sampled: int = 0
    """The number of tiles whose walks were sampled."""

    @property
    def precision(self) -> float:
        return compute_ratio(self.precision_sum, self.matched)

    @property
    def recall(self) -> float:
        return compute_ratio(self.recall_sum, self.seeds)

    @property
    def f1(self) -> float:
        return compute_harmonic_mean(self.precision, self.recall)


def choose_walk_length_m(shapes: NDArray[np.object_]) -> float:
    """Return the walk length for the tile that contains `shapes`, which may be rotated in the CRS."""
    corners = shapely.get_coordinates(shapely.oriented_envelope(shapely.geometrycollections(shapes)))
    side_m = np.hypot(*np.diff(corners, axis=0).T).max()
    # Round, so that projection scale error cannot move a 1 km tile across the limit.
    return SMALL_TILE_WALK_M if round(side_m, -1) < SMALL_TILE_M else WALK_M


def compute_topo(
    truth_lines: ArrayLike | LineGraph, proposal_lines: ArrayLike | LineGraph, *, walk_m: float | None = None
) -> Topo:
    """Score two arrays of shapely lines in one metric CRS. `walk_m` follows the truth's extent by default."""
    truth, proposal = LineGraph.from_lines(truth_lines), LineGraph.from_lines(proposal_lines)
    if not len(truth.lines):
        return Topo()
    seeds = truth.sample_positions(SEED_SPACING_M)
    matched, snapped = _match_seeds(seeds, truth, proposal)
    if not len(matched):
        return Topo(len(seeds))
    walk_m = walk_m or choose_walk_length_m(truth.lines)
    walked = np.arange(len(matched))
    if len(matched) > MAX_EXACT_SEEDS:  # Stratified sampling: one seed per stratum.
        draws = np.arange(MAX_EXACT_SEEDS) + np.random.default_rng(0).random(MAX_EXACT_SEEDS)
        walked = (draws * len(matched) / MAX_EXACT_SEEDS).astype(np.intp)
    scores = [
        _compare_walks(truth, seeds[matched[batch]], proposal, snapped[batch], walk_m)
        for batch in np.split(walked, range(_BATCH_SEEDS, len(walked), _BATCH_SEEDS))
    ]
    precision, recall = np.hstack(scores).mean(axis=1) * len(matched)
    return Topo(len(seeds), len(matched), float(precision), float(recall), len(walked) < len(matched))


def _match_seeds(seeds: Floats, truth: LineGraph, proposal: LineGraph) -> tuple[Ints, Floats]:
    """Return the seeds that have an aligned proposal edge within `MATCH_M`, and the nearest positions."""
    seed, positions, distance_m = proposal.find_nearby(truth.polylines.interpolate_xy(seeds), MATCH_M)
    headings = (
        truth.polylines.compute_heading(seeds[seed], STEP_M),
        proposal.polylines.compute_heading(positions, STEP_M),
    )
    order = np.lexsort((distance_m, seed))
    order = order[_is_aligned(*headings, SEED_ANGLE)[order]]
    matched, nearest = np.unique(seed[order], return_index=True)
    return matched, positions[order[nearest]]


def _is_aligned(first: Floats, second: Floats, angle: float) -> NDArray[np.bool_]:
    return np.abs(compute_dot(first, second)) >= np.cos(angle)


def _compare_walks(
    truth: LineGraph, seeds: Floats, other: LineGraph, starts: Floats, walk_m: float
) -> Floats:
    """A row of precisions and a row of recalls."""
    true_walk, true_tree, true_heading = _sample_walks(truth, seeds, walk_m)
    proposed_walk, proposed_tree, proposed_heading = _sample_walks(other, starts, walk_m)
    pairs = true_tree.sparse_distance_matrix(proposed_tree, MATCH_M, output_type="ndarray")
    pairs = pairs[_is_aligned(true_heading[pairs["i"]], proposed_heading[pairs["j"]], SAMPLE_ANGLE)]
    matched = _find_maximum_matching(pairs["i"], pairs["j"], len(true_walk), len(proposed_walk))
    matches = np.bincount(true_walk[matched], minlength=len(seeds))
    return matches / np.array([np.bincount(proposed_walk), np.bincount(true_walk)])


def _find_maximum_matching(left: Ints, right: Ints, left_count: int, right_count: int) -> NDArray[np.bool_]:
    """Maximum bipartite matching: flag the matched left vertices.

    Solved as maximum flow, because `maximum_bipartite_matching` takes minutes on two nearly equal networks.
    """
    source, sink = left_count + right_count, left_count + right_count + 1
    tails = np.concatenate([np.full(left_count, source), left, np.arange(left_count, source)], dtype=np.int32)
    heads = np.concatenate(
        [np.arange(left_count), left_count + right, np.full(right_count, sink)], dtype=np.int32
    )
    arcs = csr_array((np.ones(len(tails), np.int32), (tails, heads)), shape=(sink + 1, sink + 1))
    return maximum_flow(arcs, source, sink).flow[[source]].toarray()[0, :left_count] > 0


def _sample_walks(graph: LineGraph, starts: Floats, walk_m: float) -> tuple[Ints, KDTree, Floats]:
    walk, positions = _walk_graph(graph, starts, walk_m)
    # A third coordinate separates the walks, so that one search and one matching handle all of them.
    xy = graph.polylines.interpolate_xy(positions)
    tree = KDTree(np.column_stack([xy, walk * 1e6]), balanced_tree=False)
    return walk, tree, graph.polylines.compute_heading(positions, STEP_M)


def _walk_graph(graph: LineGraph, starts: Floats, walk_m: float) -> tuple[Ints, Floats]:
    """Return start index and position of each point whose path from a start is a multiple of `STEP_M`."""
    node_m = np.minimum(graph.compute_node_paths_m(starts, walk_m), walk_m)
    rows, (start_edge, start_m) = np.arange(len(starts)), graph.locate_positions(starts)
    near = node_m < walk_m
    reached = near[:, graph.u] | near[:, graph.v]
    reached[rows, start_edge] = False
    walk, edge = np.nonzero(reached)

    # Edge intervals, with the path length to each end. A start splits its own edge into two intervals.
    before, after = (slice(-2 * len(rows), -len(rows)), slice(-len(rows), None))
    walk, edge = np.concatenate([walk, rows, rows]), np.concatenate([edge, start_edge, start_edge])
    ends_m = np.array([np.zeros(len(edge)), graph.length_m[edge]])
    path_m = np.array([node_m[walk, graph.u[edge]], node_m[walk, graph.v[edge]]])
    ends_m[1, before] = ends_m[0, after] = start_m
    path_m[1, before] = path_m[0, after] = 0

    # The walk enters an interval from both ends, up to the point where the two path lengths are equal.
    farthest_m = np.minimum((path_m.sum(axis=0) + ends_m[1] - ends_m[0]) / 2, walk_m)
    steps_before, steps_after = (np.floor(m / STEP_M + 1e-9).astype(np.intp) for m in (path_m, farthest_m))
    leg, step = enumerate_members(np.maximum(steps_after - steps_before, 0).ravel())
    end, span = np.divmod(leg, len(edge))
    inward_m = (steps_before[end, span] + 1 + step) * STEP_M - path_m[end, span]
    along_m = ends_m[end, span] + np.where(end, -inward_m, inward_m)
    return np.append(walk[span], rows), np.append(graph.get_chainage(edge[span], along_m), starts)
