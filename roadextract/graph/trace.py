"""Skeleton vectorisation: trace and centre each block, then stitch the blocks into one graph."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.planar import compute_cross, normalise_vectors
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.geo.ragged import (
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    expand_group_indexes,
    find_group_argmin,
    iterate_batch_bounds,
)
from roadextract.graph import thin
from roadextract.graph.chains import build_chains
from roadextract.graph.half_edges import get_edge_index, get_twin, make_half_edges
from roadextract.graph.paths import BRIDGED, COLUMNS, PROBABILITY, RADIUS, XY, Paths
from roadextract.graph.thin import Pixels

# Vertex spacing that resolves the tightest road curves and averages out pixel aliasing.
SPACING_M = 2.0

# The four cross-section directions, as (column, row) steps.
_AXES = np.array([[1, 0], [0, 1], [1, 1], [-1, 1]])
_STEP_PX = np.hypot(*_AXES.T).astype(np.float32)
_AXIS = BRIDGED  # until the paths are stitched, that column holds the axis on which the radius was measured


def compute_spacing_m(gsd_m: float) -> float:
    return max(SPACING_M, 2.5 * gsd_m)


def trace_block(
    road: Pixels, probability_u8: Pixels, window: Box, block: Box, grid: Grid, threshold: int
) -> Paths:
    """Trace the skeleton of `block` from the arrays of its enclosing `window`. Node IDs are pixel indexes."""
    radius_px = thin.compute_max_radius_px(grid.gsd_m)
    thin.fill_pinholes(road, grid.gsd_m)
    thin.clear_blob_interiors(road, radius_px)
    exits, exit_px = thin.find_boundary_exits(road, probability_u8, radius_px)
    pixels, u, v = _find_pixel_links(thin.skeletonise_mask(road, radius_px, exits), window, block)

    row, col = np.divmod(pixels, probability_u8.shape[1])
    row, col = row + window.top, col + window.left
    shift_px, half_px, axis = _measure_cross_sections(road, probability_u8, pixels, threshold, 2 * radius_px)
    # At an exit, the data boundary truncates every chord except the one parallel to it.
    _, traced, exit_index = np.intersect1d(pixels, exits, assume_unique=True, return_indices=True)
    shift_px[traced], half_px[traced] = 0, np.minimum(exit_px[exit_index] / 2, 2 * half_px[traced])
    points = np.empty((len(pixels), COLUMNS), np.float32)
    points[:, XY] = (np.column_stack([col, row]) + 0.5 + shift_px) * grid.gsd_m
    points[:, RADIUS] = half_px * grid.gsd_m
    pixel_values = probability_u8.ravel()[pixels]
    points[:, PROBABILITY] = np.where(pixel_values == NO_DATA, threshold, pixel_values)
    points[:, _AXIS] = axis

    # A pixel on the block's border may have further links in the adjacent block.
    border = (row <= block.top) | (row >= block.bottom - 1) | (col <= block.left) | (col >= block.right - 1)
    half_edges, chains = build_chains(u, v, border)
    tail = np.column_stack([u, v]).ravel()
    first, last = tail[half_edges[chains[:-1]]], tail[get_twin(half_edges[chains[1:] - 1])]
    key = row * grid.width + col
    order = np.insert(tail[half_edges], chains[1:], last)
    return Paths(points.take(order, axis=0), chains + np.arange(len(chains)), key[first], key[last])


def _find_pixel_links(skeleton: Pixels, window: Box, block: Box) -> tuple[Ints, Ints, Ints]:
    """Return the skeleton's pixels, and the links between them that lead east or south from `block`."""
    width = skeleton.shape[1]
    is_skeleton = skeleton.ravel().view(bool)
    rows, cols = block.get_slices(window)
    start = np.flatnonzero(is_skeleton[rows.start * width : rows.stop * width]) + rows.start * width
    start = start[(start % width >= cols.start) & (start % width < cols.stop)]
    east, west, south = is_skeleton[start + 1], is_skeleton[start - 1], is_skeleton[start + width]
    # Omit links that only cut a corner or close a 2 x 2 square, as they would form degenerate cycles.
    linked = {
        1: east & ~(is_skeleton[start - width] & is_skeleton[start - width + 1]),
        width: south,
        width + 1: is_skeleton[start + width + 1] & ~east & ~south,
        width - 1: is_skeleton[start + width - 1] & ~west & ~south,
    }
    ends = [start[flags] for flags in linked.values()] + [
        start[flags] + step for step, flags in linked.items()
    ]
    pixels, index = np.unique(np.concatenate(ends), return_inverse=True)
    return pixels, index[: len(index) // 2], index[len(index) // 2 :]


def _measure_cross_sections(
    road: Pixels, probability_u8: Pixels, pixels: Ints, threshold: int, limit_px: int
) -> tuple[Floats, Floats, Ints]:
    """Find the shortest of four chords across the road through each pixel.

    Returns the shift to its midpoint, its half-length and its axis. The midpoint of any such chord lies on
    the centreline, so this centres the skeleton with sub-pixel accuracy.
    """
    inside = road.ravel().view(bool)
    strides = _AXES @ [1, road.shape[1]]
    axis = np.zeros(len(pixels), np.intp)
    step_counts = np.zeros((2, len(pixels)), np.intp)

    active, origin = np.arange(len(pixels)), pixels
    alive = np.ones((2, 4, len(pixels)), bool)
    steps = np.zeros(alive.shape, np.int16)
    rays = np.array([strides, -strides])[:, :, None]
    for distance in range(1, limit_px + 1):
        alive &= inside.take(origin + distance * rays, mode="clip")
        steps += alive
        if distance % 2 and distance < limit_px:
            continue  # filtering the finished chords costs more than one step
        chords = (steps[0] + steps[1] + np.int16(1)) * _STEP_PX[:, None]
        closed = np.where(alive[0] | alive[1], np.float32(np.inf), chords).min(axis=0)
        finished = (closed <= chords.min(axis=0)) | (distance == limit_px)
        done, rest = np.flatnonzero(finished), np.flatnonzero(~finished)
        axis[active[done]] = shortest = chords.take(done, axis=1).argmin(axis=0)
        step_counts[:, active[done]] = steps[:, shortest, done]
        if not len(rest):
            break
        active, origin, alive, steps = active[rest], origin[rest], alive.take(rest, 2), steps.take(rest, 2)

    signs = np.array([[1], [-1]])
    ahead, behind = step_counts + _compute_edge_offsets(
        probability_u8, pixels + step_counts * signs * strides[axis], signs, axis, threshold
    )
    # Clamp the shift to one step: a larger one indicates a lay-by or a side road.
    shift = np.clip((ahead - behind) / 2, -1, 1)
    return shift[:, None] * _AXES[axis], (ahead + behind) / 2 * _STEP_PX[axis], axis


def _compute_edge_offsets(
    probability_u8: Pixels, last: Ints, signs: Ints, axis: Ints, threshold: int
) -> NDArray[np.float32]:
    """Interpolate the sub-pixel threshold crossing beyond each chord's `last` road pixel, in steps."""
    dx, dy = signs * _AXES[axis, 0], signs * _AXES[axis, 1] * probability_u8.shape[1]
    lookup = np.append(np.arange(NO_DATA, dtype=np.float32), np.float32(0))
    inner, outer, *adjacent = (lookup.take(probability_u8.take(last + step)) for step in (0, dx + dy, dx, dy))
    # Value at half a step. A diagonal step passes between two pixels, which doubles the resolution.
    midpoint = (adjacent[0] + adjacent[1]) / 2
    # At a step from maximum probability to 0, the edge is at the midpoint for any threshold.
    cutoff = np.where(
        inner - outer == MAX_PROBABILITY_U8, np.float32(MAX_PROBABILITY_U8 / 2), np.float32(threshold - 0.5)
    )
    # The edge of a low-confidence ridge, a valley or a filled hole has no threshold crossing.
    crossed = (inner > cutoff) & (outer < cutoff)
    first, second = (
        ((a - cutoff) / np.maximum(a - b, 0.5)).clip(0, 1) for a, b in ((inner, midpoint), (midpoint, outer))
    )
    return np.where(crossed, (first + second) / 2, np.float32(0.5))


def stitch_blocks(blocks: list[Paths], gsd_m: float) -> Paths:
    """Merge `blocks` into one graph that is independent of the block layout. Clears `blocks`."""
    paths = Paths.concatenate_parts(blocks).renumber_nodes()
    blocks.clear()
    half_edges, chains = build_chains(paths.u, paths.v, np.zeros(paths.node_count, bool))
    # Process in batches, to avoid a second copy of all pixels.
    parts = []
    for low, high in iterate_batch_bounds(compute_offsets(paths.counts[get_edge_index(half_edges)])[chains]):
        batch = paths.join_half_edges(
            half_edges[chains[low] : chains[high]], chains[low : high + 1] - chains[low]
        )
        parts.append(
            _resample_paths(_orient_edges(batch, paths.degree[batch.u] == 2), compute_spacing_m(gsd_m))
        )
    paths = Paths.concatenate_parts(parts)
    parts.clear()
    return _sort_paths(paths)


def _orient_edges(paths: Paths, ring: NDArray[np.bool_]) -> Paths:
    """Canonicalise the edges: start each ring at its topmost point, and derive direction from geometry."""
    if ring.any():
        first, counts = paths.starts[:-1][ring], paths.counts[ring]
        members, ring_index = concatenate_ranges(first, counts), expand_group_indexes(counts)
        rank = np.lexsort(paths.xy[members].T).argsort().astype(float)
        top = members[find_group_argmin(ring_index, rank)]
        points = paths.points.copy()
        rotated = (members - first[ring_index] + (top - first)[ring_index]) % (counts - 1)[ring_index]
        points[members] = paths.points[first[ring_index] + rotated]
        paths = replace(paths, points=points)
    second, penultimate = paths.xy[paths.tip[::2] + 1], paths.xy[paths.tip[1::2] - 1]
    backward = np.where(paths.u == paths.v, (second - penultimate) @ [1e-3, 1] > 0, paths.u > paths.v)
    return paths.join_half_edges(make_half_edges(np.arange(len(paths)), backward))


def _resample_paths(paths: Paths, step_m: float) -> Paths:
    """Replace each run of pixels about `step_m` long by its mean, keeping endpoints and an interior."""
    points, edge = paths.points.astype(float), paths.edge_of_point
    # Integer millimetres sum exactly, so an edge's runs do not depend on the preceding edges.
    steps_mm = np.rint(np.hypot(*np.diff(points[:, XY], axis=0, prepend=0).T) * 1000).astype(np.int64)
    length_mm = np.diff(np.cumsum(steps_mm)[paths.tip])[::2]
    inner = paths.counts - 2
    runs = np.minimum(np.maximum(np.rint(length_mm / 1000 / step_m).astype(np.intp), 3), inner)
    starts = compute_offsets(runs + 2)
    interior_index = np.arange(len(points)) - paths.starts[edge] - 1
    run = starts[edge] + 1 + interior_index * runs[edge] // np.maximum(inner, 1)[edge]
    run[paths.tip] = np.column_stack([starts[:-1], starts[1:] - 1]).ravel()

    sizes = np.bincount(run)
    means = np.zeros((len(sizes), COLUMNS))
    for column in (0, 1, PROBABILITY):
        means[:, column] = np.bincount(run, points[:, column]) / sizes
    result = Paths(means, starts, paths.u, paths.v)

    # Correct the radius for the chord's angle, up to 22.5 degrees from the normal, now that headings are
    # known.
    before, after = np.arange(len(means)) - 1, np.arange(len(means)) + 1
    before[starts[:-1]] += 1
    after[starts[1:] - 1] -= 1
    heading = normalise_vectors(result.xy[after] - result.xy[before])
    chord = normalise_vectors(_AXES.astype(float)).take(points[:, _AXIS].astype(np.intp), axis=0)
    sine = np.abs(compute_cross(heading.take(run, axis=0), chord)).clip(0.9, 1)
    means[:, RADIUS] = np.bincount(run, points[:, RADIUS] * sine) / sizes
    return result


def _sort_paths(paths: Paths) -> Paths:
    """Sort nodes and edges by position, so that later tie-breaking is independent of the block layout."""
    first = np.unique(paths.tail, return_index=True)[1]
    new_index = np.zeros(paths.node_count, np.intp)
    # Nodes are already in pixel order, except ring nodes, whose pixel depends on the block layout.
    nodes = paths.tail[first]
    ring = paths.degree[nodes] == 2
    x, y = (paths.xy[paths.tip[first]] * ring[:, None]).T
    new_index[nodes[np.lexsort((x, y, ring))]] = np.arange(len(nodes))
    paths = replace(paths, u=new_index[paths.u], v=new_index[paths.v])
    midpoint = paths.xy[paths.starts[:-1] + paths.counts // 2]
    return paths.join_half_edges(make_half_edges(np.lexsort((*midpoint.T, paths.v, paths.u))))
