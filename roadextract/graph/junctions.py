"""Junction reconstruction from road axes. Thinning splits a crossroads in two and kinks a T-junction."""

from dataclasses import replace

import numpy as np

from roadextract.geo.planar import compute_angle, compute_cross, compute_dot, compute_norm, rotate_left
from roadextract.geo.ragged import Flags, Floats, Ints, find_group_argmin
from roadextract.graph.half_edges import (
    find_mutually_cheapest,
    get_edge_index,
    list_half_edges,
    make_half_edges,
)
from roadextract.graph.incident_edges import align_with_arcs, find_parallel_pair, fit_incident_edges
from roadextract.graph.paths import BRIDGED, RADIUS, XY, Paths

# Two junctions are merged if their distance is below this fraction of the sum of their radii.
MERGE_RADII = 0.8
# Maximum deviation from a straight line of the roads through a shallow crossing.
STRAIGHT_DEGREES = 15.0
# Minimum turn of a corner over two vertices on each side, and minimum ratio of its width to the road's.
CORNER_DEGREES, CORNER_BULGE = 35.0, 1.05
# Weight of a node's skeleton position, relative to 1 for an incident edge, and its maximum shift along an
# edge, in junction radii. Both allow a ramp that diverges at 10 degrees.
REGULARISATION_WEIGHT = 0.003
MAX_SHIFT_RADII = 8.0
_MAX_ITERATIONS = 3  # each can double the number of skeleton junctions merged into one node


def rebuild_junctions(paths: Paths, fixed: Ints) -> Paths:
    """Merge the nodes of each junction, except `fixed`, and move it to the intersection of the road axes."""
    paths, corners = paths.split_at(_find_corners(paths))
    if paths.degree.max(initial=0) < 3 and not len(corners):
        return paths
    centre = paths.compute_node_xy()
    radius_m = np.zeros(paths.node_count)
    np.maximum.at(radius_m, paths.tail, paths.points[paths.tip, RADIUS])
    # Where a bridge meets a road the mask has no bulge, so the wider road sets the size.
    np.maximum.at(radius_m, paths.tail, np.repeat(paths.radius_m, 2))

    junction = paths.degree > 2
    junction[fixed] = False
    node, keep = np.arange(paths.node_count), np.ones(len(paths), bool)
    crossing = _find_shallow_crossings(paths, radius_m)
    for _ in range(_MAX_ITERATIONS):
        u, v = node[paths.u], node[paths.v]
        distance_m = np.maximum(compute_norm(centre[u] - centre[v]), paths.length_m)
        close = (distance_m < MERGE_RADII * (radius_m[u] + radius_m[v])) | crossing
        links = np.flatnonzero(keep & close & junction[u] & junction[v] & (u != v))
        # Contract a link only if it is the shortest at both nodes, to prevent chained merges.
        links = links[find_mutually_cheapest(u[links], v[links], distance_m[links])]
        u, v = u[links], v[links]
        centre[u] = (centre[u] + centre[v]) / 2
        radius_m[u] = np.maximum(radius_m[u], radius_m[v])
        merged = np.arange(paths.node_count)
        merged[v] = u
        node, keep[links] = merged[node], False
        crossing[:] = False

    paths = replace(paths, u=node[paths.u], v=node[paths.v]).join_half_edges(
        make_half_edges(np.flatnonzero(keep))
    )
    junction[corners] = True
    paths, centre, radius_m = _separate_carriageways(paths, junction, centre, radius_m)
    junction = np.pad(junction, (0, len(centre) - len(junction)), constant_values=True)
    return _align_incident_edges(
        paths, np.flatnonzero(junction[paths.tail]), centre, radius_m
    ).dissolve_edges()


def _find_corners(paths: Paths) -> Ints:
    """Return the point indexes of sharp corners, which thinning distorts as it does junctions.

    A corner is distinguished from a curve by being wider than its road.
    """
    edge = paths.edge_of_point
    index = np.flatnonzero(paths.points[:, RADIUS] > CORNER_BULGE * paths.radius_m[edge])
    index = index[(index >= paths.starts[edge[index]] + 5) & (index < paths.starts[edge[index] + 1] - 5)]
    xy = paths.xy[index]
    turn = np.abs(compute_angle(xy - paths.xy[index - 2], paths.xy[index + 2] - xy))
    index, turn = index[turn > CORNER_DEGREES], turn[turn > CORNER_DEGREES]
    return index[find_group_argmin(np.cumsum(np.diff(index, prepend=-9) > 3), -turn)]


