"""Merges polylines through their pseudo-nodes."""

import numpy as np

from roadextract.geo.lines import Lines
from roadextract.geo.ragged import Flags, Floats, Ints, compute_offsets, concatenate_ranges
from roadextract.graph.chains import build_chains


def merge_lines(lines: Lines, node: Ints, stops: Flags) -> tuple[Lines, Ints, Floats]:
    """Join `lines` through each node of degree 2 that is not flagged in `stops`.

    Also return the indices of the input lines in their new order, and the chainage at which each starts.
    """
    half_edges, chains = build_chains(node[:, 0], node[:, 1], stops)
    line, backward = np.divmod(half_edges, 2)
    shared = np.ones(len(line), np.intp)  # A line's first vertex is the last of the line before.
    shared[chains[:-1]] = 0
    counts, step = np.diff(lines.starts)[line] - shared, 1 - 2 * backward
    xy = lines.xy[concatenate_ranges(lines.endpoints[line, backward] + shared * step, counts, step)]
    merged = Lines(xy, compute_offsets(counts)[chains])
    return merged, line, merged.along_m[compute_offsets(counts)[:-1] - shared]
