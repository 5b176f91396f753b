"""A map as a graph: its roads between junctions, and the positions at which a new road may connect."""

from functools import cached_property

import numpy as np

from roadextract.changes.lines import merge_lines
from roadextract.changes.z_levels import AT_GRADE, TUNNEL
from roadextract.geo.lines import Lines
from roadextract.geo.planar import normalise_vectors
from roadextract.geo.ragged import Flags, Floats, Ints, find_group_argmin
from roadextract.io.layer import Layer

_AT_END_M = 1.0


class MapNetwork:
    """The edges of a noded map, merged between junctions so that results do not depend on its splits."""

    def __init__(self, edges: Layer, tolerance_m: float) -> None:
        self.edges, self.tolerance_m = edges, tolerance_m
        is_path, z_level = edges.columns["is_path"], edges.columns["z_level"]
        lines = Lines.from_geometries(edges.geometries)
        node_xy, node = lines.nodes
        node = node + len(node_xy) * is_path[:, None]  # A footway makes no junction in a road.
        stops = np.zeros(2 * len(node_xy), bool)
        node_z_level = np.zeros(len(stops), np.intp)
        node_z_level[node] = z_level[:, None]
        stops[node[node_z_level[node] != z_level[:, None]]] = True
        self.lines, self._edge, self.edge_starts_m = merge_lines(lines, node, stops)
        first = self.get_edge_index(self.lines.ends_m[:, 0])
        self.is_path, self.z_level = is_path[first], z_level[first]

    def get_edge_index(self, chainage_m: Floats) -> Ints:
        return self._edge[np.searchsorted(self.edge_starts_m, chainage_m, "right") - 1]

    @cached_property
    def is_dead_end(self) -> Flags:
        """Whether each end of each line is a dangle: a road node of degree 1."""
        node_xy, node = self.lines.nodes
        degree = np.bincount(node[~self.is_path].ravel(), minlength=len(node_xy))
        return (degree[node] == 1) & ~self.is_path[:, None]

    def find_dangles(self) -> tuple[Floats, Floats]:
        """Return the coordinates of the dangles, and their outward unit vectors."""
        end_m, inward = self.lines.ends_m[self.is_dead_end], np.nonzero(self.is_dead_end)[1] * -2 + 1
        xy = self.lines.interpolate_xy(end_m)
        fit_length_m = np.minimum(5, self.lines.length_m[self.lines.get_line_index(end_m)])
        return xy, normalise_vectors(xy - self.lines.interpolate_xy(end_m + inward * fit_length_m))

    def snap_to_node(self, chainage_m: Floats) -> tuple[Floats, Flags]:
        """Snap `chainage_m` to a nearby junction or dangle. Also flag the positions that remain mid-line."""
        line = self.lines.get_line_index(chainage_m)
        ends_m = self.lines.ends_m[line]
        radius_m = np.where(self.is_dead_end[line], 1, 0.5) * self.tolerance_m
        margin_m = radius_m - np.abs(ends_m - chainage_m[:, None])
        inside = margin_m.max(axis=1) < 0
        return np.where(inside, chainage_m, ends_m[np.arange(len(line)), margin_m.argmax(axis=1)]), inside

    def snap_nodes(self, xy: Floats, radius_m: Floats, degree: Ints) -> tuple[Floats, Flags]:
        """Return the point on the map that each node `xy` snaps to, or NaN, and flag overpasses.

        In imagery an overpass looks like a junction, so a node of `degree` above 1 there is not snapped.
        """
        point, chainage_m, distance_m = self.lines.find_nearby(xy, radius_m.max(initial=0))
        line = self.lines.get_line_index(chainage_m)
        is_path, z_level = self.is_path[line], self.z_level[line]
        in_radius = distance_m <= radius_m[point]
        from_end_m = np.abs(self.lines.ends_m[line].T - chainage_m).min(axis=0)
        mid_span = (z_level != AT_GRADE) & (from_end_m > _AT_END_M)
        nearest = find_group_argmin(point, distance_m + is_path * self.tolerance_m)
        crosses = np.zeros(len(xy), bool)
        crosses[point[nearest]] = (mid_span & in_radius)[nearest] & (degree[point[nearest]] > 1)

        chainage_m, inside = self.snap_to_node(chainage_m)
        is_blocked = inside & (z_level != AT_GRADE) & (is_path | (z_level == TUNNEL))
        # Penalise footways, which vehicles cannot route through, and bridges, where few roads end.
        cost_m = distance_m + self.tolerance_m * (2 * is_path + (inside & (z_level != AT_GRADE)))
        allowed = np.flatnonzero(in_radius & ~is_blocked & ~crosses[point])
        best = allowed[find_group_argmin(point[allowed], cost_m[allowed])]
        joined_xy = np.full(xy.shape, np.nan)
        joined_xy[point[best]] = self.lines.interpolate_xy(chainage_m[best])
        return joined_xy, crosses
