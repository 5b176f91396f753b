"""The surface and class maps of windows, blended on a grid of cells at quarter resolution.

A cell holds the weighted sums of the three maps and the sum of the weights, all in fixed point.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.inference.windows import WindowGrid
from roadextract.nets.registry import ATTRIBUTE_STRIDE_PX as STRIDE_PX

CHANNELS = 4
# On this grid the weights sum to 1 only approximately, so half of the uint16 range is headroom.
_FIXED_POINT_ONE = 30_000


def get_cell_box(box: Box) -> Box:
    """The cells that a box of pixels touches."""
    return Box(
        box.top // STRIDE_PX, box.left // STRIDE_PX, -(-box.bottom // STRIDE_PX), -(-box.right // STRIDE_PX)
    )


def compute_weighted_cells(maps: NDArray[np.float32], window: Box, grid: WindowGrid) -> NDArray[np.uint16]:
    """Return a window's weighted contribution to `get_cell_box(window)`, from its (3, h, w) `maps`."""
    cells = get_cell_box(window)
    # A window need not be aligned to the cell grid.
    row_offset, column_offset = window.top % STRIDE_PX, window.left % STRIDE_PX
    shift = np.array([[1, 0, column_offset / STRIDE_PX], [0, 1, row_offset / STRIDE_PX]])
    stacked = cv2.merge([*maps, np.ones_like(maps[0])])
    shifted = cv2.warpAffine(stacked, shift, cells.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    rows, columns = (
        axis.compute_weights(start).take(
            np.arange(count) * STRIDE_PX + STRIDE_PX // 2 - start % STRIDE_PX, mode="clip"
        )
        for axis, start, count in zip((grid.rows, grid.columns), window[:2], cells.shape, strict=True)
    )
    shifted *= np.outer(rows * _FIXED_POINT_ONE, columns).repeat(CHANNELS).reshape(shifted.shape)
    return np.rint(shifted).astype(np.uint16)


def to_cell_coordinates(col_row: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert pixel coordinates to cell coordinates, whose origin is the first cell's centre."""
    return col_row / STRIDE_PX - 0.5


def interpolate_attributes(sums: NDArray[np.uint16], col_row: NDArray[np.float64]) -> NDArray[np.float32]:
    """Sample the three maps at `col_row` by bilinear interpolation. NaN where no window contributed."""
    points = col_row.astype(np.float32)
    # `cv2.remap` requires fewer than 32,767 points per row, so they are reshaped to rows of 1,024.
    point_rows = np.resize(points, (-(-len(points) // 1024), 1024, 2))
    sampled = cv2.remap(sums.astype(np.float32), point_rows, None, cv2.INTER_LINEAR).reshape(-1, CHANNELS)
    with np.errstate(invalid="ignore"):
        return sampled[: len(points), :-1] / sampled[: len(points), -1:]
