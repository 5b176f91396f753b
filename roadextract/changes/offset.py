"""Registers extracted roads to a map, as a smooth field of translations.

A point on a road constrains only the lateral offset, so roads in several directions are required. A Hough
transform gives a coarse shift for each cell, and point-to-line iterative closest point (ICP) refines it.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from roadextract.errors import RoadExtractError
from roadextract.geo.lines import Lines
from roadextract.geo.planar import compute_cross, compute_dot, compute_norm, normalise_vectors, rotate_left
from roadextract.geo.ragged import Floats, Ints, find_group_argmin
from roadextract.geo.segments import find_nearby_pairs, index_points

log = logging.getLogger(__name__)

# Gaussian smoothing scale, large enough to follow a warp of the map and not the error of one road.
CELL_M = 400.0
NOISE_M = 2.0  # Typical distance between two aligned centrelines of one road.
NEGLIGIBLE_OFFSET_M = 1.5  # An offset with a smaller root mean square is not applied.
# Minimum matched length that a large shift must add. One pair of parallel streets is insufficient.
MIN_GAIN_M = 450.0
# The best shift between unrelated networks matches less than this fraction of their length.
MIN_MATCHED_FRACTION = 0.25
# A displaced map matches little before it is shifted, so a lost match outweighs several gained ones.
_LOSS_WEIGHT = 8
_MIN_CROSS_GAIN_M = 10.0  # The net gain required in the second direction.
_CONGRUENT_FRACTION = 0.75  # Networks that match along this fraction of both are translated copies.
_PRIOR_M = 200.0  # Weight of the global shift in each cell, as an equivalent length of road.
_PARALLEL_DEG = 15
_HEADING_NOISE_DEG = 4
_DIRECTIONS = 36
_MAX_SAMPLES = 50_000
_BATCH_CELLS = 1000


@dataclass(frozen=True)
class Offset:
    """A smooth field of shifts from the imagery to the map, sampled at the centres of `cells`."""

    cells: Floats
    shifts: Floats
    road_m: Floats
    """The length of road in each cell."""

    def interpolate_shift(self, xy: Floats) -> Floats:
        if not len(self.cells):
            return np.zeros_like(xy)
        cell_count = min(9, len(self.cells))
        distance_m, cell = KDTree(self.cells).query(xy, range(1, cell_count + 1))
        weight = np.exp((distance_m[:, :1] ** 2 - distance_m**2) / (2 * (CELL_M / 2) ** 2))
        return np.einsum("pc,pcx->px", weight / weight.sum(axis=1, keepdims=True), self.shifts[cell])

    def to_map(self, xy: Floats) -> Floats:
        return xy + self.interpolate_shift(xy)

    def to_imagery(self, xy: Floats) -> Floats:
        return xy - self.interpolate_shift(xy)

    @property
    def mean_m(self) -> Floats:
        """The mean shift towards the east and the north."""
        return self.road_m @ self.shifts / max(self.road_m.sum(), 1)

    def summarise_shifts(self) -> dict[str, float]:
        """Return the mean magnitude, mean east and north components, and maximum magnitude of the shifts."""
        fraction, magnitude_m = self.road_m / max(self.road_m.sum(), 1), compute_norm(self.shifts)
        east_m, north_m = self.mean_m
        mean_m, max_m = fraction @ magnitude_m, magnitude_m.max(initial=0)
        metrics = {"m": mean_m, "east_m": east_m, "north_m": north_m, "max_m": max_m}
        return {f"offset_{name}": round(float(value), 2) for name, value in metrics.items()}

    @property
    def is_negligible(self) -> bool:
        """Whether the root mean square shift is small, and under 2 % of the road length has a large shift."""
        magnitude_m, fraction = compute_norm(self.shifts), self.road_m / max(self.road_m.sum(), 1)
        outlier_fraction = fraction @ (magnitude_m > 2 * NEGLIGIBLE_OFFSET_M)
        return bool(fraction @ magnitude_m**2 < NEGLIGIBLE_OFFSET_M**2 and outlier_fraction < 0.02)


NO_OFFSET = Offset(np.empty((0, 2)), np.empty((0, 2)), np.empty(0))


class _Samples(NamedTuple):
    xy: Floats
    normal: Floats
    cell: Ints
    step_m: float


def estimate_offset(roads: Lines, mapped: Lines, mapped_m: float, max_offset_m: float) -> Offset:
    """Return the offset, or NO_OFFSET if unsupported. `mapped_m` is the map's length in the coverage."""
    roads_m = roads.length_m.sum()
    if not max_offset_m or min(roads_m, mapped_m) < MIN_GAIN_M:
        return NO_OFFSET
    cells, samples = _sample_roads(roads)
    tree = KDTree(cells)
    cell_pairs = tree.sparse_distance_matrix(tree, 2.5 * CELL_M, output_type="ndarray")
    kernel = np.exp(-((cell_pairs["v"] / CELL_M) ** 2) / 2)
    smoothing = sparse.csr_array((kernel, (cell_pairs["i"], cell_pairs["j"])))
    road_m = np.asarray(np.bincount(samples.cell) * samples.step_m, np.float64)

    point, lateral_offset_m = _find_parallel_segments(samples, samples.xy, mapped, max_offset_m + NOISE_M)
    support_before = _compute_support(samples, point, lateral_offset_m)
    shifts = _vote_for_shifts(samples, point, lateral_offset_m, smoothing, max_offset_m)
    # Fit absolute shifts first, since the vote is unconstrained along a road without crossings.
    residual_m = lateral_offset_m - compute_dot(shifts[samples.cell], samples.normal)[point]
    best = find_group_argmin(point, np.abs(residual_m))
    weight = _compute_weight(residual_m[best])
    shifts = _fit_shifts(samples, point[best], lateral_offset_m[best], weight, smoothing)
    for _ in range(3):
        shifted_xy = Offset(cells, shifts, road_m).to_map(samples.xy)
        matches = _find_parallel_segments(samples, shifted_xy, mapped, 3 * NOISE_M)
        point, lateral_offset_m = _select_nearest(*matches)
        shifts += _fit_shifts(samples, point, lateral_offset_m, _compute_weight(lateral_offset_m), smoothing)
    support_after, offset = _compute_support(samples, point, lateral_offset_m), Offset(cells, shifts, road_m)
    if support_after.sum() < max(
        support_before.sum(), MIN_MATCHED_FRACTION * min(roads_m, mapped_m) / samples.step_m
    ):
        return NO_OFFSET
    if compute_norm(shifts).max() < 3 * NOISE_M:  # Distinct parallel roads are further apart than this.
        return offset
    change = np.where(np.abs(support_after - support_before) > 0.7, support_after - support_before, 0)
    gain_m = np.where(change > 0, change, _LOSS_WEIGHT * change) * samples.step_m
    if gain_m.sum() < MIN_GAIN_M:
        return NO_OFFSET
    if not _has_gain_in_directions(samples.normal, gain_m, 2):
        log.warning(
            "The map is not aligned: an offset matches more roads, but in one direction only, as parallel "
            "streets would. If the map is displaced, give --offset %.1f,%.1f.",
            *offset.mean_m,
        )
        return NO_OFFSET
    # A shift has two unknowns, so distinct parallel streets in two directions always admit one.
    is_congruent = support_after.sum() * samples.step_m >= _CONGRUENT_FRACTION * max(roads_m, mapped_m)
    if not is_congruent and not _has_gain_in_directions(samples.normal, gain_m, 3):
        raise RoadExtractError(
            "The map is either displaced, or has other streets parallel to the detected ones. Give --offset "
            "{:.1f},{:.1f} if it is displaced, or --offset 0,0 if it is not.".format(*offset.mean_m)
        )
    return offset


