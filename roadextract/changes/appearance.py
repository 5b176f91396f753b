"""Image change along roads between two dates, by normalised cross-correlation and colour difference.

The model predicts a road through a short occlusion, whether by a tree or a flood. Only the pixels show
that a road is cut, or that nothing has changed where the two predictions differ.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from roadextract.changes.projection import LocalProjection
from roadextract.geo.box import Box
from roadextract.geo.ragged import Flags, Floats, Ints, compute_offsets, list_group_members
from roadextract.geo.regrid import get_enclosing_box
from roadextract.scene.scene import Scene

STEP_M = 2.0
_TRANSECT_OFFSETS_M = np.arange(-8, 9, 2.0)  # A transect covers the road and its verges.
_ON_ROAD = np.abs(_TRANSECT_OFFSETS_M) <= 2
_WINDOW_STEPS = 5
_NOISE_STD = 2.0  # Grey-value variation below this standard deviation is noise.
_TILE_M = 1024


class Windows(NamedTuple):
    """Statistics of both dates in a sliding window at each step along a road. The earlier date is first."""

    correlation: Floats
    colour: Floats
    """The mean RGB of the road's surface, with the shape (steps, dates, 3)."""
    roughness: Floats
    """The standard deviation of the road surface's grey value on the later date."""
    valid: Flags


def measure_appearance(
    scenes: tuple[Scene, Scene],
    to_later: Callable[[Floats], Floats],
    projection: LocalProjection,
    xy: Floats,
    normal: Floats,
    interval_index: Ints,
) -> Windows:
    """Sample both `scenes` on transects at `xy`, tile by tile. The steps of each interval are in order."""
    sums = np.zeros((len(xy), 13), np.float32)
    shift = to_later(xy) - xy
    tile = np.floor(xy / _TILE_M) @ [1, 1j]
    for steps in list_group_members(tile):
        transect_xy = xy[steps, None] + normal[steps, None] * _TRANSECT_OFFSETS_M[:, None]
        (earlier, earlier_valid), (later, later_valid) = (
            _read_samples(scene, projection, sample_xy)
            for scene, sample_xy in zip(scenes, (transect_xy, transect_xy + shift[steps, None]), strict=True)
        )
        a, b = earlier.mean(axis=2), later.mean(axis=2)
        moments = [each.mean(axis=1) for each in (a, b, a * a, b * b, a * b, b[:, _ON_ROAD] ** 2)]
        colours = [each[:, _ON_ROAD].mean(axis=1) for each in (earlier, later)]
        sums[steps] = np.column_stack([*moments, *colours, ~(earlier_valid & later_valid).all(axis=1)])

    means = _compute_running_mean(sums, interval_index)
    a, b, aa, bb, ab, surface_mean_square = means[:, :6].T
    colour = means[:, 6:12].reshape(-1, 2, 3)
    correlation = (ab - a * b) / np.sqrt((aa - a * a + _NOISE_STD**2) * (bb - b * b + _NOISE_STD**2))
    roughness = np.sqrt(np.maximum(surface_mean_square - colour[:, 1].mean(axis=1) ** 2, 0))
    return Windows(correlation, colour, roughness, means[:, 12] == 0)


def _read_samples(scene: Scene, projection: LocalProjection, xy: Floats) -> tuple[Floats, Flags]:
    pixels = projection.to_pixels(xy.reshape(-1, 2), scene.grid)
    box: Box = get_enclosing_box((*pixels.min(axis=0), *pixels.max(axis=0))).expand_by(3)
    rgb, valid = scene.read_box(box, local_stretch=False)
    # A Gaussian blur equalises sharpness between dates and tolerates half a pixel of misalignment.
    rgb = cv2.GaussianBlur(rgb, (0, 0), 1)
    column, row = (pixels - (box.left, box.top)).astype(np.intp).T
    return rgb[row, column].reshape(*xy.shape[:2], 3).astype(float), valid[row, column].reshape(xy.shape[:2])


def _compute_running_mean(values: np.ndarray, interval_index: Ints) -> Floats:
    starts, step = compute_offsets(np.bincount(interval_index)), np.arange(len(interval_index))
    first = np.maximum(step - _WINDOW_STEPS // 2, starts[interval_index])
    last = np.minimum(step + _WINDOW_STEPS // 2 + 1, starts[interval_index + 1])
    totals = np.cumsum(np.insert(values, 0, 0, axis=0), axis=0, dtype=float)
    return (totals[last] - totals[first]) / (last - first)[:, None]


class Baseline:
    """Typical similarity of two dates along matched roads, which includes season, sun and sensor effects."""

    def __init__(self, windows: Windows, is_matched: Flags) -> None:
        # Use windows above the median correlation, so that a widespread flood does not bias the baseline.
        is_reference = is_matched & (windows.correlation >= np.median(windows.correlation[is_matched]))
        self._correlation = max(float(np.median(windows.correlation[is_reference])), 0.1)
        self._colour_mapping = np.percentile(windows.colour[is_reference], np.linspace(0, 100, 41), axis=0)
        self._spread = max(
            float(np.median(self._measure_colour_change(windows)[is_reference])), 2 * _NOISE_STD
        )
        self._roughness = np.percentile(windows.roughness[is_reference], 75)

    def _measure_colour_change(self, windows: Windows) -> Floats:
        (before, after) = self._colour_mapping.transpose(1, 2, 0)
        (earlier, later) = windows.colour.transpose(1, 2, 0)
        expected = [np.interp(*band) for band in zip(earlier, before, after - before, strict=True)]
        return np.abs(later - earlier - expected).max(axis=0)

    def flag_changed_steps(self, windows: Windows) -> Flags:
        """Flag the steps whose appearance differs enough for a road to have been added or removed."""
        return (windows.correlation < 0.6 * self._correlation) | (
            self._measure_colour_change(windows) > 6 * self._spread
        )

    def flag_occluded_steps(self, windows: Windows) -> Flags:
        """Flag the valid steps that have almost no similarity to the earlier image."""
        is_occluded = (windows.correlation < 0.25 * self._correlation) | (
            self._measure_colour_change(windows) > 12 * self._spread
        )
        return is_occluded & windows.valid

    def flag_smooth_steps(self, windows: Windows) -> Flags:
        """Flag the steps whose later surface has little texture, like water or mud and unlike a tree."""
        return windows.roughness <= self._roughness
