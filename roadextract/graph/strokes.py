"""Strokes: sequences of edges that continue straight through junctions (good continuation)."""

import numpy as np

from roadextract.geo.planar import compute_dot
from roadextract.geo.ragged import Floats, Ints, list_group_pairs
from roadextract.graph.half_edges import find_mutually_cheapest, get_edge_index, get_twin
from roadextract.graph.paths import Paths

# Maximum deflection angle within a stroke, and the length of each edge over which its heading is measured.
MAX_TURN_DEGREES = 40.0
FIT_LENGTH_M = 15.0
_MAX_NEIGHBOURS = 6


def find_continuations(paths: Paths) -> Ints:
    """Return, for each half-edge, the one that leaves the same node on the same road, or -1."""
    half_edges = np.arange(2 * len(paths))
    fit_length_m = np.minimum(paths.length_m[get_edge_index(half_edges)] / 2, FIT_LENGTH_M)
    heading = paths.compute_heading(half_edges, fit_length_m)
    a, b = list_group_pairs(paths.tail)
    cosine = compute_dot(heading[a], heading[b])
    straight = np.flatnonzero(cosine < -np.cos(np.radians(MAX_TURN_DEGREES)))
    straight = straight[find_mutually_cheapest(a[straight], b[straight], cosine[straight])]
    partner = np.full(len(half_edges), -1)
    partner[a[straight]], partner[b[straight]] = b[straight], a[straight]
    return partner


def smooth_along_strokes(paths: Paths, columns: list[Floats], weight_m: Floats, context_m: float) -> Floats:
    """Average each edge's values, by `weight_m`, with those of up to `context_m` of its stroke either way."""
    partner = find_continuations(paths)
    totals, weights = np.array(columns) * weight_m, weight_m.copy()
    for current in partner.reshape(-1, 2).T:
        remaining_m = np.full(len(paths), context_m, float)
        for _ in range(_MAX_NEIGHBOURS):
            neighbour_weight_m = np.minimum(weight_m[get_edge_index(current)], remaining_m) * (current >= 0)
            totals += np.array(columns)[:, get_edge_index(current)] * neighbour_weight_m
            weights += neighbour_weight_m
            remaining_m -= neighbour_weight_m
            current = np.where(current >= 0, partner[get_twin(current)], -1)
    return totals / weights
