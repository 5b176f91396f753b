"""The documented input limits, which are checked before processing."""

import numpy as np
from rasterio.io import DatasetReader

from roadextract.errors import RoadExtractError
from roadextract.geo.grid import Grid
from roadextract.io.names import is_remote, redact_name

CELL_PX = 512  # Files are read in squares of this size, on their reduced grid.

MAX_COARSER = 4
MAX_BANDS = 512
MAX_BLOCK_BYTES = 1 << 30
MAX_SIDE_PX = 2_000_000
MAX_WORKING_PX = 200_000_000_000
MAX_OUTPUT_PX = 2_000_000_000_000


class TooCoarseError(RoadExtractError):
    """The file's pixel size exceeds MAX_COARSER times the model's resolution."""


def check_file(file: DatasetReader, grid: Grid, resolution_m: float) -> None:
    """Reject a file that is too coarse for the model, or that cannot be decoded in bounded memory."""
    name = redact_name(file.name)
    if grid.gsd_m > MAX_COARSER * resolution_m * 1.001:
        raise TooCoarseError(
            f"{name} is too coarse: {grid.gsd_m:,.1f} m per pixel, and --resolution is {resolution_m:g} m. "
            "Use finer imagery, or increase --resolution to extract the roads that are visible."
        )
    if file.count > MAX_BANDS:
        raise RoadExtractError(
            f"{name} has {file.count} bands and the limit is {MAX_BANDS}. "
            "Extract three bands with gdal_translate -b."
        )
    rows, columns = file.shape if _is_decoded_in_full(file) else file.block_shapes[0]
    size = rows * columns * file.count * np.dtype(file.dtypes[0].replace("complex_int16", "int32")).itemsize
    if size > MAX_BLOCK_BYTES:
        raise RoadExtractError(
            f"{name} can only be decoded {size / 2**30:.1f} GiB at a time and the limit is 1 GiB. "
            "Tile it first, with gdal_translate -of COG."
        )


def _is_decoded_in_full(file: DatasetReader) -> bool:
    """Detect files that GDAL reports as rows, although the decoder buffers the full image."""
    if file.driver == "GTiff":  # One compressed strip is reported as rows, of which only the first exists.
        is_split = file.compression and file.block_shapes[0][0] == 1 and file.height > 1
        return (
            bool(is_split)
            and not file.get_tag_item("BLOCK_OFFSET_0_1", "TIFF", bidx=1)
            and bool(file.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", bidx=1))
        )
    if file.driver == "JPEG" and not is_remote(file.name) and file.width * file.height > MAX_BLOCK_BYTES // 4:
        from PIL import JpegImagePlugin

        with JpegImagePlugin.JpegImageFile(file.name) as header:
            return "progressive" in header.info
    return bool(file.driver == "WEBP")


def check_scene(working: Grid, output: Grid) -> None:
    """Reject a scene whose grids are too large."""
    for grid, max_px in ((working, MAX_WORKING_PX), (output, MAX_OUTPUT_PX)):
        if grid.width * grid.height > max_px or max(working.width, working.height) > MAX_SIDE_PX:
            raise RoadExtractError(
                f"The scene spans {grid.width:,} x {grid.height:,} pixels of {grid.gsd_m:.3g} m; "
                f"the limits are {max_px / 1e9:,.0f} gigapixels and {MAX_SIDE_PX:,} pixels per side. "
                "Select an area with --bbox, --bounds or --aoi, and run distant files separately."
            )
