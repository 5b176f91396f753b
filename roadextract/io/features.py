"""Lossless reading of a layer, with every feature, field and type, so that it can be rewritten."""

from __future__ import annotations

import json
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pyogrio
import shapely
from numpy.typing import NDArray

from roadextract.geo.ragged import Ints
from roadextract.io.layer import Geometries
from roadextract.io.ogr import is_pbf, open_layer
from roadextract.io.parquet import is_parquet
from roadextract.io.vector_files import fetch_local_copy
from roadextract.io.vector_source import VectorSource

if TYPE_CHECKING:
    import pyarrow

# Geometry type codes of well-known binary (WKB). Every code above COLLECTION is a curve type.
LINE, MULTILINE, COLLECTION, MULTICURVE = 2, 5, 7, 11


@dataclass(frozen=True)
class Features:
    name: str
    fields: pyarrow.Table
    wkb: Geometries
    straight_wkb: Geometries
    """`wkb` with every curve linearised."""
    fid: NDArray[np.int64]
    info: dict[str, Any]
    """The layer's definition, as from `pyogrio.read_info`. `fid_column` is empty if none is stored."""

    def find_rows(self, fids: NDArray[Any]) -> Ints:
        order = np.argsort(self.fid)
        return order[np.searchsorted(self.fid, fids, sorter=order)]

    def take_rows(self, rows: Ints) -> Features:
        arrays = {name: getattr(self, name)[rows] for name in ("wkb", "straight_wkb", "fid")}
        return replace(self, fields=self.fields.take(rows), **arrays)

    def to_columns(self) -> dict[str, NDArray[Any]]:
        return convert_to_columns(self.fields)


def convert_to_columns(table: pyarrow.Table) -> dict[str, NDArray[Any]]:
    """Return the fields as NumPy arrays for a `Table`. Unsupported types, such as lists, become text."""
    return dict(zip(table.column_names, map(_to_numpy, table.columns), strict=True))


def make_unique_name(name: str, existing_names: Any) -> str:
    """Return `name`, with a numeric suffix if it is in `existing_names` (case-insensitive)."""
    existing_names = {each.lower() for each in existing_names}
    names = (name if number == 1 else f"{name}_{number}" for number in range(1, len(existing_names) + 2))
    return next(each for each in names if each.lower() not in existing_names)


def get_wkb_types(wkb: Geometries) -> Ints:
    """Return each geometry's ISO WKB type code (plus 1000 for Z and 2000 for M), or 0 for a null."""
    # The first byte gives the byte order, and the next four the type, whose top bits may flag Z and M.
    codes = np.array([struct.unpack_from("><"[g[0]] + "I", g, 1)[0] if g else 0 for g in wkb], np.intp)
    return (codes & 0xFFFF) + 1000 * (codes >> 31 & 1) + 2000 * (codes >> 30 & 1)


def read_features(source: VectorSource, extract_bounds: Any = None, *, raw: bool = False) -> Features:
    """Read a full line layer, ignoring `source.where`. An OSM extract is filtered by `extract_bounds`.

    With `raw`, values are as stored: a datetime is text with its own UTC offset, a coded value is its code,
    and text in an undeclared encoding raises an error.
    """
    import pyarrow

    if is_parquet(source.path):
        with TemporaryDirectory() as scratch:
            return _read_parquet(Path(fetch_local_copy(source, Path(scratch))))
    with open_layer(replace(source, where=None), "lines", extract_bounds) as (file, layer, _, options):
        crosses_antimeridian = extract_bounds and np.abs(extract_bounds).max() > 180
        bbox = extract_bounds if is_pbf(file) and not crosses_antimeridian else None
        info = pyogrio.read_info(file, layer, **options)
        arrow_options = {"bbox": bbox, "return_fids": True, "datetime_as_string": raw}
        with pyogrio.open_arrow(file, layer, **arrow_options, **options) as (_, stream):
            table = pyarrow.table(stream)
        wkb = linear_wkb = table.column(table.num_columns - 1).to_numpy()
        if (get_wkb_types(wkb) % 1000 >= COLLECTION).any():  # A collection may contain curves.
            linear_wkb = pyogrio.raw.read(file, layer, columns=[], bbox=bbox, **options)[2]
        fid, fields = table.column(0).to_numpy(), table.select(range(1, table.num_columns - 1))
        # GDAL returns raw bytes if a Shapefile declares no encoding or truncates a multibyte character.
        errors = "strict" if raw and info["driver"] != "ESRI Shapefile" else "replace"
        for index, column in enumerate(fields.columns):
            field = fields.field(index)
            if raw and pyarrow.types.is_dictionary(field.type):
                column = column.combine_chunks().indices
            elif pyarrow.types.is_string(field.type):
                column = _decode_text(column, info["encoding"], errors)
            if field.name in (previous_names := fields.column_names[:index]):
                field = field.with_name(make_unique_name(field.name, [*previous_names, *fields.column_names]))
            fields = fields.set_column(index, field.with_type(column.type), column)
    fid_column = info["fid_column"]
    if info["driver"] == "GeoJSON" and (fid != np.arange(len(fid))).any():
        fid_column = "id"  # GDAL uses integer `id` members as feature ids.
    info["fid_column"] = "" if fid_column in fields.column_names else fid_column
    return Features(layer, fields, wkb, linear_wkb, fid, info)


def _decode_text(column: pyarrow.ChunkedArray, encoding: str, errors: str) -> Any:
    import pyarrow

    try:
        column.validate(full=True)
    except pyarrow.ArrowInvalid:
        texts = column.cast(pyarrow.binary()).to_pylist()
        return pyarrow.array([None if text is None else text.decode(encoding, errors) for text in texts])
    return column


def _read_parquet(path: Path) -> Features:
    import geopandas
    from pyarrow import parquet

    with path.open("rb") as file:
        table = parquet.read_table(file)
        geo = json.loads(table.schema.metadata[b"geo"])
        name = geo["primary_column"]
        geometry = geopandas.read_parquet(file, [name]).geometry
    wkb = shapely.to_wkb(geometry.to_numpy(), flavor="iso")
    boxes = {column[0] for column in geo["columns"][name].get("covering", {}).get("bbox", {}).values()}
    info = {"driver": "Parquet", "crs": geometry.crs, "geometry_name": name, "geometry_type": "Unknown"}
    info |= {"fid_column": "", "layer_metadata": None, "dataset_metadata": None, "schema": table.schema}
    return Features(path.stem, table.drop_columns([name, *boxes]), wkb, wkb, np.arange(1, len(wkb) + 1), info)


def _to_numpy(column: pyarrow.ChunkedArray) -> NDArray[Any]:
    import pyarrow
    from pyarrow import types

    arrow_type = column.type
    if types.is_integer(arrow_type) or types.is_boolean(arrow_type):
        values = column.fill_null(pyarrow.scalar(0).cast(arrow_type)).to_numpy()
        return np.ma.array(values, mask=column.is_null().to_numpy()) if column.null_count else values
    if types.is_floating(arrow_type) or types.is_date(arrow_type) or types.is_timestamp(arrow_type):
        return column.to_numpy()
    return np.array([_to_text(each) for each in column.to_pylist()], object)


def _to_text(value: Any) -> str | None:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    return None if value is None else value.hex() if isinstance(value, bytes) else str(value)
