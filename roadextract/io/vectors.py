"""Reads vector files of any format and CRS as 2-D, single-part geometries."""

import json
import logging
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray

from roadextract.errors import RoadExtractError
from roadextract.geo.antimeridian import unwrap_longitudes
from roadextract.geo.grid import get_world_width, is_on_earth
from roadextract.io.highways import TAG_FIELDS, parse_tags
from roadextract.io.layer import Geometries, Layer, explode_geometries, is_finite
from roadextract.io.metadata import CHECKSUM_KEY, METADATA_KEY
from roadextract.io.names import is_local_file, redact_name
from roadextract.io.ogr import GeometryKind, read_layer_metadata, read_layer_types, read_ogr
from roadextract.io.output_names import VECTOR_DRIVERS, get_layer_path, get_record_path
from roadextract.io.parquet import is_parquet, read_frame, read_parquet
from roadextract.io.vector_source import VectorSource

log = logging.getLogger(__name__)

_DIMENSION = {"lines": 1, "areas": 2}


def read_geometries(
    source: VectorSource | str | Path, crs: Any, geometry_kind: GeometryKind | None = None
) -> Geometries:
    """Read a file's geometries in `crs` (rasterio, pyproj, or None for unchanged). See `read_layer`."""
    return read_layer(source, geometry_kind).transform_geometries(crs)


def read_layer(
    source: VectorSource | str | Path,
    geometry_kind: GeometryKind | None = None,
    *,
    fields: Sequence[str] = (),
    bounds: tuple[float, ...] | None = None,
) -> Layer:
    """Read a file's valid, 2-D, single-part geometries.

    `geometry_kind` selects the layer and drops other geometry types; a layer with only other types raises
    an error. `fields` are in lower case, also match upper and title case, and may include `fid`, the
    feature id. An OpenStreetMap extract, which may cover a country, is read only within `bounds` (degrees).
    """
    source = VectorSource.from_argument(source)
    path = Path(source.path)
    if path.suffix.lower() in (".geojson", ".json") and is_local_file(path) and not path.stat().st_size:
        return Layer(source.name, np.empty(0, object), None)  # SpaceNet's file for a roadless tile.
    variants = {key: name for name in fields for key in (name, name.upper(), name.title())}
    with warnings.catch_warnings(action="ignore"):  # Shapely warns of open rings and NaNs, which are handled.
        if is_parquet(source.path):
            raw_layer = read_parquet(source, list(variants))
        else:
            raw_layer = read_ogr(source, list(variants), geometry_kind, bounds)
        raw_layer = _assign_crs(raw_layer, source)
        geometries, features = _extract_single_parts(raw_layer)
    count = len(raw_layer.geometries)
    if count and not len(geometries):
        raise RoadExtractError(f"None of the {count} features of {source.name} has a usable geometry.")
    role = "roads" if geometry_kind == "lines" else geometry_kind or "geometries"
    if unusable := count - len(np.unique(features)):
        log.warning("Not read as %s: %d features of %s with no usable geometry.", role, unusable, source.name)
    if source.where and not count:
        log.warning("No feature of %s matches the filter %s.", source.name, source.where)
    if geometry_kind and len(geometries):
        matches = shapely.get_dimensions(geometries) == _DIMENSION[geometry_kind]
        if not matches.any():
            expected = "lines" if geometry_kind == "lines" else "polygons"
            actual = geometries[0].geom_type
            raise RoadExtractError(f"{source.name} holds {actual}s where {expected} are needed.")
        if not matches.all():
            log.warning("Not read as %s: %d other geometries of %s.", role, (~matches).sum(), source.name)
        geometries, features = geometries[matches], features[matches]
    layer = replace(raw_layer.take_rows(features), geometries=geometries)
    present = [(name, layer.columns[key]) for key, name in variants.items() if key in layer.columns]
    return replace(layer, columns=_expand_tags(dict(present[::-1]), fields))


def _expand_tags(columns: dict[str, NDArray[Any]], fields: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Add those of `fields` that exist only as keys in one of the `TAG_FIELDS`."""
    for tag_field in columns.keys() & set(TAG_FIELDS):
        rows = [parse_tags(value) for value in columns[tag_field]]
        for name in set().union(*rows) & set(fields) - columns.keys():
            columns[name] = np.fromiter((tags.get(name) for tags in rows), object)
    return columns


def find_run_layer(path: str | Path, layer: str) -> VectorSource | None:
    """Return the `nodes` or `coverage` layer that accompanies a file's roads, or None."""
    if redact_name(path).lower().endswith(".gpkg"):
        return VectorSource(path, layer) if {"roads", layer} <= read_layer_types(path).keys() else None
    sibling = get_layer_path(Path(path), layer)
    return VectorSource(sibling) if is_local_file(sibling) else None


def read_record(path: Path, layer: str | None) -> dict[str, Any]:
    """Return the run metadata of a generated file, or an empty dict for any other file."""
    if path.suffix.lower() not in VECTOR_DRIVERS or not is_local_file(path):
        return {}
    with suppress(ValueError, OSError, RoadExtractError):
        if path.suffix == ".shp":
            text = get_record_path(path).read_text(encoding="utf-8")
        else:
            tags = (
                read_frame(VectorSource(path)).attrs if is_parquet(path) else read_layer_metadata(path, layer)
            )
            text = tags.get(METADATA_KEY) or tags.get("DESCRIPTION", "{}")  # GeoJSON has only a description.
        if isinstance(record := json.loads(text), dict):
            return {key: value for key, value in record.items() if key != CHECKSUM_KEY}
    return {}


def _assign_crs(layer: Layer, source: VectorSource) -> Layer:
    """Assign `source.crs` if the layer's CRS is missing, local or inconsistent with its coordinates."""
    layer = replace(layer, crs_option=source.get_option_name("crs"))
    if not source.crs:
        return layer
    try:
        user_crs = pyproj.CRS.from_user_input(source.crs).to_2d()
    except pyproj.exceptions.CRSError:
        raise RoadExtractError(
            f"{source.crs} is not a valid CRS. Give {layer.crs_option} one such as EPSG:32633."
        ) from None
    is_missing = not is_on_earth(layer.crs) or layer.exceeds_degree_range
    return replace(layer, crs=user_crs) if is_missing else layer


def _extract_single_parts(layer: Layer) -> tuple[Geometries, NDArray[np.intp]]:
    """Return the valid single parts, and the feature index of each."""
    parts, feature_index = explode_geometries(layer.geometries)
    finite = is_finite(parts)
    parts, feature_index = parts[finite], feature_index[finite]
    if not layer.exceeds_degree_range:
        parts = unwrap_longitudes(parts, get_world_width(layer.crs))
    is_invalid = ~shapely.is_valid(parts)
    # A zero-length line or zero-area polygon is dropped instead of collapsing to a lower dimension.
    parts[is_invalid] = shapely.make_valid(parts[is_invalid], method="structure", keep_collapsed=False)
    parts, index = explode_geometries(parts)
    return parts, feature_index[index]
