"""The evaluation region of every metric: where the truth is labelled and the proposal has data."""

from dataclasses import replace

import numpy as np
import shapely

from roadextract.errors import RoadExtractError
from roadextract.geo.segments import extract_segments
from roadextract.io.vectors import Layer, VectorSource, find_run_layer, read_layer


def read_coverage(source: VectorSource) -> Layer | None:
    """Read the coverage layer of a run's roads. Return None for any other map."""
    coverage = (
        find_run_layer(source.path, "coverage") if (source.layer or "roads").lower() == "roads" else None
    )
    return read_layer(replace(coverage, crs=source.crs), "areas") if coverage else None


def compute_common_region(truth: Layer | None, proposal: Layer | None) -> Layer | None:
    """Intersect the coverages, in the CRS of the first that is not None. None means unbounded."""
    first = truth or proposal
    if first is None:
        return None
    region = shapely.union_all(first.geometries)
    if truth and proposal:
        covered = shapely.union_all(shapely.make_valid(reproject_to_match(proposal, truth).geometries))
        if region.area and covered.area and not region.envelope.intersects(covered.envelope):
            raise RoadExtractError(
                f"Bounds of --truth {truth.path} and --proposal {proposal.path} are disjoint. Check each CRS."
            )
        region &= covered
    parts = shapely.get_parts(shapely.get_parts(region))
    polygons = shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))
    return replace(first, geometries=np.array([polygons]), columns={})


def clip_to_region(region: Layer, layer: Layer) -> Layer:
    """Clip the lines of `layer` to `region`, in the CRS of `region`."""
    (polygon,) = region.geometries
    if polygon.is_empty:
        return Layer(layer.path, np.empty(0, object), region.crs)
    lines = reproject_to_match(layer, region).geometries
    shapely.prepare(polygon)
    inside = shapely.covers(polygon, lines)
    # An intersection would add a junction where a line passes over itself, so segments are cut one by one.
    segments = shapely.linestrings(extract_segments(lines[~inside & shapely.intersects(polygon, lines)]))
    segment_inside = shapely.covers(polygon, segments)
    crossing = segments[~segment_inside & shapely.intersects(polygon, segments)]
    parts = shapely.get_parts(shapely.intersection(crossing, polygon))
    # Rounding can leave a sliver inside the region where a road ends on its boundary from outside.
    min_length = 1e-7 if region.crs and region.crs.is_geographic else 0.01
    kept = [lines[inside], segments[segment_inside], parts[shapely.length(parts) > min_length]]
    return Layer(layer.path, np.concatenate(kept), region.crs)


def reproject_to_match(layer: Layer, other: Layer) -> Layer:
    """Reproject `layer` to the CRS of `other`. Raise if exactly one of them has no CRS."""
    if len(layer.geometries) and len(other.geometries) and (layer.crs is None) != (other.crs is None):
        unreferenced, georeferenced = (layer, other) if layer.crs is None else (other, layer)
        raise RoadExtractError(
            f"There is a CRS in {georeferenced.path} but none in {unreferenced.path}. Give it with --crs."
        )
    return layer.reproject_to_match(other)
