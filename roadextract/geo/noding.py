"""Noding: conversion of digitised lines to the edges of a graph.

Lines are joined at shared vertices, and where one ends on or near another (snapping). Lines that only cross
are not joined, as at a bridge. Duplicate segments are removed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from roadextract.geo.planar import compute_dot, compute_norm
from roadextract.geo.ragged import Flags, Floats, Ints, find_group_argmin
from roadextract.geo.segments import find_nearby_pairs, index_points

JOIN_M = 0.5
"""Snapping tolerance for endpoints, and maximum Hausdorff distance between duplicate edges."""
_TOLERANCE_M = 0.02  # Rounding degrees to seven decimals moves a vertex by up to 1 cm.
_ALREADY_JOINED_M = 5.0  # Lines that meet within this distance of an end need no second junction.


def node_lines(
    lines: NDArray[np.object_], feature: Ints, to_metres: Callable[[Floats], Floats]
) -> tuple[NDArray[np.object_], Ints]:
    """Return the edges, in the order and coordinates of `lines`, and each edge's source line index.

    Edges are split at every junction, and wherever `feature`, the feature index of each line, changes.
    """
    graph = _SegmentGraph.from_lines(lines, to_metres)
    close = KDTree(graph.xy_m, balanced_tree=False).query_pairs(_TOLERANCE_M, output_type="ndarray")
    graph = graph.merge_vertices(close, graph.degree)
    if (joined := _join_ends(graph)) is not graph:
        graph = _join_ends(joined)  # A snapped endpoint may now also lie on a duplicate of its target.
    graph = _drop_duplicate_edges(graph)
    is_start = graph.flag_edge_starts(np.diff(feature[graph.line], prepend=0) != 0)
    return graph.build_edges(is_start, graph.xy), graph.line[is_start]


def node_shared_vertices(lines: NDArray[np.object_]) -> NDArray[np.object_]:
    """Return the edges between the junctions and ends of `lines`, which join only at identical vertices."""
    graph = _SegmentGraph.from_lines(lines, lambda xy: xy)
    graph = graph.merge_vertices(np.empty((0, 2), np.intp), graph.degree)
    edges = graph.build_edges(graph.flag_edge_starts(np.zeros(len(graph.line), bool)), graph.xy)
    return shapely.get_parts(shapely.line_merge(shapely.multilinestrings(edges)))


@dataclass(frozen=True)
class _SegmentGraph:
    """Indexed vertices, and the straight segments between them in input order."""

    xy: Floats
    xy_m: Floats
    is_end: Flags
    """Whether each vertex is an endpoint of an input line."""
    segments: Ints
    line: Ints
    """The input line index of each segment."""

    @classmethod
    def from_lines(cls, lines: NDArray[np.object_], to_metres: Callable[[Floats], Floats]) -> _SegmentGraph:
        xy, line = shapely.get_coordinates(lines, return_index=True)
        distinct, vertex = index_points(xy)
        start = np.flatnonzero(line[:-1] == line[1:])
        is_end = np.zeros(len(distinct), bool)
        is_end[vertex[(np.diff(line, prepend=-1) != 0) | (np.diff(line, append=-1) != 0)]] = True
        segments = np.column_stack([vertex[start], vertex[start + 1]])
        return cls(distinct, to_metres(distinct), is_end, segments, line[start])

    @cached_property
    def degree(self) -> Ints:
        return np.bincount(self.segments.ravel(), minlength=len(self.xy))

    def take_segments(self, index: Ints | Flags) -> _SegmentGraph:
        return replace(self, segments=self.segments[index], line=self.line[index])

    def merge_vertices(self, pairs: Ints, weight: NDArray) -> _SegmentGraph:
        """Merge linked vertices into the one of maximum `weight`; drop zero-length and duplicate segments."""
        group = label_components(pairs, len(self.xy))
        target = find_group_argmin(group, -weight)[group]
        is_end = np.bincount(target, self.is_end, len(self.xy)) > 0
        segments = target[self.segments]
        low, high = segments.min(axis=1), segments.max(axis=1)
        first = np.sort(np.unique(low * len(self.xy) + high, return_index=True)[1])
        return replace(self, segments=segments, is_end=is_end).take_segments(first[(low != high)[first]])

    def split_segments(self, segment: Ints, fraction: Floats, vertex: Ints) -> _SegmentGraph:
        """Insert each `vertex` into its `segment`, at `fraction` of the segment's length."""
        parent = np.concatenate([np.arange(len(self.line)), segment])
        order = np.lexsort((np.concatenate([np.full(len(self.line), -1), fraction]), parent))
        parent, tail = parent[order], np.concatenate([self.segments[:, 0], vertex])[order]
        head = np.where(np.diff(parent, append=-1) == 0, np.roll(tail, -1), self.segments[parent, 1])
        return replace(self, segments=np.column_stack([tail, head]), line=self.line[parent])

    def flag_edge_starts(self, forced: Flags) -> Flags:
        """Flag the segments that start an edge: those after a junction or a gap, and those in `forced`."""
        tail, head = self.segments.T
        return forced | (tail != np.concatenate([[-1], head[:-1]])) | (self.degree[tail] != 2)

    def build_edges(self, is_start: Flags, xy: Floats) -> NDArray[np.object_]:
        at, edge = np.flatnonzero(is_start), np.cumsum(is_start) - 1
        vertices = np.insert(self.segments[:, 1], at, self.segments[at, 0])
        return shapely.linestrings(xy[vertices], indices=np.insert(edge, at, edge[at]))


