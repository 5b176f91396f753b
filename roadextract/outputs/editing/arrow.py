"""Applies edits to a layer as an Arrow table, and writes that table through GDAL or as GeoParquet."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyogrio
import shapely
from pyogrio.errors import FieldError

from roadextract.errors import RoadExtractError
from roadextract.io.features import LINE, MULTILINE, Features, get_wkb_types, make_unique_name
from roadextract.io.field_rules import get_field_property
from roadextract.io.ogr import from_wkb
from roadextract.io.output_names import UNCHANGED
from roadextract.io.parquet import build_geo_metadata, write_geoparquet
from roadextract.outputs.editing.edits import Edits, make_constraint_error

_TYPE_NAMES = {LINE: "LineString", MULTILINE: "MultiLineString"}
_DIMENSION_PATTERNS = ("{}", "{} Z", "Measured {}", "Measured 3D {}")


def apply_edits(features: Features, edits: Edits, *, keep_not_null: bool = False) -> Features:
    """Return the edited layer. Unless `keep_not_null`, a NOT NULL field that gets a null becomes nullable."""
    table, row_count = features.fields, len(features.fid)
    for name, field_type in edits.new_fields.items():
        value = UNCHANGED if name == edits.change_field else None
        column = pyarrow.repeat(pyarrow.scalar(value, field_type), row_count)
        table = table.append_column(name, column) if table.num_columns else pyarrow.table({name: column})
    defaults = {field.name: _parse_default(field) for field in table.schema}
    rows, order = [], list(range(row_count))
    for index, edit in enumerate(edits.rows, row_count):
        inherited = table.slice(edit.source_row, 1).to_pylist()[0] if edit.source_row >= 0 else defaults
        rows.append(inherited | {k: defaults.get(k) if v is None else v for k, v in edit.values.items()})
        if edit.replaces:
            order[edit.source_row] = index
        else:
            order.append(index)
    table = pyarrow.concat_tables([table, pyarrow.Table.from_pylist(rows, table.schema)]).take(order)
    for index, field in enumerate(table.schema):
        if table[index].null_count and not field.nullable:
            if keep_not_null:
                raise make_constraint_error(features.name, f"{field.name} is NOT NULL")
            table = table.set_column(index, field.with_nullable(True), table[index])
    edited_wkb = np.array([edit.wkb for edit in edits.rows], object)
    wkb, straight_wkb = (np.append(each, edited_wkb)[order] for each in (features.wkb, features.straight_wkb))
    fid = np.append(features.fid, features.fid.max(initial=0) + 1 + np.arange(len(order) - row_count))
    return Features(features.name, table, wkb, straight_wkb, fid, features.info)


def _parse_default(field: pyarrow.Field) -> Any:
    """Return the field's default if it is a literal, and None if it is an SQL expression."""
    if match := re.fullmatch(r"'(.*)'|(-?[\d.]+)", get_field_property(field, "default")):
        with suppress(pyarrow.ArrowException):
            return pyarrow.scalar(match[2] or match[1].replace("''", "'")).cast(field.type).as_py()
    return None


