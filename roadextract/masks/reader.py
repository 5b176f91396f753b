"""Reader that converts a mask or probability raster to road probability."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.io import DatasetReader

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.probability import NO_DATA, is_road, quantise_threshold
from roadextract.io.georeference import read_grid
from roadextract.io.raster import guard_raster_read, open_raster, read_raster_record
from roadextract.masks.options import MaskOptions, Signature
from roadextract.masks.resample import make_working_grid, resample_box
from roadextract.masks.tiles import TILE_PX, MaskTiles, Pixels
from roadextract.masks.values import Encoding, find_encoding, infer_scale

# Above this pixel size, the distance tolerances of graph extraction are meaningless.
MAX_PIXEL_M = 100.0
# A smaller chip may lie on a motorway, but no area of 2 hectares is mostly road.
MAX_ROAD_FRACTION, MIN_CHECKED_AREA_M2 = 0.7, 20_000


class MaskRaster:
    """Road probability on `grid`, which equals `file_grid` unless its pixels are very fine or not square."""

    def __init__(self, tiles: MaskTiles, grid: Grid, encoding: Encoding, record: dict[str, Any]) -> None:
        self.name, self.file_grid, self.grid = tiles.name, grid, make_working_grid(grid)
        self._tiles, self._encoding = tiles, encoding
        self.binary = self._encoding.binary
        # `predict` stores these in its rasters' metadata. A binary mask is already thresholded.
        threshold = record.get("threshold")
        self.threshold = float(threshold) if isinstance(threshold, int | float) and not self.binary else 0.5
        self.measure_width = record.get("label_kind") != "centreline"

    def has_road(self, threshold: float) -> bool:
        return bool((self._is_road(self._tiles.values, threshold) == 1).any())

    def read_mask(self, box: Box, threshold: float) -> NDArray[np.uint8]:
        """Read a box of `file_grid`, for pixel metrics: 1 for road, 0 for background, or NO_DATA."""
        return self._tiles.read_box(box, lambda pixels: self._is_road(pixels, threshold))

    def _is_road(self, pixels: Pixels, threshold: float) -> NDArray[np.uint8]:
        values_u8 = self._encoding.to_probability_u8(pixels)
        return np.where(values_u8 == NO_DATA, values_u8, values_u8 >= quantise_threshold(threshold))

    def read_box(self, box: Box) -> NDArray[np.uint8]:
        if self.grid is self.file_grid:
            return self._read_probability_u8(box)
        return resample_box(self._read_probability_u8, self.file_grid, self.grid, box)

    def _read_probability_u8(self, box: Box) -> NDArray[np.uint8]:
        return self._tiles.read_box(box, self._encoding.to_probability_u8)


@contextmanager
def open_mask(
    path: str | Path,
    options: MaskOptions | None = None,
    *,
    grid: Grid | None = None,
    crs: str | None = None,
    gsd_m: float | None = None,
    scratch: Path | None = None,
) -> Iterator[MaskRaster]:
    """Decode a mask once into a temporary file in the directory `scratch`, and yield it.

    It is georeferenced by `grid` if given, and otherwise by the file, `crs` and `gsd_m`.
    """
    options = options or MaskOptions()
    with tempfile.TemporaryFile(dir=scratch) as file:
        with _open_dataset(path) as dataset:
            grid, record = grid or read_grid(dataset, crs, gsd_m), read_raster_record(dataset)
            tiles = MaskTiles(dataset, file, options.band)
            if grid.gsd_m > MAX_PIXEL_M:
                raise RoadExtractError(f"{tiles.name} has {grid.gsd_m:.0f} m pixels. Check its CRS.")
            encoding = find_encoding(dataset, tiles, options)
        if not (options.road_values or options.scale or record):
            _check_not_inverted(tiles, encoding, grid.gsd_m)
        yield MaskRaster(tiles, grid, encoding, record)


def add_signature(options: MaskOptions, paths: Iterable[str | Path]) -> MaskOptions:
    """Return options that require every mask to have the encoding of the first non-empty one in `paths`."""
    for path in paths:
        with tempfile.TemporaryFile() as file, _open_dataset(path) as dataset:
            tiles = MaskTiles(dataset, file, options.band)
            if (scale := infer_scale(dataset, tiles, options)) or (
                options.road_values and tiles.values.any()
            ):
                return replace(options, signature=Signature(tiles.name, scale, tiles.hue))
    return options


def are_plain_masks(paths: Iterable[str | Path], options: MaskOptions) -> bool:
    """Whether all masks are 0/1, all 0/255 or all probabilities, and none uses the values in `options`."""
    scales = set()
    for path in paths:
        with tempfile.TemporaryFile() as file, _open_dataset(path) as dataset:
            try:
                tiles = MaskTiles(dataset, file, options.band)
                _check_not_inverted(tiles, find_encoding(dataset, tiles, MaskOptions()), 1.0)
            except RoadExtractError:
                return False
            scales |= {infer_scale(dataset, tiles, MaskOptions())} - {None}
        if not (scales <= {1} or scales <= {255}) or scales & {*options.road_values, options.scale}:
            return False
    return True


@contextmanager
def _open_dataset(path: str | Path) -> Iterator[DatasetReader]:
    # Each block is read once, so a cache would only consume memory.
    with guard_raster_read(path), rasterio.Env(GDAL_CACHEMAX=8 << 20), open_raster(path) as dataset:
        yield dataset


def _check_not_inverted(tiles: MaskTiles, encoding: Encoding, pixel_m: float) -> None:
    boxes = list(tiles.box.split_into_tiles(TILE_PX))
    sample = np.concatenate(
        [tiles.read_box(box, encoding.to_probability_u8).ravel() for box in boxes[:: len(boxes) // 24 + 1]]
    )
    valid_count = int(np.count_nonzero(sample != NO_DATA))
    fraction = np.count_nonzero(is_road(sample)) / max(valid_count, 1)
    if fraction > MAX_ROAD_FRACTION and (
        0.9 < fraction < 1 or valid_count * pixel_m**2 > MIN_CHECKED_AREA_M2
    ):
        raise RoadExtractError(
            f"{fraction:.0%} of {tiles.name} would be road. If it is inverted, give --road-value 0. "
            "If not, give the road values with --road-value or --scale."
        )
