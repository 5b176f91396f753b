"""Nodes new roads into a map: both are split at every junction, and no vertex of the map moves."""

from typing import NamedTuple

import numpy as np
import pyproj
import shapely
from scipy.spatial import KDTree

from roadextract.changes.projection import LocalProjection
from roadextract.changes.z_levels import AT_GRADE, TUNNEL
from roadextract.geo.grid import get_world_width
from roadextract.geo.lines import Lines
from roadextract.geo.planar import compute_cross
from roadextract.geo.ragged import (
    Flags,
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    expand_group_indexes,
    find_group_argmin,
)
from roadextract.geo.segments import find_nearby_pairs
from roadextract.graph.chains import label_components
from roadextract.io.layer import Geometries

# `compare` leaves no dangle this close to the map, so such an end is an undershoot or overshoot.
SNAP_DISTANCE_M = 2.0
TOUCH_M = 0.5  # An end within this distance of a line connects to it, as in the map reader.
_EPSILON_M = 0.02


class JoinResult(NamedTuple):
    """The map's lines followed by the new roads, split into pieces between junctions."""

    vertices: Floats
    """X, Y, Z and M in the map's CRS, with NaN for missing dimensions."""
    starts: Ints
    line: Ints
    """The index of each piece's source line."""
    touched_lines: Ints
    """The indexes of the map's lines that a new road connects to, whether split or not."""
    unconnected: Flags
    """Whether each new road is disconnected from the map."""


def join_roads(
    map_lines: Geometries,
    z_level: Ints,
    crs: pyproj.CRS | None,
    added: Geometries,
    projection: LocalProjection,
) -> JoinResult:
    """Join `added`, which is in metres, into the map's lines, which are in its own CRS."""
    vertices = shapely.get_coordinates(map_lines, include_z=True, include_m=True)
    mapped = Lines(
        projection.to_metres(vertices[:, :2], crs), compute_offsets(shapely.get_num_coordinates(map_lines))
    )
    world_width = get_world_width(crs)
    roads, snapped_m = _snap_ends(Lines.from_geometries(added), mapped, z_level)
    road_vertices = _convert_to_map_coordinates(roads, mapped, vertices, crs, projection)
    ends, snapped_m = roads.endpoints[~np.isnan(snapped_m)], snapped_m[~np.isnan(snapped_m)]
    road_vertices[ends, :3] = _interpolate_vertices(mapped, vertices, snapped_m, world_width)[:, :3]

    lines = Lines(
        np.concatenate([mapped.xy, roads.xy]), np.append(mapped.starts, roads.starts[1:] + len(vertices))
    )
    vertices = np.concatenate([vertices, road_vertices])
    z_level = np.append(z_level, np.full(len(roads), AT_GRADE))
    is_new = np.arange(len(lines)) >= len(mapped)
    is_touching = np.isfinite(roads.find_nearest(lines.xy[lines.endpoints.ravel()], TOUCH_M)[1])
    touching_m = lines.ends_m[is_touching.reshape(-1, 2)]
    # Of two coincident junctions the first is kept, and those on the map are sorted first.
    crossings_m = np.append(touching_m, _find_crossings_m(lines, roads, z_level == AT_GRADE))
    crossings_m = np.sort(_snap_to_vertex(lines, crossings_m, _EPSILON_M))
    junctions_m = _deduplicate_chainages(lines, np.append(snapped_m, crossings_m))

    junction, chainage_m, distance_m = lines.find_nearby(lines.interpolate_xy(junctions_m), TOUCH_M)
    # `find_nearby` returns one position for each line, but a line with a loop passes its junction twice.
    revisits = KDTree(lines.interpolate_xy(junctions_m)).sparse_distance_matrix(
        KDTree(mapped.xy), _EPSILON_M, output_type="ndarray"
    )
    junction, distance_m = np.append(junction, revisits["i"]), np.append(distance_m, revisits["v"])
    chainage_m = np.append(chainage_m, lines.along_m[revisits["j"]])
    line, chainage_m = lines.get_line_index(chainage_m), _snap_to_vertex(lines, chainage_m, _EPSILON_M)
    from_end_m = np.abs(lines.ends_m[line].T - chainage_m).min(axis=0)
    on_map_at_grade = (z_level[line] == AT_GRADE) & ~is_new[line] & (distance_m <= _EPSILON_M)
    is_at_grade = np.bincount(junction, on_map_at_grade, len(junctions_m)) > 0
    # A bridge connects only to a road that was snapped to it, not to a junction beneath it.
    is_bridge_junction = np.isin(junctions_m, snapped_m) & ~is_at_grade
    may_connect = (z_level[line] == AT_GRADE) | (from_end_m == 0) | is_bridge_junction[junction]
    connects = may_connect & ((distance_m <= _EPSILON_M) | (is_new[line] & (from_end_m > TOUCH_M)))
    junction = junction[connects]
    line = line[connects]
    chainage_m = chainage_m[connects]
    is_cut = from_end_m[connects] > 0

    junction_vertices = _interpolate_vertices(lines, vertices, chainage_m, world_width)
    shared = _interpolate_vertices(lines, vertices, junctions_m, world_width)[junction]
    movable = is_new[line] | ~np.isin(chainage_m, lines.along_m)
    junction_vertices[movable, :2] = shared[movable, :2]
    junction_vertices[is_new[line], 2] = shared[is_new[line], 2]
    vertices[np.searchsorted(lines.along_m, chainage_m[~is_cut])] = junction_vertices[~is_cut]

    group = label_components(line, len(lines) + junction, len(lines) + len(junctions_m))
    unconnected = ~np.isin(group[len(mapped) : len(lines)], group[: len(mapped)])
    touched_lines = np.unique(line[~is_new[line]])
    vertices, starts, line = _split_at_chainages(
        lines, vertices, chainage_m[is_cut], junction_vertices[is_cut]
    )
    first = np.searchsorted(line, len(mapped))
    pieces = Lines(projection.to_metres(vertices[starts[first] :, :2], crs), starts[first:] - starts[first])
    is_kept = np.append(np.ones(first, bool), ~_flag_duplicates(pieces, mapped))
    counts = np.diff(starts)
    vertices, starts = vertices[np.repeat(is_kept, counts)], compute_offsets(counts[is_kept])
    return JoinResult(vertices, starts, line[is_kept], touched_lines, unconnected)


