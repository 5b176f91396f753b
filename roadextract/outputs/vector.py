"""Writes vector layers with their styles and run metadata."""

import json
import re
import sqlite3
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from roadextract.errors import RoadExtractError
from roadextract.geo.antimeridian import cut_at_antimeridian
from roadextract.geo.grid import parse_proj_crs
from roadextract.io.layer import Layer
from roadextract.io.metadata import CHECKSUM_KEY, METADATA_KEY
from roadextract.io.output_names import get_record_path
from roadextract.io.parquet import write_parquet
from roadextract.io.tables import Table
from roadextract.outputs.formats import VectorOutput
from roadextract.outputs.geopackage import check_spatial_index, write_styles
from roadextract.outputs.layer_checksums import (
    compute_layer_checksums,
    fill_checksum_placeholder,
    format_checksums,
    make_checksum_placeholder,
    read_stored_layer,
)
from roadextract.outputs.osm import build_road_tags, write_osm
from roadextract.outputs.qml import build_style
from roadextract.outputs.staging import Stage
from roadextract.outputs.styles import RULES


def write_layers(
    output: VectorOutput, stage: Stage, tables: Mapping[str, Table], crs: Any, metadata: dict[str, Any]
) -> None:
    """Write `tables` to `stage`. At the final path, pyogrio would append to or delete an existing file."""
    output = replace(output, path=stage.get_staged_path(output.path))
    if output.driver == "OSM":
        _, lines, columns = tables["roads"]
        write_osm(
            output.path,
            Layer(output.path.name, lines, parse_proj_crs(crs.to_wkt()), build_road_tags(columns)),
        )
        return
    styles = {name: build_style(name) for name in tables if name in RULES}

    def write_tables(tags: dict[str, str]) -> None:
        for name, table in tables.items():
            _write_table(output.get_layer_file(name), output.driver, name, table, crs, tags)
        if output.driver == "GPKG":
            write_styles(output.path, styles)
        else:
            for name, qml in styles.items():
                output.get_layer_file(name).with_suffix(".qml").write_bytes(qml.encode())

    layer_checksums = (_verify_layer(output, name, table, crs) for name, table in tables.items())
    write_with_checksums(output, metadata, write_tables, layer_checksums)


def write_with_checksums(
    output: VectorOutput,
    metadata: dict[str, Any],
    write_files: Callable[[dict[str, str]], None],
    layer_checksums: Iterator[tuple[str, ...]],
) -> None:
    """Call `write_files` with the metadata items to store, and embed the checksums of what it wrote.

    `layer_checksums` must be lazy: it is consumed after the files are written.

    Raises:
        RoadExtractError: A write failed, or GDAL truncated a value.
    """
    path, placeholder = output.path, make_checksum_placeholder(len(output.layers))
    tags = {METADATA_KEY: json.dumps(metadata, default=str), CHECKSUM_KEY: placeholder}
    record = json.dumps(metadata | {CHECKSUM_KEY: placeholder}, default=str)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            write_files({"description": record} if output.driver == "GeoJSON" else tags)
            checksum = format_checksums(layer_checksums)
            if output.driver == "Parquet":  # Its metadata is encoded, so it cannot be edited in the file.
                write_files(tags | {CHECKSUM_KEY: checksum})
            elif output.driver == "ESRI Shapefile":
                get_record_path(path).write_text(record.replace(placeholder, checksum), encoding="utf-8")
            else:
                for file in output.files:
                    fill_checksum_placeholder(file, placeholder, checksum)
    except (DataSourceError, DataLayerError, sqlite3.Error, OSError) as error:
        reason = str(error).rpartition("failed: ")[2].strip(" .")
        advice = "" if re.search("(?i)constraint|field|geometry type", reason) else " Is the disk full?"
        raise RoadExtractError(f"Cannot write {path.name}: {reason}.{advice}") from error
    # GDAL only warns when it truncates a value. Its other warnings are expected, such as for a missing CRS.
    if any(re.search("truncated|not successfully written", str(each.message)) for each in caught):
        raise RoadExtractError(f"A value does not fit in {path.name}. Write a .gpkg instead.")


def _verify_layer(output: VectorOutput, name: str, table: Table, crs: Any) -> tuple[str, str]:
    """Read a layer back, and return its checksums. GDAL does not report a write that fails on closing."""
    wkb, columns, has_crs = read_stored_layer(
        output.get_layer_file(name), name if output.driver == "GPKG" else None
    )
    geometry_count = int(np.count_nonzero(shapely.get_num_coordinates(table.geometry)))
    if sum(map(bool, wkb)) < geometry_count or (crs and not has_crs):
        raise OSError(f"{output.get_layer_file(name).name} is incomplete")
    if output.driver == "GPKG":
        check_spatial_index(output.path, name, geometry_count)
    return compute_layer_checksums(wkb, columns, has_crs, output.editable)


def _write_table(path: Path, driver: str, layer: str, table: Table, crs: Any, tags: dict[str, str]) -> None:
    if driver == "Parquet":
        write_parquet(path, table, crs, tags)
        return
    if driver == "GeoJSON":
        table, crs = _cut_for_geojson(table, crs)
    options: dict[str, dict[str, Any]] = {
        # Dataset metadata makes GDAL write an .aux.xml on reading. Older QGIS warns of versions over 1.2.
        "GPKG": {"layer_metadata": tags, "VERSION": "1.2"},
        "FlatGeobuf": {"layer_metadata": tags},
        # Nine decimals are about 0.1 mm. GDAL reads the description back as metadata.
        "GeoJSON": {"RFC7946": "YES", "COORDINATE_PRECISION": 9, "DESCRIPTION": tags.get("description")},
        "ESRI Shapefile": {"encoding": "UTF-8", "2GB_LIMIT": "YES"},
    }
    wkb, columns = np.asarray(shapely.to_wkb(table.geometry), object), table.columns.values()
    values = [np.ma.getdata(column) for column in columns]
    masks = [np.ma.getmaskarray(column) if np.ma.is_masked(column) else None for column in columns]
    definition = {"geometry_type": table.geometry_type, "crs": crs.to_wkt() if crs else None}
    pyogrio.raw.write(path, wkb, values, list(table.columns), masks, layer, **definition, **options[driver])


def _cut_for_geojson(table: Table, crs: Any) -> tuple[Table, Any]:
    """Split geometries at the antimeridian, in degrees. GDAL's splitting wraps some lines globally."""
    rows = {"row": np.arange(len(table.geometry))}
    lonlat = Layer("the output", table.geometry, parse_proj_crs(crs.to_wkt()), rows).to_crs("EPSG:4326")
    if not len(table.geometry) or np.abs(shapely.total_bounds(lonlat.geometries)[::2]).max() < 180:
        return table, crs
    geometry = np.full(len(table.geometry), None)
    geometry[lonlat.columns["row"]] = cut_at_antimeridian(lonlat.geometries)
    return table._replace(geometry=geometry), lonlat.crs
