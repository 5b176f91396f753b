"""Classifies candidates by their connection to the map, and ranks them for review."""

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from roadextract.changes.candidates import Columns
from roadextract.changes.network import MapNetwork
from roadextract.geo.lines import Lines, divide_into_steps
from roadextract.geo.ragged import Flags, Floats, Ints, find_group_argmin
from roadextract.graph.chains import label_components
from roadextract.io.layer import Geometries

MAX_DRIVEWAY_M = 60  # A dead end shorter than this seldom serves more than a house or two.
CLEARANCE_M = 25  # A line closer to a mapped road may be a second centreline of the same wide surface.
# Greater length does not raise the score: the longest false positives are railways and runways.
SATURATION_LENGTH_M = 100


def rank_candidates(
    geometries: Geometries, columns: Columns, mapped: MapNetwork, core: shapely.Geometry
) -> tuple[Geometries, Columns]:
    """Return the candidates sorted by `rank`. An end outside `core` may continue beyond the imagery."""
    lines = Lines.from_geometries(geometries)
    node_xy, node = lines.nodes
    joined = np.isfinite(mapped.lines.find_nearest(node_xy, 1e-3)[1])
    group = label_components(node[:, 0], node[:, 1], len(node_xy))
    group_joins = np.bincount(group, joined, len(node_xy))[group[node[:, 0]]]
    degree = np.bincount(node.ravel(), minlength=len(node_xy))
    is_dangle = (degree == 1) & ~joined & shapely.contains_xy(core, *node_xy.T)
    kind = np.select(
        [
            group_joins == 0,
            (group_joins > 1) & _flag_through_lines(node, joined),
            is_dangle[node].any(axis=1) & (lines.length_m < MAX_DRIVEWAY_M),
        ],
        ["isolated", "link", "driveway"],
        "branch",
    )
    confidence = np.nan_to_num(columns["confidence"], nan=1).clip(0, 1)
    detected_m = np.maximum(lines.length_m - np.nan_to_num(columns["bridged_m"]), 0)
    # Precision is high at a confidence of 0.995 and low at 0.95, so the score uses the odds.
    odds, joins = confidence / (1.02 - confidence), joined[node].sum(axis=1)
    join_factor = 2.0 ** (joins - (group_joins == 0))
    score = (
        np.minimum(detected_m, SATURATION_LENGTH_M) * odds * _compute_clearance(lines, mapped) * join_factor
    )

    # Propagate scores towards the map, so that each candidate ranks before those that it connects.
    parent_line, depth = _find_paths_to_map(node, joined, lines.length_m / np.maximum(confidence, 0.1))
    for current_depth in range(depth.max(initial=0), 0, -1):
        children = np.flatnonzero((depth == current_depth) & (kind != "driveway"))
        np.maximum.at(score, parent_line[children], score[children])
    order = np.lexsort((-detected_m, depth, -score.round(3), kind == "driveway"))
    columns = {
        "kind": kind.astype(object),
        "joins": joins,
        "score": score.round(1),
        "confidence": columns["confidence"].round(3),
        "bridged_m": columns["bridged_m"].round(2),
        "width_m": columns["width_m"].round(2),
        "highway": columns["highway"],
    }
    columns = {name: values[order] for name, values in columns.items()}
    return geometries[order], {"rank": np.arange(1, len(order) + 1)} | columns


def _flag_through_lines(node: Ints, joined: Flags) -> Flags:
    """Flag the lines that remain after iterative pruning of dangles."""
    is_remaining = np.ones(len(node), bool)
    while True:
        degree = np.bincount(node[is_remaining].ravel(), minlength=len(joined))
        is_leaf = is_remaining & ((degree == 1) & ~joined)[node].any(axis=1)
        if not is_leaf.any():
            return is_remaining
        is_remaining &= ~is_leaf


def _find_paths_to_map(node: Ints, joined: Flags, cost: Floats) -> tuple[Ints, Ints]:
    """Return the next line and line count of each line's shortest path to the map (Dijkstra's algorithm)."""
    parent_line, depth = np.full(len(node), -1), np.zeros(len(node), np.intp)
    if not joined.any():
        return parent_line, depth
    pair = np.sort(node, axis=1) @ np.array([len(joined), 1], np.intp)
    cheapest = find_group_argmin(pair, cost)
    graph = csr_array((cost[cheapest], tuple(node[cheapest].T.astype(np.int32))), (len(joined),) * 2)
    path_cost, previous, _ = dijkstra(
        graph, False, np.flatnonzero(joined), return_predecessors=True, min_only=True
    )
    nearer = node[np.arange(len(node)), path_cost[node].argmin(axis=1)]
    inner = np.flatnonzero(previous[nearer] >= 0)
    last_pair = np.sort([nearer[inner], previous[nearer[inner]]], axis=0).T @ [len(joined), 1]
    parent_line[inner] = cheapest[np.searchsorted(pair[cheapest], last_pair)]
    ancestor = parent_line[inner]
    while len(inner):
        depth[inner] += 1
        inner, ancestor = inner[parent_line[ancestor] >= 0], parent_line[ancestor][parent_line[ancestor] >= 0]
    return parent_line, depth


def _compute_clearance(lines: Lines, mapped: MapNetwork) -> Floats:
    """Return each line's mean squared distance to the map, as a fraction of CLEARANCE_M, from 0 to 1."""
    line, start_m, stop_m = divide_into_steps(lines.ends_m, CLEARANCE_M / 2)
    distance_m = mapped.lines.find_nearest(lines.interpolate_xy((start_m + stop_m) / 2), CLEARANCE_M)[1]
    sums = np.bincount(line, np.minimum(distance_m / CLEARANCE_M, 1) ** 2, len(lines))
    return sums / np.bincount(line, minlength=len(lines))
