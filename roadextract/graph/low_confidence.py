"""Pruning of low-confidence intervals (below the threshold) that connectivity does not require.

The gap cost of an interval is the integral of log(threshold / probability) over its length.
"""

import heapq
import math

import numpy as np

from roadextract.geo.probability import MAX_PROBABILITY_U8
from roadextract.geo.ragged import Flags, Ints, compute_offsets
from roadextract.graph.half_edges import get_edge_index, get_twin
from roadextract.graph.paths import BRIDGED, PROBABILITY, Paths

# Per metre of gap cost, a link must shorten a detour by MIN_SAVING_M or connect MIN_REACHED_M of road.
MIN_SAVING_M = 5.0
MIN_REACHED_M = 1.0
# An edge whose detected length is at least this multiple of its gap cost is always kept.
MIN_DETECTED_RATIO = 3.0
# Minimum mean probability of a dead end, as a fraction of the range from the threshold to the maximum.
SPUR_MARGIN = 0.2
# Lower clamp of the probability in the gap cost, as a fraction of the threshold.
_MIN_PROBABILITY_U8 = 0.05


def mark_low_confidence(paths: Paths, threshold: int) -> None:
    """Count the traced points that are below the threshold as bridged, in place."""
    paths.points[:, BRIDGED] = paths.vertex_length_m * (paths.points[:, PROBABILITY] < threshold)


def flag_confident_edges(paths: Paths, threshold: int) -> Flags:
    """Flag the edges whose mean probability is high enough for a dead end, or for a bridge to start from."""
    return paths.average_per_edge(PROBABILITY) >= threshold + SPUR_MARGIN * (MAX_PROBABILITY_U8 - threshold)


def prune_low_confidence(
    paths: Paths, threshold: int, max_gap_m: float, boundary: Ints
) -> tuple[Paths, Ints]:
    """Drop low-confidence intervals that dangle, exceed `max_gap_m` or are redundant.

    Returns the pruned paths and the remaining `boundary` nodes.
    """
    # Iterate: removing an interval can make another a dead end, or merge two into one above `max_gap_m`.
    while True:
        below_threshold, edge = paths.points[:, PROBABILITY] < threshold, paths.edge_of_point
        first = np.diff(below_threshold, prepend=False)
        first[paths.starts[:-1]] = True
        interval = np.cumsum(first) - 1
        dead_ends = np.flatnonzero((paths.degree[paths.tail] == 1) & ~np.isin(paths.tail, boundary))
        too_long = np.bincount(interval, paths.points[:, BRIDGED]) > max_gap_m + 1
        cut = below_threshold & (too_long[interval] | np.isin(interval, interval[paths.tip[dead_ends]]))
        if not cut.any():
            cut = below_threshold & ~_flag_required_edges(paths, threshold)[edge]
        if not cut.any():
            cut = ~flag_confident_edges(paths, threshold)[edge] & np.isin(edge, get_edge_index(dead_ends))
        if not cut.any():
            return paths, boundary
        paths = _remove_points(paths, cut)
        boundary = boundary[np.isin(boundary, paths.tail)]  # Removed node indexes may be reused.


def _remove_points(paths: Paths, cut: Flags) -> Paths:
    """Remove every segment that has an endpoint flagged in `cut`."""
    adjacent = ~cut & (np.roll(cut, 1) | np.roll(cut, -1))
    marked = Paths(np.column_stack([paths.points, cut]), paths.starts, paths.u, paths.v)
    pieces = marked.split_at(np.flatnonzero(adjacent))[0]
    keep = pieces.sum_per_edge(pieces.points[:, -1]) == 0
    return Paths(pieces.points[:, :-1], pieces.starts, pieces.u, pieces.v).dissolve_edges(keep)


def _flag_required_edges(paths: Paths, threshold: int) -> Flags:
    """Flag the edges to keep, by reverse-delete over the ambiguous edges in descending gap cost."""
    probability_u8 = paths.points[:, PROBABILITY].clip(_MIN_PROBABILITY_U8 * threshold)
    gap_cost_m = paths.sum_per_edge(paths.vertex_length_m * np.log(threshold / probability_u8).clip(0))
    detected_m = (paths.length_m - paths.sum_per_edge(paths.points[:, BRIDGED])).clip(0)
    ambiguous = np.flatnonzero(detected_m < MIN_DETECTED_RATIO * gap_cost_m)

    by_node = np.argsort(paths.tail, kind="stable")
    starts = compute_offsets(paths.degree).tolist()
    links = list(zip(get_edge_index(by_node).tolist(), paths.tail[get_twin(by_node)].tolist(), strict=True))
    length, detected, required = paths.length_m.tolist(), detected_m.tolist(), [True] * len(paths)

    def measure_reachable_m(source: int, target: int, limit_m: float) -> float:
        """Return the road length reachable from `source`, by Dijkstra's algorithm bounded at `limit_m`.

        Returns -inf if `target` is reached, and +inf if the search exceeds `limit_m` first.
        """
        queue, visited, total_m = [(0.0, source)], set(), 0.0
        while queue:
            distance_m, node = heapq.heappop(queue)
            if node in visited:
                continue
            if distance_m > limit_m:
                return math.inf
            if node == target:
                return -math.inf
            visited.add(node)
            for edge, head in links[starts[node] : starts[node + 1]]:
                if required[edge]:
                    total_m += detected[edge] / 2
                    heapq.heappush(queue, (distance_m + length[edge], head))
        return total_m

    for edge in ambiguous[np.argsort(-gap_cost_m[ambiguous], kind="stable")].tolist():
        required[edge] = False
        u, v = int(paths.u[edge]), int(paths.v[edge])
        limit_m = length[edge] + MIN_SAVING_M * gap_cost_m[edge]
        minimum_m = MIN_REACHED_M * gap_cost_m[edge] - detected[edge]
        required[edge] = (
            measure_reachable_m(u, v, limit_m) > minimum_m and measure_reachable_m(v, u, limit_m) > minimum_m
        )
    return np.array(required, bool)