def _flag_duplicates(pieces: Lines, mapped: Lines) -> Flags:
    """Flag the `pieces` that coincide with the map or an earlier piece, as a short one may after snapping."""
    quartiles_m = pieces.ends_m[:, :1] + pieces.length_m[:, None] * [0.25, 0.5, 0.75]
    inner = pieces.interpolate_xy(quartiles_m.ravel())
    is_duplicate = np.logical_and.reduce(
        np.isfinite(mapped.find_nearest(inner, 5 * _EPSILON_M)[1]).reshape(-1, 3), axis=1
    )
    midpoints = np.column_stack([inner[1::3], pieces.length_m])
    is_duplicate[KDTree(midpoints).query_pairs(5 * _EPSILON_M, output_type="ndarray")[:, 1]] = True
    return is_duplicate | (pieces.length_m < _EPSILON_M)


def _snap_ends(roads: Lines, mapped: Lines, z_level: Ints) -> tuple[Lines, Floats]:
    """Snap the ends of `roads` to `mapped`. Also return each end's chainage on `mapped`, or NaN."""
    node_xy, node = roads.nodes
    point, chainage_m, distance_m = mapped.find_nearby(node_xy, SNAP_DISTANCE_M)
    line, chainage_m = mapped.get_line_index(chainage_m), _snap_to_vertex(mapped, chainage_m, TOUCH_M)
    mid_span = (z_level[line] != AT_GRADE) & (np.abs(mapped.ends_m[line].T - chainage_m).min(axis=0) > 0)
    # Two ends that share a node at a bridge form one road that crosses it.
    degree = np.bincount(node.ravel(), minlength=len(node_xy))
    allowed = np.flatnonzero(~mid_span | ((z_level[line] != TUNNEL) & (degree[point] == 1)))
    best = allowed[find_group_argmin(point[allowed], (distance_m + TOUCH_M * mid_span)[allowed])]
    snapped_m, xy = np.full(len(node_xy), np.nan), roads.xy.copy()
    snapped_m[point[best]] = chainage_m[best]
    is_snapped = ~np.isnan(snapped_m[node])
    xy[roads.endpoints[is_snapped]] = mapped.interpolate_xy(snapped_m[node][is_snapped])
    return Lines(xy, roads.starts), snapped_m[node]


def _convert_to_map_coordinates(
    roads: Lines, mapped: Lines, vertices: Floats, crs: pyproj.CRS | None, projection: LocalProjection
) -> Floats:
    """Return XYZM vertices. Z is interpolated between the map vertices nearest to each road's ends."""
    if not len(vertices):
        return np.column_stack(
            [projection.from_metres(roads.xy, crs, 0), np.full((len(roads.xy), 2), np.nan)]
        )
    nearest_vertices = vertices[KDTree(mapped.xy).query(roads.xy)[1]]
    z = np.interp(roads.along_m, roads.ends_m.ravel(), nearest_vertices[roads.endpoints.ravel(), 2])
    xy = projection.from_metres(roads.xy, crs, nearest_vertices[:, 0])
    return np.column_stack([xy, z, nearest_vertices[:, 3] * 0])


