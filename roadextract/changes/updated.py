"""The geometries that an update writes: the parts of the split features, and the added roads."""

import struct
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import shapely

from roadextract.changes.join import join_roads
from roadextract.changes.projection import LocalProjection
from roadextract.geo.ragged import Floats, Ints
from roadextract.io.features import COLLECTION, LINE, MULTICURVE, MULTILINE, Features, get_wkb_types
from roadextract.io.layer import Layer, explode_geometries
from roadextract.io.ogr import from_wkb


class Update(NamedTuple):
    parts: list[tuple[int, bytes]]
    """The source row and the WKB of each part of a split feature, in order along the feature."""
    added: list[bytes]
    road_indexes: Ints
    """The index of the accepted road that each added row is a part of."""
    touched_vertices: dict[int, Floats]
    """By `fid`, the vertices of each feature that an added road meets, including the junctions."""
    unconnected: int


def compute_update(features: Features, ways: Layer, added: Layer, projection: LocalProjection) -> Update:
    """Join the `added` roads, which are in metres, to those `features` that `ways` were read from."""
    fids, first = np.unique(ways.columns["fid"], return_index=True)
    rows, types = features.find_rows(fids), get_wkb_types(features.wkb) % 1000
    types[types == MULTICURVE] = MULTILINE
    members, owner = explode_geometries(from_wkb(features.straight_wkb[rows]))
    is_line = shapely.get_type_id(members) == shapely.GeometryType.LINESTRING
    line_owner = owner[is_line]
    z_levels = ways.columns["z_level"][first][line_owner]
    joined = join_roads(members[is_line], z_levels, ways.crs, added.geometries, projection)
    pieces = np.split(joined.vertices, joined.starts[1:-1])
    map_piece_count = int(np.searchsorted(joined.line, len(line_owner)))

    # A new row starts at each split. A multi-part feature's other lines stay with the adjacent part.
    piece_owner = line_owner[joined.line[:map_piece_count]]
    follows_split = np.diff(joined.line[:map_piece_count], prepend=-1) == 0
    part_of_piece = np.cumsum(follows_split | (np.diff(piece_owner, prepend=-1) != 0))
    parts: list[tuple[int, bytes]] = []
    split_pieces = np.flatnonzero(np.isin(piece_owner, piece_owner[follows_split]))
    for _, group in groupby(split_pieces, part_of_piece.__getitem__):
        indexes = list(group)
        feature = piece_owner[indexes[0]]
        row = int(rows[feature])
        keeps_others = types[row] == COLLECTION and (not parts or parts[-1][0] != row)
        others = members[~is_line & (owner == feature)].tolist() if keeps_others else []
        parts.append((row, _encode_wkb([pieces[index] for index in indexes], types[row], others)))

    # An added road is a plain line, unless the layer has only multi-lines or collections.
    layer_types = {MULTILINE} if "Multi" in features.info["geometry_type"] else set(types.tolist())
    added_type = min(layer_types & {LINE, MULTILINE, COLLECTION}, default=LINE)
    added_wkb = [_encode_wkb([piece], added_type) for piece in pieces[map_piece_count:]]
    road_indexes = joined.line[map_piece_count:] - len(line_owner)
    ranges = joined.starts[np.searchsorted(joined.line, [joined.touched_lines, joined.touched_lines + 1])].T
    line_vertices = [joined.vertices[start:stop, :2] for start, stop in ranges]
    touched_vertices = dict(zip(fids[line_owner[joined.touched_lines]].tolist(), line_vertices, strict=True))
    return Update(
        parts, added_wkb, road_indexes, touched_vertices, int(joined.unconnected[road_indexes].sum())
    )


def _encode_wkb(lines: Sequence[Floats], geometry_type: int, others: Sequence[Any] = ()) -> bytes:
    """Encode XYZM lines and `others` as ISO WKB. Shapely cannot construct a line with M values."""
    has_axis = np.asarray(~np.isnan(np.concatenate(lines)).any(axis=0))
    code = 1000 * int(has_axis[2]) + 2000 * int(has_axis[3])
    members = [
        struct.pack("<BII", 1, code + LINE, len(line)) + line[:, has_axis].astype("<f8").tobytes()
        for line in lines
    ]
    if geometry_type not in (MULTILINE, COLLECTION):
        return members[0]
    members += [shapely.to_wkb(other, flavor="iso") for other in others]
    return struct.pack("<BII", 1, code + geometry_type, len(members)) + b"".join(members)
