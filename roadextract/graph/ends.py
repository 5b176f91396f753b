"""Dangles (nodes of degree 1): heading estimation, straightening and extension to the data boundary."""

from typing import NamedTuple

import numpy as np

from roadextract.geo.planar import (
    compute_angle,
    compute_cross,
    compute_dot,
    compute_norm,
    normalise_vectors,
    rotate_left,
)
from roadextract.geo.probability import NO_DATA, ProbabilityRaster
from roadextract.geo.ragged import Flags, Floats, Ints
from roadextract.graph.coverage import Outline
from roadextract.graph.half_edges import get_edge_index
from roadextract.graph.paths import RADIUS, STRAIGHT_M, XY, Paths
from roadextract.graph.sample import sample_probability_u8

# Length, in road radii, of the hook: the thinning artefact that curves towards a corner of a road's end.
HOOK_RADII = 1.5
# Length over which the heading is fitted behind the hook: in road radii, and its minimum in metres.
FIT_LENGTH_RADII, FIT_LENGTH_M = 3.0, 10.0
# Predicted probability decays near the image border, so a road that ends within this margin exits the data.
BORDER_MARGIN_M = 3.0


class Dangles(NamedTuple):
    """Half-edges that leave a node of degree 1, with their headings."""

    half_edges: Ints
    heading: Floats  # outward unit vector of the fitted axis
    bend: Floats  # angle in degrees from `heading` to the direction of the last few metres
    radius_m: Floats

    def take_rows(self, index: Ints) -> "Dangles":
        return Dangles(self.half_edges[index], self.heading[index], self.bend[index], self.radius_m[index])

    def turn_towards(self, chord: Floats) -> Floats:
        """Rotate each heading towards `chord`, by an angle clamped between 0 and `bend`."""
        turn = np.radians(
            compute_angle(self.heading, chord).clip(self.bend.clip(max=0), self.bend.clip(min=0))
        )
        return self.heading * np.cos(turn)[:, None] + rotate_left(self.heading) * np.sin(turn)[:, None]


def _find_dangling_half_edges(paths: Paths, excluding: Ints) -> Ints:
    half_edges = np.flatnonzero(paths.degree[paths.tail] == 1)
    return half_edges[~np.isin(paths.tail[half_edges], excluding)]


def find_dangles(paths: Paths, excluding: Ints) -> Dangles:
    half_edges = _find_dangling_half_edges(paths, excluding)
    near, heading, _ = _fit_approach_axis(paths, half_edges, _compute_hook_length_m(paths, half_edges))
    bend = compute_angle(heading, paths.xy[paths.tip[half_edges]] - near)
    return Dangles(half_edges, heading, bend, paths.radius_m[get_edge_index(half_edges)])


def flag_rounded_ends(paths: Paths, dangles: Dangles, raster: ProbabilityRaster, threshold: int) -> Flags:
    """Flag the dangles that end in a full-width semicircle, which indicates a true dead end.

    An occluded road has a square, irregular or tapered end.
    """
    turn = np.radians(np.linspace(-80, 80, 17))[:, None, None]
    rays = (np.cos(turn) * dangles.heading + np.sin(turn) * rotate_left(dangles.heading)).swapaxes(0, 1)
    steps = np.arange(0.5, 32)[:, None, None, None] / 16 * dangles.radius_m[:, None, None]
    on_road = (
        sample_probability_u8(raster, paths.xy[paths.tip[dangles.half_edges], None] + steps * rays) % NO_DATA
        >= threshold
    )
    edge = rays * np.cumprod(on_road, axis=0).sum(axis=0)[..., None] / 16  # in radii from the tip

    # Algebraic least-squares circle fit (Kåsa): x² + y² = 2ax + 2by + c.
    terms = np.dstack([2 * edge, np.ones(edge.shape[:2])])
    centre = (np.linalg.pinv(terms) @ compute_dot(edge, edge)[..., None])[:, None, :2, 0]
    distance = compute_norm(edge - centre)
    is_round = distance.std(axis=1) < 0.04 + 0.2 * raster.grid.gsd_m / dangles.radius_m
    return is_round & (np.abs(distance.mean(axis=1) - 1) < 0.17)


def _compute_hook_length_m(paths: Paths, half_edges: Ints) -> Floats:
    edges = get_edge_index(half_edges)
    return np.minimum(HOOK_RADII * paths.radius_m[edges], paths.length_m[edges] / 4)


