"""Resampling of a mask to square pixels that are no finer than graph extraction requires."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from affine import Affine
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA

# Pixels under half this size add time and no accuracy, so they are averaged.
TARGET_PIXEL_M = 0.5
_MAX_ASPECT_RATIO = 1.03  # A pixel counts as square up to this aspect ratio.
_CHUNK_PX = 2048

ProbabilityArray = NDArray[np.uint8]


def make_working_grid(source: Grid) -> Grid:
    """Return a grid of the same extent with square pixels, coarsened if far below TARGET_PIXEL_M."""
    size_x_m, size_y_m = source.pixel_m
    side_m = min(size_x_m, size_y_m)
    side_m *= max(1, int(TARGET_PIXEL_M / side_m + 0.01))
    side_m = max(side_m, max(size_x_m, size_y_m) / 4)
    if max(size_x_m, size_y_m, side_m) <= _MAX_ASPECT_RATIO * min(size_x_m, size_y_m):
        return source
    width = max(1, round(source.width * size_x_m / side_m))
    height = max(1, round(source.height * size_y_m / side_m))
    scaling = Affine.scale(source.width / width, source.height / height)
    return Grid(source.crs, source.transform @ scaling, width, height)


def resample_box(
    read: Callable[[Box], ProbabilityArray], source: Grid, target: Grid, box: Box
) -> ProbabilityArray:
    """Resample a box of `target`. `read` reads `source`, which has the same extent."""
    probability_u8 = np.empty(box.shape, np.uint8)
    for part in box.split_into_tiles(max(16, min(_CHUNK_PX, _CHUNK_PX * target.width // source.width))):
        probability_u8[part.get_slices(box)] = _resample_by_area(read, source, target, part)
    return probability_u8


def _resample_by_area(
    read: Callable[[Box], ProbabilityArray], source: Grid, target: Grid, box: Box
) -> ProbabilityArray:
    """Area-average with a box filter and bilinear interpolation. The result is independent of `box`."""
    scale_y, scale_x = source.height / target.height, source.width / target.width
    rows = ((np.arange(box.top, box.bottom) + 0.5) * scale_y - 0.5).clip(0, source.height - 1)
    cols = ((np.arange(box.left, box.right) + 0.5) * scale_x - 0.5).clip(0, source.width - 1)
    kernel = tuple(2 * int((scale - 0.5) / 2) + 1 for scale in (scale_x, scale_y))
    window = Box(int(rows[0]), int(cols[0]), int(rows[-1]), int(cols[-1]))
    window = window.expand_by(4 * max(kernel) + 12).clip_to(source.box)
    probability_u8 = read(window)
    nearest = np.rint(rows).astype(int) - window.top, np.rint(cols).astype(int) - window.left
    missing = probability_u8.take(nearest[0], 0).take(nearest[1], 1) == NO_DATA
    probability_u8[probability_u8 == NO_DATA] = 0
    probability_u8 = widen_thin_lines(probability_u8, max(scale_x, scale_y))
    result: NDArray[Any] = cv2.blur(probability_u8, kernel, borderType=cv2.BORDER_REPLICATE)
    for axis, (index, origin) in enumerate([(rows, window.top), (cols, window.left)]):
        weight = np.expand_dims((index % 1).astype(np.float32), 1 - axis)
        before, after = (result.take(index.astype(int) - origin + step, axis, mode="clip") for step in (0, 1))
        result = before * (1 - weight) + after * weight
    return np.where(missing, np.uint8(NO_DATA), np.rint(result).astype(np.uint8))


def widen_thin_lines(probability_u8: ProbabilityArray, scale: float) -> ProbabilityArray:
    """Dilate only the roads that would be disconnected by downsampling by the factor `scale`."""
    side_px = max(2, round(scale))
    kernel = np.ones((2 * side_px - 1,) * 2, np.uint8)
    interior = cv2.erode(probability_u8, np.ones((side_px, side_px), np.uint8))
    half_u8 = MAX_PROBABILITY_U8 // 2
    thin = (probability_u8 >= half_u8) & (cv2.dilate(interior, kernel, iterations=2) < half_u8)
    if not thin.any():
        return probability_u8
    return np.maximum(probability_u8, cv2.dilate(probability_u8 * thin, kernel))
