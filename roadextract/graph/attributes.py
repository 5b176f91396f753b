"""Road width and class estimation from a model's surface and class probability maps."""

import numpy as np
import shapely
from numpy.typing import NDArray

from roadextract.geo.planar import compute_cross, compute_crossing_fractions, normalise_vectors, rotate_left
from roadextract.geo.probability import AttributeSampler
from roadextract.geo.ragged import Floats, Ints, concatenate_ranges, expand_group_indexes
from roadextract.graph.half_edges import make_half_edges
from roadextract.graph.paths import Paths
from roadextract.graph.roads import MAIN, MINOR, STREET
from roadextract.graph.strokes import smooth_along_strokes

# Spacing of the sampling stations along an edge, and half-length of the cross profile at each station.
STATION_M = 10.0
PROFILE_M = 20.0
_OFFSETS_M = np.arange(0, PROFILE_M + 1, 2.0)
# Junctions, lay-bys and car parks can only widen a profile, so edge width is a low quantile over stations.
WIDTH_QUANTILE = 0.4
SURFACE_CONTRAST = 2.0
# A narrower profile means that the model detected no surface there, so the station is not measured.
MIN_WIDTH_M = 2.0
# Length of the stroke, in each direction, over which an edge's width and class are smoothed.
WIDTH_CONTEXT_M, CLASS_CONTEXT_M = 15.0, 30.0
# The class is the argmax of probability times weight. On unseen towns, the model misclassifies too many minor
# roads as streets.
CLASS_WEIGHTS = {MAIN: 1.0, MINOR: 1.7, STREET: 1.0}
_BATCH_SIZE = 1 << 15


def estimate_road_attributes(
    paths: Paths, sample: AttributeSampler, gsd_m: float
) -> tuple[Floats, NDArray[np.object_]]:
    """Return each edge's width, in the metres of `paths`, and its `highway`.

    The width is NaN unless at least half of the edge's stations are measured.
    """
    counts = np.ceil(paths.length_m / STATION_M).astype(np.intp).clip(1)
    edge = expand_group_indexes(counts)
    along_m = (concatenate_ranges(np.zeros_like(counts), counts) + 0.5) * (paths.length_m / counts)[edge]
    behind, xy, ahead = (
        paths.interpolate_xy(make_half_edges(edge), along_m + step_m) for step_m in (-3, 0, 3)
    )
    normal = rotate_left(normalise_vectors(ahead - behind))
    segments = paths.list_segments()[1]
    tree = shapely.STRtree(shapely.linestrings(segments))

    width_m, classes = np.empty(len(xy)), np.empty((len(xy), 2))
    # Sort by tile, so that each batch reads a small region of the maps.
    order = np.lexsort((xy // 1024).T)
    for batch_start in range(0, len(xy), _BATCH_SIZE):
        batch = order[batch_start : batch_start + _BATCH_SIZE]
        offsets_m = np.array([_OFFSETS_M, -_OFFSETS_M])
        sample_xy = xy[batch, None, None] + offsets_m[..., None] * normal[batch, None, None]
        values = sample(sample_xy.reshape(-1, 2) / gsd_m).reshape(*sample_xy.shape[:3], 3)
        clearance_m = _measure_clearance_m(xy[batch], normal[batch], segments, tree)
        width_m[batch], classes[batch] = _integrate_width_m(values[..., 0], clearance_m), values[:, 0, 0, 1:]

    measured_counts = np.bincount(edge[width_m >= MIN_WIDTH_M], minlength=len(paths))
    is_measured = 2 * measured_counts >= counts
    rank_from_widest = np.ceil((1 - WIDTH_QUANTILE) * measured_counts).astype(np.intp).clip(1)
    width_m = width_m[np.lexsort((width_m, edge))[np.cumsum(counts) - rank_from_widest]]
    main, minor = (np.bincount(edge, column, len(paths)) / counts for column in np.nan_to_num(classes).T)
    # Down-weight the ends of each edge, which lie inside junctions.
    weight_m = np.maximum(paths.length_m - STATION_M, 0.1 * paths.length_m)
    total_m, weight = smooth_along_strokes(
        paths, [width_m * is_measured, is_measured.astype(float)], weight_m, WIDTH_CONTEXT_M
    )
    width_m = total_m / np.where(is_measured, weight, np.nan)
    main, minor = smooth_along_strokes(paths, [main, minor], weight_m, CLASS_CONTEXT_M)
    scores = np.column_stack([main, minor, 1 - main - minor]) * list(CLASS_WEIGHTS.values())
    return width_m, np.array(list(CLASS_WEIGHTS), object)[scores.argmax(axis=1)]


def _measure_clearance_m(xy: Floats, normal: Floats, segments: Floats, tree: shapely.STRtree) -> Floats:
    """Return each station's clearance on both sides: half the distance to the nearest parallel road."""
    half_profile = 2 * PROFILE_M * normal
    profiles = np.stack([xy - half_profile, xy + half_profile], axis=1)
    station, other = tree.query(shapely.linestrings(profiles))
    fractions = compute_crossing_fractions(profiles[station], segments[other])
    offset_m = (fractions[:, 0] - 0.5) * 4 * PROFILE_M
    parallel = (
        np.abs(compute_cross(normal[station], normalise_vectors(segments[other, 1] - segments[other, 0])))
        > 0.8
    )
    is_neighbour = parallel & (np.abs(fractions[:, 1] - 0.5) <= 0.5) & (np.abs(offset_m) > 1)
    clearance_m = np.full((len(xy), 2), PROFILE_M)
    side: Ints = (offset_m[is_neighbour] < 0).astype(np.intp)
    np.minimum.at(clearance_m, (station[is_neighbour], side), np.abs(offset_m[is_neighbour]) / 2)
    return clearance_m


def _integrate_width_m(surface: NDArray[np.floating], clearance_m: Floats) -> Floats:
    """Integrate the `surface` fraction outward from each station on both sides, up to `clearance_m`."""
    # Increase contrast: model uncertainty raises the fraction on verges and lowers it on the paved surface.
    surface = ((np.nan_to_num(surface) - 0.5) * SURFACE_CONTRAST + 0.5).clip(0, 1)
    # Force a non-increasing profile, to exclude paved areas beyond the verge. The first step is exempt,
    # because the centreline may be slightly off centre.
    surface[..., 1:] = np.minimum.accumulate(surface[..., 1:], axis=2)
    step_m = np.diff(np.minimum(_OFFSETS_M, clearance_m[..., None]), axis=2)
    return ((surface[..., 1:] + surface[..., :-1]) / 2 * step_m).sum(axis=(1, 2))
