"""The tile pyramid shared by XYZ, WMTS and WMS: a layer is a list of tile matrices, one per zoom level."""

import re
from dataclasses import dataclass

from affine import Affine
from rasterio.crs import CRS

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid

Tile = tuple[int, int]
"""Row and column."""
Extent = tuple[float, float, float, float]
"""West, south, east and north, in degrees."""
WORLD: Extent = (-180, -90, 180, 90)
UNBOUNDED = Box(-(2**31), -(2**31), 2**31, 2**31)


@dataclass(frozen=True, repr=False)
class TileMatrix:
    """The tiles of one zoom."""

    zoom: str | None
    """None for a WMS, which renders any bounding box."""
    crs: CRS
    transform: Affine
    """From pixel coordinates of the full matrix to CRS coordinates."""
    tile_shape: tuple[int, int]
    tiles: Box
    """The rows and columns of the tiles that may exist."""
    template: str
    """A URL with the placeholders that `format_url` fills."""

    @property
    def tile_grid(self) -> Grid:
        """A grid that has one pixel for each tile."""
        transform = self.transform @ Affine.scale(*self.tile_shape[::-1])
        return Grid(self.crs, transform, self.tiles.right, self.tiles.bottom)

    def make_pixel_grid(self, tiles: Box) -> Grid:
        """Return the pixel grid of the tile range `tiles`."""
        height, width = self.tile_shape
        transform = self.transform @ Affine.translation(tiles.left * width, tiles.top * height)
        return Grid(self.crs, transform, tiles.shape[1] * width, tiles.shape[0] * height)

    def format_url(self, tile: Tile) -> str:
        return re.sub(
            r"\{(x|y|-y|q|bbox|bbox_yx)\}",
            lambda name: self._resolve_placeholder(name[1], *tile),
            self.template,
        )

    def _resolve_placeholder(self, placeholder: str, row: int, column: int) -> str:
        if placeholder == "q":  # A quadkey has one digit for each zoom.
            bits = reversed(range(self.tiles.bottom.bit_length() - 1))
            return "".join(str((column >> bit & 1) + 2 * (row >> bit & 1)) for bit in bits)
        if placeholder.startswith("bbox"):
            corners = (self.tile_grid.transform @ xy for xy in ((column, row + 1), (column + 1, row)))
            order = -1 if placeholder == "bbox_yx" else 1
            return ",".join(f"{value:.15g}" for corner in corners for value in corner[::order])
        return str({"x": column, "y": row, "-y": self.tiles.bottom - 1 - row}[placeholder])


@dataclass(frozen=True)
class Layer:
    kind: str
    """XYZ, WMTS, WMS or ArcGIS."""
    name: str | None
    extent: Extent
    matrices: list[TileMatrix]
    """All are in one CRS."""
