"""The two sides of a comparison, each read from a file or from a network in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadextract.changes.candidates import Columns
from roadextract.changes.z_levels import BRIDGE, Z_LEVEL_FIELDS, compute_z_levels
from roadextract.errors import RoadExtractError
from roadextract.geo.grid import parse_proj_crs
from roadextract.io.features import read_features
from roadextract.io.layer import Layer
from roadextract.io.maps import read_map, select_built_ways
from roadextract.io.osm import is_openstreetmap
from roadextract.io.tables import Table
from roadextract.io.vectors import VectorSource, find_run_layer, read_layer, read_record

_NUMERIC_FIELDS = ("edge_id", "confidence", "bridged_m", "width_m")


@dataclass(frozen=True)
class FileInput:
    """A vector file, which may be the output of a run."""

    source: VectorSource
    bridges: str | None = None
    """An SQL filter that selects bridges and tunnels which the standard fields do not identify."""

    @property
    def files(self) -> list[str | Path]:
        return self.source.files

    @property
    def path(self) -> Path:
        return Path(self.source.path)

    @property
    def is_full_run(self) -> bool:
        return self.source.layer in (None, "roads")

    @cached_property
    def record(self) -> dict[str, Any]:
        layer = "roads" if self.path.suffix.lower() == ".gpkg" else None
        return read_record(self.path, layer) if self.is_full_run and not is_openstreetmap(self.source) else {}

    def read_ways(self, near: Layer | None = None) -> Layer:
        """Return the built roads and paths, not noded, in the file's CRS."""
        ways = read_map(
            self.source, fields=(*_NUMERIC_FIELDS, *Z_LEVEL_FIELDS), near=near, paths=True, noded=False
        )
        ways = _complete_fields(ways)
        if self.bridges is not None:
            bridges = select_matching_fids(
                self.source, self.bridges, "--map-bridges", _get_lonlat_bounds(near)
            )
            ways.columns["z_level"][np.isin(ways.columns["fid"], bridges)] = BRIDGE
        return ways

    def read_coverage(self) -> Layer | None:
        coverage = find_run_layer(self.source.path, "coverage")
        return read_layer(coverage, "areas") if coverage else None

    def read_fields(self, fids: NDArray[Any], near: Layer) -> Columns:
        """Return every field of the features `fids`."""
        if not len(fids):
            return {}
        features = read_features(self.source, _get_lonlat_bounds(near))
        return features.take_rows(features.find_rows(fids)).to_columns()


@dataclass(frozen=True)
class MemoryInput:
    """The in-memory layers of a run, with the paths of its saved files."""

    tables: dict[str, Table]
    crs: Any
    record: dict[str, Any]
    saved: tuple[Path, ...]
    is_full_run = True

    @property
    def files(self) -> list[str | Path]:
        return [file for path in self.saved for file in VectorSource(path).files]

    @property
    def path(self) -> Path:
        return self.saved[-1] if self.saved else Path("the network")

    def read_ways(self, near: Layer | None = None) -> Layer:
        return _complete_fields(select_built_ways(self._get_layer("roads")))

    def read_coverage(self) -> Layer:
        return self._get_layer("coverage")

    def read_fields(self, fids: NDArray[Any], near: Layer) -> Columns:
        return {name: values[fids - 1] for name, values in self.tables["roads"].columns.items()}

    def _get_layer(self, name: str) -> Layer:
        _, geometries, columns = self.tables[name]
        crs = parse_proj_crs(self.crs.to_wkt()) if self.crs else None
        return Layer(self.path, geometries, crs, {**columns, "fid": np.arange(1, len(geometries) + 1)})


Input = FileInput | MemoryInput


def add_road_fields(layer: Layer) -> Layer:
    """Add each missing field of extracted roads to `layer`, filled with nulls."""
    row_count, columns = len(layer.geometries), dict(layer.columns)
    for name in _NUMERIC_FIELDS:
        # A map may use one of these names for text, and GeoJSON reads an all-null column as text.
        if name not in columns or columns[name].dtype.kind not in "iuf":
            columns[name] = np.full(row_count, np.nan)
    return replace(
        layer, columns={"highway": np.full(row_count, None), "fid": np.arange(row_count)} | columns
    )


def select_matching_fids(source: VectorSource, where: str, option: str, bounds: Any = None) -> NDArray[Any]:
    """Return the ids of the features that match `where`. Errors name `option`."""
    try:
        return read_layer(
            replace(source, where=where, option=option), "lines", fields=["fid"], bounds=bounds
        ).columns["fid"]
    except RoadExtractError as error:
        raise RoadExtractError(error.args[0].replace(f"{option}-where", option)) from error


def _complete_fields(ways: Layer) -> Layer:
    z_level = compute_z_levels(ways.columns, len(ways.geometries))
    return add_road_fields(replace(ways, columns=ways.columns | {"z_level": z_level}))


def _get_lonlat_bounds(area: Layer | None) -> tuple[float, ...] | None:
    return area.compute_padded_bounds("EPSG:4326") if area and area.crs else None
