"""The layers `missing` and `mapped`, which report on the map's own lines."""

from dataclasses import replace

import numpy as np
import shapely

from roadextract.changes.candidates import Columns, compute_weighted_mean
from roadextract.changes.match import find_overlaps, measure_parallel_length_m
from roadextract.changes.network import MapNetwork
from roadextract.changes.pieces import Pieces, merge_adjacent_pieces
from roadextract.changes.z_levels import TUNNEL
from roadextract.geo.lines import Lines
from roadextract.geo.ragged import Flags, Floats
from roadextract.io.layer import Geometries, Layer

# Length multipliers for ranking: a missing main road matters more, and tracks are often undetected.
CLASS_WEIGHTS = {
    "motorway": 4,
    "trunk": 4,
    "primary": 3,
    "secondary": 2,
    "tertiary": 1.5,
    "service": 0.5,
    "track": 0.5,
}
_SNAP_TOLERANCE_M = 0.6  # The map reader snaps an end by up to 0.5 m.


def flag_visible_edges(mapped: MapNetwork) -> Flags:
    """Flag the edges that should be detected. Footways and tunnels can match, but are never `missing`."""
    return ~mapped.is_path & (mapped.z_level != TUNNEL)


def split_by_feature(pieces: Pieces, selected: Flags, mapped: MapNetwork) -> tuple[Geometries, Columns]:
    """Return the `selected` pieces, split at the map's feature boundaries and ranked by length and class."""
    # From here on, `pieces.matched` holds the selection.
    pieces, _ = merge_adjacent_pieces(replace(pieces, matched=selected)).split_at(mapped.edge_starts_m)
    selected = pieces.matched & (pieces.length_m > 1e-3)
    edges = mapped.edges.take_rows(mapped.get_edge_index(pieces.start_m[selected]))
    weight = [CLASS_WEIGHTS.get(str(name).removesuffix("_link"), 1) for name in edges.columns["highway"]]
    order = np.argsort(-(pieces.length_m[selected] * weight).round(2), kind="stable")
    columns = {"map_fid": edges.columns["fid"][order], "highway": edges.columns["highway"][order]}
    return pieces.build_geometries(selected)[order], {"rank": np.arange(1, len(order) + 1)} | columns


def measure_feature_detection(
    ways: Layer, undetected: Lines, inferred: Lines, roads: Lines, width_m: Floats, tolerance_m: float
) -> tuple[Geometries, Columns]:
    """Return each feature of `ways`, with its detected fraction (`seen_share`) and measured width."""
    fids, feature = np.unique(ways.columns["fid"], return_inverse=True)
    lines, feature_count = Lines.from_geometries(ways.geometries), len(fids)
    undetected_m = measure_parallel_length_m(lines, undetected, _SNAP_TOLERANCE_M)
    undetected_m += measure_parallel_length_m(lines, inferred, tolerance_m)
    feature_m = np.bincount(feature, lines.length_m, feature_count)
    fraction = (1 - np.bincount(feature, undetected_m, feature_count) / feature_m).clip(0, 1).round(2)
    width = np.full(feature_count, np.nan)
    if not np.isnan(width_m).all():
        (start_m, stop_m, _), road = find_overlaps(lines, roads, tolerance_m)
        width = compute_weighted_mean(
            feature[lines.get_line_index(start_m)], width_m[road], stop_m - start_m, feature_count
        )
    order = np.argsort(feature, kind="stable")
    parts = ways.geometries[order]
    geometries = shapely.multilinestrings(parts, indices=feature[order]) if feature_count else parts
    width = np.where(fraction > 0, width, np.nan).round(2)
    return geometries, {"map_fid": fids, "seen_share": fraction, "width_m": width}
