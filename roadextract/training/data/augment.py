"""Photometric data augmentation of a batch of crops, on the device that holds the batch.

Images are float (n, 3, h, w) RGB in 0 to 1. Each transform draws separate parameters for each image.
"""

import math
from typing import Any

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor
from torch.nn import functional

from roadextract.training.recipe import Augmentation

# Vegetation colours: snow, straw, red soil, dark soil, and light or dark foliage.
_SEASONS = (225, 228, 235), (170, 150, 105), (150, 105, 80), (85, 70, 60), (85, 140, 60), (35, 60, 40)
# Occluder colours: mud, turbid or deep water, and cloud.
_OCCLUDERS = (150, 130, 100), (90, 80, 55), (60, 75, 70), (85, 105, 95), (55, 75, 95), (235, 235, 238)


class Random:
    """Seeded random values on a device. Parameters have the shape (count, channels, 1, 1)."""

    def __init__(self, rng: np.random.Generator, images: Tensor) -> None:
        self.count, self.size_px, self.device = len(images), images.shape[-1], images.device
        self._rng = rng
        self._generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**63)))

    def to_tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32).to(self.device, non_blocking=True)

    def draw_uniform(self, low: float, high: float) -> Tensor:
        return self.to_tensor(self._rng.uniform(low, high, (self.count, 1, 1, 1)))

    def draw_normal(self, deviation: float, channels: int = 1) -> Tensor:
        return self.to_tensor(self._rng.normal(0, deviation, (self.count, channels, 1, 1)))

    def draw_colours(self, palette: Any) -> Tensor:
        colours = self._rng.choice(palette, self.count)[..., None, None] / 255
        return self.to_tensor(colours) + self.draw_normal(0.045, 3)

    def draw_noise(self, cell_px: int = 1, channels: int = 1) -> Tensor:
        """Return Gaussian noise with a correlation length of `cell_px`, at the size of the images."""
        side = max(2, self.size_px // cell_px)
        noise = torch.randn(self.count, channels, side, side, generator=self._generator, device=self.device)
        return functional.interpolate(noise, self.size_px, mode="bilinear") if cell_px > 1 else noise

    def draw_axes(self, row: Any, column: Any) -> tuple[Tensor, Tensor]:
        """Return each pixel's coordinates on randomly rotated axes, whose origin is at `row` and `column`."""
        angle, steps = self.draw_uniform(0, 2 * math.pi), torch.arange(self.size_px, device=self.device)
        y, x = steps[:, None] - row, steps - column
        return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()


def select_images(count: int, probability: float, rng: np.random.Generator) -> list[int]:
    return np.flatnonzero(rng.random(count) < probability).tolist()


def augment_appearance(rgb: Tensor, settings: Augmentation, rng: np.random.Generator) -> Tensor:
    """Apply each transform in place, to the fraction of the images that `settings` gives for it."""
    for probability, transform in (
        (settings.season, _recolour_vegetation),
        (settings.shadow, _add_shadows),
        (settings.haze, _add_haze),
        (settings.colour, _jitter_colour),
        (settings.grey, _convert_to_panchromatic),
        (settings.blur, lambda x, random: x.lerp(_blur_images(x), random.draw_uniform(0.3, 1.1))),
        (settings.sharpen, lambda x, random: x.lerp(_blur_images(x), -random.draw_uniform(0.3, 1.2))),
        (settings.coarse, _reduce_resolution),
        (settings.noise, lambda x, random: x + random.draw_uniform(0.005, 0.035) * random.draw_noise(1, 3)),
        (settings.jpeg, _add_jpeg_artefacts),
        (settings.false_colour, _shuffle_bands),
    ):
        if indices := select_images(len(rgb), probability, rng):
            images = rgb[indices]
            rgb[indices] = transform(images, Random(rng, images)).clamp(0, 1)
    return rgb


def _compute_luma(rgb: Tensor) -> Tensor:
    return 0.3 * rgb[:, :1] + 0.5 * rgb[:, 1:2] + 0.2 * rgb[:, 2:]


def _compute_greenness(rgb: Tensor) -> Tensor:
    return rgb[:, 1:2] - 0.4 * rgb[:, :1] - 0.6 * rgb[:, 2:]


def _blur_images(images: Tensor) -> Tensor:
    """Apply a 3 x 3 box filter."""
    padded = functional.pad(images, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2] + padded[..., 1:-1] + padded[..., 2:]
    return (rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]) / 9


def _recolour_vegetation(rgb: Tensor, random: Random) -> Tensor:
    weight = (_compute_greenness(rgb) / random.draw_uniform(0.03, 0.1)).clamp(0, 1)
    return rgb.lerp((rgb - 0.35) * random.draw_uniform(0.4, 1) + random.draw_colours(_SEASONS), weight)


def _add_shadows(rgb: Tensor, random: Random) -> Tensor:
    """Add the shadows of trees and buildings, or of clouds. Skylight tints them blue."""
    noise = random.draw_noise(10).lerp(random.draw_noise(64), random.draw_uniform(0, 1).round())
    weight = ((noise - random.draw_uniform(0.3, 1)) * 6).clamp(0, 1)
    return rgb.lerp(
        rgb * random.draw_uniform(0.2, 0.6) * random.to_tensor([[[0.9]], [[1]], [[1.15]]]), weight
    )


