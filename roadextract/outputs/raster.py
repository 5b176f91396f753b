"""The mask and the probability, as tiled GeoTIFFs with overviews."""

import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio._err import CPLE_BaseError
from rasterio.enums import Resampling
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader, DatasetWriter

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.probability import NO_DATA
from roadextract.io.checksums import PLACEHOLDER
from roadextract.io.metadata import CHECKSUM_KEY, METADATA_KEY
from roadextract.io.raster import make_gdal_env
from roadextract.runtime.parallel import CancelCheck, map_in_threads

Reader = Callable[[Box], NDArray[Any] | None]
"""Returns a box's pixels, or None if they are all NoData."""

TILE_PX = 512
CHUNK_PX = 1024
COLOURS = {0: (0, 0, 0), 1: (255, 210, 0)}


def write_raster(
    path: Path,
    kind: str,
    grid: Grid,
    read: Reader,
    boxes: Sequence[Box],
    metadata: dict[str, Any],
    check_cancelled: CancelCheck,
) -> None:
    """Write the "mask" or the "probability". Only `boxes` are read; the rest is NoData.

    `check_cancelled` is called for each chunk, and may raise to cancel.
    """
    dtype, nodata = ("uint8", NO_DATA) if kind == "mask" else ("float32", np.nan)
    profile = {"tiled": True, "blockxsize": TILE_PX, "blockysize": TILE_PX, "bigtiff": "if_safer"}
    profile |= {"compress": "deflate", "zlevel": 1, "num_threads": "all_cpus", "sparse_ok": True}
    overview_count = max(1, (max(grid.box.shape) // TILE_PX).bit_length())
    try:
        with make_gdal_env():
            size = grid.width, grid.height, 1
            with rasterio.open(
                path, "w", "GTiff", *size, grid.crs, grid.transform, dtype, nodata, **profile
            ) as file:
                file.update_tags(
                    **{METADATA_KEY: json.dumps(metadata, default=str), CHECKSUM_KEY: PLACEHOLDER}
                )
                # Create empty overviews and fill them below: GDAL's resampling methods drop thin roads.
                file.build_overviews([2 << level for level in range(overview_count)], Resampling.nearest)
                if kind == "mask":
                    file.write_colormap(1, COLOURS)
                with map_in_threads(lambda box: (box, read(box)), grid.list_tiles(CHUNK_PX, boxes)) as chunks:
                    written = _write_chunks(file, chunks, check_cancelled)
            for level in range(overview_count):
                finer = rasterio.open(path, **({"overview_level": level - 1} if level else {}))
                with finer, rasterio.open(path, "r+", overview_level=level, sparse_ok=True) as file:
                    written = _write_chunks(file, _downsample_chunks(finer, written), check_cancelled)
            with rasterio.open(path, overview_level=overview_count - 1) as file:
                for box, checksum in written.items():
                    _read_verified_chunk(file, box, checksum)
    except (RasterioError, CPLE_BaseError) as error:
        raise RoadExtractError(f"Cannot write {path.name}. Is the disk full?") from error


def _write_chunks(
    file: DatasetWriter, chunks: Iterable[tuple[Box, NDArray[Any] | None]], check_cancelled: CancelCheck
) -> dict[Box, int]:
    """Write the chunks that hold data, and return a checksum for each."""
    written = {}
    for box, pixels in chunks:
        check_cancelled()
        if pixels is not None:
            file.write(pixels[None], window=box.window)
            written[box] = zlib.crc32(pixels.data)
    return written


def _read_verified_chunk(file: DatasetReader, box: Box, checksum: int) -> NDArray[Any]:
    """Read a chunk and verify its CRC, because GDAL does not report a write that fails on close."""
    pixels = file.read(1, window=box.window)
    if zlib.crc32(pixels.data) != checksum:
        raise RasterioError("CRC mismatch after writing a chunk")
    return pixels


def _downsample_chunks(finer: DatasetReader, written: dict[Box, int]) -> Iterable[tuple[Box, NDArray[Any]]]:
    """Downsample by 2 x 2 max pooling. NoData ranks lowest."""
    full_box = Box(0, 0, *finer.shape)
    padded = Box(0, 0, *(side + side % 2 for side in finer.shape))
    for parent in sorted({tile.clip_to(padded) for box in written for tile in box.list_tiles(2 * CHUNK_PX)}):
        pixels = np.full(parent.shape, finer.nodata, finer.dtypes[0])
        for box in parent.clip_to(full_box).split_into_tiles(CHUNK_PX):
            if box in written:
                pixels[box.get_slices(parent)] = _read_verified_chunk(finer, box, written[box])
        if pixels.dtype == np.uint8:
            pixels = pixels.view(np.int8)  # NO_DATA becomes -1.
        pixels = np.fmax(pixels[::2], pixels[1::2])
        pixels = np.fmax(pixels[:, ::2], pixels[:, 1::2])
        yield Box(*(edge // 2 for edge in parent)), pixels.view(finer.dtypes[0])
