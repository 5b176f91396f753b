"""Lines split into pieces that match another network and pieces that do not, without slivers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from roadextract.changes.match import find_parallel_intervals
from roadextract.geo.lines import Lines
from roadextract.geo.ragged import Flags, Floats, Ints
from roadextract.geo.segments import index_points
from roadextract.graph.chains import label_components
from roadextract.io.layer import Geometries

# Lines that diverge by a larger mean angle along a match cross or fork.
CROSSING_DEG = 6


@dataclass(frozen=True)
class Pieces:
    """A partition of `lines` into sorted chainage intervals."""

    lines: Lines
    start_m: Floats
    stop_m: Floats
    matched: Flags

    @property
    def length_m(self) -> Floats:
        return self.stop_m - self.start_m

    @cached_property
    def line(self) -> Ints:
        return self.lines.get_line_index(self.start_m)

    @cached_property
    def nodes(self) -> tuple[Floats, Ints, Ints]:
        """The node coordinates, and the indexes of each piece's first and last node."""
        node_xy, node = index_points(self.lines.interpolate_xy(np.concatenate([self.start_m, self.stop_m])))
        return node_xy, node[: len(self.start_m)], node[len(self.start_m) :]

    def compute_degree(self, selected: Flags) -> Ints:
        """Return the degree of each node, counting only the `selected` pieces."""
        xy, u, v = self.nodes
        return np.bincount(np.concatenate([u[selected], v[selected]]), minlength=len(xy))

    def label_components(self, selected: Flags) -> Ints:
        """Label each node with its connected component among the `selected` pieces."""
        xy, u, v = self.nodes
        return label_components(u[selected], v[selected], len(xy))

    def build_geometries(self, selected: Flags) -> Geometries:
        return self.lines.cut_intervals(self.start_m[selected], self.stop_m[selected])

    def split_at(self, cuts_m: Floats) -> tuple[Pieces, Ints]:
        """Split the pieces at the chainages `cuts_m`. Also return the index of each part's parent piece."""
        start_m = np.union1d(self.start_m, cuts_m)
        parent_index = np.searchsorted(self.start_m, start_m, "right") - 1
        stop_m = np.minimum(np.append(start_m[1:], np.inf), self.stop_m[parent_index])
        has_length = stop_m > start_m
        return Pieces(
            self.lines, start_m[has_length], stop_m[has_length], self.matched[parent_index[has_length]]
        ), parent_index[has_length]

    def select_interior(self, chainage_m: Floats, selected: Flags, margin_m: float) -> Floats:
        """Return the chainages in `selected` pieces over `margin_m` from their ends and each other."""
        chainage_m = np.sort(chainage_m[~np.isnan(chainage_m)])
        piece = np.searchsorted(self.start_m, chainage_m, "right") - 1
        clearance_m = np.minimum(chainage_m - self.start_m[piece], self.stop_m[piece] - chainage_m)
        return chainage_m[
            selected[piece] & (clearance_m > margin_m) & (np.diff(chainage_m, prepend=-np.inf) > margin_m)
        ]

    def flag_within(self, intervals_m: Floats) -> Flags:
        """Flag the pieces that start in one of `intervals_m`, which must not overlap."""
        return np.searchsorted(np.sort(intervals_m.ravel()), self.start_m, "right") % 2 == 1


def split_by_match(lines: Lines, others: Lines, tolerance_m: float) -> Pieces:
    """Split `lines` into pieces that are parallel to `others` within `tolerance_m`, and the remainder."""
    intervals = find_parallel_intervals(lines, others, tolerance_m)
    unsplit = Pieces(lines, lines.ends_m[:, 0], lines.ends_m[:, 1], np.zeros(len(lines), bool))
    pieces, _ = unsplit.split_at(np.append(intervals.start_m, intervals.stop_m))
    interval_index = np.searchsorted(intervals.stop_m, pieces.start_m, "right")
    matched = np.append(intervals.start_m, np.inf)[interval_index] <= pieces.start_m
    drift_m = np.append(intervals.mean_sine, 0)[interval_index] * pieces.length_m * matched

    # An offset can cause a false gap of this length at a corner, or a false match at a junction.
    sliver_m = 2 * tolerance_m
    run, bordered = _label_runs(pieces, matched)
    matched = matched | (bordered & (np.bincount(run, pieces.length_m)[run] < sliver_m))
    run, bordered = _label_runs(pieces, matched)
    run_m, run_drift_m = np.bincount(run, pieces.length_m)[run], np.abs(np.bincount(run, drift_m))[run]
    crossing = run_drift_m > np.maximum(run_m * math.sin(math.radians(CROSSING_DEG)), tolerance_m / 3)
    matched = matched & ~(bordered & ((run_m < sliver_m) | crossing))
    pieces = merge_adjacent_pieces(replace(pieces, matched=matched))
    return merge_adjacent_pieces(
        replace(pieces, matched=pieces.matched ^ _flag_short_ends(pieces, tolerance_m))
    )


def _label_runs(pieces: Pieces, matched: Flags) -> tuple[Ints, Flags]:
    """Label runs of equal `matched` between junctions, and flag runs adjacent to the opposite value."""
    _, u, v = pieces.nodes
    node = np.concatenate([u, v])
    pseudo_node_ends = np.flatnonzero(np.bincount(node)[node] == 2)
    pairs = pseudo_node_ends[np.argsort(node[pseudo_node_ends])].reshape(-1, 2) % max(len(u), 1)
    is_same_state = matched[pairs[:, 0]] == matched[pairs[:, 1]]
    run = label_components(pairs[is_same_state, 0], pairs[is_same_state, 1], len(u))
    return run, np.isin(run, run[pairs[~is_same_state]])


def _flag_short_ends(pieces: Pieces, tolerance_m: float) -> Flags:
    """Flag pieces under `tolerance_m` on a line that has a longer one, so transitions move to its ends."""
    longest_m = np.zeros(len(pieces.lines))
    np.maximum.at(longest_m, pieces.line, pieces.length_m)
    return (pieces.length_m < tolerance_m) & (longest_m[pieces.line] >= tolerance_m)


def merge_adjacent_pieces(pieces: Pieces) -> Pieces:
    """Merge adjacent pieces of one line that have the same `matched` value."""
    is_first, is_last = np.ones((2, len(pieces.matched)), bool)
    is_first[1:] = is_last[:-1] = (np.diff(pieces.line) != 0) | np.diff(pieces.matched)
    return Pieces(pieces.lines, pieces.start_m[is_first], pieces.stop_m[is_last], pieces.matched[is_first])