def _add_haze(rgb: Tensor, random: Random) -> Tensor:
    weight = (random.draw_uniform(0.1, 0.45) + 0.12 * random.draw_noise(100)).clamp(0, 0.7)
    return rgb.lerp(random.draw_uniform(0.5, 0.9) + random.draw_normal(0.04, 3), weight)


def _jitter_colour(rgb: Tensor, random: Random) -> Tensor:
    """Vary each band's gamma, black point and white point, then the saturation and hue."""
    strength = random.draw_uniform(0.3, 1)
    log_gamma, black, white = (
        strength * (random.draw_normal(common) + random.draw_normal(per_band, 3))
        for common, per_band in ((0.3, 0.08), (0.08, 0.025), (0.15, 0.05))
    )
    rgb = black + (1 + white - black) * (rgb.clamp_min(1e-4).log() * log_gamma.exp()).exp()
    chroma = rgb - (luma := _compute_luma(rgb))
    hue_shift = sum(strength * random.draw_normal(0.25, 3) * chroma.roll(shift, 1) for shift in (1, 2))
    return luma + chroma * (strength * random.draw_normal(0.4)).exp() + hue_shift


def _convert_to_panchromatic(rgb: Tensor, random: Random) -> Tensor:
    """A panchromatic band includes near infrared, in which vegetation is bright."""
    return (_compute_luma(rgb) + random.draw_uniform(0, 0.8) * _compute_greenness(rgb)).expand_as(rgb)


def _reduce_resolution(rgb: Tensor, random: Random) -> Tensor:
    reduced = functional.interpolate(rgb, scale_factor=0.5, mode="bilinear")
    return rgb.lerp(
        functional.interpolate(reduced, rgb.shape[2:], mode="bilinear"), random.draw_uniform(0.6, 1)
    )


def _add_jpeg_artefacts(rgb: Tensor, random: Random) -> Tensor:
    """Quantise the discrete cosine transform of each 8 x 8 block, more coarsely at higher frequencies."""
    blocks = functional.pixel_unshuffle(rgb, 8).unflatten(1, (3, 64)).flatten(3)
    cosines, frequencies = dct(np.eye(8), norm="ortho", axis=0), np.add.outer(range(8), range(8))
    basis = random.to_tensor(np.kron(cosines, cosines))
    step = random.draw_uniform(0.006, 0.04) * random.to_tensor(1 + frequencies.reshape(64, 1))
    restored = basis.T @ ((basis @ blocks / step).round() * step)
    return functional.pixel_shuffle(restored.reshape(len(rgb), 192, -1, random.size_px // 8), 8)


def _shuffle_bands(rgb: Tensor, random: Random) -> Tensor:
    shuffled = rgb.take_along_dim(random.draw_normal(1, 3).argsort(1), 1)
    return shuffled.where(random.draw_uniform(0, 1) > 0.4, 0.92 - shuffled)


def add_canopy(rgb: Tensor, road: Tensor, random: Random) -> Tensor:
    """Copy dark vegetation from another part of each image, so that tree crowns overhang its roads."""
    smooth, shift = _blur_images(_blur_images(rgb)), (random.size_px // 3, random.size_px // 5)
    is_tree = (_compute_luma(smooth) < 0.38) & (_compute_greenness(smooth) > 0.01) & ~road
    crowns = (0.5 * random.draw_noise(5) + 0.85 * random.draw_noise(18) - random.draw_uniform(0.1, 0.8)) * 6
    return rgb.lerp(rgb.roll(shift, (2, 3)), crowns.clamp(0, 1) * is_tree.roll(shift, (2, 3)))


def generate_occluder(random: Random) -> Tensor:
    """Generate featureless images of water, mud or cloud."""
    texture = random.draw_uniform(-0.03, 0.08).clamp_min(0) * (
        random.draw_noise(64) + random.draw_noise(18) / 2
    )
    colours = random.draw_colours(_OCCLUDERS) * random.draw_uniform(0.6, 1.25)
    return (colours + texture + random.draw_uniform(0, 0.02) * random.draw_noise(3)).clamp(0, 1)


def generate_occlusion_mask(road: Tensor, random: Random) -> Tensor:
    """Generate an irregular ellipse, 18 to 64 px wide, on a random pixel of each (1, h, w) `road` mask."""
    index = (random.draw_noise() + 100 * road).flatten(1).argmax(1).view(-1, 1, 1, 1)
    along, across = random.draw_axes(index // random.size_px, index % random.size_px)
    radius_px = random.draw_uniform(math.log(9), math.log(32)).exp()
    radius_px = radius_px * (1 + random.draw_uniform(0, 0.4) * random.draw_noise(18))
    return (along / random.draw_uniform(-1, 3.5).clamp_min(1)).hypot(across) < radius_px


def generate_collar_mask(random: Random) -> Tensor:
    """Generate a NoData mask that leaves one oblique strip: a corridor, or the edge of a rotated scene."""
    across = random.draw_axes(random.size_px / 2, random.size_px / 2)[0] / random.size_px
    near, far = (random.draw_uniform(math.log(0.06), math.log(limit)).exp() for limit in (0.3, 0.8))
    return (across < -near) | (across > far)
