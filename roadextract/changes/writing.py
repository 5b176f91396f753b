"""Writes an updated map: as an edited copy of its file, in another format, or as OpenStreetMap XML."""

import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyogrio
import pyproj
import shapely

from roadextract.changes.attributes import compute_edits
from roadextract.changes.projection import LocalProjection
from roadextract.changes.updated import Update
from roadextract.io.features import Features, convert_to_columns
from roadextract.io.field_rules import FieldRules, read_field_rules
from roadextract.io.layer import Layer, explode_geometries
from roadextract.io.maps import CLASS_FIELDS, clean_map
from roadextract.io.metadata import CHECKSUM_KEY, METADATA_KEY
from roadextract.io.names import is_local_file
from roadextract.io.ogr import from_wkb, is_pbf
from roadextract.io.vector_files import decompress_file, fetch_local_copy, prepare_readable_file
from roadextract.io.vector_source import VectorSource
from roadextract.outputs.editing.arrow import apply_edits, write_features
from roadextract.outputs.editing.edits import Edits
from roadextract.outputs.editing.geojson import edit_geojson
from roadextract.outputs.editing.geopackage import edit_geopackage, write_domains
from roadextract.outputs.editing.shapefile import edit_shapefile_table
from roadextract.outputs.formats import VectorOutput
from roadextract.outputs.geopackage import write_styles
from roadextract.outputs.layer_checksums import compute_file_checksums
from roadextract.outputs.osm import build_road_tags, write_osm, write_updated_extract
from roadextract.outputs.qml import build_update_style
from roadextract.outputs.staging import Stage
from roadextract.outputs.vector import write_with_checksums


