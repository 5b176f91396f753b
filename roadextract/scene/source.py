"""Read parameters of one file, from its header: georeferencing, bands and overview level."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from rasterio.dtypes import in_dtype_range
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.io.georeference import check_orientation, needs_rectifying, open_rectified, read_grid
from roadextract.io.names import is_remote, redact_name
from roadextract.io.raster import RASTER_SUFFIXES, guard_raster_read, open_dataset, open_raster
from roadextract.scene import limits
from roadextract.scene.bands import Bands, choose_bands
from roadextract.scene.options import SceneOptions
from roadextract.scene.overviews import select_overview

# These formats can only be decoded sequentially.
STREAM_DRIVERS = {"JPEG", "PNG", "GIF", "BIGGIF", "WEBP"}


@dataclass(frozen=True, kw_only=True)
class Source:
    """A file that is read at `overview`, then averaged over `step` pixels, which gives the grid `reduced`.

    `reduced` is the coarsest such grid that is at least as fine as the model's resolution.
    """

    path: str
    layer: str | None
    grid: Grid
    reduced: Grid
    overview: int | None = None
    step: tuple[int, int]
    """The number of rows and columns that are averaged into one pixel."""
    bands: Bands
    count: int
    dtype: str
    nodata: float | None
    given_nodata: bool
    """Whether `nodata` comes from `--nodata`, which disables collar detection."""
    masked: bool = False
    """Whether the file has a mask band."""
    striped: bool = False
    """Whether the file is decoded in full rows, which are wider than a cell."""
    stream: bool = False
    """Whether the file can only be decoded sequentially."""
    rectify: bool = False
    """Whether the file must be warped by its control points or RPCs."""
    given_crs: str | None = None
    files: tuple[str, ...]
    """The file itself, and then its sidecars and the members of a VRT."""
    large_blocks: bool = False
    """Whether four cells share a block, as in JPEG 2000. They are decoded together, or each thread would
    decode the block again."""

    @property
    def name(self) -> str:
        return redact_name(self.path)

    @property
    def members(self) -> list[str]:
        """The rasters that a VRT or a product file refers to."""
        return [file for file in self.files[1:] if Path(file).suffix.lower() in RASTER_SUFFIXES]

    @property
    def is_single_band(self) -> bool:
        return len(self.bands.indexes) == 1 and not self.bands.paletted

    @property
    def acquisition(self) -> tuple[Any, ...]:
        """A key that is equal for files with the same dtype, bands, CRS and pixel size."""
        return self.dtype, self.count, self.bands, self.grid.crs, round(20 * math.log(self.grid.gsd_m))

    @property
    def settings(self) -> tuple[Any, ...]:
        """All parameters that determine the pixels read, except the file contents."""
        reading = self.layer, self.bands.indexes, self.nodata, self.given_nodata, self.overview, self.step
        return *reading, self.grid.transform[:6], self.given_crs

    @property
    def fast_open_settings(self) -> dict[str, str]:
        """GDAL options to skip the CRS and the sidecars, which dominate a small file's read time."""
        if self.rectify or len(self.files) > 1 or not self.path.lower().endswith((".tif", ".tiff")):
            return {}
        return {"GDAL_GEOREF_SOURCES": "NONE", "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}

    @property
    def service(self) -> dict[str, Any] | None:
        """The metadata that `info` reports for a tile service, or None for a file."""
        return None

    def fetch_tiles(self, directory: Path | None, prefetch: bool) -> AbstractContextManager[None]:
        """Return a context in which a service caches tiles in `directory`. `prefetch` downloads them all."""
        return nullcontext()

    def open_dataset(self) -> DatasetReader:
        if self.rectify:
            return open_rectified(open_raster(self.path, self.layer), self.given_crs)
        level = {} if self.overview is None else {"overview_level": self.overview}
        return open_raster(self.path, self.layer, **level)


def inspect_source(path: str | Path, options: SceneOptions, resolution_m: float) -> Source:
    """Determine a file's read parameters, or raise an error that names the required option."""
    # The path is made absolute, because a Dask worker has its own working directory.
    path = str(path if is_remote(path) or not Path(path).exists() else Path(path).absolute())
    with (
        guard_raster_read(path),
        open_raster(path, options.layer) as file,
        open_rectified(file, options.crs) if needs_rectifying(file) else nullcontext(file) as dataset,
    ):
        grid = read_grid(dataset, options.crs, options.gsd_m)
        if grid.crs is None:
            check_orientation(file)
        limits.check_file(file, grid, resolution_m)
        bands = choose_bands(file, options.bands)
        dtype = file.dtypes[bands.indexes[0] - 1]
        if dtype.startswith("complex"):
            raise RoadExtractError(f"{redact_name(path)} has complex values: it is not optical imagery.")
        if not (options.nodata is None or np.isnan(options.nodata) or in_dtype_range(options.nodata, dtype)):
            raise RoadExtractError(f"--nodata must be in the range of {dtype}, not {options.nodata}.")
        stream = file.driver in STREAM_DRIVERS
        if not stream and not is_remote(path):
            # Reading the last pixel detects a truncated file before inference starts.
            file.read(file.count, window=Box(file.height - 1, file.width - 1, file.height, file.width).window)
        # The 2 % tolerance allows for the scale distortion of map projections.
        max_step = np.array(grid.pixel_m[::-1]) ** -1 * resolution_m * 1.02
        overview = None
        if dataset is file:
            overview = select_overview(file, path, options.layer, bands.indexes[0], max_step.min())
        overview_file = (
            None if overview is None else open_raster(path, options.layer, overview_level=overview)
        )
        with overview_file or nullcontext(dataset) as level:
            factors = np.array(dataset.shape) / level.shape
            rows, columns = np.maximum(max_step // factors, 1).astype(int).tolist()
            transform = grid.transform @ Affine.scale(factors[1] * columns, factors[0] * rows)
            reduced = Grid(grid.crs, transform, -(-level.width // columns), -(-level.height // rows))
            striped = level.block_shapes[0][1] >= level.width and level.width > limits.CELL_PX * columns
            large_blocks = min(np.divide(level.block_shapes[0], (rows, columns))) >= 2 * limits.CELL_PX
        flags = dataset.mask_flag_enums[bands.indexes[0] - 1]
        return Source(
            path=path,
            layer=options.layer,
            grid=grid,
            reduced=reduced,
            overview=overview,
            step=(rows, columns),
            bands=bands,
            count=file.count,
            dtype=dtype,
            nodata=file.nodatavals[bands.indexes[0] - 1] if options.nodata is None else options.nodata,
            given_nodata=options.nodata is not None,
            masked=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
            striped=striped or stream,
            stream=stream,
            large_blocks=bool(large_blocks) and not (striped or stream),
            rectify=dataset is not file,
            given_crs=options.crs,
            files=tuple(_list_dependencies(file, set())),
        )


def _list_dependencies(file: DatasetReader, visited: set[str]) -> Iterator[str]:
    """Yield the file and its dependencies. Opening a VRT's members also detects a missing one early."""
    # GDAL lists the real file even where it was opened by a URL, or by the name of one raster in it.
    first, *others = file.files or [file.name]
    visited.add(first)
    yield first
    for name in (name for name in others if name not in visited):
        if file.driver == "VRT" and not is_remote(name) and Path(name).suffix.lower() in RASTER_SUFFIXES:
            with open_dataset(name) as member:
                yield from _list_dependencies(member, visited)
        else:
            visited.add(name)
            yield name
