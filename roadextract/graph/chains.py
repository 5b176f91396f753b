"""Connected components and chains of edges, vectorised with NumPy.

SciPy's connected_components is avoided because importing it takes longer than tracing a small scene.
"""

import numpy as np

from roadextract.geo.ragged import Flags, Ints, compute_offsets
from roadextract.graph.half_edges import get_twin


def label_components(u: Ints, v: Ints, node_count: int) -> Ints:
    """Label each node with the lowest node index of its connected component (vectorised union-find)."""
    root = np.arange(node_count)
    while (unmerged := root[u] != root[v]).any():
        u, v = root[u[unmerged]], root[v[unmerged]]
        np.minimum.at(root, np.maximum(u, v), np.minimum(u, v))
        while not np.array_equal(grandparent := root[root], root):
            root = grandparent
    return root


def build_chains(u: Ints, v: Ints, stops: Flags) -> tuple[Ints, Ints]:
    """Merge links into chains through every node of degree 2 that is not flagged in `stops`.

    Returns one half-edge per link, in traversal order, and the offset of each chain in that array. A cycle
    starts at its lowest node index.
    """
    tail = np.column_stack([u, v]).ravel()
    half_edges = np.arange(len(tail))
    through = ((np.bincount(tail, minlength=len(stops)) == 2) & ~stops)[tail]
    sibling = np.bincount(tail, half_edges, len(stops)).astype(np.intp)[tail] - half_edges
    previous = np.where(through, get_twin(sibling), half_edges)
    first, rank = previous.copy(), through.astype(np.intp)

    cyclic = _jump_pointers(first, rank, through, half_edges[through])
    if len(cyclic):
        nodes, local = np.unique(tail[cyclic], return_inverse=True)
        ring = label_components(local, np.searchsorted(nodes, tail[get_twin(cyclic)]), len(nodes))
        through[cyclic[ring[local] == local]] = False
        first[cyclic] = np.where(through[cyclic], previous[cyclic], cyclic)
        rank[cyclic] = through[cyclic]
        _jump_pointers(first, rank, through, cyclic[through[cyclic]])

    # Each chain occurs once per direction; keep one.
    kept = half_edges[first < first[get_twin(half_edges)]]
    sizes = np.bincount(first[kept], minlength=len(tail))
    order = np.empty_like(kept)
    order[compute_offsets(sizes)[first[kept]] + rank[kept]] = kept
    return order, compute_offsets(sizes[sizes > 0])


def _jump_pointers(first: Ints, rank: Ints, through: Flags, active: Ints) -> Ints:
    """List ranking by pointer jumping; updates `first` and `rank`. Returns the half-edges on cycles."""
    active = active[through[first[active]]]
    while len(active):
        parent = first[active]
        rank[active] += rank[parent]
        first[active] = grandparent = first[parent]
        unfinished = through[grandparent]
        if unfinished.all():
            break
        active = active[unfinished]
    return active
