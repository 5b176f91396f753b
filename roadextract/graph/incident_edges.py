"""Axis fitting for the edges incident to a junction, and detection of co-circular and parallel pairs."""

from typing import NamedTuple

import numpy as np

from roadextract.geo.planar import compute_cross, compute_dot, compute_norm, normalise_vectors, rotate_left
from roadextract.geo.ragged import Floats, Ints, find_group_argmin, list_group_pairs
from roadextract.graph.half_edges import find_mutually_cheapest, get_edge_index, get_twin
from roadextract.graph.paths import STRAIGHT_M, Paths

# Length, in junction radii, over which a junction distorts the skeleton of each incident edge.
ZONE_RADII = 1.1
# Length over which the axis is fitted beyond that zone: in junction radii, and its minimum in metres.
FIT_LENGTH_RADII, FIT_LENGTH_M = 3.0, 10.0
# An edge with this sagitta over the fit length has half weight in the junction position.
SAGITTA_M = 0.5
# Two incident edges form one arc if a circle fits about as well as their separate axes. For short links a
# residual below this tolerance suffices; no residual may exceed three times the tolerance.
ARC_TOLERANCE_M = 0.1
# Maximum angle between parallel carriageways.
PARALLEL_DEGREES = 15.0
_FRACTIONS = np.linspace(0, 1, 5)


class IncidentEdges(NamedTuple):
    """One row for each half-edge that leaves a junction."""

    zone_m: Floats  # length of the distorted zone
    fit_length_m: Floats  # length of the next interval, to which the axis is fitted
    near: Floats  # a point on its axis
    heading: Floats
    weight: Floats  # least-squares weight in the junction position


def fit_incident_edges(paths: Paths, half_edges: Ints, radius_m: Floats) -> IncidentEdges:
    """Fit an axis to each half-edge, beyond the distorted zone of its junction of half-width `radius_m`."""
    length_m = paths.length_m[get_edge_index(half_edges)]
    zone_m = np.minimum(ZONE_RADII * radius_m, 0.45 * length_m)
    requested_m = np.maximum(FIT_LENGTH_RADII * radius_m, FIT_LENGTH_M)
    clearance_m = length_m - 2 * zone_m
    near, heading, sagitta_m = paths.fit_axis(half_edges, zone_m, requested_m, clearance_m)

    # A narrow road is distorted across the full width of a much wider one, so refit it further out.
    narrow = 3 * paths.radius_m[get_edge_index(half_edges)] < radius_m
    refit = np.flatnonzero(narrow & (sagitta_m > STRAIGHT_M) & (clearance_m > requested_m))
    extra_m = zone_m[refit] / 2
    fit = paths.fit_axis(
        half_edges[refit], zone_m[refit] + extra_m, requested_m[refit], clearance_m[refit] - extra_m
    )
    straight = fit[2] < STRAIGHT_M
    refit = refit[straight]
    near[refit], heading[refit], sagitta_m[refit] = (column[straight] for column in fit)
    zone_m[refit] += extra_m[straight]

    weight = np.minimum(clearance_m / requested_m, 1) ** 2 / (1 + (sagitta_m / SAGITTA_M) ** 4)
    return IncidentEdges(zone_m, np.minimum(requested_m, clearance_m), near, heading, weight)