def _join_ends(graph: _SegmentGraph) -> _SegmentGraph:
    """Snap endpoints and junctions to lines within `JOIN_M`. Returns `graph` itself if there are none."""
    node, segment, fraction, distance_m = _find_join_targets(graph)
    if not len(node):
        return graph
    ends, degree = graph.segments[segment], graph.degree
    nearer = np.where(fraction < 0.5, ends[:, 0], ends[:, 1])
    start_m, stop_m = graph.xy_m[ends].transpose(1, 0, 2)
    lies_on = distance_m <= _TOLERANCE_M
    # Prefer a coincident vertex, or a node within JOIN_M, to splitting a segment.
    at_vertex = (np.minimum(fraction, 1 - fraction) * compute_norm(stop_m - start_m) <= _TOLERANCE_M) | (
        (graph.is_end | (degree > 2))[nearer]
        & (compute_norm(graph.xy_m[nearer] - graph.xy_m[node]) <= JOIN_M)
    )
    target = np.select([at_vertex, lies_on], [nearer, node], len(degree) + np.arange(len(node)))

    def append_projections(xy: Floats) -> Floats:
        return np.concatenate([xy, xy[ends[:, 0]] + (xy[ends[:, 1]] - xy[ends[:, 0]]) * fraction[:, None]])

    is_end = np.append(graph.is_end, np.ones(len(node), bool))
    graph = replace(
        graph, xy=append_projections(graph.xy), xy_m=append_projections(graph.xy_m), is_end=is_end
    )
    graph = graph.split_segments(segment[~at_vertex], fraction[~at_vertex], target[~at_vertex])
    # Weight 2.5 moves the endpoint onto the line, and leaves the line unchanged.
    weight = np.append(graph.degree[: len(degree)], np.full(len(node), 2.5))
    return graph.merge_vertices(np.column_stack([node, target]), weight)


def _find_join_targets(graph: _SegmentGraph) -> tuple[Ints, Ints, Floats, Floats]:
    """Return the snap pairs: node, segment, the nearest point's fraction along it, and the distance."""
    xy_m, segments = graph.xy_m, graph.segments
    tree = shapely.STRtree(shapely.linestrings(xy_m[segments]))

    def find_nearby_segments(nodes: Ints, radius_m: float) -> tuple[Ints, Ints, Floats, Floats, Flags]:
        index, segment = find_nearby_pairs(xy_m[nodes, None], tree, radius_m)
        node, (start, stop) = nodes[index], xy_m[segments[segment]].transpose(1, 0, 2)
        fraction = (
            compute_dot(xy_m[node] - start, stop - start) / compute_dot(stop - start, stop - start)
        ).clip(0, 1)
        distance_m = compute_norm(start + (stop - start) * fraction[:, None] - xy_m[node])
        return node, segment, fraction, distance_m, (segments[segment] == node[:, None]).any(axis=1)

    node, _, _, distance_m, incident = find_nearby_segments(
        np.flatnonzero(graph.is_end | (graph.degree > 2)), JOIN_M
    )
    candidates = np.unique(node[~incident & (distance_m <= JOIN_M)])
    node, segment, fraction, distance_m, incident = find_nearby_segments(candidates, _ALREADY_JOINED_M)
    # Group the segments near each node by connectivity within _ALREADY_JOINED_M of that node.
    pair, side = np.nonzero(compute_norm(xy_m[segments[segment]] - xy_m[node, None]) <= _ALREADY_JOINED_M)
    keys, key = np.unique(node[pair] * len(xy_m) + segments[segment[pair], side], return_inverse=True)
    group = label_components(np.column_stack([pair, len(node) + key]), len(node) + len(keys))[: len(node)]
    nearest = np.zeros(len(node), bool)
    nearest[find_group_argmin(group, np.where(incident, -1, distance_m))] = True
    chosen = ~incident & (distance_m <= np.where(nearest, JOIN_M, _TOLERANCE_M))
    return node[chosen], segment[chosen], fraction[chosen], distance_m[chosen]


def _drop_duplicate_edges(graph: _SegmentGraph) -> _SegmentGraph:
    """Of edges between the same two nodes and within `JOIN_M` of each other, keep the first."""
    is_start = graph.flag_edge_starts(graph.is_end[graph.segments[:, 0]])
    edge = np.cumsum(is_start) - 1
    u, v = graph.segments[is_start, 0], graph.segments[np.roll(is_start, -1), 1]
    key = np.minimum(u, v) * len(graph.xy) + np.maximum(u, v)
    order = np.argsort(key, kind="stable")
    edges, duplicate = graph.build_edges(is_start, graph.xy_m), np.zeros(len(key), bool)
    for lag in count(1):
        earlier, later = order[:-lag], order[lag:]
        parallel = (key[earlier] == key[later]) & ~duplicate[later]
        if not parallel.any():
            break
        earlier, later = earlier[parallel], later[parallel]
        duplicate[later] = shapely.hausdorff_distance(edges[earlier], edges[later]) <= JOIN_M
    return graph.take_segments(~duplicate[edge])


def label_components(pairs: Ints, size: int) -> Ints:
    """Label the connected components of `size` vertices that are linked by `pairs`."""
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(size, size))
    return connected_components(links, directed=False)[1].astype(np.intp)
