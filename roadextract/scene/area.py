"""The area of interest, from `--bounds`, `--bbox`, `--aoi` and `--exclude`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyproj
import shapely
from affine import Affine
from numpy.typing import NDArray
from pyproj.exceptions import ProjError
from rasterio.features import rasterize

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid, get_transformer, get_world_width, is_on_earth
from roadextract.geo.regrid import to_pixels
from roadextract.io.layer import Layer
from roadextract.io.vectors import VectorSource, read_layer
from roadextract.scene.options import SceneOptions

MIN_AREA_M2 = 25  # A smaller area cannot contain a road, and indicates an error such as wrong units.
_WGS84 = pyproj.CRS.from_epsg(4326)


def find_area(options: SceneOptions, grid: Grid) -> shapely.Geometry | None:
    """Return the area of interest in the grid's CRS, or None for the full scene."""
    if all(part is None for part in (options.bounds, options.bbox, options.aoi, options.exclude)):
        return None
    area = grid.footprint
    extent = _format_bounds(area.bounds)
    min_area = min(MIN_AREA_M2 / grid.gsd_m**2 * abs(grid.transform.determinant), area.area / 2)
    if options.bounds is not None:
        area = area.intersection(make_bounds_polygon(options.bounds))
        if area.area < min_area:
            in_degrees = grid.crs and not grid.crs.is_geographic and _are_degrees(options.bounds)
            raise RoadExtractError(
                f"--bounds does not intersect the scene, which spans {extent} in its own CRS."
                + (" For longitude and latitude, give --bbox." if in_degrees else "")
            )
    if options.bbox is not None:
        if not is_on_earth(grid.crs):
            raise RoadExtractError("--bbox requires a geographic or projected CRS. Give --bounds.")
        parts = shapely.get_parts(make_bbox_polygon(options.bbox))
        area = area.intersection(_project_to_grid(Layer("--bbox", parts, _WGS84), grid))
        if area.area < min_area:
            raise RoadExtractError(
                "--bbox does not intersect the scene, whose west, south, east and north are "
                f"{_format_bounds(_transform_bounds(_WGS84, grid))}."
            )
    if options.aoi is not None:
        area = area.intersection(_read_polygons(options.aoi, grid, "--aoi"))
        if area.area < min_area:
            raise RoadExtractError(f"--aoi is outside the scene's bounds, {extent}. Check the layer's CRS.")
    if options.exclude is not None:
        area = area.difference(_read_polygons(options.exclude, grid, "--exclude"))
        if area.area < min_area:
            raise RoadExtractError("--exclude covers the entire scene.")
    return area


def make_bbox_polygon(bbox: Sequence[float]) -> shapely.Geometry:
    """Validate `--bbox`, and return its `make_extent_polygon`."""
    # A box that crosses the antimeridian and is over 180 degrees wide has west and east swapped.
    if not (len(bbox) == 4 and _are_degrees(bbox) and bbox[1] < bbox[3] and not 0 <= bbox[0] - bbox[2] < 180):
        raise RoadExtractError(
            f"--bbox takes west,south,east,north in degrees of longitude and latitude, not {bbox}. "
            "For the scene's own coordinates, give --bounds."
        )
    return make_extent_polygon(bbox)


def make_extent_polygon(extent: Sequence[float]) -> shapely.Geometry:
    """Convert an extent in degrees to a polygon, which is split at the antimeridian if west > east."""
    west, south, east, north = extent
    spans = [(west, east)] if west <= east else [(west, 180), (-180, east)]
    return shapely.union_all([shapely.box(left, south, right, north) for left, right in spans])


def make_bounds_polygon(bounds: Sequence[float]) -> shapely.Polygon:
    if not (len(bounds) == 4 and np.isfinite(bounds).all() and np.less(bounds[:2], bounds[2:]).all()):
        raise RoadExtractError(f"--bounds takes left,bottom,right,top, in the scene's CRS, not {bounds}.")
    return shapely.box(*bounds)


def _are_degrees(bounds: Sequence[float]) -> bool:
    return bool((np.abs(bounds) <= (180, 90, 180, 90)).all())


def _format_bounds(bounds: Sequence[float]) -> str:
    return ",".join(f"{edge:.8g}" for edge in bounds)


def _transform_bounds(crs: pyproj.CRS, grid: Grid) -> tuple[float, ...]:
    assert grid.crs
    return get_transformer(grid.crs.wkt, crs.srs).transform_bounds(*grid.footprint.bounds)


def _read_polygons(source: VectorSource | str | Path, grid: Grid, option: str) -> shapely.Geometry:
    layer = read_layer(VectorSource.from_argument(source, option), "areas")
    if option == "--aoi" and not len(layer.geometries):
        raise RoadExtractError("--aoi contains no polygon.")
    return _project_to_grid(layer, grid)


def _project_to_grid(layer: Layer, grid: Grid) -> shapely.Geometry:
    """Return the union of a layer's polygons in the grid's CRS."""
    if layer.crs and grid.crs:
        layer.check_degrees()
        with suppress(ProjError):  # `layer.transform_geometries` then explains the failure.
            layer = _clip_polygons(layer, grid.crop_to(grid.box.expand_by(max(grid.box.shape) // 10 + 1)))
    return shapely.union_all(
        [shapely.transform(part, grid.wrap_coordinates) for part in layer.transform_geometries(grid.crs)]
    )


def _clip_polygons(layer: Layer, grid: Grid) -> Layer:
    """Clip polygons to the grid's bounds, because distant coordinates may be invalid in its CRS."""
    assert layer.crs
    west, south, east, north = bounds = _transform_bounds(layer.crs, grid)
    if not np.isfinite(bounds).all():
        return layer
    # At the antimeridian, the polygons may be offset by 360 degrees in either direction.
    x_offsets = np.multiply((-1, 0, 1), width := get_world_width(layer.crs))
    boxes = shapely.box(west + x_offsets, south, east + width * (east < west) + x_offsets, north)
    parts = shapely.get_parts(shapely.intersection(layer.geometries, shapely.union_all(boxes)))
    return replace(layer, geometries=parts[shapely.area(parts) > 0])


def convert_to_pixels(area: shapely.Geometry, grid: Grid) -> shapely.Geometry:
    """Transform `area` to the grid's pixel coordinates (column, row)."""
    return shapely.transform(area, lambda xy: to_pixels(grid, xy))


def rasterise_area(area_px: shapely.Geometry, box: Box) -> NDArray[np.bool_]:
    """Return a mask of the pixels of `box` whose centres lie in `area_px`, in pixel coordinates."""
    part = shapely.clip_by_rect(area_px, *box.bounds)
    if not 0 < part.area < box.shape[0] * box.shape[1]:
        return np.full(box.shape, part.area > 0)
    polygons = [shape for shape in shapely.get_parts(part) if shape.area]
    return rasterize(polygons, box.shape, transform=Affine.translation(box.left, box.top), dtype="uint8") > 0
