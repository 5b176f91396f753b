"""The valid-data footprint of a raster, as polygons."""

import threading
from collections.abc import Sequence

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.planar import compute_cross, compute_norm, project_onto_segment
from roadextract.geo.probability import NO_DATA
from roadextract.geo.ragged import Flags, Floats, find_group_argmin

# Densification interval, because straight segments become curves when reprojected.
_MAX_SEGMENT_PX = 512
# rasterio.features.shapes modifies the process-wide warning filters, so it is not thread-safe.
_SHAPES_LOCK = threading.Lock()


def polygonise_block_coverage(probability_u8: NDArray[np.uint8], box: Box) -> list[shapely.Polygon]:
    """Polygonise the valid pixels of a block, in (column, row) coordinates."""
    if probability_u8.max() != NO_DATA:
        return [shapely.box(*box.bounds)]
    if probability_u8.min() == NO_DATA:
        return []
    from rasterio.features import shapes

    valid = probability_u8 != NO_DATA
    with _SHAPES_LOCK:
        polygons = shapes(valid.view(np.uint8), valid, transform=Affine.translation(box.left, box.top))
        return [shapely.geometry.shape(polygon) for polygon, _ in polygons]


def merge_coverage(polygons: Sequence[shapely.Polygon]) -> shapely.MultiPolygon:
    """Dissolve the blocks' polygons and remove the collinear vertices at block borders."""
    merged = shapely.normalize(shapely.simplify(shapely.normalize(shapely.union_all(polygons)), 0))
    return shapely.MultiPolygon([] if merged.is_empty else list(shapely.get_parts(merged)))


class Outline:
    """The boundary of the valid data, in `Paths` coordinates (metres)."""

    def __init__(self, coverage: shapely.MultiPolygon, gsd_m: float) -> None:
        xy, ring = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(coverage)), return_index=True)
        self._sides = np.stack([xy[:-1], xy[1:]], axis=1)[ring[:-1] == ring[1:]] * gsd_m
        self.gsd_m = gsd_m
        self._tree = shapely.STRtree(shapely.linestrings(self._sides))

    def find_nearest(self, xy: Floats) -> Floats:
        if not len(xy):
            return xy
        corner, end = self._sides[self._tree.nearest(shapely.points(xy))].transpose(1, 0, 2)
        return project_onto_segment(xy, corner, end)

    def measure_distance_m(self, xy: Floats) -> Floats:
        return compute_norm(self.find_nearest(xy) - xy)

    def find_first_intersection(self, start: Floats, stop: Floats) -> tuple[Floats, Flags]:
        """Return each segment's first intersection with the outline (else `stop`), and whether it has one."""
        ray, side = self._tree.query(shapely.linestrings(np.stack([start, stop], axis=1)), "intersects")
        corner, end = self._sides[side].transpose(1, 0, 2)
        heading = (stop - start)[ray]
        cross = compute_cross(heading, end - corner)
        fraction = compute_cross(corner - start[ray], heading) / np.where(cross == 0, np.inf, cross)
        hits = corner + (end - corner) * fraction.clip(0, 1)[:, None]
        first = find_group_argmin(ray, compute_norm(hits - start[ray]))
        result = stop.copy()
        result[ray[first]] = hits[first]
        return result, np.isin(np.arange(len(start)), ray)


def georeference_coverage(coverage: shapely.MultiPolygon, grid: Grid) -> shapely.MultiPolygon:
    mapped = shapely.transform(shapely.segmentize(coverage, _MAX_SEGMENT_PX), grid.to_map)
    return shapely.MultiPolygon(list(shapely.get_parts(mapped))) if not mapped.is_empty else coverage
