"""Unmapped roads, snapped to the map and split into candidates that are reviewed individually."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from roadextract.changes.gaps import find_gap_links, flag_redundant_links
from roadextract.changes.lines import merge_lines
from roadextract.changes.match import find_overlaps
from roadextract.changes.network import MapNetwork
from roadextract.changes.pieces import Pieces
from roadextract.geo.lines import Lines, divide_into_steps
from roadextract.geo.planar import compute_norm
from roadextract.geo.ragged import Flags, Floats, Ints, find_group_argmin
from roadextract.io.layer import Geometries

MAX_CANDIDATE_M = 500.0  # The longest candidate that fits on one screen during review.
CONFIDENCE_STEP = 0.1  # A larger difference may separate a true from a false positive, so it splits.
BREAK_AT_GAP_M = 8.0  # A longer bridged gap may connect a true positive to a false positive.
_ON_MAP_M = 1.0

Columns = dict[str, NDArray[Any]]


def find_candidates(
    pieces: Pieces,
    selected: Flags,
    roads: Columns,
    mapped: MapNetwork,
    *,
    gaps_m: Floats,
    min_length_m: float,
    min_gap_m: float,
) -> tuple[Geometries, Columns]:
    """Return the candidates of the `selected` pieces, with fields aggregated from the columns `roads`.

    A candidate spans at most one edge between junctions. `gaps_m` holds the bridged chainage intervals.
    """
    lines, tolerance_m = pieces.lines, mapped.tolerance_m
    gap_line, gap_m = lines.get_line_index(gaps_m[:, 0]), np.ptp(gaps_m, axis=1)
    breaks_m = gaps_m[(gap_m >= BREAK_AT_GAP_M) & (gap_m < lines.length_m[gap_line])].mean(axis=1)
    # Split a new road where it passes a dangle of the map, so that the two connect.
    passing_m = lines.find_nearest(mapped.find_dangles()[0], tolerance_m)[0]
    breaks_m = pieces.select_interior(breaks_m, selected, 2 * min_length_m)
    cuts_m = pieces.select_interior(np.append(passing_m, breaks_m), selected, tolerance_m / 2)
    pieces, parent_index = pieces.split_at(cuts_m)
    selected = selected[parent_index]

    node_xy, u, v = pieces.nodes
    degree, on_matched = pieces.compute_degree(selected), pieces.compute_degree(pieces.matched) > 0
    # A junction with a matched road must be on the map, so its snap radius is doubled.
    used_nodes = np.flatnonzero(degree)
    joined_xy, crosses = np.full(node_xy.shape, np.nan), np.zeros(len(node_xy), bool)
    joined_xy[used_nodes], crosses[used_nodes] = mapped.snap_nodes(
        node_xy[used_nodes], np.where(on_matched, 2, 1)[used_nodes] * tolerance_m, degree[used_nodes]
    )
    joined = ~np.isnan(joined_xy[:, 0])
    new_xy = np.where(joined[:, None], joined_xy, node_xy)

    has_dangle = ((degree == 1) & ~joined)[[u, v]].any(axis=0)
    spur = (pieces.length_m < min_length_m) & has_dangle & (degree[[u, v]].max(axis=0) > 2)
    kept_index = np.flatnonzero(selected & ~spur)
    u, v = u[kept_index], v[kept_index]
    # Snapping replaces twice the snap distance at each end, so that the line never reverses.
    end_lengths_m = np.minimum(2 * compute_norm(new_xy - node_xy)[[u, v]], pieces.length_m[kept_index] / 2)
    interval_m = pieces.start_m[kept_index] + end_lengths_m[0], pieces.stop_m[kept_index] - end_lengths_m[1]
    parts = lines.cut_intervals(*interval_m, (new_xy[u], new_xy[v]))
    is_distinct = ~(joined[u] & joined[v] & _is_redundant(parts, mapped))
    parts = parts[is_distinct]
    line = pieces.line[kept_index[is_distinct]]
    node = np.column_stack([u, v])[is_distinct]

    stops = joined | _flag_confidence_steps(
        node, roads["confidence"][line], shapely.length(parts), len(joined), min_length_m
    )
    stops[pieces.nodes[1][np.isin(pieces.start_m, breaks_m)]] = True
    geometries, columns = _merge_into_rows(parts, line, node, stops & ~crosses, roads)

    links = find_gap_links(mapped, lines, joined_xy[node[joined[node]]])
    links = links[shapely.length(links) >= min_gap_m]
    line = lines.get_line_index(
        lines.find_nearest(shapely.get_coordinates(shapely.centroid(links)), tolerance_m)[0]
    )
    link_nodes = np.arange(2 * len(links)).reshape(-1, 2)
    links, link_columns = _merge_into_rows(links, line, link_nodes, np.ones(link_nodes.size, bool), roads)
    geometries = np.append(geometries, links)
    columns = {name: np.append(columns[name], link_columns[name]) for name in columns}

    # Without the mask, a gap spans its entire road, of which only this fraction was bridged.
    fraction = np.minimum(roads["bridged_m"][gap_line] / np.bincount(gap_line, gap_m)[gap_line], 1)
    rows = Lines.from_geometries(geometries)
    (start_m, stop_m, _), gap = find_overlaps(
        rows, Lines.from_geometries(lines.cut_intervals(*gaps_m.T)), tolerance_m / 2
    )
    bridged_m = np.bincount(rows.get_line_index(start_m), (stop_m - start_m) * fraction[gap], len(rows))
    columns["bridged_m"] = np.minimum(bridged_m, rows.length_m)
    is_inferred = (bridged_m > 1) & (rows.length_m - bridged_m < min_length_m)
    is_kept = ~flag_redundant_links(rows, is_inferred, mapped)
    return geometries[is_kept], {name: values[is_kept] for name, values in columns.items()}


def _is_redundant(parts: Geometries, mapped: MapNetwork) -> Flags:
    """Flag the `parts` that coincide with the map after snapping."""
    lines = Lines.from_geometries(parts)
    inner_m = lines.ends_m[:, :1] + lines.length_m[:, None] * [0.25, 0.5, 0.75]
    distance_m = mapped.lines.find_nearest(lines.interpolate_xy(inner_m.ravel()), _ON_MAP_M)[1]
    return np.asarray(np.isfinite(distance_m).reshape(-1, 3).all(axis=1))


def _flag_confidence_steps(
    node: Ints, confidence: Floats, length_m: Floats, node_count: int, min_length_m: float
) -> Flags:
    """Flag nodes where confidence changes by over CONFIDENCE_STEP. Edges under `min_length_m` are ignored."""
    is_known = (length_m >= min_length_m) & ~np.isnan(confidence)
    low, high = np.full(node_count, np.inf), np.full(node_count, -np.inf)
    np.minimum.at(low, node[is_known], confidence[is_known, None])
    np.maximum.at(high, node[is_known], confidence[is_known, None])
    return high - low > CONFIDENCE_STEP


def _merge_into_rows(
    parts: Geometries, line: Ints, node: Ints, stops: Flags, roads: Columns
) -> tuple[Geometries, Columns]:
    """Merge `parts` between `stops` and junctions, and split at MAX_CANDIDATE_M. `line` indexes `roads`."""
    merged, part, part_starts_m = merge_lines(Lines.from_geometries(parts), node, stops)
    _, start_m, stop_m = divide_into_steps(merged.ends_m, MAX_CANDIDATE_M * 1.001)
    cuts_m = np.union1d(start_m, part_starts_m)
    row = np.searchsorted(start_m, cuts_m, "right") - 1
    line = line[part[np.searchsorted(part_starts_m, cuts_m, "right") - 1]]
    length_m = np.minimum(np.append(cuts_m[1:], np.inf), stop_m[row]) - cuts_m
    columns: Columns = {
        name: compute_weighted_mean(row, roads[name][line], length_m, len(start_m))
        for name in ("confidence", "width_m")
    }
    columns["highway"] = roads["highway"][line[find_group_argmin(row, -length_m)]]
    # Simplifying also removes the vertex at an overpass, which could coincide with one of the bridge.
    return shapely.simplify(merged.cut_intervals(start_m, stop_m), 0.01), columns


def compute_weighted_mean(group: Ints, values: Floats, weights: Floats, group_count: int) -> Floats:
    """Return the weighted mean of each group's non-NaN `values`, or NaN if it has none."""
    is_known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        sums = np.bincount(group[is_known], (values * weights)[is_known], group_count)
        return sums / np.bincount(group[is_known], weights[is_known], group_count)
