"""SQL access to a GeoPackage's style table and spatial indexes."""

import io
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pyogrio

from roadextract.io.checksums import is_unmodified


def write_styles(path: Path, styles: Mapping[str, str], geometry_column: str = "geom") -> None:
    """Write the `layer_styles` table, from which QGIS loads each layer's default QML style."""
    # QGIS finds a style only if the schema is the empty string and the geometry's column is named exactly.
    constants = dict.fromkeys(("f_table_catalog", "f_table_schema"), "")
    constants |= {"f_geometry_column": geometry_column, "styleName": "roadextract"}
    constants |= dict.fromkeys(("styleSLD", "description", "owner", "ui"), "")
    columns = {
        "f_table_name": np.array(list(styles), object),
        "styleQML": np.array(list(styles.values()), object),
        "useAsDefault": np.ones(len(styles), bool),
        "update_time": np.full(len(styles), np.datetime64("now", "ms")),
        **{name: np.full(len(styles), value, object) for name, value in constants.items()},
    }
    # The GeoPackage standard requires the suffix Z on a DATETIME. 100 is GDAL's time zone flag for UTC.
    options = {"layer": "layer_styles", "FID": "id", "gdal_tz_offsets": {"update_time": [100] * len(styles)}}
    options["DATETIME_PRECISION"] = "MILLISECOND"  # GDAL 3.6 warns of a time without them.
    pyogrio.raw.write(path, None, list(columns.values()), list(columns), **options)


def copy_user_styles(old_path: Path, new_path: Path) -> None:
    """Copy the user's saved styles from the GeoPackage `old_path` to its replacement, `new_path`."""
    with closing(sqlite3.connect(old_path)) as database:
        database.row_factory, rows = sqlite3.Row, []
        with suppress(sqlite3.OperationalError):  # The table does not exist.
            rows = [dict(row) for row in database.execute("SELECT * FROM layer_styles")]
    with closing(sqlite3.connect(new_path)) as database, database:
        names = [row[1] for row in database.execute("PRAGMA table_info(layer_styles)") if row[1] != "id"]
        insert_sql = f"INSERT INTO layer_styles ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        for row in rows:
            if is_unmodified(io.BytesIO(str(row.get("styleQML")).encode())):
                continue
            # QGIS identifies styles by name, and expects one default per layer.
            key = row.get("f_table_name"), row.get("styleName")
            database.execute("DELETE FROM layer_styles WHERE (f_table_name, styleName) = (?, ?)", key)
            if row.get("useAsDefault"):
                database.execute("UPDATE layer_styles SET useAsDefault = 0 WHERE f_table_name = ?", key[:1])
            database.execute(insert_sql, [row.get(each) for each in names])


def check_spatial_index(path: Path, layer: str, geometry_count: int) -> None:
    """Raise if the R-tree of `layer` is incomplete. GDAL builds it on close, and reports no failure."""
    with closing(sqlite3.connect(path)) as database:
        if database.execute(f'SELECT count(*) FROM "rtree_{layer}_geom"').fetchone() != (geometry_count,):
            raise sqlite3.DataError(f"the spatial index of {layer} is incomplete")
