"""Removal of thinning artefacts and noise: spurs, slivers and small components."""

from dataclasses import replace

import numpy as np

from roadextract.geo.planar import compute_dot, compute_norm, normalise_vectors
from roadextract.geo.ragged import Flags, Ints, find_group_argmin, list_group_pairs
from roadextract.graph.chains import label_components
from roadextract.graph.coverage import Outline
from roadextract.graph.half_edges import get_edge_index, get_twin, make_half_edges
from roadextract.graph.paths import BRIDGED, RADIUS, Paths

# A side road must protrude from its parent road by more than this fraction of the parent's width...
SPUR_WIDTHS = 0.6
# ...and by more than this length.
SPUR_M = 4.0
# Minimum protrusion after gap bridging. The model also detects driveway entrances, which leave short stubs.
STUB_M = 10.0
# A shorter connected component is a false positive, such as a roof or a yard.
MIN_COMPONENT_M = 20.0
_MAX_ITERATIONS = 4  # spurs can be nested, but unbounded pruning would erode a noisy road from its end


def prune_spurs(paths: Paths, outline: Outline, min_length_m: float = SPUR_M) -> Paths:
    """Spur pruning: drop the dead ends that protrude too little from their parent road."""
    for _ in range(_MAX_ITERATIONS):
        degree = paths.degree[paths.tail]
        half_edges = np.flatnonzero(degree == 1)
        half_edges = half_edges[degree[get_twin(half_edges)] > 2]
        tip_radius_m = paths.points[paths.tip[half_edges], RADIUS]
        root_radius_m = paths.points[paths.tip[get_twin(half_edges)], RADIUS]
        # Half-width of the parent road. A junction is up to 1.4 times as wide as its roads.
        road_m = np.zeros(paths.node_count)
        np.maximum.at(road_m, paths.tail, np.repeat(paths.radius_m, 2))
        side_m = road_m[paths.tail[get_twin(half_edges)]].clip(root_radius_m / 1.4, root_radius_m)
        protrusion_m = paths.length_m[get_edge_index(half_edges)] + tip_radius_m - side_m
        short = protrusion_m < np.maximum(min_length_m, SPUR_WIDTHS * 2 * side_m)

        near = np.flatnonzero(protrusion_m < np.maximum(min_length_m, 4 * side_m))
        tip_clearance_m = outline.measure_distance_m(paths.xy[paths.tip[half_edges[near]]])
        near_outline = tip_clearance_m < tip_radius_m[near] + 2 * outline.gsd_m
        near, on_outline = near[near_outline], tip_clearance_m[near_outline] < 0.6 * outline.gsd_m
        root_clearance_m = outline.measure_distance_m(paths.xy[paths.tip[get_twin(half_edges[near])]])
        # A stub that tapers along the data boundary is the corner of an obliquely clipped road: drop it.
        tapered = tip_radius_m[near] < side_m[near] / 2
        short[near[tapered & (root_clearance_m < 2 * side_m[near])]] = True
        # Keep a stub of any length that exits at full width, if its parent road is clear of the boundary.
        clear = root_clearance_m > 1.1 * np.maximum(side_m, road_m[paths.tail[get_twin(half_edges)]])[near]
        short[near[on_outline & clear & ~tapered]] = False
        if not short.any():
            break
        keep = np.ones(len(paths), bool)
        keep[get_edge_index(half_edges[short])] = False
        paths = _straighten_kinks(paths, keep).dissolve_edges(keep)
    return paths


