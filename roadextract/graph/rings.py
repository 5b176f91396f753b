"""Small cycles: fit a circle to each roundabout, and collapse each fully paved face to a node."""

from dataclasses import replace

import numpy as np

from roadextract.geo.planar import compute_cross, compute_dot, compute_norm, normalise_vectors
from roadextract.geo.probability import NO_DATA, ProbabilityRaster
from roadextract.geo.ragged import (
    Flags,
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    expand_group_indexes,
)
from roadextract.graph.chains import label_components
from roadextract.graph.faces import Faces, find_faces
from roadextract.graph.half_edges import get_edge_index, get_twin
from roadextract.graph.incident_edges import fit_incident_edges
from roadextract.graph.paths import BRIDGED, COLUMNS, PROBABILITY, RADIUS, XY, Paths
from roadextract.graph.sample import sample_probability_u8
from roadextract.graph.thin import MAX_RADIUS_M

MIN_ROUNDABOUT_RADIUS_M, MAX_ROUNDABOUT_RADIUS_M = 4.0, 45.0
# Minimum compactness (Polsby-Popper, 4πA/P²) of a roundabout candidate; a square has 0.79. The limit is
# relaxed for small rings, which their incident edges distort by about a metre.
MIN_COMPACTNESS = 0.86
# Maximum RMS deviation of the central island from its circle, as a fraction of the radius, plus a quarter of
# a pixel. A square has 0.11.
MAX_ISLAND_ERROR = {True: 0.05, False: 0.07}  # keyed by `raster.binary`
# A ring up to this radius with road at its centre is an artefact of the probability raster.
MAX_ARTEFACT_RADIUS_M = 12.0
_ARC_STEP = np.radians(7.5)
_RAYS = np.column_stack([f(np.arange(32) * np.pi / 16) for f in (np.cos, np.sin)])
_SAMPLES_PER_RAY = 64


def redraw_rings(paths: Paths, raster: ProbabilityRaster, threshold: int) -> tuple[Paths, Ints]:
    """Redraw roundabouts and paved faces. Also returns the roundabout nodes, which must stay fixed."""
    faces = find_faces(paths)
    if (paved := _find_paved_faces(paths, faces, raster, threshold)).any():
        paths = _collapse_faces(paths, faces, paved)
        faces = find_faces(paths)

    radius_m = faces.perimeter_m / (2 * np.pi)
    in_range = (radius_m > MIN_ROUNDABOUT_RADIUS_M) & (radius_m < MAX_ROUNDABOUT_RADIUS_M)
    is_compact = faces.area_m2 > np.pi * radius_m * (MIN_COMPACTNESS * radius_m - 1)
    candidates = np.flatnonzero(in_range & is_compact)
    is_round = np.zeros(len(radius_m), bool)
    centre = faces.centre.copy()
    for batch_start in range(0, len(candidates), 256):
        batch = candidates[batch_start : batch_start + 256]
        is_round[batch], centre[batch], radius_m[batch] = _fit_circles(raster, centre[batch], radius_m[batch])
    # Skip rings that have a node in common, as it cannot be placed on both circles.
    ring = np.flatnonzero(is_round[faces.face])
    shared = np.bincount(paths.tail[ring], minlength=paths.node_count)[paths.tail[ring]] > 1
    ring = ring[~np.isin(faces.face[ring], faces.face[ring[shared]])]
    if not len(ring):
        return paths, ring
    return _draw_circles(paths, ring, centre[faces.face[ring]], radius_m[faces.face[ring]]), paths.tail[ring]


def _find_paved_faces(paths: Paths, faces: Faces, raster: ProbabilityRaster, threshold: int) -> Flags:
    """Flag the faces that enclose no island: a vehicle on a wide road, or a cleared blob interior."""
    hollowed = (
        np.bincount(faces.face, (paths.radius_m * paths.length_m).repeat(2))
        > MAX_RADIUS_M / 3 * faces.perimeter_m
    )
    limit_m = np.where(hollowed, 1.5 * MAX_RADIUS_M, 0 if raster.binary else MAX_ARTEFACT_RADIUS_M)
    paved = (faces.area_m2 > 0) & (faces.perimeter_m < 2 * np.pi * limit_m)
    paved[paved] = sample_probability_u8(raster, faces.centre[paved]) % NO_DATA >= 0.75 * threshold
    return paved


def _collapse_faces(paths: Paths, faces: Faces, chosen: Flags) -> Paths:
    """Replace each chosen face by one node at its centre."""
    ring = np.flatnonzero(chosen[faces.face])
    node = label_components(paths.tail[ring], paths.tail[get_twin(ring)], paths.node_count)
    incident = paths.find_incident_edges(ring)
    # Faces that touch become one node, midway between their centres.
    group, group_index = node[paths.tail[ring]], node[paths.tail[incident]]
    sums = np.column_stack([np.bincount(group, axis) for axis in faces.centre[faces.face[ring]].T])
    centroid = sums[group_index] / np.bincount(group)[group_index, None]
    zone_m = np.minimum(
        paths.points[paths.tip[incident], RADIUS], 0.45 * paths.length_m[get_edge_index(incident)]
    )
    paths.points[paths.tip[incident], RADIUS] += compute_norm(paths.xy[paths.tip[incident]] - centroid)
    paths = paths.straighten_starts(incident, zone_m, centroid)
    return replace(paths, u=node[paths.u], v=node[paths.v]).drop_edges(get_edge_index(ring)).dissolve_edges()


