"""Polylines in metres with linear referencing: a position is a chainage along all the lines in turn."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray

from roadextract.geo.planar import compute_norm, normalise_vectors, project_onto_segment
from roadextract.geo.ragged import (
    Flags,
    Floats,
    Ints,
    compute_cumulative_length,
    compute_offsets,
    concatenate_ranges,
    enumerate_members,
    find_group_argmin,
)
from roadextract.geo.segments import find_nearby_pairs, index_points

_TOLERANCE_M = 1e-4


@dataclass(frozen=True)
class Lines:
    """Line i has the vertices `xy[starts[i]:starts[i + 1]]`."""

    xy: Floats
    starts: Ints

    @classmethod
    def from_geometries(cls, geometries: NDArray[np.object_]) -> Lines:
        return cls(
            shapely.get_coordinates(geometries), compute_offsets(shapely.get_num_coordinates(geometries))
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def along_m(self) -> Floats:
        """The chainage of each vertex."""
        return compute_cumulative_length(self.xy, self.starts)

    @cached_property
    def endpoints(self) -> Ints:
        """The first and the last vertex of each line."""
        return np.column_stack([self.starts[:-1], self.starts[1:] - 1])

    @cached_property
    def ends_m(self) -> Floats:
        """The chainages at which each line starts and stops."""
        return self.along_m[self.endpoints]

    @cached_property
    def length_m(self) -> Floats:
        return self.ends_m[:, 1] - self.ends_m[:, 0]

    @cached_property
    def nodes(self) -> tuple[Floats, Ints]:
        """The unique endpoints, and the indexes of each line's first and last vertex among them."""
        points, node = index_points(self.xy[self.endpoints.ravel()])
        return points, node.reshape(-1, 2)

    @cached_property
    def segments(self) -> Ints:
        """The first vertex index of each segment of non-zero length."""
        return np.setdiff1d(np.flatnonzero(np.diff(self.along_m)), self.endpoints[:, 1], assume_unique=True)

    @cached_property
    def tree(self) -> shapely.STRtree:
        """The spatial index of `segments`."""
        return shapely.STRtree(shapely.linestrings(self.get_segment_ends(self.segments)))

    @cached_property
    def _axes(self) -> Floats:
        """Contiguous x and y, which `np.interp` would otherwise copy on every call."""
        return self.xy.T.copy()

    def get_segment_ends(self, segments: Ints) -> Floats:
        return self.xy[segments[:, None] + np.arange(2)]

    def get_line_index(self, chainage_m: Floats) -> Ints:
        return np.searchsorted(self.ends_m[:, 0], chainage_m + _TOLERANCE_M, "right") - 1

    def interpolate_xy(self, chainage_m: Floats) -> Floats:
        if not len(chainage_m):
            return np.empty((0, 2))
        return np.column_stack([np.interp(chainage_m, self.along_m, axis) for axis in self._axes])

    def compute_heading(self, chainage_m: Floats, span_m: float) -> Floats:
        """Return the unit vector of the chord of length `span_m` centred on each chainage."""
        start_m, stop_m = self.ends_m[self.get_line_index(chainage_m)].T
        behind = self.interpolate_xy(np.maximum(chainage_m - span_m / 2, start_m))
        return normalise_vectors(self.interpolate_xy(np.minimum(chainage_m + span_m / 2, stop_m)) - behind)

    def find_nearby(self, xy: Floats, radius_m: float) -> tuple[Ints, Floats, Floats]:
        """For each line within `radius_m` of a point, return point index, nearest chainage and distance."""
        point, segment = find_nearby_pairs(xy[:, None], self.tree, radius_m)
        first = self.segments[segment]
        projected = project_onto_segment(xy[point], self.xy[first], self.xy[first + 1])
        chainage_m = np.minimum(
            self.along_m[first] + compute_norm(projected - self.xy[first]), self.along_m[first + 1]
        )
        distance_m = compute_norm(projected - xy[point])
        best = find_group_argmin(point * len(self) + self.get_line_index(chainage_m), distance_m)
        best = best[distance_m[best] <= radius_m]
        return point[best], chainage_m[best], distance_m[best]

    def find_nearest(self, xy: Floats, radius_m: float) -> tuple[Floats, Floats]:
        """Return each point's nearest chainage and its distance, or NaN and infinity beyond `radius_m`."""
        point, chainage_m, distance_m = self.find_nearby(xy, radius_m)
        best, result = find_group_argmin(point, distance_m), np.full((2, len(xy)), [[np.nan], [np.inf]])
        result[:, point[best]] = chainage_m[best], distance_m[best]
        return result[0], result[1]

    def cut_intervals(
        self, start_m: Floats, stop_m: Floats, ends: tuple[Floats, Floats] | None = None
    ) -> NDArray[np.object_]:
        """Return the line substrings from `start_m` to `stop_m`, extended to the points `ends` if given."""
        first = np.searchsorted(self.along_m, start_m + _TOLERANCE_M, "right")
        added = [(self.interpolate_xy(start_m), self.interpolate_xy(stop_m))]
        added = [ends, *added] if ends else added
        counts = np.maximum(np.searchsorted(self.along_m, stop_m - _TOLERANCE_M) - first, 0) + 2 * len(added)
        xy, starts = (
            self.xy.take(concatenate_ranges(first - len(added), counts), axis=0, mode="clip"),
            compute_offsets(counts),
        )
        for inset, (head, tail) in enumerate(added):
            xy[starts[:-1] + inset], xy[starts[1:] - 1 - inset] = head, tail
        return shapely.from_ragged_array(shapely.GeometryType.LINESTRING, xy, (starts,))


def divide_into_steps(ends_m: Floats, max_step_m: float) -> tuple[Ints, Floats, Floats]:
    """Divide intervals into equal steps of at most `max_step_m`. Return interval index, start and stop."""
    start_m, stop_m = ends_m.T
    counts = np.ceil((stop_m - start_m) / max_step_m).astype(np.intp).clip(1)
    interval, step = enumerate_members(counts)
    fractions = (step + np.arange(2)[:, None]) / counts[interval]
    start_m, stop_m = start_m[interval] * (1 - fractions) + stop_m[interval] * fractions
    return interval, start_m, stop_m


def find_flagged_runs(flags: Flags, interval: Ints, start_m: Floats, stop_m: Floats) -> Floats:
    """Return the start and stop of each run of flagged steps within one interval."""
    continues = flags[:-1] & flags[1:] & (np.diff(interval) == 0)
    opens, closes = flags.copy(), flags.copy()
    opens[1:] &= ~continues
    closes[:-1] &= ~continues
    return np.column_stack([start_m[opens], stop_m[closes]])
