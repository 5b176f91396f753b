"""Conversion of cleaned paths to a `RoadGraph`: simplification, georeferencing and attributes."""

import numpy as np
import shapely

from roadextract.geo.grid import Grid
from roadextract.geo.probability import MAX_PROBABILITY_U8, AttributeSampler
from roadextract.geo.ragged import Ints
from roadextract.graph.attributes import estimate_road_attributes
from roadextract.graph.paths import BRIDGED, PROBABILITY, Paths
from roadextract.graph.planarise import planarise_paths
from roadextract.graph.roads import UNKNOWN, RoadGraph, classify_nodes, measure_lengths_m, rank_components
from roadextract.graph.smooth import simplify_paths
from roadextract.runtime.parallel import map_in_threads


def build_road_graph(
    paths: Paths,
    boundary: Ints,
    roundabout_nodes: Ints,
    grid: Grid,
    coverage: shapely.MultiPolygon,
    attributes: AttributeSampler | None,
    *,
    measure_width: bool,
) -> RoadGraph:
    """Simplify and georeference `paths`. `boundary` lists the nodes where roads exit the valid data."""
    # Make the endpoints at each node bit-identical.
    paths.xy[paths.tip] = paths.compute_node_xy()[paths.tail]
    with map_in_threads(
        lambda batch: simplify_paths(batch, grid.gsd_m, roundabout_nodes), paths.iterate_batches()
    ) as parts:
        paths = Paths.concatenate_parts(list(parts))
    np.clip(paths.xy, 0, np.array([grid.width, grid.height]) * grid.gsd_m, out=paths.xy)
    paths = planarise_paths(paths)

    on_boundary = np.isin(np.unique(paths.tail), boundary)
    paths = paths.renumber_nodes()
    georeferenced = Paths(grid.to_map(paths.xy / grid.gsd_m), paths.starts, paths.u, paths.v)
    lines, planar_length_m = georeferenced.to_linestrings(), shapely.length(paths.to_linestrings())
    length_m = measure_lengths_m(lines, grid.distance_calculator)
    scale = length_m / planar_length_m  # the ground size of a pixel varies across the scene

    width_m = 2 * paths.radius_m if measure_width else np.full(len(paths), np.nan)
    highway = np.full(len(paths), UNKNOWN, object)
    if attributes and len(paths):
        width_m, highway = estimate_road_attributes(paths, attributes, grid.gsd_m)
    degree, kind = classify_nodes(paths.u, paths.v, on_boundary)
    return RoadGraph(
        crs=grid.crs,
        coverage=coverage,
        lines=lines,
        edge_id=np.arange(len(paths)),
        u=paths.u,
        v=paths.v,
        component=rank_components(paths.u, paths.v, paths.node_count, length_m),
        length_m=length_m,
        width_m=np.round(width_m * scale, 2),
        highway=highway,
        confidence=np.round(paths.average_per_edge(PROBABILITY) / MAX_PROBABILITY_U8, 3),
        bridged_m=np.minimum(np.round(paths.sum_per_edge(paths.points[:, BRIDGED]) * scale, 2), length_m),
        node_xy=georeferenced.compute_node_xy(),
        node_id=np.arange(paths.node_count),
        degree=degree,
        kind=kind,
    )
