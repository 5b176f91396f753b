"""Road pixel selection: thresholding, with ridge and valley detection.

A threshold alone merges two carriageways where the valley between them is shallow, and breaks a road where a
tree lowers its probability. Comparing each pixel with its flanks corrects both.
"""

import cv2
import numpy as np

from roadextract.geo.probability import NO_DATA
from roadextract.graph.thin import Pixels

# Distance from a pixel to its flanks, slightly more than a street's half-width.
FLANK_M = 4.0
# Ridge: both flanks < RIDGE_RATIO * pixel. Valley: pixel < VALLEY_RATIO * both flanks.
RIDGE_RATIO = 0.85
VALLEY_RATIO = 0.8
# Minimum probability of a ridge, as a fraction of the threshold.
MIN_RIDGE_FRACTION = 0.4
_STRIP_ROWS = 64  # Strips that fit the processor's cache are twice as fast as whole blocks.


def compute_flank_px(gsd_m: float) -> int:
    return max(2, round(FLANK_M / gsd_m))


def apply_threshold(probability_u8: Pixels, threshold: int) -> Pixels:
    """Return 1 for road and 0 for the rest."""
    # Lower values wrap around in uint8, so one comparison also excludes NO_DATA.
    road = probability_u8 - np.uint8(threshold)
    np.less(road, NO_DATA - threshold, out=road.view(bool))
    return road


def follow_ridges(
    road: Pixels, probability_u8: Pixels, threshold: int, gsd_m: float, *, low_confidence: bool
) -> None:
    """Clear the valleys of `road` in place. With `low_confidence`, also add ridges below `threshold`."""
    pad, diagonal = compute_flank_px(gsd_m), round(compute_flank_px(gsd_m) / np.sqrt(2))
    min_ridge_u8 = max(2, round(MIN_RIDGE_FRACTION * threshold)) if low_confidence else threshold
    for top in range(0, len(probability_u8) - 2 * pad, _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS + 2 * pad)
        strip = cv2.threshold(probability_u8[rows], NO_DATA - 1, 0, cv2.THRESH_TOZERO_INV)[1]
        centre, inner = strip[pad:-pad, pad:-pad], road[rows][pad:-pad, pad:-pad].view(bool)
        height, width = centre.shape
        lowest, highest = np.full_like(centre, NO_DATA), np.zeros_like(centre)
        for step in np.array([(0, pad), (pad, 0), (diagonal, diagonal), (diagonal, -diagonal)]):
            flanks = [strip[y : y + height, x : x + width] for y, x in (pad + step, pad - step)]
            cv2.min(lowest, cv2.max(*flanks), lowest)
            cv2.max(highest, cv2.min(*flanks), highest)
        ridge = lowest < cv2.convertScaleAbs(centre, alpha=RIDGE_RATIO)
        inner &= centre >= cv2.convertScaleAbs(highest, alpha=VALLEY_RATIO)
        inner |= ridge & (centre >= min_ridge_u8)
