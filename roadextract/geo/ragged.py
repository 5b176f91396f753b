"""Ragged arrays: variable-length groups concatenated in one array, with CSR-style offsets."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.intp]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def compute_offsets(counts: Ints) -> Ints:
    """Return the start offset of each group, followed by the total (the prefix sum of `counts`)."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.intp)


def expand_group_indexes(counts: Ints) -> Ints:
    """Return the group that each member belongs to."""
    return np.repeat(np.arange(len(counts)), counts)


def enumerate_members(counts: Ints) -> tuple[Ints, Ints]:
    """Return the group that each member belongs to, and its position in that group."""
    group = expand_group_indexes(counts)
    return group, np.arange(len(group)) - compute_offsets(counts)[group]


def compute_cumulative_length(xy: Floats, starts: Ints) -> Floats:
    """Return the cumulative distance (chainage) of each vertex over all lines, given their offsets.

    The distance increases by 1 between lines, so ranges are disjoint and one binary search finds a position.
    """
    steps = np.zeros(len(xy))
    steps[1:] = np.sqrt(np.diff(xy[:, 0]) ** 2 + np.diff(xy[:, 1]) ** 2)
    steps[starts[:-1]] = 1
    return np.cumsum(steps, out=steps)


def concatenate_ranges(first: Ints, counts: Ints, step: Ints | None = None) -> Ints:
    """Concatenate the ranges that start at `first` and have `counts` elements with stride `step`."""
    starts = compute_offsets(counts)
    index = np.arange(starts[-1])
    if step is None:
        index += np.repeat(first - starts[:-1], counts)
    else:
        index *= np.repeat(step, counts)
        index += np.repeat(first - starts[:-1] * step, counts)
    return index


def iterate_batch_bounds(starts: Ints, size: int = 1 << 16) -> Iterator[tuple[int, int]]:
    """Yield ranges of complete groups with about `size` members each; at least one range."""
    count = len(starts) - 1
    cuts = np.unique(np.searchsorted(starts, np.arange(size, starts[-1], size)))
    return pairwise([0, *cuts[cuts < count].tolist(), count])


def find_group_argmin(group: Ints, cost: NDArray[np.floating]) -> Ints:
    """Return the index of the minimum `cost` in each group; the first on a tie."""
    order = np.lexsort((cost, group))
    return order[np.diff(group[order], prepend=-1) != 0]


def list_group_members(group: NDArray[np.number]) -> list[Ints]:
    """Return the member indexes of each non-empty group, in order."""
    order = np.argsort(group, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1) if len(group) else []


def list_group_pairs(group: Ints) -> tuple[Ints, Ints]:
    """Return the indexes of all unordered pairs of members within each group."""
    order = np.argsort(group, kind="stable")
    index = np.arange(len(group))
    successor_count = np.searchsorted(group[order], group[order], side="right") - index - 1
    return np.repeat(order, successor_count), order[concatenate_ranges(index + 1, successor_count)]
