"""Line smoothing (Taubin) and simplification (Douglas-Peucker)."""

from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray

from roadextract.geo.planar import compute_angle, compute_cross, compute_norm, normalise_vectors, rotate_left
from roadextract.geo.ragged import Flags, Ints, compute_offsets, concatenate_ranges, expand_group_indexes
from roadextract.graph.paths import BRIDGED, COLUMNS, PROBABILITY, RADIUS, XY, Paths

# Simplification tolerance; half a pixel is used if that is larger.
SIMPLIFY_M = 0.35
# Minimum turn at one unsimplified vertex for a corner. Smaller turns are curves.
CORNER_DEGREES = 30.0
# Maximum turn per output vertex on a curve.
MAX_FACET_DEGREES = 6.0
_PASSES = {True: 6, False: 18}  # keyed by `binary`: predicted centrelines are noisier
_BULGE_POINTS = 5  # half-window, in vertices, for bulge detection


def smooth_paths(paths: Paths, *, binary: bool) -> Paths:
    """Apply Taubin smoothing, a low-pass filter without shrinkage. Nodes are fixed."""
    for batch in paths.iterate_batches():
        _straighten_bulges(batch)
        free = np.ones(len(batch.points))
        free[batch.tip] = 0
        for column in (0, 1):
            values = batch.points[:, column].copy()
            for strength in (0.5, 0.5, -1.0) * _PASSES[binary]:
                values[1:-1] += np.diff(values, 2) * free[1:-1] * (strength / 2)
            batch.points[:, column] = values
    return replace(paths)


def _straighten_bulges(paths: Paths) -> None:
    """Undo the lateral shift of the centreline at a driveway or lay-by, which equals the added radius."""
    edge, index = paths.edge_of_point, np.arange(len(paths.points))
    index = index[
        np.minimum(index - paths.starts[edge], paths.starts[edge + 1] - 1 - index) >= _BULGE_POINTS + 2
    ]
    radius_m = paths.points[:, RADIUS]
    extra_m = radius_m[index] - np.maximum(radius_m[index - _BULGE_POINTS], radius_m[index + _BULGE_POINTS])
    index, extra_m = index[extra_m > 0.1], extra_m[extra_m > 0.1]
    before, start, stop, after = (
        paths.xy[index + step]
        for step in (-_BULGE_POINTS - 2, -_BULGE_POINTS, _BULGE_POINTS, _BULGE_POINTS + 2)
    )
    heading = normalise_vectors(stop - start)
    # A corner bulges too.
    straight = np.abs(compute_angle(start - before, heading)) < 10
    straight &= np.abs(compute_angle(heading, after - stop)) < 10
    shift_m = compute_cross(heading, start - paths.xy[index]).clip(-extra_m, extra_m) * straight
    paths.xy[index] += rotate_left(heading) * shift_m[:, None]


def simplify_paths(paths: Paths, gsd_m: float, roundabout_nodes: Ints) -> Paths:
    """Simplify by Douglas-Peucker, then shift the kept vertices to fit the removed ones.

    Curves are then rounded, and roundabout arcs are preserved. Each edge keeps its median radius, mean
    probability and bridged length.
    """
    count, xy = len(paths.points), paths.xy
    if not count:
        return paths
    # GEOS may move the start of a closed line, which is a node here, so split each loop in two.
    midpoints = (paths.starts[:-1] + paths.counts // 2)[paths.u == paths.v]
    numbered = Paths(np.column_stack([xy, np.arange(count)]), paths.starts, paths.u, paths.v).split_at(
        midpoints
    )[0]
    lines = shapely.linestrings(numbered.points, indices=numbered.edge_of_point)  # z holds the point index
    tolerance_m = max(SIMPLIFY_M, gsd_m / 2)
    arc = np.isin(numbered.u, roundabout_nodes) & np.isin(numbered.v, roundabout_nodes)
    lines = shapely.simplify(lines, np.where(arc, 0.01, tolerance_m), preserve_topology=False)
    kept = np.unique(shapely.get_coordinates(lines, include_z=True)[:, 2].astype(np.intp))

    # Douglas-Peucker keeps the extreme vertices, and its chords all lie inside a curve: correct that bias.
    segment = (np.searchsorted(kept, np.arange(count), side="right") - 1).clip(max=len(kept) - 2)
    first, last = kept[segment], kept[segment + 1]
    heading = normalise_vectors(np.diff(xy[kept], axis=0))[segment]
    residual = rotate_left(heading) * compute_cross(heading, xy - xy[first])[:, None]
    fraction = (np.arange(count) - first) / (last - first)

    def accumulate_values(values: NDArray[np.float64]) -> NDArray[np.number]:
        before = np.bincount(segment, values * (1 - fraction), len(kept))
        return before + np.bincount(segment + 1, values * fraction, len(kept))

    shift = (
        np.column_stack([accumulate_values(residual[:, 0]), accumulate_values(residual[:, 1])])
        / accumulate_values(np.ones(count))[:, None]
    )
    shift[np.searchsorted(kept, paths.tip)] = 0
    edge = paths.edge_of_point[kept]
    points = np.empty((len(kept), COLUMNS))
    # Overshoot by 30%, because rounding cuts inside each vertex.
    points[:, XY] = xy[kept] + 1.3 * shift
    points[:, RADIUS] = paths.radius_m[edge]
    points[:, PROBABILITY] = paths.average_per_edge(PROBABILITY)[edge]
    points[:, BRIDGED] = accumulate_values(paths.points[:, BRIDGED])
    before, after = (xy[(kept + step).clip(0, count - 1)] for step in (-1, 1))
    corner = np.abs(compute_angle(xy[kept] - before, after - xy[kept])) > CORNER_DEGREES
    return _round_vertices(
        Paths(points, np.searchsorted(kept, paths.starts), paths.u, paths.v), corner, tolerance_m
    )


def _round_vertices(paths: Paths, corner: Flags, tolerance_m: float) -> Paths:
    """Replace each non-corner vertex by a quadratic Bézier curve that deviates at most `tolerance_m`."""
    xy, index = paths.xy, np.arange(len(paths.points))
    incoming, outgoing = xy - xy[index - 1], xy[(index + 1) % len(index)] - xy
    turn = np.radians(np.abs(compute_angle(incoming, outgoing)))
    turn[corner] = turn[paths.tip] = 0
    counts = np.ceil(turn / np.radians(MAX_FACET_DEGREES)).astype(np.intp).clip(1)
    max_tangent_m = 2 * tolerance_m / np.sin(turn / 2).clip(1e-9)
    # A curve uses up to 0.5 of a segment that adjoins another curve, and up to 0.75 of any other.
    curved = counts > 1
    tangent_in, tangent_out = (
        normalise_vectors(step)
        * (
            curved
            * np.minimum(np.where(np.roll(curved, shift), 0.5, 0.75) * compute_norm(step), max_tangent_m)
        )[:, None]
        for step, shift in ((incoming, 1), (outgoing, -1))
    )
    # The new vertices are intersections of the curve's tangents, so straight segments are unchanged.
    vertex = expand_group_indexes(counts)
    low = (concatenate_ranges(np.zeros_like(counts), counts) / counts[vertex])[:, None]
    high = low + 1 / counts[vertex, None]
    points = paths.points[vertex]
    points[:, XY] += low * high * tangent_out[vertex] - (1 - low) * (1 - high) * tangent_in[vertex]
    points[:, BRIDGED] /= counts[vertex]
    return Paths(points, compute_offsets(counts)[paths.starts], paths.u, paths.v)
