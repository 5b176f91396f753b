"""Half-edge indexing: each edge of a graph as two directed halves.

Edge `i` joins nodes `u[i]` and `v[i]`. Half-edge `2 * i` runs forward from `u[i]`, and half-edge `2 * i + 1`
runs backward from `v[i]`. The node that a half-edge leaves is its tail. All functions are vectorised.
"""

import numpy as np

from roadextract.geo.ragged import Flags, Floats, Ints, find_group_argmin


def make_half_edges(edges: Ints, backward: Flags | bool = False) -> Ints:
    return 2 * edges + backward


def list_half_edges(edges: Ints) -> Ints:
    """Return the forward and then the backward half of each edge in turn."""
    return np.column_stack([2 * edges, 2 * edges + 1]).ravel()


def get_edge_index(half_edges: Ints) -> Ints:
    return half_edges >> 1


def get_twin(half_edges: Ints) -> Ints:
    """Return the opposite half-edge of each half-edge."""
    return half_edges ^ 1


def is_backward(half_edges: Ints) -> Flags:
    return (half_edges & 1).astype(bool)


def get_direction(half_edges: Ints) -> Ints:
    """Return the step from one vertex to the next: 1 along a forward half-edge, and otherwise -1."""
    return 1 - 2 * (half_edges & 1)


def find_mutually_cheapest(u: Ints, v: Ints, cost: Floats) -> Flags:
    """Flag the edges that have the minimum `cost` at both nodes (locally dominant edges, a matching)."""
    cheapest = find_group_argmin(np.column_stack([u, v]).ravel(), np.repeat(cost, 2))
    return np.bincount(get_edge_index(cheapest), minlength=len(u)) == 2
