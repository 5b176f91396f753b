"""Tile selection for an area, and the choice of the zoom level."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import rasterize

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.regrid import get_enclosing_box
from roadextract.io.http import Client
from roadextract.scene.area import convert_to_pixels
from roadextract.scene.limits import MAX_COARSER
from roadextract.scene.services.download import Downloader, TileCache, decode_tile, is_blank
from roadextract.scene.services.matrix import Layer, Tile, TileMatrix

CONTEXT_M = 128  # The buffer around the area that provides context for the network.
MAX_REQUESTS = 500_000  # This is 25,000 km² of 256-pixel tiles at zoom 17 and 42 degrees of latitude.
MAX_SPANNED_TILES = 50_000_000
MAX_PROBES = 64  # A zoom level is skipped if this many tiles, sampled across the area, have no imagery.


@dataclass(frozen=True, eq=False, repr=False)
class TileSet:
    """The tiles of one matrix that an area and its context touch."""

    matrix: TileMatrix
    box: Box
    """The bounding range of tile rows and columns."""
    requested: NDArray[np.bool_]
    """A boolean mask of the selected tiles in `box`."""

    def __len__(self) -> int:
        return int(np.count_nonzero(self.requested))

    def iterate_tiles(self, box: Box) -> Iterator[Tile]:
        box = box.clip_to(self.box)
        for row in range(box.top, box.top if box.empty else box.bottom):
            row_mask = self.requested[box.get_slices(self.box)][row - box.top]
            yield from ((row, box.left + column) for column in np.flatnonzero(row_mask).tolist())

    def iterate_urls(self) -> Iterator[str]:
        return map(self.matrix.format_url, self.iterate_tiles(self.box))

    def sample_tiles(self, count: int) -> list[Tile]:
        """Sample `count` tiles by a golden-ratio low-discrepancy sequence, so any prefix is well spread."""
        indices = np.argwhere(self.requested) + np.array([self.box.top, self.box.left])
        steps = ((0.5 + np.arange(4 * count) * 0.6180339887) % 1 * len(indices)).astype(int)
        return list(dict.fromkeys((row, column) for row, column in indices[steps].tolist()))[:count]


@dataclass(frozen=True)
class Area:
    """An area in a layer's CRS."""

    polygon: shapely.Geometry
    unit_m: tuple[float, float]
    """Metres per CRS unit at the area, in x and y."""

    def compute_pixel_m(self, matrix: TileMatrix) -> float:
        return matrix.transform.a * max(self.unit_m)

    def select_tiles(self, matrix: TileMatrix) -> TileSet:
        """Return the tiles that intersect the buffered area. Raise if they exceed `MAX_REQUESTS`."""
        area = convert_to_pixels(
            self.polygon.buffer(CONTEXT_M / min(self.unit_m), quad_segs=2), matrix.tile_grid
        )
        box = get_enclosing_box(area.bounds).clip_to(matrix.tiles)
        if box.empty:
            return TileSet(matrix, Box(0, 0, 0, 0), np.zeros((0, 0), bool))
        if math.prod(box.shape) > MAX_SPANNED_TILES and area.area <= MAX_REQUESTS:
            raise RoadExtractError("The parts of the area are too far apart. Run them separately.")
        count = area.area
        if count <= MAX_REQUESTS:
            shifted = shapely.transform(area, lambda xy: xy - [box.left, box.top])
            tiles = TileSet(matrix, box, rasterize([shifted], box.shape, all_touched=True, dtype="uint8") > 0)
            if (count := len(tiles)) <= MAX_REQUESTS:
                return tiles
        raise RoadExtractError(
            f"This area needs about {count:,.0f} requests, and the limit is {MAX_REQUESTS:,}. Use a smaller "
            "area with --bbox or --aoi, or ask the provider for the imagery as files."
        )


