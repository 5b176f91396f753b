"""The raster-to-graph vectorisation pipeline."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np
import shapely

from roadextract.geo.box import Box
from roadextract.geo.probability import NO_DATA, AttributeSampler, ProbabilityRaster, quantise_threshold
from roadextract.graph import carriageways, clean, coverage, ends, low_confidence, ridges, rings, thin, trace
from roadextract.graph.bridge import bridge_gaps
from roadextract.graph.junctions import rebuild_junctions
from roadextract.graph.measure import build_road_graph
from roadextract.graph.paths import COLUMNS, Paths
from roadextract.graph.roads import RoadGraph
from roadextract.graph.settings import GraphSettings
from roadextract.graph.smooth import smooth_paths
from roadextract.runtime.parallel import map_in_threads, release_freed_memory

_NO_PATHS = Paths(np.zeros((0, COLUMNS), np.float32), np.zeros(1, np.intp), *np.zeros((2, 0), np.intp))


def extract_graph(
    raster: ProbabilityRaster,
    settings: GraphSettings,
    attributes: AttributeSampler | None = None,
    *,
    data_boxes: Sequence[Box] | None = None,
    on_cores_free: Callable[[], object] = lambda: None,
) -> RoadGraph:
    """Build the road graph of a raster of any size. Memory scales with road length, not pixel count.

    `attributes` samples the maps from which road width and class are estimated. If `data_boxes` is given,
    only those boxes are read, because a diagonal corridor covers little of its grid. `on_cores_free` is
    called after the blocks are traced, because the remaining steps need only one core.
    """
    grid, threshold = raster.grid, quantise_threshold(settings.threshold)
    max_gap_m = settings.resolve_max_gap_m(binary=raster.binary)
    follow_low_confidence = max_gap_m > 0 and not raster.binary
    blocks = grid.list_tiles(settings.block_px, [grid.box] if data_boxes is None else data_boxes)
    skeletons, covered = _trace_blocks(raster, threshold, blocks, follow_low_confidence)
    on_cores_free()
    outline = coverage.Outline(covered, grid.gsd_m)

    paths = trace.stitch_blocks(skeletons, grid.gsd_m)
    release_freed_memory()
    paths = clean.drop_slivers(paths)
    paths = clean.prune_spurs(paths, outline)
    paths = smooth_paths(paths, binary=raster.binary)
    paths, boundary = ends.extend_to_boundary(paths, outline, raster, threshold)
    paths = ends.straighten_dangles(paths, boundary)
    if follow_low_confidence:
        low_confidence.mark_low_confidence(paths, threshold)
    if max_gap_m:
        paths = bridge_gaps(paths, raster, threshold, max_gap_m, boundary)
    if follow_low_confidence:
        paths, boundary = low_confidence.prune_low_confidence(paths, threshold, max_gap_m, boundary)
    paths = clean.prune_spurs(paths, outline, clean.SPUR_M if raster.binary else clean.STUB_M)
    paths = carriageways.collapse_sliver_faces(paths, binary=raster.binary)
    paths, roundabout_nodes = rings.redraw_rings(paths, raster, threshold)
    paths = clean.drop_slivers(rebuild_junctions(paths, roundabout_nodes))
    if not raster.binary:
        paths = clean.drop_duplicate_spurs(paths)
    paths = clean.drop_small_components(paths, boundary)
    return build_road_graph(
        paths,
        boundary,
        roundabout_nodes,
        grid,
        coverage.georeference_coverage(covered, grid),
        attributes,
        measure_width=settings.measure_width,
    )


def _trace_blocks(
    raster: ProbabilityRaster, threshold: int, blocks: Sequence[Box], follow_low_confidence: bool
) -> tuple[list[Paths], shapely.MultiPolygon]:
    """Read the raster once. Returns each block's skeleton and the coverage in pixel coordinates."""
    grid = raster.grid
    flank_px = ridges.compute_flank_px(grid.gsd_m)
    halo_px = thin.compute_halo_px(grid.gsd_m) + flank_px

    def process_block(block: Box) -> tuple[Paths, list[shapely.Polygon]]:
        window = block.expand_by(halo_px).clip_to(grid.box.expand_by(flank_px + 2))
        inside = window.clip_to(grid.box)
        probability_u8 = np.full(window.shape, NO_DATA, np.uint8)
        probability_u8[inside.get_slices(window)] = raster.read_box(inside)
        covered = coverage.polygonise_block_coverage(probability_u8[block.get_slices(window)], block)
        if not covered:
            return _NO_PATHS, covered
        road = ridges.apply_threshold(probability_u8, threshold)
        if not raster.binary:
            ridges.follow_ridges(
                road, probability_u8, threshold, grid.gsd_m, low_confidence=follow_low_confidence
            )
        return trace.trace_block(road, probability_u8, window, block, grid, threshold), covered

    skeletons, polygons = [_NO_PATHS], []
    with map_in_threads(process_block, blocks) as results:
        for paths, covered in results:
            # Copy in this thread: a live allocation in a worker's heap would prevent that heap's release.
            skeletons.append(deepcopy(paths))
            polygons += covered
    release_freed_memory()
    return skeletons, coverage.merge_coverage(polygons)
