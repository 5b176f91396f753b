"""GeoParquet, through GeoPandas, because pyogrio's GDAL is built without it."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from roadextract.errors import RoadExtractError
from roadextract.io.layer import Layer
from roadextract.io.names import redact_name
from roadextract.io.tables import Table
from roadextract.io.vector_files import fetch_local_copy
from roadextract.io.vector_source import VectorSource

if TYPE_CHECKING:
    import geopandas
    import pandas
    from numpy.typing import NDArray

TAGS_KEY = b"PANDAS_ATTRS"  # The metadata key of a pandas frame's `attrs`.


def is_parquet(path: str | Path) -> bool:
    return redact_name(path).lower().endswith((".parquet", ".geoparquet"))


def write_parquet(path: Path, table: Table, crs: Any, tags: dict[str, str]) -> None:
    import pyarrow

    frame = table.to_geodataframe(crs)
    metadata = build_geo_metadata("geometry", frame.crs, [table.geometry_type])
    write_geoparquet(path, pyarrow.table(frame.to_arrow(index=False)), metadata, tags)


def build_geo_metadata(name: str, crs: Any, geometry_types: Sequence[str] = ()) -> dict[bytes, str]:
    """Return the schema metadata of a GeoParquet file whose column `name` is WKB."""
    column = {"encoding": "WKB", "geometry_types": geometry_types, "crs": crs.to_json_dict() if crs else None}
    return {b"geo": json.dumps({"version": "1.0.0", "primary_column": name, "columns": {name: column}})}


def write_geoparquet(path: Path, table: Any, metadata: dict[bytes, Any], tags: dict[str, str]) -> None:
    """Write an Arrow table, adding `tags` to its `metadata`. GeoPandas drops them before version 1.2."""
    from pyarrow import parquet

    tags = json.loads(metadata.get(TAGS_KEY, "{}")) | tags
    with path.open("wb") as file:  # pyarrow would parse a path as a URI.
        parquet.write_table(table.replace_schema_metadata(metadata | {TAGS_KEY: json.dumps(tags)}), file)


def read_parquet(source: VectorSource, fields: Sequence[str]) -> Layer:
    """Read the features in 2-D, with `fid` and those of `fields` that exist."""
    frame = read_frame(source)
    names = [name for name in frame.columns.drop(frame.geometry.name) if name in fields]
    columns = {name: _normalise_column(frame[name]) for name in names} | {"fid": frame.index.to_numpy()}
    return Layer(source.name, frame.geometry.force_2d().to_numpy(), frame.crs, columns)


def read_frame(source: VectorSource) -> geopandas.GeoDataFrame:
    """Read the rows that match `source.where`. The index is `fid`, the 1-based row number in the file."""
    import geopandas
    from pyarrow import parquet

    try:
        with (
            TemporaryDirectory() as scratch,
            Path(fetch_local_copy(source, Path(scratch))).open("rb") as file,
        ):
            frame = geopandas.read_parquet(file)
            frame.attrs = json.loads(parquet.read_schema(file).metadata.get(TAGS_KEY, "{}"))
    except (ValueError, OSError) as error:
        reason = " ".join(str(error).split())
        raise RoadExtractError(f"Cannot read {source.name} as GeoParquet: {reason}") from error
    frame.index = range(1, len(frame) + 1)
    return frame.loc[_filter_rows(frame, source)] if source.where else frame


def _normalise_column(column: pandas.Series) -> NDArray[Any]:
    """Convert a column to GDAL's representation, in which a non-numeric null is None."""
    values = column.to_numpy()
    return column.to_numpy(object, na_value=None) if values.dtype.kind == "O" else values


def _filter_rows(frame: geopandas.GeoDataFrame, source: VectorSource) -> list[int]:
    """Return the fids that match `source.where`, evaluated by SQLite on the referenced fields only."""
    fields, names = frame.columns.drop(frame.geometry.name), frame.columns.str.lower()
    source.check_filter(fields)
    is_referenced = [name in str(source.where).lower() and name != "fid" for name in names]
    table = frame.loc[:, is_referenced & ~names.duplicated() & (frame.dtypes != "geometry")]
    # SQLite has no list type, so lists such as OSMnx's are filtered as text.
    table = table.apply(lambda column: column.map(lambda v: v if np.isscalar(v) else str(v), "ignore"))
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            table.to_sql("features", database, index_label="fid")
            return [fid for (fid,) in database.execute(f"SELECT fid FROM features WHERE {source.where}")]
        except sqlite3.Error as error:
            raise source.make_filter_error(fields) from error
