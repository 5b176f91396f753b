"""The intermediate graph representation: the vertices of all edges in one ragged array."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from roadextract.geo.planar import normalise_vectors
from roadextract.geo.ragged import (
    Flags,
    Floats,
    Ints,
    compute_cumulative_length,
    compute_offsets,
    concatenate_ranges,
    expand_group_indexes,
    iterate_batch_bounds,
)
from roadextract.graph.chains import build_chains, label_components
from roadextract.graph.half_edges import (
    get_direction,
    get_edge_index,
    get_twin,
    is_backward,
    list_half_edges,
    make_half_edges,
)

# Columns of `Paths.points`. Lengths are ground metres; x and y run along the grid's columns and rows.
XY = slice(0, 2)
RADIUS = 2  # half the road's width
PROBABILITY = 3  # road probability, from 0 to MAX_PROBABILITY_U8
BRIDGED = 4  # length of bridged gap assigned to this vertex, in metres
COLUMNS = 5

# An interval that deviates less than this from a line is straight; the remainder is rasterisation noise.
STRAIGHT_M = 0.5
_FRACTIONS = np.linspace(0, 1, 7)


@dataclass
class Paths:
    """Edge i runs from node `u[i]` to node `v[i]` through `points[starts[i]:starts[i + 1]]`, ends included.

    The module `half_edges` says how the ends of edges are numbered. `points` is mutable: to save memory, a
    step that only moves points does so in place and returns a new object. The old one then has stale caches.
    """

    points: NDArray[Any]
    starts: Ints
    u: Ints
    v: Ints

    def __len__(self) -> int:
        return len(self.u)

    @staticmethod
    def concatenate_parts(parts: Sequence[Paths]) -> Paths:
        return Paths(
            np.concatenate([part.points for part in parts]),
            compute_offsets(np.concatenate([part.counts for part in parts])),
            np.concatenate([part.u for part in parts]),
            np.concatenate([part.v for part in parts]),
        )

    @property
    def xy(self) -> Floats:
        return self.points[:, XY]

    @cached_property
    def counts(self) -> Ints:
        return np.diff(self.starts)

    @property
    def edge_of_point(self) -> Ints:
        return expand_group_indexes(self.counts)

    @cached_property
    def tail(self) -> Ints:
        """The node that each half-edge leaves."""
        return np.column_stack([self.u, self.v]).ravel()

    @cached_property
    def tip(self) -> Ints:
        """The row of `points` at which each half-edge starts."""
        return np.column_stack([self.starts[:-1], self.starts[1:] - 1]).ravel()

    @cached_property
    def degree(self) -> Ints:
        return np.bincount(self.tail)

    @property
    def node_count(self) -> int:
        return len(self.degree)

    @property
    def component(self) -> Ints:
        """The connected component of each edge, labelled by its lowest node index."""
        return label_components(self.u, self.v, self.node_count)[self.u]

    @cached_property
    def along_m(self) -> Floats:
        """Cumulative distance (chainage) of each point over all edges, with a 1 m gap between edges."""
        return compute_cumulative_length(self.xy, self.starts)

    @cached_property
    def length_m(self) -> Floats:
        return self.along_m[self.starts[1:] - 1] - self.along_m[self.starts[:-1]]

    @property
    def vertex_length_m(self) -> Floats:
        """The length assigned to each vertex: half of each adjacent segment."""
        steps = np.diff(self.along_m, prepend=0, append=0)
        steps[self.starts] = 0
        return (steps[:-1] + steps[1:]) / 2

    @cached_property
    def radius_m(self) -> Floats:
        """Each edge's median half-width, which is robust to the widening at junctions."""
        radius = self.points[:, RADIUS]
        span = radius.max(initial=0) + 1
        ordered = np.repeat(np.arange(len(self)) * span, self.counts)
        ordered += radius
        ordered.sort()
        return ordered[self.starts[:-1] + (self.counts - 1) // 2] - np.arange(len(self)) * span

    def sum_per_edge(self, values: NDArray[Any]) -> Floats:
        """Sum a value for each point over each edge."""
        return np.add.reduceat(values, self.starts[:-1], dtype=float)

    def average_per_edge(self, column: int) -> Floats:
        """Average a column of `points` over each edge."""
        return self.sum_per_edge(self.points[:, column]) / self.counts

    def _compute_chainage(self, half_edges: Ints, distance_m: Floats) -> Floats:
        distance_m = np.minimum(np.maximum(distance_m, 0), self.length_m[get_edge_index(half_edges)])
        return self.along_m[self.tip[half_edges]] + np.where(is_backward(half_edges), -distance_m, distance_m)

    def interpolate_xy(self, half_edges: Ints, distance_m: Floats) -> Floats:
        """Return the position at `distance_m` along each half-edge, clamped to its ends."""
        return self._interpolate_complex(half_edges, distance_m).view(float).reshape(-1, 2)

    def _interpolate_complex(self, half_edges: Ints, distance_m: Floats) -> NDArray[np.complex128]:
        """Interpolate positions as complex numbers: NumPy is slow on an axis of size 2. Inputs broadcast."""
        chainage_m, edges = self._compute_chainage(half_edges, distance_m), get_edge_index(half_edges)
        after = np.searchsorted(self.along_m, chainage_m)
        np.minimum(np.maximum(after, self.starts[edges] + 1), self.starts[edges + 1] - 1, out=after)
        before_m, positions = self.along_m[after - 1], self.xy.view(complex)[:, 0]
        fraction = (chainage_m - before_m) / np.maximum(self.along_m[after] - before_m, 1e-9)
        return positions[after - 1] * (1 - fraction) + positions[after] * fraction

    def compute_heading(self, half_edges: Ints, distance_m: Floats) -> Floats:
        """Return the direction from the start of each half-edge to its position at a distance."""
        return normalise_vectors(self.interpolate_xy(half_edges, distance_m) - self.xy[self.tip[half_edges]])

    def fit_axis(
        self, half_edges: Ints, from_m: Floats, fit_length_m: Floats, clearance_m: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Fit a straight line to the `fit_length_m` of each half-edge that follow `from_m`.

        Returns the line's start, its heading, and the sagitta (the range of lateral offsets from the line).
        On a straight road, the interval extends to three times `fit_length_m`, limited by `clearance_m`.
        """
        fit_lengths_m = np.minimum([fit_length_m, 3 * fit_length_m], clearance_m).T[..., None]
        positions = self._interpolate_complex(
            half_edges[:, None, None], from_m[:, None, None] + fit_lengths_m * _FRACTIONS
        )
        offset = positions - positions[..., :1]
        heading = (offset * (_FRACTIONS - 0.5)).sum(axis=2)
        heading /= np.maximum(np.abs(heading), 1e-9)
        lateral_m = np.moveaxis((offset * heading.conj()[..., None]).imag, 2, 0).copy()
        start = positions[..., 0] + 1j * heading * lateral_m.mean(axis=0)
        sagitta_m = np.ptp(lateral_m, axis=0)
        start, heading = (
            np.where(sagitta_m[:, 1] < STRAIGHT_M, fit[:, 1], fit[:, 0]).view(float).reshape(-1, 2)
            for fit in (start, heading)
        )
        return start, heading, np.minimum(*sagitta_m.T)

    def straighten_starts(self, half_edges: Ints, distance_m: Floats, start: Floats) -> Paths:
        """Replace the first `distance_m` of each half-edge by a straight line from `start`, in place."""
        if not len(half_edges):
            return self
        edges, tips = get_edge_index(half_edges), self.tip[half_edges]
        end = self.interpolate_xy(half_edges, distance_m)
        counts = np.abs(
            np.searchsorted(self.along_m, self._compute_chainage(half_edges, distance_m)) - tips
        ) + is_backward(half_edges)
        counts = counts.clip(1, self.counts[edges] - 1)
        moved = concatenate_ranges(tips, counts, get_direction(half_edges))
        group = expand_group_indexes(counts)
        from_tip_m = np.abs(self.along_m[moved] - self.along_m[tips][group])
        fraction = from_tip_m / np.maximum(distance_m, 1e-9)[group]
        self.xy[moved] = start[group] + (end - start)[group] * fraction[:, None]
        return replace(self)

    def compute_node_xy(self) -> Floats:
        """Return the position of each node."""
        xy = np.zeros((self.node_count, 2))
        xy[self.tail] = self.xy[self.tip]
        return xy

    def list_segments(self) -> tuple[Ints, Floats]:
        """Return the first point of every segment, and the (n, 2, 2) positions of its ends."""
        first = np.delete(np.arange(len(self.points)), self.tip[1::2])
        return first, np.stack([self.xy[first], self.xy[first + 1]], axis=1)

    def to_linestrings(self) -> NDArray[np.object_]:
        return shapely.from_ragged_array(
            shapely.GeometryType.LINESTRING, np.ascontiguousarray(self.xy), (self.starts,)
        )

    def join_half_edges(self, half_edges: Ints, chains: Ints | None = None) -> Paths:
        """Merge `half_edges` into one edge per range of the offsets `chains` (default: one per half-edge)."""
        if chains is None:
            chains = np.arange(len(half_edges) + 1)
        step = get_direction(half_edges)
        # A half-edge's first point duplicates the last point of the preceding half-edge.
        shared = np.ones(len(half_edges), np.intp)
        shared[chains[:-1]] = 0
        counts = self.counts[get_edge_index(half_edges)] - shared
        return Paths(
            self.points.take(concatenate_ranges(self.tip[half_edges] + shared * step, counts, step), axis=0),
            compute_offsets(counts)[chains],
            self.tail[half_edges[chains[:-1]]],
            self.tail[get_twin(half_edges[chains[1:] - 1])],
        )

    def find_incident_edges(self, half_edges: Ints) -> Ints:
        """Return the half-edges of other edges that leave the nodes at either end of these."""
        incident = np.flatnonzero(np.isin(self.tail, self.tail[list_half_edges(get_edge_index(half_edges))]))
        return incident[~np.isin(get_edge_index(incident), get_edge_index(half_edges))]

    def drop_edges(self, edges: Ints) -> Paths:
        return self.join_half_edges(make_half_edges(np.delete(np.arange(len(self)), edges)))

    def dissolve_edges(self, keep: Flags | None = None) -> Paths:
        """Keep the edges flagged in `keep`, and merge them at nodes of degree 2 (pseudo-nodes)."""
        edges = np.arange(len(self)) if keep is None else np.flatnonzero(keep)
        half_edges, chains = build_chains(self.u[edges], self.v[edges], np.zeros(self.node_count, bool))
        if len(chains) - 1 == len(self):
            return self
        return self.join_half_edges(
            make_half_edges(edges[get_edge_index(half_edges)], is_backward(half_edges)), chains
        )

    def split_at(self, at_points: Ints) -> tuple[Paths, Ints]:
        """Split edges at the point indexes `at_points`. Also returns the node index of each point."""
        cuts = np.setdiff1d(at_points, self.tip)
        marked = np.concatenate([self.tip, cuts])
        nodes = np.concatenate([self.tail, self.node_count + np.arange(len(cuts))])
        order = np.argsort(marked)

        def get_node_index(points: Ints) -> Ints:
            return nodes[order[np.searchsorted(marked, points, sorter=order)]]

        first = np.sort(np.concatenate([self.tip[::2], cuts]))
        last = np.sort(np.concatenate([self.tip[1::2], cuts]))
        counts = last - first + 1
        points = self.points.take(concatenate_ranges(first, counts), axis=0)
        return Paths(
            points, compute_offsets(counts), get_node_index(first), get_node_index(last)
        ), get_node_index(at_points)

    def renumber_nodes(self) -> Paths:
        """Number the nodes from 0 without gaps, in the same order."""
        tail = np.unique(self.tail, return_inverse=True)[1]
        return replace(self, u=tail[::2], v=tail[1::2])

    def iterate_batches(self) -> Iterator[Paths]:
        """Yield batches of complete edges, to limit the peak memory of temporary arrays."""
        for low, high in iterate_batch_bounds(self.starts):
            starts = self.starts[low : high + 1]
            yield Paths(
                self.points[starts[0] : starts[-1]], starts - starts[0], self.u[low:high], self.v[low:high]
            )
