"""Geometries that cross the antimeridian, where longitude and Mercator x jump by the world width.

In memory, x is unwrapped (179.9 to 180.1). Only GeoJSON output is split there, as RFC 7946 recommends.
"""

import numpy as np
import shapely
import shapely.ops
from numpy.typing import NDArray


def unwrap_longitudes(geometries: NDArray[np.object_], width: float) -> NDArray[np.object_]:
    """Unwrap geometries that cross the antimeridian, singly or as a set, by adding `width` to negative x."""
    if not width or not len(geometries) or not _measure_x_span(geometries) > width / 2:
        return geometries
    xy, index = shapely.get_coordinates(geometries, return_index=True)
    steps = np.flatnonzero((np.abs(np.diff(xy[:, 0])) > width / 2) & (np.diff(index) == 0))
    # A polygon with such a long side is a near-global box, unless both vertices are adjacent to 180 degrees.
    gap = width - np.abs(xy[steps + 1, 0] - xy[steps, 0])
    jumps = (shapely.get_dimensions(geometries[index[steps]]) == 1) | ((gap > 0) & (gap < width / 360))
    xy[np.isin(index, index[steps[jumps]]) & (xy[:, 0] < 0), 0] += width
    geometries = shapely.set_coordinates(geometries.copy(), xy)
    wrapped = wrap_towards(geometries, width, width / 2)
    return wrapped if _measure_x_span(wrapped) < width / 2 else geometries


def wrap_towards(geometries: NDArray[np.object_], width: float, x: float) -> NDArray[np.object_]:
    """Translate each geometry by the multiple of the world `width` that brings it nearest to `x`."""
    if not width:
        return geometries
    turns = np.nan_to_num(np.round((x - shapely.bounds(geometries)[:, ::2].mean(axis=1)) / width))
    if not turns.any():
        return geometries
    xy, index = shapely.get_coordinates(geometries, return_index=True)
    xy[:, 0] += turns[index] * width
    return shapely.set_coordinates(geometries.copy(), xy)


def cut_at_antimeridian(lonlat: NDArray[np.object_]) -> NDArray[np.object_]:
    """Wrap unwrapped geometries to [-180, 180], splitting those that cross into multipart geometries."""
    lonlat = wrap_towards(lonlat, 360, 0).copy()
    west, _, east, _ = shapely.bounds(lonlat).T
    for index in np.flatnonzero((west < -180) | (east > 180)):
        x = 180 if east[index] > 180 else -180
        parts = shapely.get_parts(shapely.ops.split(lonlat[index], shapely.LineString([(x, -91), (x, 91)])))
        collect = shapely.multilinestrings if parts[0].geom_type == "LineString" else shapely.multipolygons
        lonlat[index] = collect(wrap_towards(parts, 360, 0))
    return lonlat


def _measure_x_span(geometries: NDArray[np.object_]) -> float:
    west, _, east, _ = shapely.total_bounds(geometries)
    return east - west
