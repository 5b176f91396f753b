"""Sampling of land pixels for the contrast stretch, excluding cloud, snow and open water.

These are detected as untextured patches whose brightness is far outside the range of the textured patches.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

STRIDE_PX = 4
PATCH_SAMPLES = 4  # Samples per patch side, which makes a patch 8 to 16 m wide.
# A patch is textured if its detail exceeds this fraction of the image's 95th percentile.
MIN_DETAIL = 0.4
# A bare field may be 1.5 times as bright as any textured patch. Cloud and snow are brighter.
MAX_RATIO = 1.6

_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Patches(NamedTuple):
    """A sparse sample of an image. Each array is indexed by patch row, patch column and sample."""

    values: NDArray[Any]
    """Has an additional last axis of bands."""
    valid: NDArray[np.bool_]
    brightness: NDArray[np.float32]
    """Sorted within each patch."""
    detail: NDArray[np.float32]
    """Sorted within each patch, and normalised by shot noise so that noise in bright areas is not detail."""


class LandSample(NamedTuple):
    """Pixels as (n, bands)."""

    pixels: NDArray[Any]
    textured: NDArray[Any]
    """The pixels of the textured patches."""


def choose_stride(shape: tuple[int, int]) -> int:
    """Return the sampling stride: 1 for a small image, where a few hundred samples would be too noisy."""
    return STRIDE_PX if shape[0] * shape[1] > 128**2 else 1


def sample_patches(values: NDArray[Any], valid: NDArray[np.bool_], stride_px: int = STRIDE_PX) -> Patches:
    """Sample an image of shape (h, w, bands)."""
    patch_px = stride_px * PATCH_SAMPLES
    rows, columns = (
        np.arange(stride_px // 4, -(-side // patch_px) * patch_px, stride_px).clip(max=side - 1)
        for side in valid.shape
    )

    def sample_image(image: NDArray[Any], step: int = 0) -> NDArray[Any]:
        """Return the samples, offset diagonally by `step` pixels."""
        selected = image.take(rows + step, 0, mode="clip").take(columns + step, 1, mode="clip")
        blocks = selected.reshape(
            len(rows) // PATCH_SAMPLES, PATCH_SAMPLES, -1, PATCH_SAMPLES, *image.shape[2:]
        )
        return blocks.swapaxes(1, 2).reshape(len(blocks), -1, PATCH_SAMPLES**2, *image.shape[2:])

    green, samples = values.shape[2] // 2, sample_image(values)
    before, centre, after = (
        sample[..., green].astype(np.float32)
        for sample in (sample_image(values, -1), samples, sample_image(values, 1))
    )
    # A second difference is insensitive to the smooth shading of a cloud.
    detail = np.abs(2 * centre - before - after) / np.sqrt(np.abs(centre) + np.abs(centre).mean() / 8 + 1e-12)
    return Patches(samples, sample_image(valid), np.sort(centre), np.sort(detail))


def sample_land(images: Sequence[Patches]) -> LandSample:
    """Pool the valid pixels of `images`, excluding those in or adjacent to cloud, snow and water."""
    fully_valid: list[Any] = [image.valid.all(2) for image in images]

    def compute_percentile(
        get_metric: Callable[[Patches], NDArray[Any]], masks: list[NDArray[Any]], percent: float
    ) -> float:
        pooled = np.concatenate([get_metric(p)[mask] for p, mask in zip(images, masks, strict=True)])
        return float(np.sort(pooled)[round(percent / 100 * (len(pooled) - 1))]) if len(pooled) else np.nan

    median_index = PATCH_SAMPLES**2 // 2
    # Cloud edges also have detail. The patch median and the 3 x 3 erosion and dilation suppress them.
    detail_p95 = compute_percentile(lambda p: p.detail[..., median_index], fully_valid, 95)
    textured = [
        valid & (p.detail.mean(2) > MIN_DETAIL * detail_p95)
        for p, valid in zip(images, fully_valid, strict=True)
    ]
    max_brightness = (
        compute_percentile(lambda p: cv2.erode(p.brightness[..., -1], _NEIGHBOURS), textured, 98) * MAX_RATIO
    )
    min_brightness = (
        compute_percentile(lambda p: cv2.dilate(p.brightness[..., 0], _NEIGHBOURS), textured, 2) / MAX_RATIO
    )

    pixels, detailed = [], []
    for image, valid, has_detail in zip(images, fully_valid, textured, strict=True):
        median, green = image.brightness[..., median_index], image.values[..., image.values.shape[3] // 2]
        is_flat = valid & ~has_detail & (max_brightness > 0)
        is_land, is_selected = np.ones_like(valid), image.valid
        for median_is_outlier, all_are_outliers, pixel_is_outlier in (
            (median > max_brightness, image.brightness[..., 0] > max_brightness, green > max_brightness),
            (median < min_brightness, image.brightness[..., -1] < min_brightness, green < min_brightness),
        ):
            if _exceeds_road_width(is_flat & all_are_outliers):
                is_land &= cv2.dilate((is_flat & median_is_outlier).view(np.uint8), _NEIGHBOURS) == 0
                is_selected = is_selected & ~pixel_is_outlier  # Thin cloud and inlets do not fill a patch.
        pixels.append(_select_values(image.values, is_selected & is_land[..., None]))
        detailed.append(image.values[is_land & has_detail].reshape(-1, image.values.shape[3]))
    if not any(map(len, pixels)):
        pixels = [_select_values(image.values, image.valid) for image in images]
    detailed = detailed if any(map(len, detailed)) else pixels
    return LandSample(np.concatenate(pixels), np.concatenate(detailed))


def _exceeds_road_width(patches: NDArray[np.bool_]) -> bool:
    """Whether the mask contains a 2 x 2 block, or two adjacent patches on the image border."""
    if not patches.any():
        return False
    padded = np.pad(patches, 1, "edge")
    return bool((padded[1:, 1:] & padded[1:, :-1] & padded[:-1, 1:] & padded[:-1, :-1]).any())


def _select_values(values: NDArray[Any], mask: NDArray[np.bool_]) -> NDArray[Any]:
    """Equivalent to `values[mask]`, and five times faster."""
    return values.reshape(mask.size, -1).take(np.flatnonzero(mask), 0)
