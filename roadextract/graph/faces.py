"""Faces of the planar graph: the regions that its edges enclose."""

from typing import NamedTuple

import numpy as np

from roadextract.geo.planar import compute_cross
from roadextract.geo.ragged import Floats, Ints
from roadextract.graph.chains import label_components
from roadextract.graph.half_edges import get_twin
from roadextract.graph.paths import Paths


class Faces(NamedTuple):
    """`face` and `following` have a row for each half-edge, and the rest have one for each face."""

    face: Ints  # the face on the half-edge's left
    following: Ints  # the next half-edge on that face's boundary
    area_m2: Floats  # signed; negative for the outer face of a connected component
    perimeter_m: Floats
    centre: Floats  # centroid of the perimeter

    def list_boundary(self, first: int) -> Ints:
        """Return the half-edges of a face's boundary in order, starting at `first`."""
        cycle = [first]
        while (following := int(self.following[cycle[-1]])) != first:
            cycle.append(following)
        return np.array(cycle)


def find_faces(paths: Paths) -> Faces:
    half_edges = np.arange(2 * len(paths))
    east, south = paths.compute_heading(half_edges, np.ones(len(half_edges))).T
    order = np.lexsort((np.arctan2(south, east), paths.tail))
    before = half_edges - 1
    first = np.diff(paths.tail[order], prepend=-1) != 0
    before[first] += paths.degree[paths.tail[order[first]]]
    following = np.empty_like(order)
    following[get_twin(order)] = order[before]
    face = np.unique(label_components(half_edges, following, len(order)), return_inverse=True)[1]

    shoelace_terms = np.zeros(len(paths.points))
    shoelace_terms[1:] = compute_cross(paths.xy[:-1], paths.xy[1:]) / 2
    shoelace_terms[paths.starts[:-1]] = 0
    area_m2 = np.bincount(face, np.outer(paths.sum_per_edge(shoelace_terms), [1, -1]).ravel()).astype(float)
    perimeter_m = np.bincount(face, paths.length_m.repeat(2)).astype(float)
    vertex_length_m = paths.vertex_length_m
    moments = [np.bincount(face, paths.sum_per_edge(axis * vertex_length_m).repeat(2)) for axis in paths.xy.T]
    return Faces(
        face, following, area_m2, perimeter_m, np.column_stack(moments) / perimeter_m[:, None].clip(1e-9)
    )