def _find_crossings_m(lines: Lines, roads: Lines, is_at_grade: Flags) -> Floats:
    """Return the chainages at which `roads` intersect those `lines` that are at grade."""
    segment, other_segment = find_nearby_pairs(roads.get_segment_ends(roads.segments), lines.tree, 0)
    segment, other_segment = roads.segments[segment], lines.segments[other_segment]
    step = roads.xy[segment + 1] - roads.xy[segment]
    other_step = lines.xy[other_segment + 1] - lines.xy[other_segment]
    between = lines.xy[other_segment] - roads.xy[segment]
    with np.errstate(invalid="ignore", divide="ignore"):
        numerators = np.array([compute_cross(between, other_step), compute_cross(between, step)])
        fractions = numerators / compute_cross(step, other_step)
    line = lines.get_line_index(lines.along_m[other_segment])
    crossing = (np.abs(fractions - 0.5) <= 0.5 + 1e-9).all(axis=0) & is_at_grade[line]
    # Exclude adjacent segments, which always touch.
    crossing &= np.abs(other_segment - (segment + len(lines.xy) - len(roads.xy))) > 1
    other_segment = other_segment[crossing]
    segment_m = np.diff(lines.along_m)[other_segment]
    return lines.along_m[other_segment] + fractions[1, crossing].clip(0, 1) * segment_m


def _snap_to_vertex(lines: Lines, chainage_m: Floats, tolerance_m: float) -> Floats:
    """Snap each chainage to an end of its line, or otherwise a vertex, within `tolerance_m`."""
    after = np.searchsorted(lines.along_m, chainage_m).clip(1, len(lines.xy) - 1)
    for pair_m in (lines.along_m[after[:, None] - [1, 0]], lines.ends_m[lines.get_line_index(chainage_m)]):
        distance_m = np.abs(pair_m - chainage_m[:, None])
        nearest_m = pair_m[np.arange(len(chainage_m)), distance_m.argmin(axis=1)]
        chainage_m = np.where(distance_m.min(axis=1) <= tolerance_m, nearest_m, chainage_m)
    return chainage_m


def _deduplicate_chainages(lines: Lines, chainage_m: Floats) -> Floats:
    pairs = KDTree(lines.interpolate_xy(chainage_m)).query_pairs(_EPSILON_M, output_type="ndarray")
    return np.delete(chainage_m, pairs[:, 1])


def _interpolate_vertices(lines: Lines, vertices: Floats, chainage_m: Floats, world_width: float) -> Floats:
    """Interpolate in the map's CRS, so that each point lies exactly on the stored segment."""
    first = np.searchsorted(lines.along_m, chainage_m, "right") - 1
    second = np.minimum(first + 1, len(vertices) - 1)
    step = vertices[second] - vertices[first]
    if world_width:
        step[:, 0] -= world_width * np.round(step[:, 0] / world_width)
    segment_m = np.maximum(lines.along_m[second] - lines.along_m[first], 1e-9)
    fraction = (chainage_m - lines.along_m[first]) / segment_m
    return np.where(fraction[:, None] > 0, vertices[first] + step * fraction[:, None], vertices[first])


def _split_at_chainages(
    lines: Lines, vertices: Floats, chainage_m: Floats, junction_vertices: Floats
) -> tuple[Floats, Ints, Ints]:
    """Split `lines` at `chainage_m`, inserting `junction_vertices`. Also return each piece's line index."""
    chainage_m, first = np.unique(chainage_m, return_index=True)
    is_kept = ~np.isin(lines.along_m, chainage_m)
    along_m = np.concatenate([lines.along_m[is_kept], chainage_m])
    order = np.argsort(along_m, kind="stable")
    vertices = np.concatenate([vertices[is_kept], junction_vertices[first]])[order]
    vertex_line = expand_group_indexes(np.diff(lines.starts))
    line = np.concatenate([vertex_line[is_kept], lines.get_line_index(chainage_m)])[order]
    cuts, line_starts = np.flatnonzero(order >= is_kept.sum()), np.flatnonzero(np.diff(line, prepend=-1))
    starts = np.union1d(line_starts, cuts)
    last_indexes = np.union1d(np.append(line_starts[1:], len(line)) - 1, cuts)
    counts = last_indexes - starts + 1
    return vertices[concatenate_ranges(starts, counts)], compute_offsets(counts), line[starts]