def _has_gain_in_directions(normal: Floats, gain_m: Floats, direction_count: int) -> bool:
    """Whether the net gain spans `direction_count` directions, by the rank of its trigonometric moments."""
    harmonics = np.vander((normal @ [1, 1j]) ** 2, direction_count)
    eigenvalues_m = np.linalg.eigvalsh(harmonics.conj().T * gain_m @ harmonics) / direction_count
    noise_fraction = np.sin(np.radians(_HEADING_NOISE_DEG)) ** 2
    return bool(eigenvalues_m[0] >= _MIN_CROSS_GAIN_M + eigenvalues_m[-1] * noise_fraction)


def _compute_support(samples: _Samples, point: Ints, lateral_offset_m: Floats) -> Floats:
    """Return how well each sample matches its nearest parallel segment, from 0 to 1."""
    point, lateral_offset_m = _select_nearest(point, lateral_offset_m)
    return np.bincount(point, _compute_weight(lateral_offset_m), len(samples.xy)).astype(float)


def _sample_roads(roads: Lines) -> tuple[Floats, _Samples]:
    """Return the centres of the cells that contain `roads`, and evenly spaced samples of `roads`."""
    step_m = float(np.clip(roads.length_m.sum() / _MAX_SAMPLES, 10, CELL_M / 4))
    chainage_m = np.arange(roads.along_m[0] + step_m / 2, roads.along_m[-1], step_m)
    chainage_m = chainage_m[chainage_m <= roads.ends_m[roads.get_line_index(chainage_m), 1]]
    xy = roads.interpolate_xy(chainage_m)
    cells, cell = index_points((np.floor(xy / CELL_M) + 0.5) * CELL_M)
    normal = rotate_left(roads.compute_heading(chainage_m, 10))
    return cells, _Samples(xy, np.where(normal[:, 1:] < 0, -normal, normal), cell, step_m)


