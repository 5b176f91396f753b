"""Edits a copy of a GeoPackage with SQL, so that all other rows, tables and triggers are untouched."""

import datetime
import json
import shutil
import sqlite3
import struct
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import shapely

from roadextract.io.features import Features
from roadextract.io.field_rules import Constraint
from roadextract.io.output_names import UNCHANGED
from roadextract.outputs.editing.edits import Edits, make_constraint_error

_SQL_TYPES = {"int64": "INTEGER", "double": "REAL", "bool": "BOOLEAN", "date32[day]": "DATE"}
# Magic, version, flags, SRS id and envelope. Flags 3 select little-endian order and an XY envelope.
_HEADER = struct.Struct("<2sBBi4d")
_UPDATE_EXTENT = """UPDATE gpkg_contents SET last_change = strftime('%Y-%m-%dT%H:%M:%fZ', 'now'),
    min_x = min(min_x, ?), min_y = min(min_y, ?), max_x = max(max_x, ?), max_y = max(max_y, ?)
    WHERE table_name = ?"""
_SCHEMA_EXTENSION = """
    CREATE TABLE IF NOT EXISTS gpkg_data_columns (table_name TEXT NOT NULL, column_name TEXT NOT NULL,
        name TEXT, title TEXT, description TEXT, mime_type TEXT, constraint_name TEXT,
        PRIMARY KEY (table_name, column_name), UNIQUE (table_name, name));
    CREATE TABLE IF NOT EXISTS gpkg_data_column_constraints (constraint_name TEXT NOT NULL,
        constraint_type TEXT NOT NULL, value TEXT, min NUMERIC, min_is_inclusive BOOLEAN, max NUMERIC,
        max_is_inclusive BOOLEAN, description TEXT, UNIQUE (constraint_name, constraint_type, value));
    INSERT INTO gpkg_extensions SELECT name, NULL, 'gpkg_schema',
        'http://www.geopackage.org/spec121/#extension_schema', 'read-write' FROM sqlite_master
        WHERE name IN ('gpkg_data_columns', 'gpkg_data_column_constraints')
        AND name NOT IN (SELECT table_name FROM gpkg_extensions WHERE extension_name = 'gpkg_schema');
"""


def edit_geopackage(source: Path, path: Path, features: Features, edits: Edits) -> None:
    """Copy `source` to `path` and apply `edits` to the layer of `features`."""
    for suffix in ("", "-wal"):  # While QGIS has the file open, saved edits may be only in the WAL.
        if Path(f"{source}{suffix}").exists():
            shutil.copyfile(f"{source}{suffix}", f"{path}{suffix}")
    layer, table = features.name, _quote_identifier(features.name)
    key, geometry = (_quote_identifier(features.info[name]) for name in ("fid_column", "geometry_name"))
    with closing(sqlite3.connect(path)) as database, database:
        sql = "SELECT srs_id, geometry_type_name FROM gpkg_geometry_columns WHERE table_name = ?"
        srs_id, geometry_type = database.execute(sql, [layer]).fetchone()
        _register_trigger_functions(database, srs_id, geometry_type)
        sql = "SELECT name FROM pragma_table_info(?) WHERE NOT pk"
        columns = [_quote_identifier(name) for (name,) in database.execute(sql, [layer]).fetchall()]
        for name, field_type in edits.new_fields.items():
            # With a default, no existing row is rewritten and no update trigger fires.
            default = f"DEFAULT '{UNCHANGED}'" if name == edits.change_field else ""
            sql_type = _SQL_TYPES.get(str(field_type), "TEXT")
            database.execute(f"ALTER TABLE {table} ADD COLUMN {_quote_identifier(name)} {sql_type} {default}")
        # A feature is replaced last, so that its other parts inherit its original values.
        for edit in sorted(edits.rows, key=lambda edit: edit.replaces):
            west, south, east, north = shapely.from_wkb(edit.wkb).bounds
            values = {_quote_identifier(name): _adapt_value(value) for name, value in edit.values.items()}
            values[geometry] = _HEADER.pack(b"GP", 0, 3, srs_id, west, east, south, north)
            if geometry_type.upper() == "COMPOUNDCURVE":  # Its WKB type is 7 more than a LineString's.
                values[geometry] += struct.pack("<BII", 1, int.from_bytes(edit.wkb[1:5], "little") + 7, 1)
            values[geometry] += edit.wkb
            is_split = edit.source_row >= 0
            inherited = [name for name in columns if is_split and name not in values]
            values = {name: value for name, value in values.items() if value is not None}
            where = f"WHERE {key} = {features.fid[edit.source_row]}" if is_split else ""
            if edit.replaces:
                sql = f"UPDATE {table} SET {', '.join(f'{name} = ?' for name in values)} {where}"
            else:
                names = ", ".join([*values, *inherited])
                selected = ", ".join([*"?" * len(values), *inherited])
                sql = f"INSERT INTO {table} ({names}) SELECT {selected} {where and f'FROM {table} {where}'}"
            try:
                database.execute(sql, list(values.values()))
            except sqlite3.IntegrityError as error:
                raise make_constraint_error(layer, str(error)) from error
            database.execute(_UPDATE_EXTENT, [west, south, east, north, layer])


def write_domains(path: Path, layer: str, domains: Mapping[str, list[Constraint]]) -> None:
    """Declare the domain of each field in a GeoPackage that was converted from another format."""
    with closing(sqlite3.connect(path)) as database, database:
        for field, constraints in domains.items():
            database.executescript(_SCHEMA_EXTENSION)
            name = constraints[0].constraint_name
            database.execute("DELETE FROM gpkg_data_column_constraints WHERE constraint_name = ?", [name])
            names, markers = ", ".join(Constraint._fields), ", ".join("?" * len(Constraint._fields))
            sql = f"INSERT INTO gpkg_data_column_constraints ({names}) VALUES ({markers})"
            database.executemany(sql, constraints)
            sql = """INSERT INTO gpkg_data_columns (table_name, column_name, constraint_name) VALUES (?, ?, ?)
                ON CONFLICT (table_name, column_name) DO UPDATE SET constraint_name = ?"""
            database.execute(sql, [layer, field, name, name])


def _register_trigger_functions(database: sqlite3.Connection, srs_id: int, geometry_type: str) -> None:
    """Define the SQL functions that the specification's triggers call on a geometry that is written."""
    for index, name in enumerate(("ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"), 4):
        database.create_function(name, 1, lambda blob, index=index: _HEADER.unpack_from(blob)[index])
    constants = {"ST_IsEmpty": 0, "ST_SRID": srs_id, "ST_GeometryType": geometry_type, "GPKG_IsAssignable": 1}
    for name, value in constants.items():
        database.create_function(name, -1, lambda *arguments, value=value: value)


def _quote_identifier(identifier: str) -> str:
    return '"{}"'.format(identifier.replace('"', '""'))


def _adapt_value(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return value.isoformat() if isinstance(value, datetime.date) else value
