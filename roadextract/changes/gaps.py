"""Finds undershoots in a map: dangles from which a detected road continues to another line.

Such a gap is shorter than the matching tolerance, but it disconnects every route through it.
"""

import numpy as np
import shapely
from scipy.cluster.hierarchy import DisjointSet

from roadextract.changes.network import MapNetwork
from roadextract.changes.z_levels import AT_GRADE
from roadextract.geo.lines import Lines
from roadextract.geo.planar import compute_dot, compute_norm
from roadextract.geo.ragged import Flags, Floats, find_group_argmin
from roadextract.geo.segments import index_points
from roadextract.graph.chains import label_components
from roadextract.io.layer import Geometries

_MAX_TURN_DEG = 70


def find_gap_links(mapped: MapNetwork, roads: Lines, joined_xy: Floats) -> Geometries:
    """Return straight links across the gaps, except at `joined_xy`, where other candidates connect."""
    tolerance_m = mapped.tolerance_m
    xy, heading = mapped.find_dangles()
    node_xy, node = roads.nodes
    degree = np.bincount(node.ravel(), minlength=len(node_xy))
    road_ends = shapely.STRtree(shapely.points(node_xy[degree == 1]))
    is_open = ~np.isin(xy @ [1, 1j], joined_xy @ [1, 1j])
    is_open[road_ends.query(shapely.points(xy), "dwithin", tolerance_m)[0]] = False
    xy, heading = xy[is_open], heading[is_open]

    # The second query point, `tolerance_m` ahead, finds a line that merges at a shallow angle.
    probe, chainage_m, _ = mapped.lines.find_nearby(
        np.concatenate([xy, xy + tolerance_m * heading]), 2.5 * tolerance_m
    )
    end, line = probe % max(len(xy), 1), mapped.lines.get_line_index(chainage_m)
    chainage_m, inside = mapped.snap_to_node(chainage_m)
    target = mapped.lines.interpolate_xy(chainage_m)
    step = target - xy[end]
    is_ahead = compute_dot(step, heading[end]) > np.cos(np.radians(_MAX_TURN_DEG)) * compute_norm(step)
    is_allowed = is_ahead & ~mapped.is_path[line] & ~(inside & (mapped.z_level[line] != AT_GRADE))
    end, target, step = end[is_allowed], target[is_allowed], step[is_allowed]
    sample_xy = xy[end, None] + step[:, None] * np.linspace(0, 1, 7)[:, None]
    distance_m = roads.find_nearest(sample_xy.reshape(-1, 2), tolerance_m / 2)[1]
    is_detected = np.isfinite(distance_m).reshape(-1, 7).all(axis=1)
    best = np.flatnonzero(is_detected)[find_group_argmin(end[is_detected], compute_norm(step[is_detected]))]

    # Two opposing dangles yield the same link, so deduplicate.
    node_xy, node = index_points(np.stack([xy[end[best]], target[best]], axis=1).reshape(-1, 2))
    return shapely.linestrings(node_xy[np.unique(np.sort(node.reshape(-1, 2), axis=1), axis=0)])


def flag_redundant_links(candidates: Lines, is_inferred: Flags, mapped: MapNetwork) -> Flags:
    """Flag the inferred links that connect no new component of the map, by Kruskal's algorithm.

    A dangle that was only bridged to the next street is usually a true dead end.
    """
    node_xy, node = candidates.nodes
    map_node_xy, map_node = mapped.lines.nodes
    point, chainage_m, _ = mapped.lines.find_nearby(node_xy, 1e-3)
    is_inferred = is_inferred & np.isin(node, point).all(axis=1)
    node = node + len(map_node_xy)
    joins = np.column_stack([map_node[mapped.lines.get_line_index(chainage_m), 0], point + len(map_node_xy)])
    known_edges = np.concatenate([map_node[~mapped.is_path], joins, node[~is_inferred]])
    component = label_components(known_edges[:, 0], known_edges[:, 1], len(map_node_xy) + len(node_xy))[node]
    components, is_redundant = DisjointSet(component[is_inferred].ravel()), is_inferred.copy()
    for link in sorted(np.flatnonzero(is_inferred), key=candidates.length_m.__getitem__):
        is_redundant[link] = not components.merge(*component[link])
    return is_redundant
