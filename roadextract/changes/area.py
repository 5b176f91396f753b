"""The region of a comparison: the coverage of the imagery."""

import logging
from dataclasses import replace

import numpy as np
import shapely

from roadextract.changes.projection import LocalProjection
from roadextract.errors import RoadExtractError
from roadextract.geo.planar import compute_norm
from roadextract.geo.segments import extract_segments
from roadextract.io.layer import Layer

log = logging.getLogger(__name__)

_SIGNATURE_TOLERANCE_M = 0.5


def compute_covered_area(
    coverage: Layer | None, roads: Layer, margin_m: float
) -> tuple[LocalProjection, shapely.Geometry]:
    """Return a local projection and `coverage` in it. The default coverage is the bounding box of `roads`."""
    extent = roads if coverage is None else coverage.reproject_to_match(roads)
    if not len(extent.geometries):
        raise RoadExtractError(f"{roads.path} has no coverage and no roads, so there is nothing to compare.")
    projection = LocalProjection.from_bounds(
        roads.path, shapely.total_bounds(extent.geometries), roads.crs or extent.crs
    )
    polygons = projection.project_layer(extent).geometries
    if coverage is None:
        log.warning("%s has no coverage layer, so the bounding box of its roads is used.", roads.path)
        polygons = np.array(
            [shapely.box(*shapely.total_bounds(polygons) + margin_m * np.array([-1, -1, 1, 1]))]
        )
    return projection, _merge_polygons(polygons)


def compute_earlier_area(
    coverage: Layer | None, projection: LocalProjection, area: shapely.Geometry
) -> shapely.Geometry | None:
    """Return the coverage of a map that is itself a run."""
    if coverage is None:
        return None
    earlier = _merge_polygons(projection.project_layer(coverage).geometries)
    if not earlier.intersection(area).area:
        raise RoadExtractError(
            f"The coverages of {projection.box.path} and {coverage.path} do not intersect."
        )
    return earlier


def _merge_polygons(polygons: object) -> shapely.Geometry:
    """Union `polygons` with a 1 mm buffer, so that parts split at the antimeridian leave no gap."""
    return shapely.union_all(shapely.buffer(polygons, 1e-3, join_style="mitre"))


def clip_layer(layer: Layer, region: shapely.Geometry) -> Layer:
    shapely.prepare(region)
    layer = layer.take_rows(shapely.intersects(region, layer.geometries))
    lines = layer.geometries.copy()
    crosses_boundary = ~shapely.covers(region, lines)
    lines[crosses_boundary] = shapely.intersection(lines[crosses_boundary], region)
    parts, source_row = shapely.get_parts(lines, return_index=True)
    return replace(layer.take_rows(source_row), geometries=parts).take_rows(shapely.length(parts) > 0.01)


def compute_map_signature(ways: Layer, projection: LocalProjection) -> list[float]:
    """Return the total length and centroid of `ways` near the imagery, which detect edits to the lines.

    Unlike a hash, they are invariant to the map's file format, row order and CRS.
    """
    box = projection.project_layer(projection.box).geometries[0].buffer(100)
    segments = extract_segments(clip_layer(ways, box).geometries)
    length_m = compute_norm(segments[:, 1] - segments[:, 0])
    centre = length_m @ segments.mean(axis=1) / max(length_m.sum(), 1e-9)
    return np.round([length_m.sum(), *centre], 2).tolist()


def check_same_map(
    ways: Layer, projection: LocalProjection, signature: list[float], compared_name: str
) -> None:
    actual = compute_map_signature(ways, projection)
    if np.abs(np.subtract(actual, signature)).max() > _SIGNATURE_TOLERANCE_M:
        raise RoadExtractError(
            f"{ways.path} is not the map that {projection.box.path} was compared with ({compared_name}), or "
            "its lines have changed since. Run compare on it with another -o and "
            f"--review {projection.box.path}, which keeps your decisions and drawn roads."
        )


def explain_empty_map(ways: Layer, area: shapely.Geometry, is_extract: bool) -> str:
    if len(ways.geometries) and (distance_m := shapely.distance(area, ways.geometries).min()):
        return f"{ways.path} lies {distance_m / 1000:,.2f} km from the imagery (check its CRS)"
    if not len(ways.geometries) and not is_extract:  # An extract is read only near the area.
        return f"{ways.path} has no lines"
    return f"{ways.path} has no road in the coverage of the imagery"
