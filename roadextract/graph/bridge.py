"""Gap bridging: reconnect roads occluded by trees or shadows, using heading, distance and probability."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from roadextract.geo.planar import (
    compute_angle,
    compute_cross,
    compute_dot,
    compute_norm,
    normalise_vectors,
    rotate_left,
)
from roadextract.geo.probability import NO_DATA, ProbabilityRaster
from roadextract.geo.ragged import (
    Flags,
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    expand_group_indexes,
    find_group_argmin,
)
from roadextract.graph.ends import Dangles, find_dangles, flag_rounded_ends
from roadextract.graph.half_edges import get_direction, get_edge_index
from roadextract.graph.low_confidence import flag_confident_edges
from roadextract.graph.paths import BRIDGED, COLUMNS, PROBABILITY, RADIUS, XY, Paths
from roadextract.graph.sample import READ_PX, sample_probability_u8
from roadextract.graph.trace import compute_spacing_m

# Maximum total turn within a gap, and maximum deviation of an end-to-edge bridge from the dangle's heading.
MAX_TURN_DEGREES = 100.0
MAX_DEVIATION_DEGREES = 30.0
# Maximum lateral offset of two dangles: OFFSET_WIDTHS * road width + OFFSET_SLOPE * their distance. The
# opposite carriageway is always more than one width away.
OFFSET_WIDTHS = 0.6
OFFSET_SLOPE = {True: 0.1, False: 0.25}  # keyed by `raster.binary`
# Roads that intersect at a smaller angle are treated as parallel.
MIN_JOIN_DEGREES = 30.0
# The heading of a shorter edge is down-weighted in proportion to its length.
RELIABLE_LENGTH_M = 12.0
# A dangle whose tip radius exceeds its edge's radius by this ratio is a turning circle.
TURNING_CIRCLE_RATIO = 1.5
# Minimum excess of a gap's probability over the adjacent background, as a fraction of the threshold. Scaling
# it with gap length scored worse. The background is clamped to MAX_BACKGROUND, as higher values may be road.
MIN_SUPPORT = 0.15
MAX_BACKGROUND = 0.25
# A gap up to this length cannot contain a building, so MIN_SUPPORT does not apply.
MAX_UNSUPPORTED_GAP_M = 8.0
# Cost multiplier for end-to-edge bridges, which are more error-prone than end-to-end bridges.
SIDE_PENALTY = 3.0
# Two dangles are collinear if their summed angles to the chord are below COLLINEAR_DEGREES and both edges are
# longer than COLLINEAR_M.
COLLINEAR_DEGREES, COLLINEAR_M = 15.0, 40.0
_MAX_CANDIDATES_PER_POINT = 6


class Candidates(NamedTuple):
    """Candidate bridges, each a cubic Hermite curve from a dangle to a vertex of the graph."""

    source: Ints  # row indexes into `Paths.points`
    target: Ints
    leaving: Floats  # unit headings at the source and the target
    arriving: Floats
    radius_m: Floats
    penalty: Floats
    facing: Flags  # whether the target is also a dangle


def bridge_gaps(
    paths: Paths, raster: ProbabilityRaster, threshold: int, max_gap_m: float, boundary: Ints
) -> Paths:
    """Connect dangles, except `boundary` nodes, to facing dangles or to the interior of other edges."""
    # Two passes: at a fully occluded junction, one road is bridged first and the others then join its bridge.
    new_bridges = None
    for _ in range(2):
        ends = find_dangles(paths, excluding=boundary)
        tips = paths.points[paths.tip[ends.half_edges]]
        is_eligible = np.ones(len(tips), bool)
        if raster.binary:
            is_eligible &= tips[:, RADIUS] < TURNING_CIRCLE_RATIO * ends.radius_m + raster.grid.gsd_m / 2
        else:  # A bridge would turn a dangle that is about to be pruned into a false link.
            is_eligible &= flag_confident_edges(paths, threshold)[get_edge_index(ends.half_edges)]
        if new_bridges is not None:
            range_m = max_gap_m + 4 * ends.radius_m
            near = shapely.STRtree(new_bridges).query(shapely.points(tips[:, XY]), "dwithin", range_m)[0]
            is_eligible &= np.isin(np.arange(len(tips)), near)
        ends = ends.take_rows(np.flatnonzero(is_eligible))
        if not len(ends.half_edges):
            break
        tree = shapely.STRtree(paths.to_linestrings())
        proposals = (
            _propose_end_to_end(paths, ends, max_gap_m, raster.binary),
            _propose_end_to_edge(paths, ends, max_gap_m, tree),
        )
        candidates = Candidates(*(np.concatenate(columns) for columns in zip(*proposals, strict=True)))
        candidates = _take_candidates(candidates, _shortlist_candidates(paths, candidates))
        candidates = _take_candidates(candidates, _select_unobstructed(paths, candidates, tree))
        del tree
        if raster.binary:
            candidates = _take_candidates(
                candidates, _exclude_cul_de_sacs(paths, candidates, ends, raster, threshold)
            )
        cost, gap_m = _compute_costs(paths, candidates, raster, threshold, max_gap_m)
        chosen = _choose_bridges(paths, candidates, cost)
        if not len(chosen):
            break
        candidates = _take_candidates(candidates, chosen)
        bridges = _build_bridges(paths, candidates, gap_m[chosen], raster, threshold)
        paths, nodes = paths.split_at(np.concatenate([candidates.source, candidates.target]))
        bridges = Paths(bridges.points, bridges.starts, *nodes.reshape(2, -1))
        paths = Paths.concatenate_parts([paths, bridges])
        paths, new_bridges = paths.dissolve_edges(), bridges.to_linestrings()
    return paths


def _take_candidates(candidates: Candidates, index: Ints) -> Candidates:
    return Candidates(*(column[index] for column in candidates))  # type: ignore[arg-type]


def _propose_end_to_end(paths: Paths, ends: Dangles, max_gap_m: float, binary: bool) -> Candidates:
    """Propose a bridge between each pair of dangles that face each other."""
    tips = paths.tip[ends.half_edges]
    points = shapely.points(paths.xy[tips])
    length_m = paths.length_m[get_edge_index(ends.half_edges)]
    reliability = np.minimum(length_m / RELIABLE_LENGTH_M, 1)
    # At most one edge of a pair may be short: two adjacent short fragments are no evidence of a road.
    sources = np.flatnonzero(reliability >= (1 if binary else 0.5))
    a, b = shapely.STRtree(points).query(points[sources], "dwithin", max_gap_m + 4 * ends.radius_m[sources])
    a = sources[a]
    ahead = compute_dot(paths.xy[tips[b]] - paths.xy[tips[a]], ends.heading[a]) > 0
    a, b = np.divmod(np.unique((np.minimum(a, b) * len(tips) + np.maximum(a, b))[ahead]), len(tips))
    chord = paths.xy[tips[b]] - paths.xy[tips[a]]
    span_m = compute_norm(chord)
    leaving, arriving = ends.take_rows(a).turn_towards(chord), -ends.take_rows(b).turn_towards(-chord)
    start_angle, end_angle = compute_angle(leaving, chord), compute_angle(chord, arriving)
    is_valid = np.maximum(np.abs(start_angle), np.abs(end_angle)) < 80
    start_angle, end_angle = start_angle * reliability[a], end_angle * reliability[b]
    # On a circular arc the two angles are equal, so their difference measures the lateral offset.
    offset_m = span_m * np.abs(np.sin(np.radians(start_angle - end_angle) / 2))
    width_m = ends.radius_m[a] + ends.radius_m[b]
    is_valid &= np.abs(start_angle + end_angle) < MAX_TURN_DEGREES
    is_valid &= offset_m < OFFSET_WIDTHS * width_m + OFFSET_SLOPE[binary] * span_m
    edges = get_edge_index(ends.half_edges)
    is_valid &= (edges[a] != edges[b]) | (length_m[a] > 2 * span_m)
    straight = normalise_vectors(chord)
    candidates = Candidates(
        tips[a],
        tips[b],
        normalise_vectors(straight + (leaving - straight) * reliability[a, None]),
        normalise_vectors(straight + (arriving - straight) * reliability[b, None]),
        width_m / 2,
        1 + (start_angle**2 + end_angle**2) / 45**2,
        np.ones(len(a), bool),
    )
    return _take_candidates(candidates, np.flatnonzero(is_valid))


def _propose_end_to_edge(paths: Paths, ends: Dangles, max_gap_m: float, tree: shapely.STRtree) -> Candidates:
    """Propose a bridge from each dangle to each edge that intersects its search cone."""
    ends = ends.take_rows(
        np.flatnonzero(paths.length_m[get_edge_index(ends.half_edges)] >= RELIABLE_LENGTH_M / 2)
    )
    tips = paths.tip[ends.half_edges]
    origin, range_m = paths.xy[tips], max_gap_m + 2 * ends.radius_m + paths.radius_m.max()
    lateral = rotate_left(ends.heading) * np.tan(np.radians(MAX_DEVIATION_DEGREES))
    corners = [ends.heading * 0.01, ends.heading + lateral, ends.heading - lateral]
    cones = shapely.polygons(origin[:, None] + np.stack(corners, axis=1) * range_m[:, None, None])
    cone_indexes, edges = tree.query(cones, "intersects")

    sources, targets, deviations = [], [], []
    for batch_start in range(0, max(len(edges), 1), 1024):  # each pair expands to all vertices of its edge
        edge = edges[batch_start : batch_start + 1024]
        pair = expand_group_indexes(paths.counts[edge])
        point = concatenate_ranges(paths.starts[edge], paths.counts[edge])
        end = cone_indexes[batch_start : batch_start + 1024][pair]
        chord = paths.xy[point] - origin[end]
        ahead_m = compute_dot(chord, ends.heading[end])
        in_range = np.flatnonzero((ahead_m > 0) & (ahead_m < range_m[end]))
        deviation = np.abs(compute_angle(ends.heading[end[in_range]], chord[in_range]))
        best = find_group_argmin(pair[in_range], compute_norm(chord[in_range]) * (1 + (deviation / 30) ** 2))
        sources.append(end[in_range[best]])
        targets.append(point[in_range[best]])
        deviations.append(deviation[best])
    end, target, deviation = (np.concatenate(parts) for parts in (sources, targets, deviations))

    edge = np.searchsorted(paths.starts, target, side="right") - 1
    before = np.maximum(target - 2, paths.starts[edge])
    after = np.minimum(target + 2, paths.starts[edge + 1] - 1)
    sine = np.abs(compute_cross(ends.heading[end], normalise_vectors(paths.xy[after] - paths.xy[before])))
    chord = paths.xy[target] - origin[end]
    is_valid = (deviation < MAX_DEVIATION_DEGREES) & (sine > np.sin(np.radians(MIN_JOIN_DEGREES)))
    route_m = np.abs(paths.along_m[target] - paths.along_m[tips[end]])
    is_valid &= (edge != get_edge_index(ends.half_edges[end])) | (route_m > 3 * compute_norm(chord))
    candidates = Candidates(
        tips[end],
        target,
        ends.heading[end],
        normalise_vectors(chord),
        ends.radius_m[end],
        SIDE_PENALTY * (1 + (deviation / 45) ** 2),
        np.zeros(len(end), bool),
    )
    return _take_candidates(candidates, np.flatnonzero(is_valid))


def _build_curves(paths: Paths, candidates: Candidates, step_m: float) -> Paths:
    """Sample each candidate's Hermite curve about every `step_m`. `u` and `v` hold point indexes."""
    start, end = paths.xy[candidates.source], paths.xy[candidates.target]
    span_m = compute_norm(end - start)
    counts = np.ceil(span_m / step_m).astype(np.intp).clip(2) + 1
    curve = expand_group_indexes(counts)
    t = (concatenate_ranges(np.zeros_like(counts), counts) / (counts - 1)[curve])[:, None]
    bend = (1 - t) * candidates.leaving[curve] - t * candidates.arriving[curve]
    fraction = t * t * (3 - 2 * t)
    points = np.zeros((len(t), COLUMNS))
    on_chord = (1 - fraction) * start[curve] + fraction * end[curve]
    points[:, XY] = on_chord + t * (1 - t) * span_m[curve, None] * bend
    points[:, RADIUS] = candidates.radius_m[curve]
    return Paths(points, compute_offsets(counts), candidates.source, candidates.target)