def align_with_arcs(paths: Paths, half_edges: Ints, incident: IncidentEdges, centre: Floats) -> IncidentEdges:
    """Replace the axes of two co-circular incident edges by the circle's tangent at the junction.

    Their straight axes would intersect outside the curve and turn a roundabout into a polygon.
    """
    node = paths.tail[half_edges]
    a, b = list_group_pairs(node)
    outward = normalise_vectors(incident.near - centre[node])
    bent = compute_dot(incident.heading[a], incident.heading[b]) > -0.995
    bent &= compute_dot(outward[a], outward[b]) < 0.3
    pairs = np.column_stack([a[bent], b[bent]])
    distance_m = incident.zone_m[pairs, None] + incident.fit_length_m[pairs, None] * _FRACTIONS
    xy = paths.interpolate_xy(np.repeat(half_edges[pairs], len(_FRACTIONS)), distance_m.ravel()).reshape(
        -1, 2, len(_FRACTIONS), 2
    )
    lateral_offset_m = compute_cross(incident.heading[pairs, None], xy - incident.near[pairs, None])
    axis_residual_m = lateral_offset_m.std(axis=2)

    # y = c0 + c1 x + c2 (x² + y²), in the frame of the chord, is a circle that may also be a straight line.
    origin = centre[node[pairs[:, 0]]]
    chord = normalise_vectors(xy[:, 0].mean(axis=1) - xy[:, 1].mean(axis=1))
    offset = xy.reshape(-1, 2 * len(_FRACTIONS), 2) - origin[:, None]
    x, y = compute_dot(chord[:, None], offset), compute_cross(chord[:, None], offset)[:, :, None]
    terms = np.stack([np.ones_like(x), x, compute_dot(offset, offset)], axis=2)
    fit = np.linalg.solve(terms.swapaxes(1, 2) @ terms + 1e-6 * np.eye(3), terms.swapaxes(1, 2) @ y)
    residual_m = np.sqrt(((terms @ fit - y).reshape(lateral_offset_m.shape) ** 2).mean(axis=2))

    # The arcs of a small roundabout are too short to have a measurable sagitta.
    linked = paths.degree[paths.tail[get_twin(half_edges[pairs])]] > 2
    linked &= incident.fit_length_m[pairs] < FIT_LENGTH_M
    linked &= paths.degree[node[pairs]] == 3
    tolerance_m = np.maximum(1.5 * axis_residual_m, ARC_TOLERANCE_M * linked).clip(max=3 * ARC_TOLERANCE_M)
    on_road = np.abs(fit[:, 0, 0]) < 0.6 * incident.zone_m[pairs].max(axis=1)
    valid = np.flatnonzero((residual_m < tolerance_m).all(axis=1) & on_road)
    # Each incident edge belongs to at most one arc.
    valid = valid[find_mutually_cheapest(pairs[valid, 0], pairs[valid, 1], residual_m[valid].max(axis=1))]
    pairs, chord, (c0, c1, c2) = pairs[valid], chord[valid], fit[valid, :, 0].T
    gradient = rotate_left(chord) - chord * c1[:, None]
    slope = compute_norm(gradient)
    to_circle_m = 2 * c0 / (slope + np.sqrt((slope**2 - 4 * c0 * c2).clip(0)))
    tangent = -rotate_left(normalise_vectors(gradient))

    near, heading, weight = incident.near.copy(), incident.heading.copy(), incident.weight.copy()
    near[pairs] = (origin[valid] + normalise_vectors(gradient) * to_circle_m[:, None])[:, None]
    heading[pairs] = np.stack([tangent, -tangent], axis=1)
    weight[pairs] = 1
    return incident._replace(near=near, heading=heading, weight=weight)


def find_parallel_pair(
    paths: Paths, half_edges: Ints, incident: IncidentEdges, centre: Floats
) -> tuple[Ints, Ints, Floats, Floats]:
    """Find two parallel incident edges per node. Returns their rows and the node's projection on each."""
    node, radius_m = paths.tail[half_edges], paths.radius_m[get_edge_index(half_edges)]
    axial_m = compute_dot(centre[node] - incident.near, incident.heading)
    projected_xy = incident.near + incident.heading * axial_m[:, None]
    a, b = list_group_pairs(node)
    cosine = compute_dot(incident.heading[a], incident.heading[b])
    distance_m = compute_norm(projected_xy[a] - projected_xy[b])
    # Exclude acute forks and crossings, whose axes intersect at the node.
    is_valid = (cosine > np.cos(np.radians(PARALLEL_DEGREES))) & (distance_m > radius_m[a] + radius_m[b])
    is_valid &= np.minimum(incident.fit_length_m[a], incident.fit_length_m[b]) > FIT_LENGTH_M
    a, b = a[is_valid], b[is_valid]
    best = find_group_argmin(node[a], -cosine[is_valid])
    return a[best], b[best], projected_xy[a[best]], projected_xy[b[best]]
