"""The local planar CRS, in metres, in which `compare` and `update` compute."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyproj
import shapely

from roadextract.errors import RoadExtractError
from roadextract.geo.grid import Grid, get_transformer, get_world_width, parse_proj_crs
from roadextract.geo.ragged import Floats
from roadextract.geo.regrid import to_pixels
from roadextract.io.layer import Geometries, Layer


@dataclass(frozen=True)
class LocalProjection:
    """Transforms through the roads' CRS, so that every command selects the same datum transformation."""

    box: Layer
    """The bounds of the imagery, in the CRS of the roads."""

    @classmethod
    def from_bounds(cls, name: Any, bounds: Any, crs: pyproj.CRS | None) -> LocalProjection:
        return cls(Layer(name, np.array([shapely.box(*bounds)]), crs))

    @classmethod
    def from_record(cls, name: Any, record: dict[str, Any]) -> LocalProjection:
        return cls.from_bounds(name, record["bounds"], pyproj.CRS(record["crs"]) if record["crs"] else None)

    @property
    def record(self) -> dict[str, Any]:
        code = self.box.crs.to_authority(min_confidence=100) if self.box.crs else None
        crs = ":".join(code) if code else self.box.crs and self.box.crs.to_wkt()
        return {"crs": crs, "bounds": shapely.total_bounds(self.box.geometries).tolist()}

    @cached_property
    def _planar_crs(self) -> tuple[pyproj.CRS | None, float]:
        return self.box.choose_planar_crs()

    def project_layer(self, layer: Layer) -> Layer:
        """Return `layer` in metres, without the geometries that cannot be projected."""
        if self.box.crs is None and layer.crs is not None and len(layer.geometries):
            raise RoadExtractError(
                f"{self.box.path} has no CRS, so its position on {layer.path} is unknown. "
                "Extract it again with --crs."
            )
        crs, unit_m = self._planar_crs
        layer = layer.to_crs(self.box.crs).to_crs(crs)
        geometries = shapely.transform(layer.geometries, lambda xy: xy * unit_m)
        return replace(layer, geometries=geometries, crs=None)

    def to_metres(self, xy: Floats, crs: pyproj.CRS | None) -> Floats:
        planar_crs, unit_m = self._planar_crs
        return _transform_points(_transform_points(xy, crs, self.box.crs), self.box.crs, planar_crs) * unit_m

    def from_metres(self, xy: Floats, crs: pyproj.CRS | None, near_x: float | Floats) -> Floats:
        """Return `xy` in `crs`, on the same side of the antimeridian as `near_x`."""
        planar_crs, unit_m = self._planar_crs
        xy = _transform_points(_transform_points(xy / unit_m, planar_crs, self.box.crs), self.box.crs, crs)
        if width := get_world_width(crs):
            xy[:, 0] += width * np.round((near_x - xy[:, 0]) / width)
        return xy

    def unproject_geometries(self, geometries: Geometries) -> Geometries:
        """Return geometries in the CRS of the roads."""
        centre_x = self.box.geometries[0].centroid.x
        return shapely.transform(geometries, lambda xy: self.from_metres(xy, self.box.crs, centre_x))

    def to_pixels(self, xy: Floats, grid: Grid) -> Floats:
        """Return the columns and rows of points on a raster."""
        crs = parse_proj_crs(grid.crs.to_wkt()) if grid.crs else None
        return to_pixels(grid, self.from_metres(xy, crs, grid.footprint.centroid.x))


def _transform_points(xy: Floats, source_crs: pyproj.CRS | None, target_crs: pyproj.CRS | None) -> Floats:
    if source_crs is None or target_crs is None or source_crs.equals(target_crs, ignore_axis_order=True):
        return xy
    return np.column_stack(get_transformer(source_crs.srs, target_crs.srs).transform(*xy.T.copy()))
