"""Skeletonisation (thinning) of one block. Each step has a bounded support, so adjacent blocks agree."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.geo.probability import NO_DATA
from roadextract.geo.ragged import Ints, compute_offsets, find_group_argmin
from roadextract.graph.chains import label_components

Pixels = NDArray[np.uint8]

# Maximum size of a filled hole: a van, or a car and its shadow. Traffic islands are larger.
PINHOLE_M2 = 16.0
PINHOLE_SPAN_M = 12.0
# Paved areas of larger half-width (squares, aprons) have their interior cleared, so that the skeleton follows
# their border.
MAX_RADIUS_M = 24.0

_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def compute_max_radius_px(gsd_m: float) -> int:
    return max(4, math.ceil(MAX_RADIUS_M / gsd_m))


def compute_halo_px(gsd_m: float) -> int:
    """Return the maximum distance at which a pixel can affect the skeleton."""
    return (
        math.ceil(PINHOLE_SPAN_M / gsd_m)
        + compute_max_radius_px(gsd_m)
        + _count_passes(compute_max_radius_px(gsd_m))
        + 4
    )


def _count_passes(radius_px: int) -> int:
    # Two passes remove one layer, and a diagonal road has up to sqrt(2) times as many layers.
    return 3 * radius_px + 4


def fill_pinholes(road: Pixels, gsd_m: float) -> None:
    """Fill, in place, the small holes of a 0/1 array."""
    contours, _ = cv2.findContours(road, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return
    counts = np.fromiter(map(len, contours), np.intp, len(contours))
    starts = compute_offsets(counts)
    points = np.concatenate(contours).reshape(-1, 2).astype(np.int64)
    following = np.roll(points, -1, axis=0)
    following[starts[1:] - 1] = points[starts[:-1]]
    # Holes have the opposite winding to outer contours, which gives a positive signed area.
    area = np.add.reduceat(points[:, 0] * following[:, 1] - points[:, 1] * following[:, 0], starts[:-1]) / 2
    # Pick's theorem counts the hole's pixels, since the contour runs through the road pixels round it.
    inside_px = area - counts / 2 + 1
    span_px = (np.maximum.reduceat(points, starts[:-1]) - np.minimum.reduceat(points, starts[:-1])).max(
        axis=1
    )
    small = (area > 0) & (inside_px * gsd_m**2 <= PINHOLE_M2) & ((span_px - 1) * gsd_m <= PINHOLE_SPAN_M)
    # Fill separately: in a single fillPoly call, a nested hole would stay unfilled.
    for index in np.flatnonzero(small).tolist():
        cv2.fillPoly(road, [contours[index]], 1)


def clear_blob_interiors(road: Pixels, radius_px: int) -> None:
    """Clear, in place, whatever lies further than `radius_px` from the background."""
    # Such a pixel is the centre of an all-road square. Testing for one on a subsampled grid skips most
    # blocks.
    step = max(1, radius_px // 4)
    candidates = cv2.erode(np.ascontiguousarray(road[::step, ::step]), np.ones((5, 5), np.uint8))
    if candidates.any():
        left, top, width, height = (step * side for side in cv2.boundingRect(candidates))
        margin = radius_px + 2 * step
        part = road[
            max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin
        ]
        distance_px = cv2.distanceTransform(np.pad(part, 1), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
        part[distance_px > radius_px + 0.01] = 0


def _build_deletion_tables() -> NDArray[np.bool_]:
    """Build the two lookup tables of Guo-Hall (1989) thinning. Index bit 0 is north, then clockwise."""
    n, ne, e, se, s, sw, w, nw = (np.arange(256) >> np.arange(8)[:, None] & 1).astype(bool)
    connectivity_number = np.sum([~n & (ne | e), ~e & (se | s), ~s & (sw | w), ~w & (nw | n)], axis=0)
    neighbours = np.minimum(
        np.sum([nw | n, ne | e, se | s, sw | w], axis=0), np.sum([n | ne, e | se, s | sw, w | nw], axis=0)
    )
    simple = (connectivity_number == 1) & (neighbours >= 2) & (neighbours <= 3)
    return np.array([simple & ~((s | sw | ~nw) & w), simple & ~((n | ne | ~se) & e)])


_DELETABLE = _build_deletion_tables()
_EVER_DELETABLE = _DELETABLE.any(axis=0)


def find_boundary_exits(road: Pixels, probability_u8: Pixels, radius_px: int) -> tuple[Ints, Ints]:
    """Find the short runs of road along the data boundary. Returns their centre pixels and sizes."""
    if probability_u8.max() != NO_DATA:
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    near_nodata = cv2.dilate((probability_u8 == NO_DATA).view(np.uint8), _CROSS)
    pixels = np.flatnonzero((near_nodata & road).view(bool))
    pixels = pixels[probability_u8.ravel()[pixels] != NO_DATA]
    if not len(pixels):
        return pixels, pixels
    width = road.shape[1]
    neighbours = (pixels[:, None] + [1, width - 1, width, width + 1]).ravel()
    neighbour_index = np.searchsorted(pixels, neighbours).clip(max=len(pixels) - 1)
    linked = np.flatnonzero(pixels[neighbour_index] == neighbours)
    run = label_components(linked // 4, neighbour_index[linked], len(pixels))
    size = np.bincount(run)[run]
    # Integer arithmetic breaks ties identically in every block.
    row_offset, col_offset = (axis * size - np.bincount(run, axis)[run] for axis in np.divmod(pixels, width))
    midpoint = find_group_argmin(run, row_offset**2 + col_offset**2)
    midpoint = midpoint[size[midpoint] <= radius_px]
    return pixels[midpoint], size[midpoint]


def skeletonise_mask(road: Pixels, radius_px: int, anchors: Ints) -> Pixels:
    """Guo-Hall thinning of a 0/1 array, excluding its 1 px border. `anchors` (on the contour) are kept.

    Only pixels on the current contour are visited.
    """
    skeleton = road.copy()
    skeleton[[0, -1]] = skeleton[:, [0, -1]] = 0
    width = road.shape[1]
    inactive = cv2.erode(skeleton, _CROSS).ravel().view(bool)  # road pixels that are not in the work list
    pixels = skeleton.ravel()
    # Indices are of a pixel's north-west neighbour, so that each neighbour is a view and costs no addition.
    shifts = (1, 2, width + 2, 2 * width + 2, 2 * width + 1, 2 * width, width, 0)
    centre = width + 1
    active = pixels.view(bool) ^ inactive
    active[anchors] = inactive[anchors] = False
    outline = np.flatnonzero(active) - centre
    for index in range(_count_passes(radius_px)):
        if not len(outline):
            break
        pattern = np.zeros(len(outline), np.uint8)
        for shift in reversed(shifts):
            pattern += pattern
            pattern += pixels[shift:].take(outline)
        deletable, active = _DELETABLE[index % 2].take(pattern), _EVER_DELETABLE.take(pattern)
        deleted = outline.compress(deletable)
        pixels[centre:][deleted] = 0
        inactive[centre:][outline.compress(~active)] = True
        following = [outline.compress(active & ~deletable)]
        for shift in shifts:
            activated = deleted.compress(inactive[shift:].take(deleted))
            inactive[shift:][activated] = False
            following.append(activated + (shift - centre))
        outline = np.concatenate(following)
    return skeleton
