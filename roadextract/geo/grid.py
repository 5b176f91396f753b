"""Pixel grids, ground sample distance and geodesic distances."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyproj
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.crs import CRS

from roadextract.geo.box import Box
from roadextract.geo.datum import DatumTransformer

_WGS84 = pyproj.Geod(ellps="WGS84")


@lru_cache(64)
def parse_proj_crs(wkt: str) -> pyproj.CRS:
    """Parse `wkt` with pyproj. Cached, because thousands of files may have the same CRS."""
    return pyproj.CRS.from_wkt(wkt)


def is_on_earth(crs: CRS | pyproj.CRS | None) -> bool:
    """Whether `crs` has a geodetic datum. False for None and for an engineering CRS (LOCAL_CS)."""
    return bool(crs and parse_proj_crs(crs.to_wkt()).geodetic_crs)


@lru_cache(64)
def get_transformer(source: str, target: str) -> DatumTransformer:
    """Return a transformer in x, y order. Cached, because PROJ takes milliseconds to create one."""
    return DatumTransformer(source, target)


@lru_cache(64)
def get_world_width(crs: pyproj.CRS | None) -> float:
    """Return the jump in x at the antimeridian, or 0 if `crs` has none or it varies with latitude."""
    if crs is None or crs.geodetic_crs is None:
        return 0
    turn = round(2 * np.pi / crs.geodetic_crs.axis_info[0].unit_conversion_factor)
    if crs.is_geographic:
        return turn
    project = get_transformer(crs.geodetic_crs.srs, crs.srs).transform
    x, _ = project([-turn / 2, turn / 2] * 2, [0, 0, turn / 8, turn / 8])
    width = x[1] - x[0]
    return width if 1e6 < width < np.inf and abs(x[3] - x[2] - width) < 1 else 0


class DistanceCalculator:
    """Measures geodesic distances in metres in one CRS. With no CRS, coordinates are taken as metres."""

    def __init__(self, crs: CRS | pyproj.CRS | None) -> None:
        self._to_lonlat: DatumTransformer | None = None
        self._unit_m = 1.0
        if crs is None:
            return
        system = parse_proj_crs(crs.to_wkt())
        if system.geodetic_crs is None:  # An engineering CRS is planar, with a unit but no datum.
            self._unit_m = system.axis_info[0].unit_conversion_factor
        else:
            # Using the CRS's own datum avoids the lookup of a datum shift, which does not affect lengths.
            self._to_lonlat = get_transformer(system.srs, system.geodetic_crs.srs)
            self._degrees = np.degrees(system.geodetic_crs.axis_info[0].unit_conversion_factor)

    def measure_distance_m(self, start: NDArray[np.float64], end: NDArray[np.float64]) -> NDArray[np.float64]:
        """Distances between matching rows of two (n, 2) arrays of x, y."""
        if self._to_lonlat is None:
            return np.hypot(*(end - start).T) * self._unit_m
        ends = [np.array(self._to_lonlat.transform(*xy.T.copy())) * self._degrees for xy in (start, end)]
        return np.asarray(_WGS84.inv(*ends[0], *ends[1])[2])


@dataclass(frozen=True)
class Grid:
    """A raster's CRS, transform and size. Pixel (0, 0) spans 0 to 1, so its centre is at (0.5, 0.5)."""

    crs: CRS | None
    transform: Affine
    width: int
    height: int

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

    def to_map(self, col_row: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert an (n, 2) array of column, row to map x, y."""
        a, b, c, d, e, f = self.transform[:6]
        col, row = col_row.T
        return np.column_stack([a * col + b * row + c, d * col + e * row + f])

    @cached_property
    def _world_width(self) -> float:
        return get_world_width(parse_proj_crs(self.crs.wkt)) if self.crs else 0

    def wrap_coordinates(self, xy: NDArray[np.float64]) -> NDArray[np.float64]:
        """Unwrap one shape's map coordinates, and shift them by multiples of the world width to this grid.

        A grid that crosses the antimeridian continues to 181 degrees, where PROJ and other files use -179.
        """
        width = self._world_width
        if not width or not len(xy) or not np.isfinite(xy).all():
            return xy
        # Count integer periods, because `np.unwrap` has rounding errors that would leave a ring unclosed.
        turns = -np.cumsum(np.rint(np.diff(xy[:, 0], prepend=xy[0, 0]) / width))
        x = xy[:, 0] + turns * width
        centre = (self.transform @ (self.width / 2, self.height / 2))[0]
        return np.column_stack([x + width * round((centre - (x.min() + x.max()) / 2) / width), xy[:, 1]])

    def wrap_transform(self, other: Grid) -> Affine:
        """The transform of a grid in the same CRS, moved as by `wrap_coordinates`."""
        if not self._world_width:
            return other.transform
        centre = np.array([other.transform @ (other.width / 2, other.height / 2)])
        return Affine.translation(*(self.wrap_coordinates(centre) - centre)[0].tolist()) @ other.transform

    @property
    def footprint(self) -> shapely.Polygon:
        """The grid's extent as a polygon in map coordinates."""
        return shapely.transform(shapely.box(*self.box.bounds), self.to_map)

    @cached_property
    def distance_calculator(self) -> DistanceCalculator:
        return DistanceCalculator(self.crs)

    @cached_property
    def pixel_m(self) -> tuple[float, float]:
        """Width and height of the centre pixel, in metres."""
        centre = np.array([self.width, self.height]) / 2
        half_steps = np.eye(2) / 2
        starts, ends = self.to_map(centre - half_steps), self.to_map(centre + half_steps)
        width_m, height_m = self.distance_calculator.measure_distance_m(starts, ends)
        return float(width_m), float(height_m)

    @property
    def gsd_m(self) -> float:
        """The ground sample distance: the square root of the centre pixel's area."""
        return float(np.sqrt(self.pixel_m[0] * self.pixel_m[1]))

    def list_tiles(self, size_px: int, boxes: Iterable[Box]) -> list[Box]:
        """Return the `size_px` tiles that intersect `boxes`, in row-major order and clipped to the grid."""
        touched = {tile for box in boxes for tile in box.clip_to(self.box).list_tiles(size_px)}
        return [tile.clip_to(self.box) for tile in sorted(touched)]

    def crop_to(self, box: Box) -> Grid:
        """Return the subgrid of `box`, which may extend beyond this grid."""
        return Grid(self.crs, self.transform @ Affine.translation(box.left, box.top), *box.shape[::-1])
