"""Spatially blocked splits of tiles into training, validation and test sets."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from roadextract.errors import RoadExtractError
from roadextract.training.data.tiles import Tile

MIN_AREAS = 9  # Minimum number of areas in a data set, so that some can be held out.
MAX_TEST_FRACTION = 0.2  # If a test set needs a larger fraction of the labels, none is made.


def split_validation_tiles(
    tiles: Sequence[Tile], fraction: float, seed: int, max_px: float
) -> tuple[list[Tile], list[Tile]]:
    """Split tiles into training and validation sets, both with roads. `max_px` is per source."""
    sources: dict[int, dict[str, list[Tile]]] = defaultdict(lambda: defaultdict(list))
    for tile in tiles:
        sources[tile.source][tile.area].append(tile)
    held_out: list[Tile] = []
    for by_name in sources.values():
        areas = [by_name[name] for name in np.random.default_rng(seed).permutation(sorted(by_name))]
        roads = np.array([sum(tile.foreground_px for tile in area) for area in areas])
        sizes = np.array([sum(tile.counted_px for tile in area) for area in areas])
        held_road_px = held_px = 0
        for area, road_px, size_px in zip(areas, roads, sizes, strict=True):
            is_full = held_road_px >= fraction * roads.sum() or held_px + size_px > max_px
            if held_road_px and is_full:
                break
            if held_road_px + road_px <= 0.6 * roads.sum() and (road_px or held_px < fraction * sizes.sum()):
                held_out += area
                held_road_px, held_px = held_road_px + road_px, held_px + size_px
    if not any(tile.foreground_px for tile in held_out):
        raise RoadExtractError(
            "All labelled roads are in one small area, so none can be held out for validation. "
            "Add images, or label roads in at least two locations 200 m or more apart."
        )
    excluded = set(held_out)
    return [tile for tile in tiles if tile not in excluded], held_out


def split_test_tiles(
    tiles: Sequence[Tile], fraction: float, seed: int, max_px: float, min_foreground_px: float
) -> tuple[list[Tile], list[Tile]]:
    """Split off a test set: `fraction` of the roads, or more to reach `min_foreground_px`, or none."""
    total_px = sum(tile.foreground_px for tile in tiles)
    if fraction and min_foreground_px <= MAX_TEST_FRACTION * total_px:
        with suppress(RoadExtractError):  # The roads lie in too few areas to make three sets.
            fraction = min(fraction, max_px / sum(tile.counted_px for tile in tiles))
            rest, test = split_validation_tiles(
                tiles, max(fraction, min_foreground_px / total_px), seed + 1, math.inf
            )
            split_validation_tiles(rest, fraction, seed, max_px)
            if sum(tile.foreground_px for tile in test) >= min_foreground_px:
                return rest, test
    return list(tiles), []
