"""A routable graph of lines, joined at shared vertices, with nodes at junctions and endpoints."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from roadextract.geo.lines import Lines
from roadextract.geo.noding import label_components, node_shared_vertices
from roadextract.geo.ragged import Floats, Ints, compute_offsets

# Sweep direction for node ordering. No street grid is aligned with it, so rounding rarely reorders nodes.
_SWEEP = np.array([1, 1 / np.pi**3])


@dataclass(frozen=True)
class LineGraph:
    """Edge `i` is `lines[i]`, from node `u[i]` to node `v[i]`. Loops and parallel edges are kept.

    A position on the graph is a chainage of `polylines`.
    """

    lines: NDArray[np.object_]
    u: Ints
    v: Ints
    node_count: int

    @classmethod
    def from_lines(cls, lines: ArrayLike | LineGraph) -> LineGraph:
        """Build the graph of shapely lines in metres. Duplicate segments are counted once."""
        if isinstance(lines, LineGraph):
            return lines
        # Canonicalise edge order and direction, so that scores are independent of the input order.
        edges = node_shared_vertices(shapely.get_parts(np.asarray(lines, object)))
        nodes, node = Lines.from_geometries(edges).nodes
        first, last = node.T
        degree = np.bincount(node.ravel())
        for edge in np.flatnonzero(first == last):
            edges[edge] = _canonicalise_loop(edges[edge], is_lone=degree[first[edge]] == 2)
            nodes[first[edge]] = edges[edge].coords[0]
        first, last = np.argsort(np.argsort(nodes @ _SWEEP))[node].T
        edges = np.where(first > last, shapely.reverse(edges), edges)
        u, v = np.minimum(first, last), np.maximum(first, last)
        order = np.lexsort((shapely.get_coordinates(shapely.centroid(edges)) @ _SWEEP, v, u))
        return cls(edges[order], u[order], v[order], len(nodes))

    @cached_property
    def length_m(self) -> Floats:
        return shapely.length(self.lines)

    @cached_property
    def component(self) -> Ints:
        """The connected component of each edge."""
        return label_components(np.column_stack([self.u, self.v]), self.node_count)[self.u]

    @cached_property
    def polylines(self) -> Lines:
        return Lines.from_geometries(self.lines)

    def get_chainage(self, edge: Ints, along_m: Floats) -> Floats:
        return self.polylines.ends_m[edge, 0] + along_m

    def locate_positions(self, chainage_m: Floats) -> tuple[Ints, Floats]:
        """Return the edge of each position, and its distance from that edge's node `u`."""
        edge = self.polylines.get_line_index(chainage_m)
        return edge, np.clip(chainage_m - self.polylines.ends_m[edge, 0], 0, self.length_m[edge])

    def sample_positions(self, spacing_m: float) -> Floats:
        """Return positions `spacing_m` apart along the concatenated edges; at least one."""
        ends_m = np.cumsum(self.length_m)
        at_m = np.arange(min(spacing_m, ends_m[-1]) / 2, ends_m[-1], spacing_m)
        edge = np.searchsorted(ends_m, at_m)
        return self.get_chainage(edge, at_m - (ends_m - self.length_m)[edge])

    def find_nearby(self, xy: Floats, radius_m: float) -> tuple[Ints, Floats, Floats]:
        """For each edge within `radius_m` of a point, return point index, nearest chainage and distance."""
        points = shapely.points(xy)
        point, edge = self._tree.query(points, "dwithin", radius_m)
        lines, points = self.lines[edge], points[point]
        chainage_m = self.get_chainage(edge, shapely.line_locate_point(lines, points))
        return point, chainage_m, shapely.distance(lines, points)

    def compute_paths_m(self, sources: Floats, targets: Floats) -> Floats:
        """Return the (sources, targets) matrix of shortest path lengths; infinite if disconnected."""
        to_node, (edge, along_m) = self.compute_node_paths_m(sources), self.locate_positions(targets)
        via_u = to_node[:, self.u[edge]] + along_m
        via_v = to_node[:, self.v[edge]] + (self.length_m[edge] - along_m)
        path = np.minimum(via_u, via_v, out=via_u)
        row, column = np.nonzero(self.polylines.get_line_index(sources)[:, None] == edge)
        path[row, column] = np.minimum(path[row, column], np.abs(sources[row] - targets[column]))
        return path

    def compute_node_paths_m(self, sources: Floats, limit_m: float = np.inf) -> Floats:
        """Return the shortest path length from each source to each node (Dijkstra's algorithm)."""
        # Each source is a node with two one-way arcs, so the search never visits points between nodes.
        edge, along_m = self.locate_positions(sources)
        source = self.node_count + np.arange(len(edge))
        tails = np.concatenate([self.u, self.v, source, source])
        heads = np.concatenate([self.v, self.u, self.u[edge], self.v[edge]], dtype=np.int32)
        length_m = np.concatenate([self.length_m, self.length_m, along_m, self.length_m[edge] - along_m])
        # Built row by row, because the COO constructor would sum the lengths of parallel edges.
        order, starts = np.argsort(tails, kind="stable"), compute_offsets(np.bincount(tails)).astype(np.int32)
        graph = csr_array((length_m[order], heads[order], starts), shape=(len(starts) - 1,) * 2)
        return dijkstra(graph, indices=source, limit=limit_m)[:, : self.node_count]

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.lines)


def _canonicalise_loop(loop: shapely.LineString, *, is_lone: bool) -> shapely.LineString:
    """Orient `loop` anticlockwise. An isolated ring has no junction, so it starts in the west."""
    xy = shapely.get_coordinates(loop)[:-1]
    xy = np.roll(xy, -(xy @ _SWEEP).argmin() * is_lone, axis=0)
    loop = shapely.LineString([*xy, xy[0]])
    return loop if shapely.is_ccw(loop) else loop.reverse()