def _find_parallel_segments(
    samples: _Samples, xy: Floats, mapped: Lines, radius_m: float
) -> tuple[Ints, Floats]:
    """Return the point index and lateral offset of each parallel segment of `mapped` within `radius_m`."""
    probes = xy[:, None] + samples.normal[:, None] * [[-radius_m], [radius_m]]
    point, segment = find_nearby_pairs(probes, mapped.tree, 0)
    start, end = (mapped.get_segment_ends(mapped.segments[segment]) - xy[point, None]).transpose(1, 0, 2)
    normal, heading = samples.normal[point], normalise_vectors(end - start)
    is_abreast = (compute_cross(normal, start) > 0) != (compute_cross(normal, end) > 0)
    is_parallel = is_abreast & (np.abs(compute_dot(normal, heading)) < np.sin(np.radians(_PARALLEL_DEG)))
    point = point[is_parallel]
    lateral_offset_m = (
        compute_cross(start, heading)[is_parallel] / compute_cross(normal, heading)[is_parallel]
    )
    return point[np.abs(lateral_offset_m) < radius_m], lateral_offset_m[np.abs(lateral_offset_m) < radius_m]


def _select_nearest(point: Ints, lateral_offset_m: Floats) -> tuple[Ints, Floats]:
    best = find_group_argmin(point, np.abs(lateral_offset_m))
    return point[best], lateral_offset_m[best]


def _compute_weight(error_m: Floats) -> Floats:
    return np.exp(-((error_m / NOISE_M) ** 2) / 2)


def _vote_for_shifts(
    samples: _Samples, point: Ints, lateral_offset_m: Floats, smoothing: sparse.csr_array, max_m: float
) -> Floats:
    """Hough transform: return each cell's shift, on a NOISE_M grid, that maximises the matched length."""
    radius_steps = int(np.ceil(max_m / NOISE_M)) + 1
    bin_offsets_m = np.arange(-radius_steps, radius_steps + 1) * NOISE_M
    shifts = np.stack(np.meshgrid(bin_offsets_m, bin_offsets_m), -1).reshape(-1, 2)
    shifts = shifts[compute_norm(shifts) <= max_m]
    angles = (np.arange(_DIRECTIONS) + 0.5) * np.pi / _DIRECTIONS
    projected_m = np.column_stack([np.cos(angles), np.sin(angles)]) @ shifts.T
    errors_m = projected_m[:, None] - bin_offsets_m[:, None]
    support = _compute_weight(errors_m).reshape(-1, len(shifts)).astype(np.float32)

    direction = np.arccos(samples.normal[point, 0].clip(-1, 1)) / np.pi * _DIRECTIONS
    bins = direction.astype(np.intp).clip(0, _DIRECTIONS - 1) * len(bin_offsets_m)
    bins += np.rint(lateral_offset_m / NOISE_M).astype(np.intp) + radius_steps
    shape = smoothing.shape[0], len(support)
    votes = sparse.csr_array((np.full(len(point), samples.step_m), (samples.cell[point], bins)), shape)
    global_votes = votes.sum(axis=0) @ support
    prior = 2 * _PRIOR_M * global_votes / max(global_votes.max(), 1)
    # A cell departs from the global shift only for twice the support.
    support[:, global_votes.argmax()] *= 2
    batches = (smoothing[first : first + _BATCH_CELLS] for first in range(0, shape[0], _BATCH_CELLS))
    best = [((batch @ votes).toarray().astype(np.float32) @ support + prior).argmax(1) for batch in batches]
    return shifts[np.concatenate(best)]


def _fit_shifts(
    samples: _Samples, point: Ints, lateral_offset_m: Floats, weight: Floats, smoothing: sparse.csr_array
) -> Floats:
    """Return each cell's shift by weighted least squares, regularised towards the global shift."""
    normal, cell_count = samples.normal[point], smoothing.shape[0]
    terms = normal[:, :, None] * np.column_stack([normal, lateral_offset_m])[:, None]
    by_cell = sparse.csr_array(
        (weight * samples.step_m, (samples.cell[point], range(len(point)))), (cell_count, len(point))
    )
    sums = by_cell @ terms.reshape(-1, 6)
    global_sums, local_sums = sums.sum(axis=0).reshape(2, 3), (smoothing @ sums).reshape(-1, 2, 3)
    # Ridge regularisation gives zero shift along a single straight road, where it is unconstrained.
    ridge = np.eye(2) * (1 + np.trace(global_sums) / 100)
    global_shift = np.linalg.solve(global_sums[:, :2] + ridge, global_sums[:, 2:])
    matrices = local_sums[..., :2] + np.eye(2) * _PRIOR_M
    return np.linalg.solve(matrices, local_sums[..., 2:] + global_shift * _PRIOR_M)[..., 0]