@dataclass(frozen=True)
class MapUpdate:
    """A map with the changes to make to it."""

    source: VectorSource
    features: Features
    ways: Layer
    projection: LocalProjection
    update: Update
    road_fields: pyarrow.Table
    """The field values of each added row."""

    def write_map(self, target: VectorOutput, stage: Stage, metadata: dict[str, Any]) -> None:
        output = replace(target, path=stage.get_staged_path(target.path))
        file = prepare_readable_file(self.source, stage.scratch)
        if output.driver == "OSM" and is_pbf(file):
            self._write_extract(output.path, Path(file), stage.scratch)
            return
        rules = read_field_rules(file, self.features)
        edits = compute_edits(self.features, rules, self.update, self.road_fields, self.ways, self.projection)
        if output.driver == "OSM":
            # The map's own lines have no ids here, so an upload would duplicate OpenStreetMap's ways.
            write_osm(output.path, self._tag_edges(edits), upload="never")
            return

        def write_files(tags: dict[str, str]) -> None:
            self._write_layer(file, output, rules, edits, tags)
            self._write_style(file, output.path, build_update_style(edits.change_field))

        write_with_checksums(output, metadata, write_files, self._verify_output(output, edits))

    def _verify_output(self, output: VectorOutput, edits: Edits) -> Iterator[tuple[str, ...]]:
        """Check the row count and yield the checksums. GDAL does not report a write that fails on closing."""
        row_count = len(self.features.fid) + sum(not edit.replaces for edit in edits.rows)
        layer = self.features.name if output.driver == "GPKG" else None
        if output.driver != "Parquet" and pyogrio.read_info(output.path, layer)["features"] != row_count:
            raise OSError(f"{output.path.name} is incomplete")
        # A copy may hold invalid text, or a view that SQLite cannot run. It then gets no checksum.
        with suppress(UnicodeDecodeError, sqlite3.OperationalError):
            yield from compute_file_checksums(output.path, output.layers).values()

    def _write_style(self, file: str, path: Path, qml: str) -> None:
        """Keep the map's own styles. If it has none, write `qml`."""
        if path.suffix.lower() != ".gpkg":
            style_path = Path(file).with_suffix(".qml")
            content = style_path.read_bytes() if is_local_file(style_path) else qml.encode()
            path.with_suffix(".qml").write_bytes(content)
        elif "layer_styles" not in pyogrio.list_layers(path)[:, 0]:
            layer = self.features.name
            write_styles(path, {layer: qml}, pyogrio.read_info(path, layer)["geometry_name"])

    def _write_layer(
        self, file: str, output: VectorOutput, rules: FieldRules, edits: Edits, tags: dict[str, str]
    ) -> None:
        features, crs, path, driver = self.features, self.ways.crs, output.path, output.driver
        if features.info["crs"] and (declared := pyproj.CRS(features.info["crs"])).to_2d() == crs:
            crs = declared  # It includes the vertical CRS.
        layer_metadata = features.info["layer_metadata"] or {}
        if driver == "GeoJSON" and CHECKSUM_KEY not in layer_metadata.get("DESCRIPTION", CHECKSUM_KEY):
            tags = {METADATA_KEY: tags["description"]}  # The description is the user's.
        is_same_format = driver == features.info["driver"]
        is_copy = is_same_format and is_local_file(file)
        if is_copy and driver == "GeoJSON":
            edit_geojson(Path(file), path, edits, tags)
        elif is_copy and driver == "GPKG" and not rules.is_view:
            edit_geopackage(Path(file), path, features, edits)
            # Appending no rows makes GDAL write the metadata, and create its tables if they are absent.
            options = {"geometry_type": "Unknown", "append": True, "layer_metadata": layer_metadata | tags}
            pyogrio.raw.write(path, np.empty(0, object), [], [], layer=features.name, **options)
        elif is_copy and driver == "ESRI Shapefile" and features.fields.num_columns:
            geometry_edits = edits._replace(new_fields={edits.change_field: pyarrow.string()})
            geometries = replace(features, fields=pyarrow.table({}))
            write_features(path, apply_edits(geometries, geometry_edits), crs, driver, tags)
            edit_shapefile_table(Path(file), path, features.fields.column_names, edits)
        else:
            edited = apply_edits(features, edits, keep_not_null=is_same_format)
            write_features(path, edited, crs, driver, tags)
            if driver == "GPKG":
                write_domains(path, features.name, rules.domains)

    def _write_extract(self, path: Path, pbf_path: Path, scratch: Path) -> None:
        import osmium

        xml_path = decompress_file(Path(fetch_local_copy(self.source, scratch)), scratch, self.source.name)
        xml = b"" if is_pbf(xml_path) else xml_path.read_bytes()
        xml_path = scratch / "extract.osm"
        if xml and not re.search(rb"<nd\s[^>]*lat=", xml):
            xml_path.write_bytes(xml)
        else:  # A PBF, or Overpass's `out geom`, whose ways have coordinates in place of nodes.
            reader = osmium.io.Reader(pbf_path)
            with reader, osmium.SimpleWriter(xml_path, header=reader.header()) as writer:
                osmium.apply(reader, writer)
        columns = convert_to_columns(self.road_fields)
        tags = build_road_tags(columns) | {
            name: values for name, values in columns.items() if name != "width_m"
        }
        added = [shapely.get_coordinates(line) for line in shapely.from_wkb(self.update.added)]
        write_updated_extract(path, xml_path, pbf_path, added, tags, self.update.touched_vertices)

    def _tag_edges(self, edits: Edits) -> Layer:
        """Return the built roads, noded so that they route, with their fields as tags."""
        features = apply_edits(self.features, edits)
        fields = features.to_columns()
        lines, row = explode_geometries(shapely.force_2d(from_wkb(features.straight_wkb)))
        classes = {name.lower(): fields[name][row] for name in fields if name.lower() in CLASS_FIELDS}
        layer = Layer(self.source.name, lines, self.ways.crs, classes | {"fid": row})
        is_line = (shapely.get_dimensions(lines) == 1) & (shapely.length(lines) > 0)
        edges = clean_map(layer.take_rows(is_line), paths=True, where=self.source.where)
        tags = {name: fields[name][edges.columns["fid"]] for name in fields if name.lower() != "highway"}
        if "highway" in edges.columns:
            tags["highway"] = edges.columns["highway"]
        return replace(edges, columns=tags)


def copy_metadata_sidecars(source: Path, output: Path) -> None:
    """Copy the metadata files of ArcGIS and QGIS that accompany `source`, without replacing any."""
    for pattern in ("{0.name}.xml", "{0.stem}.qmd"):
        original, copy = (path.parent / pattern.format(path) for path in (source, output))
        if is_local_file(original) and not copy.exists():
            shutil.copyfile(original, copy)