def choose_zoom(
    layer: Layer, area: Area, resolution_m: float, client: Client, cache: TileCache
) -> tuple[TileSet, Tile]:
    """Return the tiles of the selected zoom level, and one of them that has imagery.

    The level is the coarsest that meets `resolution_m`, or else the nearest that has imagery. A template
    declares no zoom levels, and capabilities often overstate them, so tiles are probed. Probed tiles stay in
    `cache`.
    """
    downloader, probed = Downloader(client, cache), list[TileSet]()
    for matrix in _list_candidate_zooms(layer, area, resolution_m, client):
        if probed and matrix.transform.a < probed[0].matrix.transform.a and 4 * len(probed[0]) > MAX_REQUESTS:
            break
        tiles = area.select_tiles(matrix)
        if tile := _find_imagery(downloader, tiles, tiles.sample_tiles(MAX_PROBES)):
            # The sample of a finer zoom may have missed a small patch of imagery.
            for finer in probed:
                covering = islice(
                    finer.iterate_tiles(_find_covering_tiles(tile, matrix, finer.matrix)), MAX_PROBES
                )
                if finer_tile := _find_imagery(
                    downloader, finer, list(dict.fromkeys([*finer.sample_tiles(4), *covering]))
                ):
                    return finer, finer_tile
            return tiles, tile
        probed.append(tiles)
    hint = " For TMS, whose rows count from the south, write {-y} for {y}." * (layer.kind == "XYZ")
    raise downloader.rejection or RoadExtractError(
        f"{client.name} has no imagery there: every tile that was tried is missing, blank or a placeholder, "
        f"at every zoom that shows roads. Check the URL, and that --bbox is longitude first.{hint}"
    )


def _list_candidate_zooms(layer: Layer, area: Area, resolution_m: float, client: Client) -> list[TileMatrix]:
    """Return the best zoom level, then the coarser ones up to `MAX_COARSER`, then the next finer one."""
    matrices = sorted(layer.matrices, key=area.compute_pixel_m)
    # The 2% tolerance allows for the scale distortion of the projection.
    fine = [matrix for matrix in matrices if area.compute_pixel_m(matrix) <= 1.02 * resolution_m]
    candidates = [min(fine or matrices, key=lambda matrix: abs(area.compute_pixel_m(matrix) - resolution_m))]
    best_m = area.compute_pixel_m(candidates[0])
    if best_m > MAX_COARSER * resolution_m:
        raise RoadExtractError(
            f"{client.name} is too coarse: its finest pixels are {best_m:,.1f} m, and the model works at "
            f"{resolution_m:g} m. Use finer imagery, or raise --resolution to detect only wider roads."
        )
    # The pixel sizes of a WMS are closely spaced, so each candidate is at least 1.4 times the previous one.
    for matrix in matrices:
        if (
            1.4 * area.compute_pixel_m(candidates[-1])
            < area.compute_pixel_m(matrix)
            <= MAX_COARSER * resolution_m
        ):
            candidates.append(matrix)
    return candidates + [matrix for matrix in fine if 1.4 * area.compute_pixel_m(matrix) < best_m][-1:]


def _find_imagery(downloader: Downloader, tiles: TileSet, candidates: list[Tile]) -> Tile | None:
    """Return the first tile that is neither of one colour nor identical to another, as a placeholder is."""
    for count in (4, 16, len(candidates)):
        bodies = downloader.read_tiles(list(map(tiles.matrix.format_url, candidates[:count])))
        counts = Counter(bodies)
        for tile, body in zip(candidates, bodies, strict=False):
            if body and counts[body] == 1 and not is_blank(decode_tile(body)):
                return tile
    return None


def _find_covering_tiles(tile: Tile, matrix: TileMatrix, other: TileMatrix) -> Box:
    """Return the range of tiles in `other` that cover `tile` of `matrix`."""
    footprint = matrix.make_pixel_grid(Box(*tile, tile[0] + 1, tile[1] + 1)).footprint
    return get_enclosing_box(convert_to_pixels(footprint, other.tile_grid).bounds)
