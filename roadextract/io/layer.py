"""Geometries with their CRS and fields, and their reprojection."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray

from roadextract.errors import RoadExtractError
from roadextract.geo.antimeridian import unwrap_longitudes, wrap_towards
from roadextract.geo.grid import get_transformer, get_world_width
from roadextract.geo.ragged import Floats, Ints

log = logging.getLogger(__name__)

Geometries = NDArray[np.object_]


@dataclass(frozen=True)
class Layer:
    """Geometries in the CRS of their source file."""

    path: str | Path
    geometries: Geometries
    crs: pyproj.CRS | None
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    """The requested fields that exist, with one value per geometry."""
    crs_option: str | None = None
    """The option that can supply the file's CRS, for messages."""

    def take_rows(self, index: NDArray[Any]) -> Layer:
        columns = {name: values[index] for name, values in self.columns.items()}
        return replace(self, geometries=self.geometries[index], columns=columns)

    def transform_geometries(self, crs: Any) -> Geometries:
        """Return the geometries in a rasterio or pyproj `crs`, or unchanged if it is None."""
        return self.to_crs(crs).geometries

    def to_crs(self, crs: Any) -> Layer:
        """Reproject the layer to `crs`, dropping the features outside its domain."""
        if crs is None or not len(self.geometries):
            return self
        if self.crs is None:
            raise RoadExtractError(f"{self.path} has no CRS for reprojection. {self._crs_advice}.")
        self.check_degrees()
        target = pyproj.CRS.from_user_input(crs)
        if self.crs.equals(target, ignore_axis_order=True):
            return self
        try:
            transform = get_transformer(self.crs.srs, target.srs).transform
        except pyproj.exceptions.ProjError:
            raise RoadExtractError(
                f"{self.path} is in {self.crs.name}, which cannot be converted to {target.name}. "
                "Assign the correct CRS."
            ) from None
        # Densify polygons: a long edge that is straight in one CRS is curved in another.
        geometries = self.geometries.copy()
        areas = shapely.get_dimensions(geometries) == 2
        geometries[areas] = shapely.segmentize(geometries[areas], 0.01 if self.crs.is_geographic else 1000)
        reprojected = shapely.transform(geometries, transform, interleaved=False)
        is_valid = is_finite(reprojected)
        if not is_valid.any():
            raise RoadExtractError(f"{self.path} lies outside the area of {target.name}. Check its CRS.")
        if not is_valid.all():
            log.warning(
                "Left out %d features of %s that lie outside %s.", (~is_valid).sum(), self.path, target.name
            )
        reprojected = unwrap_longitudes(reprojected[is_valid], get_world_width(target))
        return replace(self.take_rows(is_valid), geometries=reprojected, crs=target)

    def reproject_to_match(self, other: Layer) -> Layer:
        """Return the layer in the CRS of `other`, and on the same side of the antimeridian."""
        layer = self.to_crs(other.crs)
        if not len(other.geometries):
            return layer
        centre_x = shapely.total_bounds(other.geometries)[::2].mean()
        return replace(layer, geometries=wrap_towards(layer.geometries, get_world_width(other.crs), centre_x))

    def select_near(self, area: Layer) -> Layer:
        """Drop the features far from `area`, whose CRS may project distant coordinates onto it."""
        if self.crs is None or area.crs is None:
            return self
        with suppress(RoadExtractError):  # `to_crs` raises later, and names the correct file.
            box = area.compute_padded_bounds(self.crs)
            x_offsets = np.unique(np.multiply((-1, 0, 1), get_world_width(self.crs)))
            boxes = shapely.box(*np.add(box, np.outer(x_offsets, (1, 0, 1, 0))).T)
            # A disjoint layer is returned unchanged, so that an invalid CRS raises an error later.
            if (is_near := shapely.intersects(boxes[:, None], self.geometries).any(axis=0)).any():
                return self.take_rows(is_near)
        return self

    def compute_padded_bounds(self, crs: Any) -> tuple[float, ...]:
        """Return this layer's bounds in `crs`, padded by about 1 km."""
        target = pyproj.CRS.from_user_input(crs)
        margin = 0.01 if target.is_geographic else 1000 / target.axis_info[0].unit_conversion_factor
        return tuple(
            shapely.total_bounds(self.transform_geometries(target)) + np.array([-1, -1, 1, 1]) * margin
        )

    def choose_planar_crs(self) -> tuple[pyproj.CRS | None, float]:
        """Return a planar CRS for measuring (the centre's UTM zone if georeferenced) and its unit in m."""
        if self.crs is None or self.crs.geodetic_crs is None:  # Pixel coordinates or a local CRS.
            return self.crs, self.crs.axis_info[0].unit_conversion_factor if self.crs else 1.0
        longitude, latitude = self._compute_centre()
        zone = (32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6) % 60
        return pyproj.CRS.from_epsg(zone), 1.0

    def make_metric_converter(self) -> Callable[[Floats], Floats]:
        """Return a transform to a local stereographic projection, in which short distances are metres."""
        if self.crs is None:
            # Callers reject such a layer later. Until then, scale degrees to approximate metres.
            scale = 111_000 if self.may_be_degrees else 1
            return lambda xy: xy * scale
        if self.crs.geodetic_crs is None:
            return lambda xy: xy * self.choose_planar_crs()[1]
        longitude, latitude = np.round(self._compute_centre())
        projection = f"+proj=stere +lon_0={longitude} +lat_0={latitude} +ellps=WGS84"
        transform = get_transformer(self.crs.srs, projection).transform
        return lambda xy: np.column_stack(transform(*xy.T.copy()))

    def _compute_centre(self) -> Floats:
        """Return the bounds' centre in degrees. It is invariant to feature order and splitting."""
        self.check_degrees()
        centre = shapely.total_bounds(self.geometries).reshape(2, 2).mean(axis=0, keepdims=True)
        point = Layer(self.path, shapely.points(centre), self.crs)
        return shapely.get_coordinates(point.transform_geometries("EPSG:4326"))[0]

    @property
    def _crs_advice(self) -> str:
        if self.crs_option:
            return f"Give its CRS with {self.crs_option}"
        return "Assign its CRS, as with `ogr2ogr -a_srs`"

    @property
    def may_be_degrees(self) -> bool:
        """Whether the coordinates are plausible longitudes and latitudes, regardless of the CRS."""
        west, south, east, north = bounds = shapely.total_bounds(self.geometries)
        return bool((np.abs(bounds) <= (180, 90, 180, 90)).all() and max(east - west, north - south) < 10)

    @property
    def exceeds_degree_range(self) -> bool:
        """Whether coordinates exceed a geographic CRS's range. GeoJSON without `crs` is read as degrees."""
        if self.crs is None or not self.crs.is_geographic or not len(self.geometries):
            return False
        limits = (400, 100, 400, 100)  # Some CRSs use grads instead of degrees.
        return bool((np.abs(shapely.total_bounds(self.geometries)) > limits).any())

    def check_degrees(self) -> None:
        if self.exceeds_degree_range:
            x, y = shapely.get_coordinates(self.geometries[0])[0]
            raise RoadExtractError(
                f"{self.path} is read as degrees, but x {x:.7g}, y {y:.7g} is no longitude and latitude. "
                f"{self._crs_advice}, or swap its axes."
            )


def is_finite(geometries: Geometries) -> NDArray[np.bool_]:
    """Whether each geometry has only finite coordinates. PROJ returns infinity outside a CRS's domain."""
    xy, geometry_index = shapely.get_coordinates(geometries, return_index=True)
    return np.bincount(geometry_index[~np.isfinite(xy).all(axis=1)], minlength=len(geometries)) == 0


def explode_geometries(geometries: Geometries) -> tuple[Geometries, Ints]:
    """Return the non-empty members of nested collections, and the index of the geometry that each is in."""
    source_index = np.arange(len(geometries))
    while (shapely.get_type_id(geometries) >= shapely.GeometryType.MULTIPOINT).any():
        geometries, parent = shapely.get_parts(geometries, return_index=True)
        source_index = source_index[parent]
    is_present = shapely.get_num_coordinates(geometries) > 0
    return geometries[is_present], source_index[is_present]