def write_features(path: Path, features: Features, crs: Any, driver: str, tags: dict[str, str]) -> None:
    """Write a layer, adding the metadata `tags`. Raise if the format cannot hold every field."""
    if driver == "Parquet":
        _write_parquet(path, features, crs, tags)
        return
    info, names = features.info, list[str]()
    for name in features.fields.column_names:  # GDAL's field names are case-insensitive.
        is_used = make_unique_name(name, names) != name
        names.append(make_unique_name(name, [*names, *features.fields.column_names]) if is_used else name)
    schema = pyarrow.schema(map(pyarrow.Field.with_name, features.fields.schema, names))
    table = _prepend_key(features, pyarrow.table(features.fields.columns, schema=schema))
    geometry = make_unique_name(info["geometry_name"] or "geom", table.column_names)
    table = table.append_column(geometry, pyarrow.array(features.wkb, pyarrow.binary()))
    key = table.column_names[0] if info["fid_column"] else None
    metadata = (info["layer_metadata"] or {}) | tags
    options: dict[str, Any] = {"layer_metadata": metadata}
    if driver == "GPKG":
        options |= {"FID": key or make_unique_name("fid", names), "GEOMETRY_NAME": geometry, "VERSION": "1.2"}
        options["dataset_metadata"] = info["dataset_metadata"]
    elif driver == "FlatGeobuf":  # Its index would reorder the rows, and drop those without a geometry.
        options["SPATIAL_INDEX"] = "NO"
    elif driver == "GeoJSON":  # Only an EPSG code can be declared, so any other CRS becomes WGS 84.
        wgs84_options = {"RFC7946": "YES", "COORDINATE_PRECISION": 9}
        options = {"SIGNIFICANT_FIGURES": 17} if crs.to_epsg() else wgs84_options
        options |= {"ID_FIELD": key, "DESCRIPTION": tags.pop("description", metadata.get("DESCRIPTION"))}
        options["FOREIGN_MEMBERS_COLLECTION"] = json.dumps(tags) if tags else None
    else:
        options = {"encoding": "UTF-8", "2GB_LIMIT": "YES"}
    types = set(get_wkb_types(features.wkb).tolist()) - {0}
    dimensions, code = divmod(types.pop() if len(types) == 1 else 0, 1000)
    pattern = _DIMENSION_PATTERNS[dimensions]
    options["geometry_type"] = pattern.format(_TYPE_NAMES[code]) if code in _TYPE_NAMES else "Unknown"
    advice = f"Write a {'.parquet' if driver == 'GPKG' else '.gpkg'} instead."
    try:
        pyogrio.write_arrow(table, path, features.name, driver, geometry, crs=crs and crs.to_wkt(), **options)
    except FieldError as error:
        raise RoadExtractError(f"{path.name} cannot hold the map's fields ({error}). {advice}") from error
    written_fields = set(pyogrio.read_info(path)["fields"])
    if missing_fields := [name for name in names if name not in written_fields]:
        raise RoadExtractError(f"{path.name} cannot hold the field {missing_fields[0]} unchanged. {advice}")


def _write_parquet(path: Path, features: Features, crs: Any, tags: dict[str, str]) -> None:
    """Write GeoParquet, which has no curves. A GeoParquet source keeps its column order and metadata."""
    table, name = _prepend_key(features, features.fields), features.info["geometry_name"]
    wkb = pyarrow.array(features.straight_wkb, pyarrow.binary())
    if (schema := features.info.get("schema")) is None:
        for index, field in enumerate(table.schema):
            if get_field_property(field, "type") == "DateTime":
                table = table.set_column(index, field.name, _parse_datetimes(table.column(index)))
        name = make_unique_name(name or "geometry", table.column_names)
        tags = (features.info["layer_metadata"] or {}) | tags
        write_geoparquet(path, table.append_column(name, wkb), build_geo_metadata(name, crs), tags)
        return
    geo, geometries = json.loads(schema.metadata[b"geo"]), from_wkb(features.wkb)
    column = geo["columns"][name]
    field = schema.field(name) if column["encoding"] == "WKB" else pyarrow.field(name, wkb.type)
    table, column["encoding"] = table.append_column(field, wkb.cast(field.type)), "WKB"
    if "bbox" in column:
        column["bbox"] = shapely.total_bounds(geometries).tolist()
    if covering := column.get("covering", {}).get("bbox"):
        field = schema.field(covering["xmin"][0])
        bounds = dict(zip(("xmin", "ymin", "xmax", "ymax"), shapely.bounds(geometries).T, strict=True))
        children = [_round_outwards(bounds[each.name], each) for each in field.type]
        is_null = pyarrow.array(shapely.is_missing(geometries) & field.nullable)
        boxes = pyarrow.StructArray.from_arrays(children, None, list(field.type), is_null)
        table = table.append_column(field, boxes)
    table = table.select(list(dict.fromkeys([*schema.names, *table.column_names])))
    write_geoparquet(path, table, schema.metadata | {b"geo": json.dumps(geo)}, tags)


def _prepend_key(features: Features, table: pyarrow.Table) -> pyarrow.Table:
    """Insert the feature ids as the first column of `table`, if the layer stores them."""
    key = features.info["fid_column"]
    return table.add_column(0, make_unique_name(key, table.column_names), [features.fid]) if key else table


def _parse_datetimes(texts: pyarrow.ChunkedArray) -> pyarrow.ChunkedArray:
    """Convert ISO 8601 text to timestamps. A mixture of local and zoned times has no such type."""
    for time_zone in (None, "UTC"):
        with suppress(pyarrow.ArrowInvalid):
            return texts.cast(pyarrow.timestamp("ms", time_zone))
    return texts


def _round_outwards(values: Any, field: pyarrow.Field) -> Any:
    """Convert a bound to the float type of `field`, so that the box still contains its geometry."""
    rounded = values.astype(field.type.to_pandas_dtype())
    direction = 1 if field.name.endswith("max") else -1
    return np.where(direction * (rounded - values) < 0, np.nextafter(rounded, direction * np.inf), rounded)
