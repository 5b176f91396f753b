"""Buffer matching: finds the intervals along which one set of lines is parallel and close to another."""

import math
from typing import NamedTuple

import numpy as np

from roadextract.geo.lines import Lines
from roadextract.geo.ragged import Floats, Ints
from roadextract.geo.segments import compute_parallel_interval, find_nearby_pairs

# This allows for bends and generalised maps. Shallower crossings are found by drift.
MAX_ANGLE_DEG = 40
_BATCH_SEGMENTS = 100_000


class Intervals(NamedTuple):
    """Chainage intervals that are parallel to other lines."""

    start_m: Floats
    stop_m: Floats
    mean_sine: Floats
    """The mean sine of the signed angle to the other lines: near 0 for noise, but not for a crossing."""


def find_overlaps(lines: Lines, others: Lines, tolerance_m: float) -> tuple[Intervals, Ints]:
    """Return each interval parallel to a segment of `others` within `tolerance_m`, and its line's index."""
    batches = []
    for batch in np.split(lines.segments, range(_BATCH_SEGMENTS, len(lines.segments), _BATCH_SEGMENTS)):
        segment, other_segment = find_nearby_pairs(lines.get_segment_ends(batch), others.tree, tolerance_m)
        segment, other_segment = batch[segment], others.segments[other_segment]
        *interval, heading = compute_parallel_interval(
            lines.get_segment_ends(segment), others.get_segment_ends(other_segment), tolerance_m
        )
        enter, leave = np.clip(
            lines.along_m[segment] + interval, lines.along_m[segment], lines.along_m[segment + 1]
        )
        is_parallel = (leave > enter) & (abs(heading.real) > math.cos(math.radians(MAX_ANGLE_DEG)))
        batches.append(
            np.array([enter, leave, heading.imag * np.sign(heading.real), others.along_m[other_segment]])[
                :, is_parallel
            ]
        )
    start_m, stop_m, mean_sine, other_m = np.concatenate(batches, axis=1)
    return Intervals(start_m, stop_m, mean_sine), others.get_line_index(other_m)


def find_parallel_intervals(lines: Lines, others: Lines, tolerance_m: float) -> Intervals:
    """Return the sorted union of the intervals from `find_overlaps`."""
    (start_m, stop_m, mean_sine), _ = find_overlaps(lines, others, tolerance_m)
    if not len(start_m):
        return Intervals(start_m, stop_m, mean_sine)
    order = np.argsort(start_m)
    start_m, stop_m, mean_sine = start_m[order], stop_m[order], mean_sine[order]
    first = np.flatnonzero(start_m > np.concatenate([[-1], np.maximum.accumulate(stop_m)[:-1] + 1e-3]))
    weight_m = stop_m - start_m
    mean = np.add.reduceat(mean_sine * weight_m, first) / np.add.reduceat(weight_m, first)
    return Intervals(start_m[first], np.maximum.reduceat(stop_m, first), mean)


def measure_parallel_length_m(lines: Lines, others: Lines, tolerance_m: float) -> Floats:
    """Return the length of each line that is parallel to `others` within `tolerance_m`."""
    start_m, stop_m, _ = find_parallel_intervals(lines, others, tolerance_m)
    return np.bincount(lines.get_line_index(start_m), stop_m - start_m, len(lines)).astype(float)