def _straighten_kinks(paths: Paths, keep: Flags) -> Paths:
    """Remove the kink that a pruned spur leaves in the through road at its node."""
    half_edges = np.flatnonzero(np.repeat(keep, 2))
    remaining_degree = np.bincount(paths.tail[half_edges], minlength=paths.node_count)
    half_edges = half_edges[((remaining_degree == 2) & (paths.degree > 2))[paths.tail[half_edges]]]
    half_edges = half_edges[np.argsort(paths.tail[half_edges], kind="stable")]
    zone_m = np.minimum(
        2 * paths.points[paths.tip[half_edges], RADIUS], 0.45 * paths.length_m[get_edge_index(half_edges)]
    )
    near = paths.interpolate_xy(half_edges, zone_m)
    heading = normalise_vectors(paths.interpolate_xy(half_edges, 2 * zone_m) - near)
    through = np.repeat(compute_dot(heading[::2], heading[1::2]) < -0.9, 2)
    fraction = (zone_m[::2] / np.maximum(zone_m[::2] + zone_m[1::2], 1e-9))[:, None]
    midpoint = np.repeat(near[::2] * (1 - fraction) + near[1::2] * fraction, 2, axis=0)
    return paths.straighten_starts(half_edges[through], zone_m[through], midpoint[through])


def drop_duplicate_spurs(paths: Paths) -> Paths:
    """Drop each dead end that overlaps a longer edge from the same node."""
    pairs = np.array(list_group_pairs(paths.tail))
    short, long = np.take_along_axis(
        pairs, paths.length_m[get_edge_index(pairs)].argsort(0, kind="stable"), 0
    )
    is_dangle = paths.degree[paths.tail[get_twin(short)]] == 1
    short, long = short[is_dangle], long[is_dangle]
    length_m, radius_m = paths.length_m[get_edge_index(short)], paths.radius_m[get_edge_index(long)]
    distance_m = compute_norm(paths.interpolate_xy(long, length_m) - paths.xy[paths.tip[get_twin(short)]])
    overlaps = distance_m < np.minimum(2 * radius_m, length_m / 4)
    return paths.drop_edges(get_edge_index(short[overlaps])).dissolve_edges() if overlaps.any() else paths


def drop_slivers(paths: Paths) -> Paths:
    """Drop degenerate self-loops, and the longer of two coincident edges between the same nodes."""
    paths = _contract_zero_length_edges(paths)
    while len(paths):
        half_edges = make_half_edges(np.arange(len(paths)))
        midpoint = paths.interpolate_xy(half_edges, paths.length_m / 2)
        tolerance_m = np.maximum(paths.radius_m, 1.0)
        keep = (paths.u != paths.v) | (compute_norm(midpoint - paths.xy[paths.starts[:-1]]) > 2 * tolerance_m)

        pair = np.minimum(paths.u, paths.v) * paths.node_count + np.maximum(paths.u, paths.v)
        order = np.lexsort((paths.length_m, pair))
        for lag in (1, 2, 3):
            shorter, longer = order[:-lag], order[lag:]
            coincident = compute_norm(midpoint[shorter] - midpoint[longer]) < tolerance_m[shorter]
            keep[longer[coincident & (pair[shorter] == pair[longer])]] = False
        if keep.all():
            break
        paths = paths.dissolve_edges(keep)
    return paths


def _contract_zero_length_edges(paths: Paths) -> Paths:
    """Merge the nodes of zero-length edges, which arise when centring moves two junction pixels together."""
    empty = paths.length_m == 0
    if not empty.any():
        return paths
    node = label_components(paths.u[empty], paths.v[empty], paths.node_count)
    return replace(paths, u=node[paths.u], v=node[paths.v]).dissolve_edges(~empty)


def drop_small_components(paths: Paths, boundary: Ints) -> Paths:
    """Drop the connected components whose detected length is below MIN_COMPONENT_M or their width."""
    component = paths.component
    bridged_m = paths.sum_per_edge(paths.points[:, BRIDGED])
    detected_m = np.bincount(component, paths.length_m - bridged_m)[component]
    width_m = np.zeros(paths.node_count)
    longest = find_group_argmin(component, -paths.length_m)
    width_m[component[longest]] = 2 * paths.radius_m[longest]
    # Halve the minimum at the data boundary, where a component may be part of a larger network.
    clipped = np.isin(component, component[np.isin(paths.u, boundary) | np.isin(paths.v, boundary)])
    return paths.dissolve_edges(
        detected_m >= np.maximum(np.where(clipped, MIN_COMPONENT_M / 2, MIN_COMPONENT_M), width_m[component])
    )
