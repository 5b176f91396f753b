"""Resampling (warping) of a box from one grid to another.

PROJ transforms the coordinates and OpenCV interpolates. GDAL's warper is not used, because it is slower and
its output depends on the window that is read.
"""

from typing import Any

import cv2
import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from pyproj.exceptions import ProjError
from rasterio.crs import CRS

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid, get_transformer, parse_proj_crs

LATTICE_PX = 64  # Control point spacing; linear interpolation error over it is far below a pixel.
MARGIN_PX = 3  # Support of the cubic kernel plus the anti-aliasing filter.


def reproject_points(xy: NDArray[np.float64], source: CRS | None, target: CRS | None) -> NDArray[np.float64]:
    """Reproject an (n, 2) array of x, y. Returns `xy` unchanged if either CRS is None."""
    if source is None or target is None or source is target or source == target:
        return xy
    try:
        return np.column_stack(get_transformer(source.wkt, target.wkt).transform(*xy.T.copy()))
    except ProjError:
        raise RoadExtractError(
            f"Coordinates in {parse_proj_crs(source.wkt).name} cannot be converted to "
            f"{parse_proj_crs(target.wkt).name}. "
            "If one of them is a local grid, give its true CRS with --crs."
        ) from None


def to_pixels(grid: Grid, xy: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert an (n, 2) array of map coordinates to columns and rows."""
    return np.column_stack(~grid.transform @ tuple(xy.T))


def _project_to_pixels(xy: NDArray[np.float64], crs: CRS | None, target: Grid) -> NDArray[np.float64]:
    return to_pixels(target, target.wrap_coordinates(reproject_points(xy, crs, target.crs)))


def project_shape(shape: shapely.Geometry, crs: CRS | None, on: Grid) -> shapely.Geometry:
    """Project a densified `shape` from `crs` to pixel coordinates of `on`, handling the antimeridian."""
    return shapely.transform(shape, lambda xy: _project_to_pixels(xy, crs, on))


def project_outline(grid: Grid, on: Grid) -> shapely.Polygon:
    """Return the footprint of `grid` in the pixel coordinates of `on`."""
    edge = shapely.box(0, 0, grid.width, grid.height).segmentize(max(grid.width, grid.height) / 8)
    return project_shape(shapely.transform(edge, grid.to_map), grid.crs, on)


def get_enclosing_box(bounds: tuple[float, ...]) -> Box:
    """Return the box that encloses `bounds` (columns and rows), with a tolerance of 0.01 px."""
    left, top = np.floor(np.add(bounds[:2], 0.01)).astype(int).tolist()
    right, bottom = np.ceil(np.subtract(bounds[2:], 0.01)).astype(int).tolist()
    return Box(top, left, bottom, right)


def find_integer_shift(transform: Affine, extent_px: int) -> tuple[int, int] | None:
    """Return the (row, column) shift, or None if `transform` is not an integer translation."""
    a, b, c, d, e, f = transform[:6]
    drift_px = max(abs(a - 1), abs(b), abs(d), abs(e - 1)) * extent_px
    fraction_px = max(abs(c - round(c)), abs(f - round(f)))
    return (round(f), round(c)) if drift_px + fraction_px < 0.02 else None


class Regrid:
    """Resamples one box of `target`.

    Read the box `source_box` of `source`, and pass its pixels to `resample_pixels`.
    """

    def __init__(self, source: Grid, target: Grid, box: Box) -> None:
        self._shape = box.shape
        self._lattice: NDArray[np.float64] | None = None
        self._shift = None
        height, width = box.shape
        part = target.crop_to(box)
        if source.crs is target.crs or source.crs == target.crs:
            self._affine = ~source.transform @ source.wrap_transform(part)
            self._shift = find_integer_shift(self._affine, max(height, width))
            corners = np.array([0, width, 0, width]), np.array([0, 0, height, height])
            xy = np.column_stack(self._affine @ corners)
            scales = np.abs([self._affine.a, self._affine.e]) + np.abs([self._affine.b, self._affine.d])
        else:
            # The lattice extends one step beyond the box, so that upsampling never extrapolates.
            rows, columns = (np.arange(-0.5, side / LATTICE_PX + 1.5) * LATTICE_PX for side in box.shape)
            points = np.stack(np.meshgrid(columns, rows), -1)
            xy = _project_to_pixels(part.to_map(points.reshape(-1, 2)), target.crs, source)
            self._lattice = xy.reshape(points.shape)
            scales = np.abs(self._lattice[[0, 1], [1, 0]] - self._lattice[0, 0]).sum(0) / LATTICE_PX
        self._scales = scales
        extent = get_enclosing_box((*xy.min(0), *xy.max(0))) if np.isfinite(xy).all() else Box(-9, -9, -9, -9)
        self.source_box = (extent if self._shift else extent.expand_by(MARGIN_PX)).clip_to(source.box)

    @property
    def exact(self) -> bool:
        """Whether pixels are only copied."""
        return self._shift is not None

    def resample_pixels(
        self, pixels: NDArray[Any], interpolation: int, outside: float | None = None
    ) -> NDArray[Any]:
        """Resample `pixels`. Outside the source, fill with `outside`, or replicate the border if None."""
        mode = cv2.BORDER_REPLICATE if outside is None else cv2.BORDER_CONSTANT
        height, width = self._shape
        if self._shift:
            top, left = self.source_box.top - self._shift[0], self.source_box.left - self._shift[1]
            margins = top, height - top - pixels.shape[0], left, width - left - pixels.shape[1]
            return cv2.copyMakeBorder(pixels, *margins, mode, value=outside or 0) if any(margins) else pixels
        if interpolation != cv2.INTER_NEAREST and self._scales.max() > 1.2:
            # Anti-aliasing filter before downsampling, so that lane markings do not alias.
            side = np.clip((self._scales**2 - 1) / 24, 0, 1 / 3)
            pixels = cv2.sepFilter2D(pixels, -1, *(np.array([s, 1 - 2 * s, s]) for s in side))
        border = {"borderMode": mode, "borderValue": outside or 0}
        # OpenCV's coordinate origin is the pixel centre.
        origin = np.array([self.source_box.left, self.source_box.top]) + 0.5
        if self._lattice is None:
            inverse = Affine.translation(*-origin) @ self._affine @ Affine.translation(0.5, 0.5)
            matrix, flags = np.reshape(inverse[:6], (2, 3)), interpolation | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(pixels, matrix, (width, height), flags=flags, **border)
        map_xy = cv2.resize((self._lattice - origin).astype(np.float32), None, fx=LATTICE_PX, fy=LATTICE_PX)
        map_xy = map_xy[LATTICE_PX : LATTICE_PX + height, LATTICE_PX : LATTICE_PX + width]
        return cv2.remap(pixels, map_xy, None, interpolation, **border)
