"""Random crops of tiles, cut and augmented on the training device.

A batch depends only on the seed, the step and the rank, so a resumed run sees the same batches.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from roadextract.geo.probability import NO_DATA, is_road
from roadextract.scene.contrast import NEUTRAL
from roadextract.training.data import augment
from roadextract.training.data.tiles import Tile
from roadextract.training.recipe import Recipe
from roadextract.training.targets import Targets

# Channel values of a crop: RGB, the band, the four auxiliary labels, and `streets_only`.
_NODATA_PIXEL = (NEUTRAL,) * 3 + (NO_DATA,) * 5 + (0,)
_BACKGROUND_LABELS = (0, 0, NO_DATA, NO_DATA, NO_DATA, 0)  # Background has no width or class to learn.
_ANYWHERE, _ON_FOREGROUND, _NEGATIVE = range(3)
_NODATA_MARGIN_PX = 8
MIN_MOSAIC_PART_PX = 128
MAX_UPRIGHT_TILT_DEG = 15
MAX_CACHE_FRACTION = 0.3  # Tiles stay on a GPU up to this fraction of its free memory.


class Crops:
    def __init__(
        self,
        tiles: Sequence[Tile],
        weights: Sequence[float],
        recipe: Recipe,
        targets: Targets,
        device: torch.device | str = "cpu",
    ) -> None:
        """`weights` has one sampling weight for each source."""
        self.tiles, self.weights, self._recipe, self.targets = tiles, weights, recipe, targets
        sources = np.array([tile.source for tile in tiles])
        self._fractions = (np.bincount(sources, minlength=len(weights)) > 0) * np.array(weights, float)
        self._fractions /= self._fractions.sum()
        sizes = np.array([(t.counted_px, t.foreground_px + 1, len(t.negatives)) for t in tiles], float).T
        self._cdfs = {s: (sizes * (sources == s)).cumsum(1) for s in np.flatnonzero(self._fractions).tolist()}
        channel_count = 9 if tiles[0].has_auxiliary else 4
        self._nodata, self._background = (
            torch.tensor(values, dtype=torch.uint8, device=device).view(-1, 1, 1)
            for values in (_NODATA_PIXEL[:channel_count], _BACKGROUND_LABELS[: channel_count - 3])
        )
        self._cache: dict[Tile, Tensor] = {}
        free_bytes = torch.cuda.mem_get_info(device)[0] if self._nodata.is_cuda else 0
        self._cache_free_bytes = MAX_CACHE_FRACTION * free_bytes

    def get_batch_array(self, step: int) -> NDArray[np.uint8]:
        """Return `sample_batch(step)` as an array."""
        return self.sample_batch(step).cpu().numpy()

    def sample_batch(self, step: int, rank: int = 0) -> Tensor:
        """Return one step's (n, h, w, 4) uint8 crops, with the channels of a tile.

        If tiles have auxiliary labels, those follow, and then a ninth channel that holds `streets_only`.
        """
        rng = np.random.default_rng([self._recipe.seed, step, rank])
        count, size = self._recipe.batch, self._recipe.crop_px
        if self._recipe.sampling == "in_turn":
            positions = range(step * count, (step + 1) * count)
            crops = [self._sample_epoch(position, rank, size, rng) for position in positions]
        else:
            sources = rng.choice(len(self._fractions), count, p=self._fractions)
            crops = [self._sample_weighted(source, size, rng) for source in sources]
        return self._augment_batch(torch.stack(crops), rng).permute(0, 2, 3, 1)

    def _sample_epoch(self, position: int, rank: int, size: int, rng: np.random.Generator) -> Tensor:
        epoch, index = divmod(position, len(self.tiles))
        order = np.random.default_rng([self._recipe.seed, epoch, rank, 1]).permutation(len(self.tiles))
        tile = self.tiles[order[index]]
        half = np.minimum(size, tile.shape) / 2
        return self._cut_crop(tile, rng.uniform(half, tile.shape - half), size, rng)

    def _sample_weighted(self, source: int, size: int, rng: np.random.Generator) -> Tensor:
        settings = self._recipe.augmentation
        kind = _ON_FOREGROUND if rng.random() < settings.on_road else _ANYWHERE
        if rng.random() < settings.hard_negatives and self._cdfs[source][_NEGATIVE, -1] > 0:
            kind = _NEGATIVE
        cdf = self._cdfs[source][kind]
        tile = self.tiles[np.searchsorted(cdf, rng.random() * cdf[-1], "right")]
        if max(tile.shape) < 0.7 * size and size >= 2 * MIN_MOSAIC_PART_PX:
            # One small tile would leave most of the crop NoData, so four make a mosaic.
            parts = [self._sample_weighted(source, size // 2, rng) for _ in range(4)]
            return torch.cat([torch.cat(parts[:2], 2), torch.cat(parts[2:], 2)], 1)
        # The crop lies near an anchor, and inside the tile if the tile is large enough.
        half = np.minimum(size, tile.shape) / 2
        anchors = tile.negatives if kind == _NEGATIVE else tile.anchors[kind]
        centre = anchors[rng.integers(len(anchors))] + rng.uniform(-0.45, 0.45, 2) * size
        return self._cut_crop(tile, centre.clip(half, tile.shape - half), size, rng)

    def _cut_crop(self, tile: Tile, centre: NDArray[Any], size: int, rng: np.random.Generator) -> Tensor:
        """Return a (channels, size, size) crop at `centre` (row, column), randomly warped and flipped."""
        settings, upright = self._recipe.augmentation, self.targets.upright
        if rng.random() < settings.warp:
            scale = np.exp(rng.uniform(*np.log(settings.scale)))
            max_angle = min(settings.rotation_deg, MAX_UPRIGHT_TILT_DEG) if upright else settings.rotation_deg
            angle = math.radians(rng.uniform(-1, 1) * max_angle)
            centre = centre + rng.uniform(-1, 1, 2) * settings.shift * size
            cos, sin = math.cos(angle) / scale, math.sin(angle) / scale
            square = self._read_square(tile, centre, int(size * (abs(cos) + abs(sin))) + 4)
            crop = _warp_square(square, cos, sin, size, self.targets.categorical)
        else:
            crop = self._read_square(tile, centre, size)
        if not upright and rng.random() < 0.5:
            crop = crop.mT
        return crop.flip([axis for axis in ((2,) if upright else (1, 2)) if rng.random() < 0.5])

    def _read_square(self, tile: Tile, centre: NDArray[Any], size: int) -> Tensor:
        """Return (channels, size, size) bytes on the device, with NoData outside the tile."""
        top, left = np.rint(centre - size / 2).astype(int).tolist()
        window = slice(max(top, 0), top + size), slice(max(left, 0), left + size)
        if tile not in self._cache and self._cache_free_bytes > 0:
            self._cache[tile] = self._upload_window(tile, (slice(None), slice(None)))
            self._cache_free_bytes -= self._cache[tile].numel()
        part = self._cache[tile][:, *window] if tile in self._cache else self._upload_window(tile, window)
        square = self._nodata.repeat(1, size, size)
        square[: len(part), max(-top, 0) :, max(-left, 0) :][:, : part.shape[1], : part.shape[2]] = part
        square[8:] = tile.streets_only
        return square

    def _upload_window(self, tile: Tile, window: tuple[slice, slice]) -> Tensor:
        layers = [tile.read_pixels(), tile.read_auxiliary()] if tile.has_auxiliary else [tile.read_pixels()]
        planes = np.concatenate([layer[window].transpose(2, 0, 1) for layer in layers])
        return torch.from_numpy(planes).to(self._nodata.device)

    def _augment_batch(self, crops: Tensor, rng: np.random.Generator) -> Tensor:
        settings, is_binary = self._recipe.augmentation, not self.targets.categorical
        rgb, labels = crops[:, :3] / 255, crops[:, 3:]
        road = is_road(labels[:, :1])
        nodata = (crops[:, :4] == self._nodata[:4]).all(1, keepdim=True)
        if indices := augment.select_images(len(rgb), settings.canopy * is_binary, rng):
            rgb[indices] = augment.add_canopy(rgb[indices], road[indices], augment.Random(rng, road[indices]))
        is_weighted = self._recipe.sampling == "weighted"
        for probability, generate_mask in (
            (settings.occlusion, augment.generate_occlusion_mask),
            (settings.featureless * is_weighted, lambda mask, _: torch.ones_like(mask)),
        ):
            if indices := augment.select_images(len(rgb), probability * is_binary, rng):
                random = augment.Random(rng, selected := road[indices])
                occluded = generate_mask(selected, random)
                rgb[indices] = augment.generate_occluder(random).where(occluded, rgb[indices])
                labels[indices] = self._background.where(occluded, labels[indices])
                nodata[indices] &= ~occluded
        if indices := augment.select_images(len(rgb), settings.collar, rng):
            nodata[indices] |= augment.generate_collar_mask(augment.Random(rng, road[indices]))
        crops[:, :3] = (augment.augment_appearance(rgb, settings, rng) * 255).round_()
        # NoData has the same value in prediction, whatever the scene's colours.
        crops = self._nodata.where(nodata, crops)
        if is_binary:
            # Unless its interior is labelled as background, NoData is learnt as the centre of a wide road.
            crops[:, 3:5] *= _dilate_mask(~nodata, _NODATA_MARGIN_PX)
        return crops


def _warp_square(square: Tensor, cos: float, sin: float, size: int, categorical: bool) -> Tensor:
    """Rotate and scale `square` about its centre. RGB and the band's probability are interpolated."""
    steps = torch.linspace(1 - size, size - 1, size, device=square.device) / square.shape[-1]
    grid = torch.stack([cos * steps + sin * steps[:, None], cos * steps[:, None] - sin * steps], 2)[None]
    source = square[None].float()
    crop = functional.grid_sample(source, grid, "nearest", align_corners=False)[0]
    source[:, 3].masked_fill_(square[3] == NO_DATA, 0)
    smooth = functional.grid_sample(source[:, :4], grid, "bilinear", align_corners=False)[0].round_()
    crop[:3] = smooth[:3]
    if not categorical:
        crop[3] = smooth[3].where(crop[3] != NO_DATA, NO_DATA)
    return crop.byte()


def _dilate_mask(mask: Tensor, radius_px: int) -> Tensor:
    """Dilate (n, 1, h, w) booleans by a square structuring element."""
    for axis in (2, 3):
        length = mask.shape[axis] - 1
        for _ in range(radius_px):
            previous = mask.clone()
            mask.narrow(axis, 1, length).logical_or_(previous.narrow(axis, 0, length))
            mask.narrow(axis, 0, length).logical_or_(previous.narrow(axis, 1, length))
    return mask
