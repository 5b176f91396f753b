"""A mask file, decoded once sequentially and stored as tiles for random access."""

import threading
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.io.names import redact_name

Pixels = NDArray[Any]

TILE_PX = 512
MISSING = -np.inf  # Sentinel for NaN and masked pixels. Unlike NaN, it can be compared and sorted.


def is_any_of(pixels: Pixels, values: tuple[float, ...]) -> NDArray[np.bool_]:
    """Like `np.isin`, but faster for few values, and compared at the precision of `pixels`."""
    with np.errstate(over="ignore"):
        return np.logical_or.reduce([pixels == float(value) for value in values])


class _StoredTile(NamedTuple):
    offset: int
    size: int
    extremes: Pixels
    is_multivalued: bool


class MaskTiles:
    """One band of a file, with its raw values.

    `values` is sorted. It contains all distinct values if there are few, and otherwise a sample that includes
    the minimum and maximum.
    """

    def __init__(self, dataset: DatasetReader, scratch_file: IO[bytes], band: int | None) -> None:
        self.name, self.box = redact_name(dataset.name), Box(0, 0, dataset.height, dataset.width)
        self.values: Pixels = np.empty(0, np.result_type(dataset.dtypes[0], np.float32))
        self._file, self._lock = scratch_file, threading.Lock()
        self._stored: dict[Box, _StoredTile] = {}
        self.hue: tuple[float, ...] = ()
        """The ratio of each band to the brightest, in a multi-band file with a non-zero pixel."""
        if "complex" in dataset.dtypes[0]:
            raise RoadExtractError(f"{self.name} is not a mask: it has a complex data type.")
        band = band if dataset.count > 1 else None  # `band` may be meant for the other mask of a pair.
        if band is not None and not 1 <= band <= dataset.count:
            raise RoadExtractError(f"{self.name} has {dataset.count} bands, so --band cannot be {band}.")
        self.has_alpha = band != dataset.count > 1 and dataset.colorinterp[-1] == ColorInterp.alpha
        indexes = [band] if band else list(range(1, dataset.count + 1 - self.has_alpha))
        masked = MaskFlags.per_dataset in dataset.mask_flag_enums[indexes[0] - 1]
        # Strips and PNGs decode only in full rows, and only sequentially.
        span_px = dataset.width if dataset.block_shapes[0][1] >= dataset.width else 8 * TILE_PX
        for top in range(0, dataset.height, TILE_PX):
            for left in range(0, dataset.width, span_px):
                box = Box(top, left, top + TILE_PX, left + span_px).clip_to(self.box)
                bands = dataset.read(indexes, window=box.window)
                valid = dataset.read_masks(indexes[0], window=box.window) > 0 if masked else None
                for tile in box.split_into_tiles(TILE_PX):
                    rows, columns = tile.get_slices(box)
                    part = None if valid is None else valid[rows, columns]
                    self._store_tile(tile, self._merge_bands(bands[:, rows, columns], part))

    def _merge_bands(self, bands: Pixels, valid: NDArray[np.bool_] | None) -> Pixels:
        """Merge bands that contain shades of one colour, such as grey."""
        pixels = np.ascontiguousarray(bands[0]) if len(bands) == 1 else bands.max(axis=0)
        if pixels.dtype.kind == "f":
            valid = np.isfinite(pixels) if valid is None else valid & np.isfinite(pixels)
        if valid is not None and not valid.all():
            pixels = np.where(valid, pixels.astype(np.result_type(pixels, np.float32)), MISSING)
        if len(bands) > 1 and (is_set := pixels > 0).any():
            hue, is_one_hue = np.ones(len(bands)), not ((bands.min(axis=0) < pixels) & is_set).any()
            if not is_one_hue:
                hue = bands[:, is_set].sum(axis=1) / pixels[is_set].sum()
                is_one_hue = abs(bands[:, is_set] - np.outer(hue, pixels[is_set])).max() < 0.02 * pixels.max()
            self.hue = self.hue or tuple(hue.round(1))
            if self.hue != tuple(hue.round(1)) or not is_one_hue:
                raise RoadExtractError(
                    f"The {len(bands)} bands of {self.name} differ. Select the road band with --band. "
                    "For imagery, use `roadextract predict`."
                )
        return pixels

    def _store_tile(self, tile: Box, pixels: Pixels) -> None:
        extremes = np.array([pixels.min(), pixels.max()])
        is_high = pixels == extremes[1]
        inner = pixels[~is_high & (pixels != extremes[0])]
        sample = [inner[:: len(inner) // 1024 + 1], [inner.min(), inner.max()]] if len(inner) else []
        values = np.unique(np.concatenate([self.values, extremes, *sample]))
        self.values = values if len(values) <= 256 else np.concatenate([values[:128], values[-128:]])
        # Most tiles have two values, and are packed to one bit per pixel.
        data = (pixels if len(inner) else np.packbits(is_high)).tobytes()
        self._stored[tile] = _StoredTile(self._file.tell(), len(data), extremes, len(inner) > 0)
        self._file.write(data)

    def read_box(self, box: Box, convert: Callable[[Pixels], Pixels]) -> Pixels:
        """Read a box, and map it to uint8 with the element-wise function `convert`. Thread-safe."""
        result = np.empty(box.shape, np.uint8)
        for square in box.list_tiles(TILE_PX):
            tile, part = square.clip_to(self.box), square.clip_to(box)
            offset, size, extremes, is_multivalued = self._stored[tile]
            with self._lock:
                self._file.seek(offset)
                data = self._file.read(size)
            if is_multivalued:
                pixels = np.frombuffer(data, extremes.dtype).reshape(tile.shape)[part.get_slices(tile)]
                result[part.get_slices(box)] = convert(pixels)
                continue
            bits = np.unpackbits(np.frombuffer(data, np.uint8), count=tile.shape[0] * tile.shape[1])
            bits = bits.reshape(tile.shape)[part.get_slices(tile)]
            low, high = convert(extremes)
            result[part.get_slices(box)] = bits * (low ^ high) ^ low
        return result
