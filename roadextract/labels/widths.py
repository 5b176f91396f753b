"""Road widths in masks, which label either full surfaces or centrelines at a fixed width."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.morphology import skeletonize

from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA, is_road
from roadextract.labels.truth import LINE_WIDTH_M


def _compute_distance_px(inside: NDArray[np.bool_]) -> NDArray[Any]:
    return cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def measure_half_widths_px(labels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return the distance to the road's edge from each pixel of its skeleton."""
    road = is_road(labels)
    return _compute_distance_px(road)[skeletonize(road)]


def is_fixed_width(half_widths: NDArray[np.float32]) -> bool:
    """Whether `half_widths` are of rasterised lines, which vary only with angle and at junctions."""
    narrow, wide = np.percentile(half_widths, (15, 85))
    return bool(wide - narrow <= 1.05)


def draw_centrelines(labels: NDArray[np.uint8], pixel_m: float, width_m: float) -> NDArray[np.uint8]:
    """Draw the roads' skeleton at `width_m`, with anti-aliased edges."""
    margin = 16  # Padding prevents the skeleton from shrinking at the image border.
    skeleton = skeletonize(np.pad(is_road(labels), margin, "edge"))
    dist_px = _compute_distance_px(~skeleton)[margin:-margin, margin:-margin]
    return np.rint((width_m / 2 / pixel_m + 0.5 - dist_px).clip(0, 1) * MAX_PROBABILITY_U8).astype(np.uint8)


def redraw_at_fixed_width(labels: NDArray[np.uint8], pixel_m: float) -> NDArray[np.uint8]:
    """Redraw centrelines at `LINE_WIDTH_M`. The rest of a wider road is ambiguous, so becomes NO_DATA."""
    redrawn = draw_centrelines(labels, pixel_m, LINE_WIDTH_M)
    redrawn[(labels == NO_DATA) | (is_road(labels) & (redrawn < MAX_PROBABILITY_U8 // 2))] = NO_DATA
    return redrawn
