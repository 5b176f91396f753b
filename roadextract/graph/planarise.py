"""Planarisation: node the crossings that straightening and simplification introduce."""

from dataclasses import replace

import numpy as np
import shapely

from roadextract.geo.planar import compute_crossing_fractions
from roadextract.geo.ragged import Floats, Ints
from roadextract.graph.chains import label_components
from roadextract.graph.clean import drop_slivers
from roadextract.graph.paths import BRIDGED, RADIUS, XY, Paths

# Snapping tolerance between a crossing and a node.
SNAP_M = 2.0
_MAX_ITERATIONS = 3  # snapping moves lines, which may then cross others


def planarise_paths(paths: Paths) -> Paths:
    """Insert a node at every crossing. This tests every segment, so simplify `paths` first."""
    paths = _open_degenerate_loops(paths)
    for remaining_iterations in reversed(range(_MAX_ITERATIONS)):
        segments, fractions = _find_crossings(paths)
        if not len(segments):
            break
        paths = _node_crossings(paths, segments, fractions, SNAP_M if remaining_iterations else 1e-3)
    return paths


def _open_degenerate_loops(paths: Paths) -> Paths:
    """Convert each self-loop that retraces a single segment into a dead end."""
    degenerate = np.flatnonzero((paths.u == paths.v) & (paths.counts == 3))
    if not len(degenerate):
        return paths
    turns = paths.starts[degenerate] + 1
    halves, turn_nodes = paths.split_at(turns)
    return halves.dissolve_edges(~np.isin(halves.u, turn_nodes))


def _find_crossings(paths: Paths) -> tuple[Ints, Floats]:
    """Return the intersecting segment pairs, as first-point indexes, and the crossing fraction on each."""
    first, ends = paths.list_segments()
    lines = shapely.linestrings(ends)
    a, b = shapely.STRtree(lines).query(lines)
    a, b = a[a < b], b[a < b]
    endpoints = ends[..., 0] + 1j * ends[..., 1]
    no_common_endpoint = (endpoints[a][:, :, None] != endpoints[b][:, None, :]).all(axis=(1, 2))
    a, b = a[no_common_endpoint], b[no_common_endpoint]
    fractions = compute_crossing_fractions(ends[a], ends[b])
    crossing = (np.abs(fractions - 0.5) < 0.5 + 1e-9).all(axis=1)
    return first[np.column_stack([a, b])[crossing]], fractions[crossing]


def _node_crossings(paths: Paths, segments: Ints, fractions: Floats, snap_m: float) -> Paths:
    """Cut both segments at each crossing, and join the pieces at one node."""
    before, fraction, old_count = segments.ravel(), fractions.ravel(), paths.node_count
    added = paths.points[before] + (paths.points[before + 1] - paths.points[before]) * fraction[:, None]
    added[:, BRIDGED] = 0
    order = np.lexsort((fraction, before))
    cuts = np.empty_like(order)
    cuts[order] = before[order] + 1 + np.arange(len(order))
    points = np.insert(paths.points, before[order] + 1, added[order], axis=0)
    starts = paths.starts + np.searchsorted(before[order], paths.starts)
    paths, nodes = replace(paths, points=points, starts=starts).split_at(cuts)

    # Remove overshoots that end within the road's radius of a crossing.
    is_dangle = (paths.degree[paths.u] == 1) | (paths.degree[paths.v] == 1)
    tolerance_m = np.where(is_dangle, np.maximum(paths.points[paths.tip[::2], RADIUS], snap_m), snap_m)
    short = (np.maximum(paths.u, paths.v) >= old_count) & (paths.length_m < tolerance_m)
    joined = short & ~is_dangle
    node = label_components(
        np.r_[nodes[::2], paths.u[joined]], np.r_[nodes[1::2], paths.v[joined]], paths.node_count
    )
    paths.points[paths.tip, XY] = paths.compute_node_xy()[node[paths.tail]]
    return drop_slivers(replace(paths, u=node[paths.u], v=node[paths.v]).dissolve_edges(~short))
