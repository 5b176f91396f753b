"""The output tables of a comparison: in the roads' CRS, with lengths and the map's fields."""

import numpy as np
import shapely

from roadextract.changes.candidates import Columns
from roadextract.changes.diff import Rows
from roadextract.changes.inputs import Input
from roadextract.changes.projection import LocalProjection
from roadextract.changes.review import inherit_statuses
from roadextract.geo.grid import DistanceCalculator
from roadextract.graph.roads import measure_lengths_m
from roadextract.io.features import make_unique_name
from roadextract.io.layer import Layer
from roadextract.io.tables import Table

_RESERVED_NAMES = ("fid", "geom", "geometry")


def build_tables(
    layers: dict[str, Rows], projection: LocalProjection, mapped: Input, reviewed: Layer | None
) -> dict[str, Table]:
    """`reviewed` holds the candidates of the comparison that this one replaces, in metres."""
    tables, fids = {}, layers["mapped"][1]["map_fid"]
    map_fields = mapped.read_fields(fids, projection.box)
    for name, (geometries, columns) in layers.items():
        if name == "new":
            columns = {"rank": columns["rank"], "status": inherit_statuses(geometries, reviewed)} | columns
        parts, row = shapely.get_parts(geometries, return_index=True)
        parts = projection.unproject_geometries(shapely.remove_repeated_points(parts))
        length_m = np.bincount(
            row, measure_lengths_m(parts, DistanceCalculator(projection.box.crs)), len(geometries)
        ).astype(float)
        columns = columns | {"length_m": length_m}
        if "map_fid" in columns:
            feature = np.searchsorted(fids, columns["map_fid"]).clip(0, len(fids) - 1)
            columns = _add_map_fields(
                columns, {field: values[feature] for field, values in map_fields.items()}
            )
        if name in ("new", "mapped"):
            multilines = shapely.multilinestrings(parts, indices=row) if len(row) else parts
            tables[name] = Table("MultiLineString", multilines, columns)
        else:
            tables[name] = Table("LineString", parts, columns)
    return tables


def _add_map_fields(columns: Columns, fields: Columns) -> Columns:
    """Append the map's `fields` to `columns`, with the prefix `map_` where a name collides."""
    if "highway" in map(str.lower, fields) or not any(columns.get("highway", ())):
        columns.pop("highway", None)  # It is kept only for maps that store the class in another field.
    for name, values in fields.items():
        used_names = [*columns, *_RESERVED_NAMES]
        is_free = make_unique_name(name, used_names) == name
        columns[name if is_free else make_unique_name(f"map_{name}", used_names)] = values
    return columns
