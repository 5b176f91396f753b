"""Small networks of lines in metres."""

import numpy as np
import shapely


def make_lines(*paths):
    return np.array([shapely.LineString(path) for path in paths], object)


def make_town_lines(seed, size=5, keep=0.8, jitter_m=0.0):
    """Bent streets between the nodes of a grid, with a loop, a parallel street and an isolated ring."""
    rng = np.random.default_rng(seed)
    corners = np.mgrid[:size, :size].transpose(1, 2, 0) * 70.0 + rng.normal(0, 12, (size, size, 2))
    start = np.concatenate([corners[:-1].reshape(-1, 2), corners[:, :-1].reshape(-1, 2)])
    end = np.concatenate([corners[1:].reshape(-1, 2), corners[:, 1:].reshape(-1, 2)])
    streets = np.stack([start, (start + end) / 2 + rng.normal(0, 4, start.shape), end], axis=1)
    a, b = corners[0, :2]
    kept = shapely.linestrings(streets[rng.random(len(streets)) < keep])
    extras = make_lines([a, a - (30, 5), a - (5, 30), a], [a, a + np.array([-25, 35]), b])
    ring = make_lines([(-90, -90), (-60, -90), (-60, -50), (-90, -90)])
    return shapely.transform(
        np.concatenate([kept, extras, ring]), lambda xy: xy + jitter_m * np.sin(xy[:, ::-1])
    )
