"""The intervals in which one straight segment runs near another.

Segments are arrays of shape (n, 2, 2): segment, end, then x and y in metres.
"""

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from roadextract.geo.ragged import Floats, Ints


def index_points(xy: Floats) -> tuple[Floats, Ints]:
    """Return the unique points, and each point's index among them."""
    distinct, index = np.unique(_to_complex(xy), return_inverse=True)
    return np.column_stack([distinct.real, distinct.imag]), index


def extract_segments(lines: ArrayLike) -> Floats:
    """Return the segments of shapely `lines`, excluding those of zero length."""
    xy, line = shapely.get_coordinates(shapely.get_parts(np.asarray(lines, object)), return_index=True)
    start = np.flatnonzero((line[:-1] == line[1:]) & (xy[:-1] != xy[1:]).any(axis=1))
    return np.stack([xy[start], xy[start + 1]], axis=1)


def find_nearby_pairs(segments: Floats, tree: shapely.STRtree, distance_m: float) -> tuple[Ints, Ints]:
    """Return the index pairs of `segments` and `tree` geometries whose bounds are within `distance_m`."""
    low, high = segments.min(axis=1) - distance_m, segments.max(axis=1) + distance_m
    segment_index, tree_index = tree.query(shapely.box(*low.T, *high.T))
    return segment_index, tree_index


def compute_parallel_interval(
    segments: Floats, others: Floats, distance_m: float
) -> tuple[Floats, Floats, NDArray[np.complex128]]:
    """Intersect each segment's line with the flat-capped `distance_m` buffer of its row in `others`.

    Returns the entry and exit distances from the segment's start, which may lie beyond its ends, and the
    segment's unit heading in a frame where the other segment is the real axis. If there is no intersection,
    exit < entry or the values are NaN.
    """
    start, other_start = _to_complex(segments[:, 0]), _to_complex(others[:, 0])
    step, other_step = _to_complex(segments[:, 1]) - start, _to_complex(others[:, 1]) - other_start
    rotation = abs(other_step) / other_step
    origin, heading = (start - other_start) * rotation, step / abs(step) * rotation
    with np.errstate(invalid="ignore", divide="ignore"):
        along = np.sort([-origin.real, abs(other_step) - origin.real] / heading.real, axis=0)
        across = np.sort([-distance_m - origin.imag, distance_m - origin.imag] / heading.imag, axis=0)
    return np.maximum(along[0], across[0]), np.minimum(along[1], across[1]), heading


def compute_buffer_interval(segments: Floats, others: Floats, distance_m: float) -> tuple[Floats, Floats]:
    """Like `compute_parallel_interval`, for the round-capped buffer. No intersection gives (inf, -inf).

    The buffer is a rectangle and two discs. It is convex, so the three intervals form one interval.
    """
    start = _to_complex(segments[:, 0])
    step = _to_complex(segments[:, 1]) - start
    intervals = [compute_parallel_interval(segments, others, distance_m)[:2]]
    for end in (0, 1):
        centre = (_to_complex(others[:, end]) - start) / step * abs(step)
        with np.errstate(invalid="ignore"):
            half_chord = np.sqrt(distance_m**2 - centre.imag**2)
        intervals.append((centre.real - half_chord, centre.real + half_chord))
    enter, leave = np.transpose(intervals, (1, 0, 2))
    hit = enter < leave
    return np.where(hit, enter, np.inf).min(axis=0), np.where(hit, leave, -np.inf).max(axis=0)


def _to_complex(xy: Floats) -> NDArray[np.complex128]:
    return xy[:, 0] + 1j * xy[:, 1]
