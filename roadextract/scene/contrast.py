"""Percentile contrast stretch with gamma correction, from sensor values to 8-bit model input.

The stretch is fitted per window to its land pixels, so predictions are independent of distant pixels.
Overlapping predictions are blended after inference to prevent seams.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.scene.land_sampling import LandSample

StretchRule = Literal["stretch", "plain"]

# Roads are often a scene's brightest one per cent, so the top percentile lies above them.
PERCENTILES = (0.5, 99.8)
# Minimum input range as a fraction of the upper percentile. It limits the gain on water and cloud.
MIN_RANGE = 0.45
# Minimum as a fraction of the scene's range, so that the noise of dark water is not amplified.
MIN_SCENE_RANGE = 1 / 3
TARGET_MEDIAN = 0.42
GAMMA_RANGE = (0.5, 1.25)
NEUTRAL = round(255 * TARGET_MEDIAN)  # Model input value for NoData pixels.


@dataclass(frozen=True)
class ContrastStretch:
    """Maps each band linearly from [`low`, `high`] to [0, 1], then applies the exponent `gamma`."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    gamma: float = 1.0

    @classmethod
    def fit_sample(
        cls, land: LandSample, rule: StretchRule, scene: "ContrastStretch | None" = None
    ) -> "ContrastStretch":
        """Fit a stretch that is independent of bit depth. `scene` limits the gain of a window's stretch."""
        pixels, bands = land.pixels, land.pixels.shape[1]
        if not len(pixels) or (rule == "plain" and pixels.dtype == np.uint8):
            return scene or cls((0.0,) * bands, (255.0,) * bands)
        low, high = _compute_percentiles(pixels, PERCENTILES)
        (median,) = _compute_percentiles(land.textured, (50,))
        min_range = np.maximum(MIN_RANGE * np.abs(high), 1e-9)
        if scene:
            min_range = np.maximum(min_range, MIN_SCENE_RANGE * np.subtract(scene.high, scene.low))
        missing_range = np.maximum(min_range - (high - low), 0)
        low, high = low - missing_range * TARGET_MEDIAN, high + missing_range * (1 - TARGET_MEDIAN)
        normalised_median = np.clip(np.mean((median - low) / (high - low)), 0.01, 0.99)
        gamma = np.clip(np.log(TARGET_MEDIAN) / np.log(normalised_median), *GAMMA_RANGE)
        return cls(tuple(low.tolist()), tuple(high.tolist()), float(gamma))

    def apply_stretch(self, values: NDArray[Any]) -> NDArray[Any]:
        """Convert (h, w, 1 or 3) values to (h, w, 3) uint8."""
        stretched = cv2.LUT(values, self._lut) if values.dtype == np.uint8 else self._evaluate_curve(values)
        return stretched if len(self.low) == 3 else cv2.cvtColor(stretched, cv2.COLOR_GRAY2RGB)

    def _evaluate_curve(self, values: NDArray[Any]) -> NDArray[Any]:
        height, width, bands = values.shape
        # Operate on full rows: broadcasting along a last axis of three is several times slower.
        low, high = (np.tile(np.array(end, np.float32), width) for end in (self.low, self.high))
        normalised = values.reshape(height, -1) - low
        normalised *= 1 / (high - low)
        normalised.clip(1e-9, 1, out=normalised)
        return cv2.convertScaleAbs(cv2.pow(normalised, self.gamma), alpha=255).reshape(height, width, bands)

    @cached_property
    def _lut(self) -> NDArray[Any]:
        return self._evaluate_curve(np.arange(256, dtype=np.uint8).repeat(len(self.low)).reshape(1, 256, -1))


def _compute_percentiles(pixels: NDArray[Any], percents: tuple[float, ...]) -> NDArray[np.float64]:
    """Compute nearest-rank percentiles by sorting, which is several times faster than `np.percentile`."""
    ordered = np.sort(np.ascontiguousarray(pixels.T, np.float32))
    return ordered[:, np.rint(np.multiply(percents, (len(pixels) - 1) / 100)).astype(int)].T.astype(float)
