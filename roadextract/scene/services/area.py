"""The area of interest to fetch. A service may be global, so it is resolved before any grid."""

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS

from roadextract.errors import RoadExtractError
from roadextract.geo.antimeridian import cut_at_antimeridian, unwrap_longitudes
from roadextract.geo.regrid import reproject_points
from roadextract.io.vectors import VectorSource, read_layer
from roadextract.scene.area import make_bbox_polygon, make_bounds_polygon
from roadextract.scene.options import SceneOptions

LONLAT = CRS.from_epsg(4326)


def resolve_requested_area(options: SceneOptions, crs: CRS | None) -> shapely.Geometry | None:
    """Intersect --bbox, --aoi and --bounds, in degrees. `crs` is that of --bounds, or None if unknown."""
    areas = []
    if options.bbox is not None:
        areas.append(make_bbox_polygon(options.bbox))
    if options.aoi is not None:
        polygons = read_layer(VectorSource.from_argument(options.aoi, "--aoi"), "areas").transform_geometries(
            LONLAT
        )
        areas.append(_wrap_polygons(polygons))
    if options.bounds is not None and crs:
        areas.append(
            _wrap_polygons(np.array([reproject_area(make_bounds_polygon(options.bounds), crs, LONLAT)]))
        )
    return shapely.intersection_all(areas) if areas else None


def split_at_antimeridian(area: shapely.Geometry) -> list[shapely.Geometry]:
    """Split `area` in two if it crosses 180 degrees, where a tile matrix wraps around."""
    west, _, east, _ = area.bounds
    if east - west <= 180:
        return [area]
    return [area.intersection(shapely.box(left, -90, left + 180, 90)) for left in (0, -180)]


def reproject_area(area: shapely.Geometry, source_crs: CRS, target_crs: CRS) -> shapely.Geometry:
    west, south, east, north = area.bounds
    densified = area.segmentize(max(east - west, north - south) / 32)
    return shapely.transform(densified, lambda xy: reproject_points(xy, source_crs, target_crs))


def _wrap_polygons(polygons: NDArray[np.object_]) -> shapely.Geometry:
    """Return the union of `polygons`, in degrees, cut at the antimeridian."""
    if not np.isfinite(shapely.bounds(polygons)).all():
        raise RoadExtractError("The area is outside the valid range of its CRS. For degrees, use --bbox.")
    return shapely.union_all(shapely.make_valid(cut_at_antimeridian(unwrap_longitudes(polygons, 360))))
