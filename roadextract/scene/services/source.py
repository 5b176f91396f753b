"""A tile service as a source of a scene, which is then read like a file."""

import copy
import hashlib
import logging
import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.io.urls import get_origin, hash_url
from roadextract.scene.bands import Bands
from roadextract.scene.options import SceneOptions
from roadextract.scene.services.download import Downloader, decode_tile, is_blank
from roadextract.scene.services.matrix import Layer, Tile
from roadextract.scene.services.tileset import MAX_PROBES, TileSet
from roadextract.scene.source import Source

log = logging.getLogger(__name__)


class TileMosaic:
    """The tiles of a set as one RGBA image, with the part of a rasterio dataset's interface that is used."""

    def __init__(self, tiles: TileSet, downloader: Downloader) -> None:
        self.tiles, self._downloader = tiles, downloader
        self.shape = tiles.matrix.make_pixel_grid(tiles.box).box.shape
        self._sample = tiles.sample_tiles(MAX_PROBES)
        self._checksums: dict[Tile, bytes] = {}
        self._empty_tiles: set[Tile] = set()

    def read(self, indexes: Sequence[int], window: Any, out_dtype: Any) -> NDArray[Any]:
        """Read a window, in pixels from the corner of the set's first tile."""
        (top, bottom), (left, right) = window
        box, (height, width) = Box(top, left, bottom, right), self.tiles.matrix.tile_shape
        first_row, first_column, _, _ = self.tiles.box
        rows = first_row + top // height, first_row + math.ceil(bottom / height)
        columns = first_column + left // width, first_column + math.ceil(right / width)
        mosaic = np.zeros((*box.shape, 4), np.uint8)
        for (row, column), body in self._read_tiles(Box(rows[0], columns[0], rows[1], columns[1])):
            image = decode_tile(body)
            if is_blank(image):  # Such a tile is often sent as a single pixel.
                continue
            if image.shape[:2] != (height, width):
                raise RoadExtractError(
                    f"{self._downloader.client.name} sent a tile of {image.shape[1]} x {image.shape[0]} "
                    f"pixels, instead of {width} x {height}."
                )
            top, left = (row - first_row) * height, (column - first_column) * width
            tile_box = Box(top, left, top + height, left + width)
            overlap = tile_box.clip_to(box)
            mosaic[overlap.get_slices(box)] = image[overlap.get_slices(tile_box)]
        return np.ascontiguousarray(mosaic.transpose(2, 0, 1)[np.subtract(indexes, 1)], out_dtype)

    def close(self) -> None:
        pass

    def _read_tiles(self, box: Box) -> Iterator[tuple[Tile, bytes]]:
        """Yield the tiles in `box` that hold imagery.

        A tile is a placeholder if it is byte-identical to a neighbour, or to a tile of a fixed sample. The
        result therefore depends neither on the order of the reads, nor on the process that makes them.
        """
        unhashed = [tile for tile in self._sample if tile not in self._checksums]
        tiles = [*self.tiles.iterate_tiles(box.expand_by(1)), *unhashed]
        bodies = dict(
            zip(
                tiles,
                self._downloader.read_tiles(list(map(self.tiles.matrix.format_url, tiles))),
                strict=True,
            )
        )
        self._checksums |= {tile: hashlib.sha256(body or b"").digest() for tile, body in bodies.items()}
        for tile in self.tiles.iterate_tiles(box):
            peers = {
                *self.tiles.iterate_tiles(Box(*tile, tile[0] + 1, tile[1] + 1).expand_by(1)),
                *self._sample,
            } - {tile}
            if (body := bodies[tile]) and self._checksums[tile] not in map(self._checksums.get, peers):
                yield tile, body
            else:
                self._empty_tiles.add(tile)

    @contextmanager
    def fetch_tiles(self, directory: Path | None, prefetch: bool) -> Iterator[None]:
        downloader = self._downloader
        if directory:
            downloader.cache.move_to(directory)
        try:
            with _call_on_interrupt(downloader.stop_downloads):
                if prefetch:
                    downloader.prefetch_tiles(self.tiles.iterate_urls())
                yield
            if self._empty_tiles:
                message = "%s: %d tiles are missing, blank or placeholders. They are treated as NoData."
                log.warning(message, downloader.client.name, len(self._empty_tiles))
        finally:
            downloader.stop_downloads()
            # The result may be plotted over its imagery later. A copy has none of the stopped state.
            self._downloader = copy.copy(downloader)
            if directory:
                downloader.cache.move_to(None)


@dataclass(frozen=True)
class ServiceSource(Source):
    """A tile service source. `path` contains no key, and `files` is a digest of all that affects pixels."""

    kind: str
    mosaic: TileMosaic

    @property
    def name(self) -> str:
        return self.path.partition("?")[0] + (f" ({self.layer})" if self.layer else "")

    @property
    def service(self) -> dict[str, Any]:
        tiles = self.mosaic.tiles
        return {
            "kind": self.kind,
            "layer": self.layer,
            "zoom": int(zoom) if (zoom := tiles.matrix.zoom) and zoom.isdecimal() else zoom,
            "pixel_m": round(self.grid.gsd_m, 3),
            "tile_px": tiles.matrix.tile_shape[1],
            "requests": len(tiles),
        }

    def open_dataset(self) -> Any:
        return self.mosaic

    def fetch_tiles(self, directory: Path | None, prefetch: bool) -> Any:
        return self.mosaic.fetch_tiles(directory, prefetch)


def make_service_source(
    layer: Layer, tiles: TileSet, downloader: Downloader, options: SceneOptions, resolution_m: float
) -> ServiceSource:
    if options.bands and (len(options.bands) not in (1, 3) or not set(options.bands) <= {1, 2, 3}):
        raise RoadExtractError("--bands takes one band or three, from 1 to 3 for a service.")
    grid = tiles.matrix.make_pixel_grid(tiles.box)
    columns, rows = (max(1, int(1.02 * resolution_m / size_m)) for size_m in grid.pixel_m)
    width, height = -(-grid.width // columns), -(-grid.height // rows)
    content = f"{hash_url(tiles.matrix.template)} {grid.transform[:6]} {tiles.box}".encode()
    identity = hashlib.sha256(content + np.packbits(tiles.requested).tobytes()).hexdigest()[:32]
    return ServiceSource(
        path=f"{get_origin(downloader.client.url)}?{identity}",
        layer=layer.name,
        grid=grid,
        reduced=Grid(grid.crs, grid.transform @ Affine.scale(columns, rows), width, height),
        step=(rows, columns),
        bands=Bands(tuple(options.bands or (1, 2, 3)), "--bands" if options.bands else "colour", alpha=4),
        count=4,
        dtype="uint8",
        nodata=options.nodata,
        given_nodata=options.nodata is not None,
        files=(f"digest:{identity}",),
        kind=layer.kind,
        mosaic=TileMosaic(tiles, downloader),
    )


@contextmanager
def _call_on_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` on SIGINT first, or joining the run's threads would block on a slow service."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return

    def handle_signal(number: int, frame: Any) -> None:
        action()
        previous(number, frame)

    signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