def _separate_carriageways(
    paths: Paths, junction: Flags, centre: Floats, radius_m: Floats
) -> tuple[Paths, Floats, Floats]:
    """Split each junction that spans two parallel carriageways into two nodes and a link."""
    half_edges = np.flatnonzero((paths.degree[paths.tail] > 3) & junction[paths.tail])
    if not len(half_edges):
        return paths, centre, radius_m
    node = paths.tail[half_edges]
    incident = fit_incident_edges(paths, half_edges, radius_m[node])
    parallel, _, first_xy, second_xy = find_parallel_pair(paths, half_edges, incident, centre)
    nodes = node[parallel]

    selected = np.isin(node, nodes)
    half_edges, pair = half_edges[selected], np.searchsorted(nodes, node[selected])
    across = (second_xy - first_xy)[pair]
    axis_midpoint = (incident.near + incident.heading * incident.fit_length_m[:, None] / 2)[selected]
    side = compute_dot(axis_midpoint - first_xy[pair], across) / compute_dot(across, across) - 0.5
    second_count, first_count, median_count = (
        np.bincount(pair, flags, len(nodes)) for flags in (side > 0, side < 0, np.abs(side) < 0.2)
    )
    # An edge that continues along the median is the carriageways' common trunk, so do not split.
    is_split = (second_count > 1) & (first_count > 1) & (median_count == 0)
    if not is_split.any():
        return paths, centre, radius_m
    new_node = len(centre) + np.cumsum(is_split) - 1
    tail, moved = paths.tail.copy(), is_split[pair] & (side > 0)
    tail[half_edges[moved]] = new_node[pair[moved]]

    narrowest = half_edges[find_group_argmin(pair, paths.radius_m[get_edge_index(half_edges)])][is_split]
    points = paths.points[paths.tip[narrowest]].repeat(2, axis=0)
    points[:, XY] = np.stack([first_xy[is_split], second_xy[is_split]], axis=1).reshape(-1, 2)
    points[:, RADIUS], points[:, BRIDGED] = paths.radius_m[get_edge_index(narrowest)].repeat(2), 0
    nodes = nodes[is_split]
    links = Paths(points, 2 * np.arange(len(nodes) + 1), nodes, new_node[is_split])
    centre = np.concatenate([centre, second_xy[is_split]])
    centre[nodes] = first_xy[is_split]
    paths = Paths.concatenate_parts([replace(paths, u=tail[::2], v=tail[1::2]), links])
    # The radius measured across both carriageways overestimates that of either junction.
    radius_m = np.concatenate([radius_m, np.minimum(radius_m[nodes], links.length_m)])
    radius_m[nodes] = radius_m[links.v]
    return paths, centre, radius_m


def _find_shallow_crossings(paths: Paths, radius_m: Floats) -> Flags:
    """Flag the links that are thinning artefacts of two straight roads crossing at an acute angle."""
    is_fork = paths.degree == 3
    links = np.flatnonzero(is_fork[paths.u] & is_fork[paths.v] & (paths.length_m < 10 * paths.radius_m))
    is_crossing = np.zeros(len(paths), bool)
    if not len(links):
        return is_crossing
    by_node = np.argsort(paths.tail, kind="stable")
    inner = list_half_edges(links)
    around = by_node[np.searchsorted(paths.tail[by_node], paths.tail[inner])[:, None] + np.arange(3)]
    half_edges = around[around != inner[:, None]]
    _, _, near, heading, weight = fit_incident_edges(paths, half_edges, radius_m[paths.tail[half_edges]])
    near, heading = near.reshape(-1, 4, 2), heading.reshape(-1, 4, 2)

    def is_continuation(a: int, b: int) -> Flags:
        chord = near[:, b] - near[:, a]
        turn = np.maximum(
            np.abs(compute_angle(-heading[:, a], chord)), np.abs(compute_angle(chord, heading[:, b]))
        )
        return turn < STRAIGHT_DEGREES

    # Edges 0 and 1 leave one node, 2 and 3 the other. In a crossing, each continues on the opposite side.
    axis = near[:, 2] + near[:, 3] - near[:, 0] - near[:, 1]
    swapped = compute_cross(axis, near[:, 0] - near[:, 1]) * compute_cross(axis, near[:, 2] - near[:, 3]) > 0
    crosses = np.where(
        swapped, is_continuation(0, 3) & is_continuation(1, 2), is_continuation(0, 2) & is_continuation(1, 3)
    )
    is_crossing[links] = crosses & (weight.reshape(-1, 4).min(axis=1, initial=1) > 0.05)
    return is_crossing


def _align_incident_edges(paths: Paths, half_edges: Ints, centre: Floats, radius_m: Floats) -> Paths:
    """Move each node to the intersection of its incident edges' axes, and straighten the edges to it."""
    node = paths.tail[half_edges]
    zone_m, _, near, heading, weight = align_with_arcs(
        paths, half_edges, fit_incident_edges(paths, half_edges, radius_m[node]), centre
    )

    # Weighted least-squares intersection of the axes, with Tikhonov regularisation to the skeleton position.
    normal = rotate_left(heading)
    residual_m = compute_dot(normal, near - centre[node])
    normal_matrix = np.tile(REGULARISATION_WEIGHT * np.eye(2), (len(centre), 1, 1))
    right_hand_side = np.zeros((len(centre), 2))
    np.add.at(normal_matrix, node, weight[:, None, None] * normal[:, :, None] * normal[:, None, :])
    np.add.at(right_hand_side, node, (weight * residual_m)[:, None] * normal)
    shift = np.linalg.solve(normal_matrix, right_hand_side[:, :, None])[:, :, 0].astype(float)

    # A fork's apex can lie far along its trunk, but clamp the shift to the road and before the next node.
    length_m = paths.length_m[get_edge_index(half_edges)]
    axial_m, lateral_m = compute_dot(shift[node], heading), np.abs(compute_cross(shift[node], heading))
    on_edge_scale = np.minimum(radius_m[node] / np.maximum(lateral_m, 1e-9), 1) * (axial_m > 0)
    scale = np.minimum(radius_m / np.maximum(compute_norm(shift), 1e-9), 1)
    np.maximum.at(scale, node, on_edge_scale)
    np.minimum.at(
        scale, node, np.minimum(0.4 * length_m, MAX_SHIFT_RADII * radius_m[node]) / np.maximum(axial_m, 1e-9)
    )
    start = (centre + shift * scale[:, None])[node]

    advance_m = compute_dot(start - paths.xy[paths.tip[half_edges]], heading).clip(0)
    return paths.straighten_starts(half_edges, np.minimum(zone_m + advance_m, 0.49 * length_m), start)
