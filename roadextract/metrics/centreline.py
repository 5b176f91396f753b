"""Centreline precision and recall (buffer method), which are independent of road width."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.ragged import Floats, enumerate_members
from roadextract.geo.segments import compute_buffer_interval, extract_segments, find_nearby_pairs
from roadextract.metrics.ratios import Summable, compute_harmonic_mean, compute_ratio

NEAR_M = 3.0
SKELETON_NEAR_M = 6.5  # This is NEAR_M and half of a road 7 m wide.
_STEP_M = 0.25
_BLOCK_PX = 4096
_HALO_M = 60.0  # Wider than a road, so that block borders do not distort the skeleton.
_BATCH_SEGMENTS = 50_000


@dataclass(frozen=True)
class CentrelineCounts(Summable):
    """The total and the matched length of each network, in metres. Additive over tiles."""

    proposal_near_m: float = 0.0
    proposal_m: float = 0.0
    truth_near_m: float = 0.0
    truth_m: float = 0.0

    @classmethod
    def from_lines(cls, truth_lines: ArrayLike, proposal_lines: ArrayLike) -> CentrelineCounts:
        """Match two arrays of shapely lines in one metric CRS, with a tolerance of `NEAR_M`."""
        truth, proposal = extract_segments(truth_lines), extract_segments(proposal_lines)
        truth_m, proposal_m = float(_measure_lengths(truth).sum()), float(_measure_lengths(proposal).sum())
        return cls(
            _measure_length_near(proposal, truth), proposal_m, _measure_length_near(truth, proposal), truth_m
        )

    @classmethod
    def from_mask(
        cls,
        truth: NDArray | Callable[[Box], NDArray],
        proposal_lines: ArrayLike,
        grid: Grid,
        region: shapely.Geometry | None = None,
    ) -> CentrelineCounts:
        """Match lines in the grid's CRS against a label mask, or a function that reads a box of one.

        Lines match within 3 m of a road pixel's centre, and the mask's skeleton within 6.5 m of a line. Each
        skeleton pixel has a length of one GSD, and is counted only inside `region`.
        """
        read = truth if callable(truth) else lambda box: truth[box.get_slices(grid.box)]
        inverse = np.reshape((~grid.transform)[:6], (2, 3))
        segments = (extract_segments(proposal_lines) @ inverse[:, :2].T + inverse[:, 2]) * grid.pixel_m
        halo_px = int(np.ceil(_HALO_M / min(grid.pixel_m)))
        total = cls()
        for tile in grid.box.split_into_tiles(_BLOCK_PX):
            outer = tile.expand_by(halo_px).clip_to(grid.box)
            total += _count_block(read(outer) != 0, outer, tile, segments, grid, region)
        return total

    @property
    def precision(self) -> float:
        return min(1.0, compute_ratio(self.proposal_near_m, self.proposal_m))

    @property
    def recall(self) -> float:
        return min(1.0, compute_ratio(self.truth_near_m, self.truth_m))

    @property
    def f1(self) -> float:
        return compute_harmonic_mean(self.precision, self.recall)


def _measure_lengths(segments: Floats) -> Floats:
    return np.hypot(*(segments[:, 1] - segments[:, 0]).T)


def _count_block(
    road: NDArray[np.bool_],
    outer: Box,
    core: Box,
    segments: Floats,
    grid: Grid,
    region: shapely.Geometry | None,
) -> CentrelineCounts:
    """The counts of `core`, from the mask of `outer`. Segments are in metres from the grid's origin."""
    pixel_m, corner = np.array(grid.pixel_m), np.array([outer.left, outer.top])

    def get_pixel_centres(pixels: NDArray[np.bool_], box: Box) -> Floats:
        return (np.argwhere(pixels)[:, ::-1] + (box.left + 0.5, box.top + 0.5)) * pixel_m

    low, high = corner * pixel_m, (outer.right, outer.bottom) * pixel_m
    segments = segments[((segments.max(axis=1) >= low) & (segments.min(axis=1) <= high)).all(axis=1)]
    xy, weight_m = _sample_segments(segments)
    skeleton = get_pixel_centres(skeletonize(road)[core.get_slices(outer)], core)
    if region is not None:
        skeleton = skeleton[shapely.contains_xy(region, grid.to_map(skeleton / pixel_m))]
    matched = _flag_within(skeleton, xy, SKELETON_NEAR_M)

    col_row = np.floor(xy / pixel_m).astype(np.intp)
    in_core = ((col_row >= (core.left, core.top)) & (col_row < (core.right, core.bottom))).all(axis=1)
    xy, weight_m, (col, row) = xy[in_core], weight_m[in_core], (col_row[in_core] - corner).T
    near = road[row, col]
    near[~near] = _flag_within(
        xy[~near], get_pixel_centres(road & ~ndimage.binary_erosion(road), outer), NEAR_M
    )
    matched_m, skeleton_m = int(matched.sum()) * grid.gsd_m, len(matched) * grid.gsd_m
    return CentrelineCounts(float(weight_m[near].sum()), float(weight_m.sum()), matched_m, skeleton_m)


def _sample_segments(segments: Floats) -> tuple[Floats, Floats]:
    """Return sample points along `segments`, and the length that each represents."""
    length_m = _measure_lengths(segments)
    pieces = np.ceil(length_m / _STEP_M).astype(np.intp)
    segment, step = enumerate_members(pieces)
    start, end = segments[segment].transpose(1, 0, 2)
    return start + (end - start) * ((step + 0.5) / pieces[segment])[:, None], (length_m / pieces)[segment]


def _flag_within(xy: Floats, others: Floats, distance_m: float) -> NDArray[np.bool_]:
    tree = KDTree(others, balanced_tree=False)
    return np.isfinite(tree.query(xy, distance_upper_bound=distance_m + 1e-6)[0])


def _measure_length_near(segments: Floats, others: Floats) -> float:
    """The length of `segments` within NEAR_M of `others`, exactly."""
    tree = shapely.STRtree(shapely.linestrings(others))
    total_m = 0.0
    for batch in np.split(segments, range(_BATCH_SEGMENTS, len(segments), _BATCH_SEGMENTS)):
        index, other = find_nearby_pairs(batch, tree, NEAR_M)
        enter, leave = compute_buffer_interval(batch[index], others[other], NEAR_M)
        # Offset the intervals by cumulative segment length, so that one running maximum computes their union.
        length_m = _measure_lengths(batch)
        enter, leave = np.clip([enter, leave], 0, length_m[index]) + (np.cumsum(length_m) - length_m)[index]
        order = np.flatnonzero(leave > enter)
        order = order[np.argsort(enter[order])]
        enter, leave = enter[order], np.maximum.accumulate(leave[order])
        total_m += (leave - np.maximum(enter, np.concatenate([[0], leave[:-1]]))).sum()
    return float(total_m)
