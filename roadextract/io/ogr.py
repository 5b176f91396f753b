"""Reads features through GDAL's vector drivers (OGR), and converts their errors to RoadExtractError."""

import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import pyogrio
import pyproj
import shapely
from pyogrio._err import _ERROR_STACK, capture_errors
from pyogrio.errors import DataLayerError, DataSourceError

from roadextract.errors import RoadExtractError
from roadextract.io.layer import Geometries, Layer
from roadextract.io.names import is_local_file, redact_name
from roadextract.io.osm import Bounds, check_complete_ways
from roadextract.io.vector_files import check_ogr_path, fetch_local_copy, prepare_readable_file
from roadextract.io.vector_source import VectorSource

GeometryKind = Literal["lines", "areas"]

_LAYER_TYPES = {"lines": ("Line", "Curve"), "areas": ("Polygon", "Surface")}
_GENERATED_LAYER = {"lines": "roads", "areas": "coverage", None: "roads"}
_OSM_LAYERS = {"lines", "multilinestrings", "other_relations"}
_SKIPPED = re.compile("Ignoring invalid WKT|Unsupported geometry type")  # GDAL only warns.
_OPEN_OPTIONS = {
    # GDAL's custom node index needs ascending, positive ids, which JOSM and Overpass files may lack.
    ".pbf": {"USE_CUSTOM_INDEXING": "NO"},
    ".csv": {"GEOM_POSSIBLE_NAMES": "WKT,geometry,geom,the_geom", "KEEP_GEOM_COLUMNS": "NO"},
}


def read_layer_types(path: str | Path) -> dict[str, str]:
    """Return the geometry type of each spatial layer."""
    with _translate_read_errors(path), TemporaryDirectory() as scratch:
        return _list_layer_types(str(fetch_local_copy(VectorSource(path), Path(scratch))), {})


def read_layer_metadata(path: Path, layer: str | None) -> dict[str, str]:
    with _translate_read_errors(path):
        return pyogrio.read_info(path, layer=layer or 0)["layer_metadata"] or {}


@contextmanager
def open_layer(
    source: VectorSource, geometry_kind: GeometryKind | None, bounds: Bounds
) -> Iterator[tuple[str, str, str | None, dict[str, str]]]:
    """Yield the file, layer, filter and open options for pyogrio. Its errors become RoadExtractErrors."""
    with _translate_read_errors(source.path), TemporaryDirectory() as scratch:
        file = prepare_readable_file(source, Path(scratch), bounds)
        suffix = Path(file).suffix.lower()
        # An input PBF is sorted, and may be too large for any other index.
        options = {} if suffix == ".pbf" and is_pbf(source.path) else _OPEN_OPTIONS.get(suffix, {})
        types = _list_layer_types(file, options)
        names, where = _choose_layers(source, types, geometry_kind), source.where
        if names == ["lines"] and not where and types.keys() >= _OSM_LAYERS:
            where = "highway IS NOT NULL"  # That layer also contains waterways and barriers.
        if len(names) > 1 and suffix in (".kml", ".kmz", ".gpx") and source.layer is None:
            # KML <Folder> elements and GPX tracks and routes are parts of one map.
            file, names = _write_vrt(file, names, Path(scratch, "union.vrt")), names[:1]
        if len(names) != 1:
            error_reason = "has several layers" if source.layer is None else f"has no layer {source.layer!r}"
            raise RoadExtractError(
                f"{source.name} {error_reason}. "
                f"Choose one of {', '.join(names or types)} with {source.get_option_name('layer')}."
            )
        # Without the class fields, every line would be read as a road.
        if geometry_kind == "lines" and suffix in (".shp", ".zip"):
            info = pyogrio.read_info(file, names[0])
            if info["driver"] == "ESRI Shapefile" and info["features"] and not len(info["fields"]):
                raise DataSourceError(f"its attribute table {names[0]}.dbf is missing or has no fields")
        if file.lower().endswith(".vrt"):
            # A union assigns fids after filtering, so an outer layer applies the filter.
            file = _write_vrt(file, names, Path(scratch, "view.vrt"))
            where = where or "1 = 1"  # Without a filter, pyogrio finds no feature in a union.
        if not source.where:
            yield file, names[0], where, options
            return
        info = pyogrio.read_info(file, layer=names[0], **options)
        source.check_filter(info["fields"], (names[0], info["fid_column"], info["geometry_name"]))
        try:
            yield file, names[0], where, options
        except (DataLayerError, ValueError) as error:
            if isinstance(error, UnicodeError):
                raise
            raise source.make_filter_error(info["fields"]) from error


