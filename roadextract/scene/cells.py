"""An LRU cache of decoded pixels.

Files are decoded in cells, which are fixed squares of a source's reduced grid. Overlapping windows therefore
reuse decoded cells, and a pixel's value is independent of the requested window.
"""

import math
import os
import pickle
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from pathlib import Path

import numpy as np

from roadextract.geo.box import Box
from roadextract.io.raster import DatasetPool, guard_raster_read
from roadextract.runtime.parallel import release_freed_memory
from roadextract.scene.decode import Pixels, decode_box, get_value_type
from roadextract.scene.limits import CELL_PX
from roadextract.scene.nodata import FillValue, find_valid_pixels, read_corner_values
from roadextract.scene.source import Source

# Two rows of a block's windows intersect 40 cells, each cached before and after NoData detection.
CACHED_PX = 80 * CELL_PX**2
# A service's zoom level is up to twice as fine as the working grid, and slower to decode again.
SERVICE_CACHED_PX = 2 * CACHED_PX
_Key = tuple[str, str, Box]


class CellCache:
    """Thread-safe reader of sources on their reduced grids."""

    def __init__(self, scratch_directory: Path | None = None, max_px: int = CACHED_PX) -> None:
        self._max_px = max_px
        self._datasets = DatasetPool()
        self._lock = threading.Lock()
        self._lru: OrderedDict[_Key, Future[Pixels]] = OrderedDict()
        self._lru_px = 0
        self._disk = _DiskCache(scratch_directory)
        self._row_locks: dict[Hashable, threading.Lock] = {}
        self._corner_values: dict[str, list[FillValue]] = {}

    def read_box(self, source: Source, box: Box) -> Pixels:
        """Read a box inside `source.reduced`. The arrays may belong to the cache and must not be modified."""
        return _assemble_cells(source, box, self._mask_nodata)

    def close(self) -> None:
        self._datasets.close()
        self._disk.close()
        self._lru.clear()
        self._lru_px = 0

    def _mask_nodata(self, source: Source, cell: Box) -> Pixels:
        def read_pixels(box: Box) -> Pixels:
            return _assemble_cells(source, box, self._decode_cell)

        def get_corner_values() -> list[FillValue]:
            if source.path not in self._corner_values:
                self._corner_values[source.path] = read_corner_values(source.reduced.box, read_pixels)
            return self._corner_values[source.path]

        def apply_mask() -> Pixels:
            return Pixels(
                read_pixels(cell).values, find_valid_pixels(source, cell, read_pixels, get_corner_values)
            )

        return self._get_or_compute(("masked", source.path, cell), apply_mask)

    def _decode_cell(self, source: Source, cell: Box) -> Pixels:
        read_cell = self._read_from_strips if source.striped else self._read_from_file
        box = next(cell.list_tiles(2 * CELL_PX)).clip_to(source.reduced.box) if source.large_blocks else cell
        values, valid = self._get_or_compute(("decoded", source.path, box), lambda: read_cell(source, box))
        return Pixels(values[cell.get_slices(box)], valid[cell.get_slices(box)])

    def _read_from_file(self, source: Source, box: Box) -> Pixels:
        with (
            guard_raster_read(source.path, **source.fast_open_settings),
            self._datasets.acquire_dataset(source.path, source.open_dataset) as dataset,
        ):
            return decode_box(source, dataset, box)

    def _read_from_strips(self, source: Source, cell: Box) -> Pixels:
        """Read a cell via the disk cache: strips decode only at full width, and streams from the top."""
        raster_box = source.reduced.box
        # A row of cells may be large, so at most two are decoded at a time.
        lock_index = 0 if source.stream else cell.top // CELL_PX % 2
        with self._row_locks.setdefault((source.path, lock_index), threading.Lock()):
            for top in range(0 if source.stream else cell.top, cell.bottom, CELL_PX):
                row = Box(top, 0, top + CELL_PX, raster_box.right).clip_to(raster_box)
                parts = row.split_into_tiles(CELL_PX)
                if (source.path, parts[-1]) not in self._disk:
                    values, valid = self._read_from_file(source, row)
                    for part in parts:
                        index = part.get_slices(row)
                        self._disk.put_cell((source.path, part), Pixels(values[index], valid[index]))
                    del values, valid
                    release_freed_memory()
        return self._disk.get_cell((source.path, cell))

    def _get_or_compute(self, key: _Key, compute_pixels: Callable[[], Pixels]) -> Pixels:
        """Return a cached cell or compute it. Concurrent requests for one key wait on the same future."""
        new_future: Future[Pixels] = Future()
        with self._lock:
            future = self._lru.setdefault(key, new_future)
            self._lru.move_to_end(key)
            if future is new_future:
                self._lru_px += math.prod(key[2].shape)
            while self._lru_px > self._max_px:
                self._evict_entry(next(iter(self._lru)))
        if future is new_future:
            try:
                future.set_result(compute_pixels())
            except BaseException as error:
                future.set_exception(error)
                with self._lock:
                    self._evict_entry(key)
        return future.result()

    def _evict_entry(self, key: _Key) -> None:
        if self._lru.pop(key, None):
            self._lru_px -= math.prod(key[2].shape)


def _assemble_cells(source: Source, box: Box, read_cell: Callable[[Source, Box], Pixels]) -> Pixels:
    """Assemble `box` from the cells that it intersects."""
    cells = [tile.clip_to(source.reduced.box) for tile in box.list_tiles(CELL_PX)]
    if cells == [box]:
        return read_cell(source, box)
    dtype, bands = get_value_type(source)
    out = Pixels(np.empty((*box.shape, bands), dtype), np.empty(box.shape, bool))
    for cell in cells:
        intersection = cell.clip_to(box)
        for destination, part in zip(out, read_cell(source, cell), strict=True):
            destination[intersection.get_slices(box)] = part[intersection.get_slices(cell)]
    return out


class _DiskCache:
    """Stores cells in one temporary file, which the OS deletes even if the process is killed."""

    def __init__(self, directory: Path | None) -> None:
        # The file is created by the first write.
        self._file = tempfile.SpooledTemporaryFile(max_size=1, dir=str(directory) if directory else None)  # noqa: SIM115
        self._index: dict[Hashable, int] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._index

    def put_cell(self, key: Hashable, pixels: Pixels) -> None:
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump((pixels.values, np.packbits(pixels.valid, axis=1)), self._file)
            self._index[key] = offset

    def get_cell(self, key: Hashable) -> Pixels:
        with self._lock:
            self._file.seek(self._index[key])
            values, valid_bits = pickle.load(self._file)
        return Pixels(values, np.unpackbits(valid_bits, axis=1, count=values.shape[1]).view(bool))

    def close(self) -> None:
        self._file.close()