def _build_inner_lines(paths: Paths, candidates: Candidates) -> NDArray[np.object_]:
    """Return the candidates as LineStrings, trimmed so that they do not touch the edges that they join."""
    curves = _build_curves(paths, candidates, 5.0)
    inward = curves.tip + get_direction(np.arange(len(curves.tip)))
    curves.xy[curves.tip] += 0.1 * (curves.xy[inward] - curves.xy[curves.tip])
    return curves.to_linestrings()


def _shortlist_candidates(paths: Paths, candidates: Candidates) -> Ints:
    """Select the lowest-cost candidates at each point, to bound the run time on noisy masks."""
    cost = compute_norm(paths.xy[candidates.target] - paths.xy[candidates.source]) * candidates.penalty
    point = np.column_stack([candidates.source, candidates.target]).ravel()
    order = np.lexsort((np.repeat(cost, 2), point))
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(point[order], point[order])
    return np.flatnonzero(rank.reshape(-1, 2).max(axis=1, initial=0) < _MAX_CANDIDATES_PER_POINT)


def _select_unobstructed(paths: Paths, candidates: Candidates, tree: shapely.STRtree) -> Ints:
    blocked = tree.query(_build_inner_lines(paths, candidates), "intersects")[0]
    return np.setdiff1d(np.arange(len(candidates.source)), blocked)


