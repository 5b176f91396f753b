"""Collapse of sliver faces, which form where a single road has a short median."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import shapely

from roadextract.geo.planar import compute_cross, compute_dot, compute_norm
from roadextract.graph.faces import find_faces
from roadextract.graph.half_edges import get_edge_index, get_twin
from roadextract.graph.incident_edges import fit_incident_edges
from roadextract.graph.paths import RADIUS, XY, Paths

MAX_SLIVER_FACE_M = 100.0
# Maximum mean width of the unpaved interior of a sliver face. A wider face separates two roads.
MAX_MEDIAN_M = 3.5
# Maximum angle between the two sides of a sliver face at its tip.
MAX_TIP_DEGREES = 75.0
# Maximum offset of the face's centre from the trunk's axis, as a fraction of face width. Excludes lay-bys.
MAX_SKEW = 0.3
# A face of smaller mean width cannot be a lay-by, so MAX_SKEW does not apply.
MIN_LAY_BY_M = 6.0


def collapse_sliver_faces(paths: Paths, *, binary: bool) -> Paths:
    """Replace each short, thin face that is pointed at both ends by its centreline."""
    faces = find_faces(paths)
    length_m = faces.perimeter_m / 2
    paved_m2 = np.bincount(faces.face, (paths.radius_m * paths.length_m).repeat(2))
    thin = (
        (faces.area_m2 > 0)
        & (faces.area_m2 - paved_m2 < MAX_MEDIAN_M * length_m)
        & (length_m < MAX_SLIVER_FACE_M)
    )
    border = np.flatnonzero(thin[faces.face])
    if not len(border):
        return paths
    outgoing = faces.following[border]
    fit_length_m = np.minimum(length_m[faces.face[border]] / 2, 20)
    heading_in = paths.compute_heading(get_twin(border), fit_length_m)
    heading_out = paths.compute_heading(outgoing, fit_length_m)
    pointed = compute_dot(heading_in, heading_out) > np.cos(np.radians(MAX_TIP_DEGREES))
    pointed &= paths.degree[paths.tail[outgoing]] == 3
    trunk = faces.following[get_twin(outgoing)]
    _, _, near, heading, _ = fit_incident_edges(paths, trunk, paths.points[paths.tip[trunk], RADIUS])
    sliver = faces.face[border]
    width_m = faces.area_m2[sliver] / length_m[sliver]
    skew_m = np.abs(compute_cross(heading, faces.centre[sliver] - near))
    pointed &= (skew_m < MAX_SKEW * width_m) | (width_m < MIN_LAY_BY_M)
    if binary:
        # In a binary mask, keep the island unless the trunk is about as wide as both sides together.
        pointed &= paths.radius_m[get_edge_index(trunk)] > 1.5 * paths.radius_m[get_edge_index(outgoing)]
    tips = outgoing[pointed]
    tips = tips[np.bincount(faces.face[tips])[faces.face[tips]] == 2]

    dropped, incident, targets, used_nodes = [], [], [], set[int]()
    for first, second in tips[np.argsort(faces.face[tips], kind="stable")].reshape(-1, 2).tolist():
        cycle = faces.list_boundary(first)
        nodes = set(paths.tail[cycle].tolist())
        if len(nodes) < len(cycle) or not used_nodes.isdisjoint(nodes):
            continue
        used_nodes |= nodes
        kept, other = np.split(cycle, np.flatnonzero(cycle == second))
        points = np.concatenate([np.arange(*paths.starts[edge : edge + 2]) for edge in get_edge_index(kept)])
        near, far = paths.join_half_edges(cycle, np.array([0, len(kept), len(cycle)])).to_linestrings()
        fraction = shapely.line_locate_point(near, shapely.points(paths.xy[points]), normalized=True)
        far_xy = shapely.get_coordinates(shapely.line_interpolate_point(far, 1 - fraction, normalized=True))
        paths.points[points, RADIUS] += compute_norm(far_xy - paths.xy[points]) / 2
        paths.points[points, XY] = (paths.xy[points] + far_xy) / 2
        dropped += get_edge_index(other).tolist()
        for last, branch in pairwise(other.tolist()):
            while (branch := int(faces.following[get_twin(np.array(branch))])) != get_twin(np.array(last)):
                incident.append(branch)
                targets.append(points[compute_norm(paths.xy[points] - paths.xy[paths.tip[branch]]).argmin()])
    if not dropped:
        return paths

    # Reconnect the dropped side's incident edges to the centreline. Splitting preserves point order.
    incident_array, target_array = np.array(incident, np.intp), np.array(targets, np.intp)
    paths.xy[paths.tip[incident_array]] = paths.xy[target_array]
    split, target_nodes = replace(paths).split_at(target_array)
    shift = np.searchsorted(np.setdiff1d(target_array, paths.tip), paths.tip)
    renumbered = np.searchsorted(split.tip, paths.tip + shift)
    tail = split.tail.copy()
    tail[renumbered[incident_array]] = target_nodes
    return (
        replace(split, u=tail[::2], v=tail[1::2])
        .drop_edges(get_edge_index(renumbered[2 * np.array(dropped)]))
        .dissolve_edges()
    )