def _fit_circles(raster: ProbabilityRaster, centre: Floats, radius_m: Floats) -> tuple[Flags, Floats, Floats]:
    """Return whether each ring's island is circular, and the centre and radius of the road around it.

    The fit uses the island's border, because incident edges distort the skeleton but not the island.
    """
    step_m = (1.5 * radius_m + 4) / _SAMPLES_PER_RAY
    distance_m = step_m[:, None, None] * (np.arange(_SAMPLES_PER_RAY) + 0.5)
    sample_xy = centre[:, None, None] + _RAYS[:, None] * distance_m[..., None]
    probability_u8 = sample_probability_u8(raster, sample_xy) % NO_DATA
    near = np.abs(distance_m / radius_m[:, None, None] - 1) < 0.3
    peak = (probability_u8 * near).argmax(axis=2)[..., None]
    off_road = 2 * probability_u8 < np.take_along_axis(probability_u8, peak, axis=2)
    index = np.arange(_SAMPLES_PER_RAY)
    inner_m = np.where(off_road & (index < peak), index + 1, 0).max(axis=2) * step_m[:, None]
    outer_m = np.where(off_road & (index > peak), index, _SAMPLES_PER_RAY).min(axis=2) * step_m[:, None]

    # The centre offset is the first Fourier harmonic of the radial distance.
    shift = 2 * inner_m @ _RAYS / len(_RAYS)
    island_m = inner_m.mean(axis=1)
    error_m = (inner_m - shift @ _RAYS.T).std(axis=1)
    tolerance_m = MAX_ISLAND_ERROR[raster.binary] * island_m + raster.grid.gsd_m / 4
    # A low quantile selects the rays that pass between the incident edges.
    fitted_m = island_m + np.quantile(outer_m - inner_m, 0.3, axis=1) / 2
    is_round = (error_m < tolerance_m) & (island_m > 1) & (np.abs(fitted_m / radius_m - 1) < 0.3)
    return is_round, centre + shift, fitted_m


def _draw_circles(paths: Paths, ring: Ints, centre: Floats, radius_m: Floats) -> Paths:
    """Replace each half-edge of `ring` by an arc of its circle, and reconnect the incident edges."""
    row = np.zeros(paths.node_count, np.intp)
    row[paths.tail[ring]] = np.arange(len(ring))
    outward = normalise_vectors(paths.xy[paths.tip[ring]] - centre)

    # Move each node to where its incident edge's axis intersects the circle, clamped to preserve node order.
    incident = paths.find_incident_edges(ring)
    group_index = row[paths.tail[incident]]
    zone_m, _, near, heading, weight = fit_incident_edges(
        paths, incident, paths.points[paths.tip[incident], RADIUS]
    )
    offset = near - centre[group_index]
    half_chord_m = np.sqrt((radius_m[group_index] ** 2 - compute_cross(heading, offset) ** 2).clip(0))
    crossing = normalise_vectors(offset + heading * (half_chord_m - compute_dot(heading, offset))[:, None])
    turn = np.bincount(
        group_index, compute_cross(outward[group_index], crossing) * weight, len(ring)
    ) / np.bincount(group_index, minlength=len(ring)).clip(1)
    head = row[paths.tail[get_twin(ring)]]
    bearing = np.arctan2(outward[:, 1], outward[:, 0])
    sweep = np.where(
        head == np.arange(len(ring)), 2 * np.pi, (bearing[head] - bearing + 0.1) % (2 * np.pi) - 0.1
    )
    clearance = np.abs(sweep)
    clearance[head] = np.minimum(clearance[head], np.abs(sweep))
    turn = turn.clip(-0.3 * clearance, 0.3 * clearance)
    bearing, sweep = bearing + turn, sweep + turn[head] - turn

    counts = np.ceil(np.abs(sweep) / _ARC_STEP).astype(np.intp).clip(1) + 1
    arc = expand_group_indexes(counts)
    bearing = (
        bearing[arc] + sweep[arc] * concatenate_ranges(np.zeros_like(counts), counts) / (counts - 1)[arc]
    )
    edges = get_edge_index(ring)
    points = np.empty((len(arc), COLUMNS))
    points[:, XY] = centre[arc] + radius_m[arc, None] * np.column_stack([np.cos(bearing), np.sin(bearing)])
    points[:, RADIUS] = paths.radius_m[edges][arc]
    points[:, PROBABILITY] = paths.average_per_edge(PROBABILITY)[edges][arc]
    points[:, BRIDGED] = (paths.sum_per_edge(paths.points[:, BRIDGED])[edges] / counts)[arc]
    arcs = Paths(points, compute_offsets(counts), paths.tail[ring], paths.tail[get_twin(ring)])
    paths = paths.straighten_starts(incident, zone_m, arcs.xy[arcs.starts[group_index]])
    return Paths.concatenate_parts([paths.drop_edges(edges), arcs])