def _fit_approach_axis(paths: Paths, half_edges: Ints, setback_m: Floats) -> tuple[Floats, Floats, Floats]:
    """Fit each dangle's axis from `setback_m` behind its tip: `Paths.fit_axis` with an outward heading."""
    length_m = paths.length_m[get_edge_index(half_edges)]
    fit_length_m = np.maximum(FIT_LENGTH_RADII * paths.radius_m[get_edge_index(half_edges)], FIT_LENGTH_M)
    near, inward, sagitta_m = paths.fit_axis(
        half_edges, setback_m, fit_length_m, length_m - setback_m - _compute_hook_length_m(paths, half_edges)
    )
    return near, -inward, sagitta_m


def straighten_dangles(paths: Paths, boundary: Ints) -> Paths:
    """Project each dangle's tip onto its fitted axis, unless the road itself curves there."""
    half_edges = _find_dangling_half_edges(paths, excluding=boundary)
    hook_m = _compute_hook_length_m(paths, half_edges)
    radius_m = paths.radius_m[get_edge_index(half_edges)]
    tips = paths.points[paths.tip[half_edges]]
    near, heading, sagitta_m = _fit_approach_axis(paths, half_edges, hook_m)
    offset = tips[:, XY] - near
    # A tip that hooks into a corner of the road's end has a reduced radius.
    hooked = tips[:, RADIUS] < 0.7 * radius_m
    hooked |= (sagitta_m < STRAIGHT_M) & (np.abs(compute_cross(heading, offset)) < radius_m / 3)
    straight = near + heading * compute_dot(offset, heading).clip(0)[:, None]
    return paths.straighten_starts(half_edges[hooked], hook_m[hooked], straight[hooked])


def extend_to_boundary(
    paths: Paths, outline: Outline, raster: ProbabilityRaster, threshold: int
) -> tuple[Paths, Ints]:
    """Extend the roads that exit the valid data to `outline`. Also returns their end nodes."""
    gsd_m = raster.grid.gsd_m
    half_edges = np.flatnonzero(paths.degree[paths.tail] == 1)
    near_m = np.maximum(
        paths.radius_m[get_edge_index(half_edges)], paths.points[paths.tip[half_edges], RADIUS]
    )
    near_m = 1.5 * near_m + max(BORDER_MARGIN_M, 2 * gsd_m)
    close = outline.measure_distance_m(paths.xy[paths.tip[half_edges]]) <= near_m
    half_edges, near_m = half_edges[close], near_m[close]
    tips, radius_m = paths.xy[paths.tip[half_edges]], paths.radius_m[get_edge_index(half_edges)]

    # An obliquely clipped road tapers along the boundary and bends its skeleton: back off to full width.
    offsets_m = np.minimum(
        radius_m[:, None] * np.arange(1, 9), 0.45 * paths.length_m[get_edge_index(half_edges), None]
    )
    clearance_m = outline.measure_distance_m(
        paths.interpolate_xy(np.repeat(half_edges, 8), offsets_m.ravel())
    ).reshape(-1, 8)
    setback_m = offsets_m[np.arange(len(half_edges)), (clearance_m > 1.5 * radius_m[:, None]).argmax(axis=1)]
    start, heading, _ = _fit_approach_axis(paths, half_edges, setback_m)

    def is_on_road(exits: Floats, source: Floats) -> Flags:
        inward = normalise_vectors(source - exits)
        depth_m = gsd_m * np.array([0.5, 1.5] if raster.binary else [0.5, 1.5, 0.5 + BORDER_MARGIN_M / gsd_m])
        probability_u8 = sample_probability_u8(raster, exits + inward * depth_m[:, None, None])
        # In a binary mask, the road must reach the outermost valid pixel; otherwise it is a dead end.
        probability_u8[1] *= (probability_u8[0] == NO_DATA) | (not raster.binary)
        return (probability_u8 % NO_DATA).max(axis=0) >= threshold

    # Extend along the heading if that path is on road. A road parallel to the outline uses the nearest point.
    hit_xy, hit = outline.find_first_intersection(start, start + heading * (setback_m + 2 * near_m)[:, None])
    straight = hit & is_on_road(hit_xy, start)
    nearest_xy = outline.find_nearest(tips)
    exits_data = straight | (is_on_road(nearest_xy, tips) & is_on_road((nearest_xy + tips) / 2, tips))
    target = np.where(straight[:, None], hit_xy, nearest_xy)
    # Deduplicate the targets, to avoid coincident nodes.
    rows = np.flatnonzero(exits_data)[np.unique(target[exits_data], axis=0, return_index=True)[1]]
    extended = half_edges[rows]
    return paths.straighten_starts(extended, setback_m[rows], target[rows]), paths.tail[extended]