def read_ogr(
    source: VectorSource, fields: Sequence[str], geometry_kind: GeometryKind | None, bounds: Bounds
) -> Layer:
    """Read the features in 2-D, with `fid` and those of `fields` that exist."""
    with open_layer(source, geometry_kind, bounds) as (file, layer, where, options):
        if where:
            # Some drivers filter only on fields that are read. Skip the others, whose text may be invalid.
            layer_fields = pyogrio.read_info(file, layer=layer, **options)["fields"]
            fields = [name for name in layer_fields if name in fields or name.lower() in where.lower()]
        bbox = bounds if is_pbf(file) else None
        if bbox and (bbox[0] < -180 or bbox[2] > 180):
            bbox = (-180, bbox[1], 180, bbox[3])
        if is_pbf(source.path) and is_local_file(file):
            check_complete_ways(file, source.name, bounds)
        selection = {"columns": fields, "where": where, "bbox": bbox, "return_fids": True}
        # pyogrio discards the errors after which GDAL continues, such as those of a truncated file.
        with capture_errors(), warnings.catch_warnings(record=True, action="always") as caught:
            meta, fids, wkb, values = pyogrio.raw.read(file, layer, force_2d=True, **selection, **options)
            errors = [*_ERROR_STACK.get(), *(w.message for w in caught if _SKIPPED.search(str(w.message)))]
        is_csv = is_local_file(file) and file.lower().endswith(".csv")
        if is_csv and len(wkb) and not wkb[-1] and not Path(file).read_bytes().endswith(b"\n"):
            errors.append("its last row is truncated")
        if errors:
            raise DataSourceError(str(errors[0])[:200])
    crs = pyproj.CRS.from_user_input(meta["crs"]).to_2d() if meta["crs"] else None
    if crs is not None and crs.name.startswith("Undefined"):  # GeoPackage's placeholder for no CRS.
        crs = None
    columns = dict(zip(meta["fields"], values, strict=True)) | {"fid": fids}
    return Layer(source.name, from_wkb(wkb), crs, columns)


def is_pbf(path: str | Path) -> bool:
    return redact_name(path).lower().endswith(".pbf")


def from_wkb(wkb: Geometries) -> Geometries:
    """Parse WKB. GEOS rejects a MultiLineString with a one-point part, so those are parsed part by part."""
    geometries = shapely.from_wkb(wkb, on_invalid="fix")
    for index in np.flatnonzero(shapely.is_missing(geometries)):
        if (data := wkb[index]) and data.startswith(b"\x01\x05\0\0\0"):  # A 2-D MultiLineString.
            parts, start = [], 9
            while start < len(data):
                stop = start + 9 + 16 * struct.unpack_from("<I", data, start + 5)[0]
                parts.append(shapely.from_wkb(data[start:stop], on_invalid="ignore"))
                start = stop
            geometries[index] = shapely.MultiLineString([part for part in parts if part])
    return geometries


@contextmanager
def _translate_read_errors(path: str | Path) -> Iterator[None]:
    if is_local_file(path):
        check_ogr_path(Path(path))
    try:
        # GDAL's warnings (M values, duplicate ids) are irrelevant here, and contain unredacted URLs.
        with warnings.catch_warnings(action="ignore"):
            yield
    except UnicodeDecodeError as error:
        text = error.object.decode(errors="replace")[:80]
        raise RoadExtractError(f"Cannot read {path}: {text!r} is not valid UTF-8. Save it again.") from error
    except (DataSourceError, DataLayerError, ValueError) as error:
        reason = " ".join(str(error).split("; It might help")[0].split()).rstrip(".")
        raise RoadExtractError(f"Cannot read {redact_name(path)} as a vector file: {reason}.") from error


def _list_layer_types(file: str, options: dict[str, str]) -> dict[str, str]:
    if "GEOM_POSSIBLE_NAMES" in options:  # `list_layers` takes no options, so it would find no geometry.
        info = pyogrio.read_info(file, **options)
        return {info["layer_name"]: "Unknown"} if info["geometry_type"] else {}
    return {name: kind for name, kind in pyogrio.list_layers(file) if kind is not None}


def _choose_layers(
    source: VectorSource, types: dict[str, str], geometry_kind: GeometryKind | None
) -> list[str]:
    """Return the names of the layers that match `source` and `geometry_kind`."""
    if not types:
        raise RoadExtractError(f"{source.name} has no geometries. In a table, they go in a column named WKT.")
    if source.layer in types:
        return [source.layer]
    if source.layer is not None:
        return [name for name in types if name.lower() == source.layer.lower()]
    if {"roads", "nodes", _GENERATED_LAYER[geometry_kind]} <= types.keys():
        return [_GENERATED_LAYER[geometry_kind]]
    if geometry_kind != "areas" and types.keys() >= _OSM_LAYERS:
        return ["lines"]
    if geometry_kind != "areas" and types.keys() >= {"routes", "tracks", "track_points"}:
        return ["routes", "tracks"]
    if geometry_kind and len(types) > 1:
        return [
            n
            for n, kind in types.items()
            if any(t in kind for t in ("Unknown", *_LAYER_TYPES[geometry_kind]))
        ]
    return list(types)


def _write_vrt(file: str, layers: Sequence[str], path: Path) -> str:
    """Write a VRT with the union of `layers`, named as the first. Filters are not passed on to `file`."""
    parent = root = Element("OGRVRTDataSource")
    if len(layers) > 1:
        parent = SubElement(root, "OGRVRTUnionLayer", name=layers[0])
    for name in layers:
        layer = SubElement(parent, "OGRVRTLayer", name=name, attrFilterPassThrough="false")
        SubElement(layer, "SrcDataSource").text = file
    path.write_bytes(tostring(root))
    return str(path)