def _exclude_cul_de_sacs(
    paths: Paths, candidates: Candidates, ends: Dangles, raster: ProbabilityRaster, threshold: int
) -> Ints:
    """Select the candidates that have no rounded end, or that join two collinear dangles."""
    ends = ends.take_rows(
        np.flatnonzero(np.isin(paths.tip[ends.half_edges], [candidates.source, candidates.target]))
    )
    rounded_tips = paths.tip[ends.half_edges[flag_rounded_ends(paths, ends, raster, threshold)]]
    chord = paths.xy[candidates.target] - paths.xy[candidates.source]
    misalignment = np.abs(compute_angle(candidates.leaving, chord))
    misalignment += np.abs(compute_angle(chord, candidates.arriving))
    is_occluded = ~np.isin([candidates.source, candidates.target], rounded_tips).any(axis=0)
    edges = np.searchsorted(paths.starts, [candidates.source, candidates.target], side="right") - 1
    is_long = paths.length_m[edges].min(axis=0) > COLLINEAR_M
    is_collinear = candidates.facing & (misalignment < COLLINEAR_DEGREES) & is_long
    return np.flatnonzero(is_occluded | is_collinear)


def _compute_costs(
    paths: Paths, candidates: Candidates, raster: ProbabilityRaster, threshold: int, max_gap_m: float
) -> tuple[Floats, Floats]:
    """Return each candidate's cost (infinite if rejected) and the length of background that it crosses."""
    gsd_m = raster.grid.gsd_m
    costs, gaps = [], []
    # Sort by tile, so that each batch reads a small region of the raster.
    tile = (paths.xy[candidates.source] // (READ_PX * gsd_m)).T
    order = np.lexsort(tile)
    for batch_start in range(0, max(len(order), 1), 2048):
        batch = _take_candidates(candidates, order[batch_start : batch_start + 2048])
        curves = _build_curves(paths, batch, gsd_m / 2 if raster.binary else gsd_m)
        normal = rotate_left(normalise_vectors(batch.leaving + batch.arriving))
        offset = (normal * batch.radius_m[:, None])[curves.edge_of_point]
        radii = np.array([0, 0.7, -0.7] if raster.binary else [0, 0.7, -0.7, 5, -5])
        centre, left, right, *flanks = sample_probability_u8(
            raster, curves.xy + offset * radii[:, None, None]
        )
        background = (centre < threshold) & (np.minimum(left, right) < threshold)  # ignore narrow slits
        gap_m = curves.sum_per_edge(background) * curves.length_m / (curves.counts - 1)
        is_valid = (gap_m <= max_gap_m + gsd_m / 2) & (curves.sum_per_edge(centre == NO_DATA) == 0)
        cost = curves.length_m * batch.penalty
        if not raster.binary:
            # The curve is an estimate, so take the maximum probability over three lateral offsets.
            best = np.maximum.reduce([centre, left % NO_DATA, right % NO_DATA]).clip(max=threshold)
            baseline = np.minimum(
                *(_compute_centre_weighted_mean(curves, flank / threshold, background) for flank in flanks)
            )
            gap_mean = _compute_centre_weighted_mean(curves, best / threshold, background)
            support = (gap_mean - baseline.clip(max=MAX_BACKGROUND)).clip(0)
            is_valid &= (support >= MIN_SUPPORT) | (gap_m <= MAX_UNSUPPORTED_GAP_M)
            cost /= support + 0.1
        costs.append(np.where(is_valid, cost, np.inf))
        gaps.append(gap_m)
    inverse_order = np.argsort(order)
    return np.concatenate(costs)[inverse_order], np.concatenate(gaps)[inverse_order]


def _compute_centre_weighted_mean(curves: Paths, values: Floats, gap: Flags) -> Floats:
    """Average `values` over each gap with a Hann window, to suppress blur from the road ends."""
    edge = curves.edge_of_point
    rank: Ints = np.cumsum(gap) - gap
    fraction = (rank - rank[curves.starts[edge]] + 0.5) / np.maximum(curves.sum_per_edge(gap), 1)[edge]
    weight = gap * np.sin(np.pi * fraction) ** 2
    return (curves.sum_per_edge(values * weight) + 1e-9) / (curves.sum_per_edge(weight) + 1e-9)


def _choose_bridges(paths: Paths, candidates: Candidates, cost: Floats) -> Ints:
    """Select bridges greedily by ascending `cost`, using each dangle once and rejecting crossings."""
    order = np.lexsort((candidates.target, candidates.source, cost))
    order = order[np.isfinite(cost[order])]
    ranked = _take_candidates(candidates, order)
    lines = _build_inner_lines(paths, ranked)
    query_index, tree_index = shapely.STRtree(lines).query(lines, "intersects")
    conflicts = np.split(tree_index, np.searchsorted(query_index, np.arange(1, len(lines))))
    selected = np.zeros(len(order), bool)
    used: set[int] = set()
    rows = zip(ranked.source.tolist(), ranked.target.tolist(), ranked.facing.tolist(), strict=True)
    for index, (source, target, facing) in enumerate(rows):
        if source not in used and not (facing and target in used) and not selected[conflicts[index]].any():
            selected[index] = True
            used.update((source, target))
    return order[selected]


def _build_bridges(
    paths: Paths, candidates: Candidates, gap_m: Floats, raster: ProbabilityRaster, threshold: int
) -> Paths:
    bridges = _build_curves(paths, candidates, compute_spacing_m(raster.grid.gsd_m))
    probability_u8, edge = sample_probability_u8(raster, bridges.xy) % NO_DATA, bridges.edge_of_point
    bridges.points[:, PROBABILITY] = probability_u8
    # Distribute `gap_m` over the background vertices, so that it stays localised when an edge is split.
    weight = (probability_u8 < threshold) + 1e-9
    weight[bridges.tip] = 0
    bridges.points[:, BRIDGED] = weight * (gap_m / bridges.sum_per_edge(weight))[edge]
    return bridges
