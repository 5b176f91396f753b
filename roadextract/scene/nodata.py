"""NoData that depends on a region's shape: undeclared collars, and a declared 0 or 255.

Clipped roads, roofs and shadows have the same values as both. Sizes are in pixels of a source's reduced grid,
which are 0.5 to 1 m.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.scene.decode import Pixels
from roadextract.scene.limits import CELL_PX
from roadextract.scene.source import Source

# A collar is wider than a road, unless it lies directly on the raster's edge.
MIN_COLLAR_WIDTH_PX = 25
# It follows the edge for longer than a roof does. Roofs do not clip to black, so a black collar needs less.
MIN_CONTACT_PX = 256
MIN_BLACK_CONTACT_PX = 48
# A constant region of this area exceeds any roof, and is not traced to the edge. This bounds the reads.
MAX_TRACED_AREA_PX = 500**2
MAX_TRACED_BLACK_AREA_PX = 200**2  # Only shadows clip to black, and they are smaller.
# A region of the declared NoData value is a clipped shadow or roof if its extent and its contact with the
# raster's edge are below these.
MAX_CLIPPED_EXTENT_PX: dict[Any, int] = {0: 16, 255: 128}
MAX_CLIPPED_CONTACT_PX = 48
FRINGE_PX = 8  # Extent of JPEG ringing at a collar's boundary.
FRINGE_TOLERANCE = 16
MIN_BORDER_RUN_PX = 4  # A region with this run on a cell's border may continue in the adjacent cell.
MIN_CONSTANT_RUN_PX = 16  # Such a run of another colour triggers the read of the raster's corners.

FillValue = float | tuple[float, ...]
"""One value for all bands, or one per band."""
Mask = NDArray[np.uint8]
"""An OpenCV mask, of 0 and 255."""
Reader = Callable[[Box], Pixels]


def find_valid_pixels(
    source: Source, cell: Box, read: Reader, get_corner_values: Callable[[], list[FillValue]]
) -> NDArray[np.bool_]:
    """Return the cell's validity mask, without collars and with small clipped regions.

    Adjacent cells and the raster's corners are read only if the cell's border has a constant run.
    """
    values, valid = read(cell)
    if not valid.any():
        return valid
    if source.nodata in MAX_CLIPPED_EXTENT_PX and not valid.all():
        valid = _restore_clipped_pixels(source, cell, read, 255 if source.nodata else 0)
    if source.given_nodata:
        return valid
    border, border_valid = _get_border(values), _get_border(valid)
    fill_values: list[FillValue] = [0, 255 if values.dtype == np.uint8 else 65535]
    repeats = (border[:, 1:] == border[:, :-1]).all(axis=2) & border_valid[:, 1:]
    for fill_value in fill_values:
        repeats &= _match_value(border[:, 1:], fill_value) == 0
    if not source.bands.paletted and _has_run(repeats * np.uint8(255), MIN_CONSTANT_RUN_PX):
        fill_values += get_corner_values()
    for fill_value in set(fill_values):
        # A black hole may lie wholly inside the cell, so every MIN_COLLAR_WIDTH_PX-th row is tested too.
        rows = slice(None, None, MIN_COLLAR_WIDTH_PX)
        has_hole = fill_value == 0 and _has_run(
            _match_value(values[rows], 0) * valid[rows], MIN_COLLAR_WIDTH_PX
        )
        if has_hole or _has_run(_match_value(border, fill_value) * border_valid, MIN_BORDER_RUN_PX):
            box, collar = _find_collar(source, cell, read, fill_value)
            valid = valid & ~_add_fringe(source, cell, read, box, collar, fill_value)
    return valid


def _restore_clipped_pixels(source: Source, cell: Box, read: Reader, nodata: int) -> NDArray[np.bool_]:
    """Return the cell's validity mask, in which small regions of the declared `nodata` are valid."""
    box = cell.expand_by(MAX_CLIPPED_EXTENT_PX[nodata] + FRINGE_PX).clip_to(source.reduced.box)
    values, valid = read(box)
    fill = declared = _match_value(values, nodata) * ~valid
    if not (source.given_nodata or source.masked or source.bands.paletted):
        count, labels, stats, _ = cv2.connectedComponentsWithStats(declared)
        extent_px = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1)
        contact_px = np.bincount(_get_border(labels)[0], minlength=count)
        is_fill = (extent_px >= MAX_CLIPPED_EXTENT_PX[nodata]) | (contact_px >= MAX_CLIPPED_CONTACT_PX)
        fill = declared * is_fill[labels]
    return (valid | (declared > 0))[cell.get_slices(box)] & ~_add_fringe(
        source, cell, read, box, fill, nodata
    )


def _find_collar(source: Source, cell: Box, read: Reader, fill_value: FillValue) -> tuple[Box, Mask]:
    """Return a box around the cell, and the collar of `fill_value` in it."""
    raster_box = source.reduced.box
    min_contact_px = min(MIN_CONTACT_PX if fill_value else MIN_BLACK_CONTACT_PX, *raster_box.shape)
    max_area_px = MAX_TRACED_AREA_PX if fill_value else MAX_TRACED_BLACK_AREA_PX
    # The small margin is sufficient unless it leaves a wide constant region in the cell unclassified.
    for margin_px in (MIN_COLLAR_WIDTH_PX, CELL_PX):
        box = cell.expand_by(margin_px).clip_to(raster_box)
        values, valid = read(box)
        # Beyond the raster's edge counts as NoData, so a collar on that edge can have any width.
        padding = np.reshape(np.abs(np.subtract(cell.expand_by(margin_px), box)), (2, 2)).T
        interior = box.get_slices(cell.expand_by(margin_px))
        exterior = np.pad(~valid * np.uint8(255), padding, constant_values=255)
        similar = np.pad(_match_value(values, fill_value, with_ringing=True), padding) | exterior
        wide = cv2.morphologyEx(similar, cv2.MORPH_OPEN, np.ones((MIN_COLLAR_WIDTH_PX,) * 2, np.uint8))[
            interior
        ]
        collar = candidates = wide & _match_value(values, fill_value) * valid
        if not candidates.any():
            break
        count, labels, stats, _ = cv2.connectedComponentsWithStats(candidates)
        contact_px = np.bincount(
            labels[cv2.dilate(exterior, np.ones((3, 3), np.uint8))[interior] > 0], minlength=count
        )
        is_collar = (contact_px >= min_contact_px) | (stats[:, cv2.CC_STAT_AREA] >= max_area_px)
        collar = candidates * is_collar[labels]
        if np.array_equal(collar[cell.get_slices(box)], candidates[cell.get_slices(box)]):
            break
    return box, collar


def _add_fringe(
    source: Source, cell: Box, read: Reader, box: Box, fill: Mask, fill_value: FillValue
) -> NDArray[np.bool_]:
    """Crop `fill` from `box` to `cell`, with the pixels that compression or resampling has mixed into it."""
    padded = cell.expand_by(2 * FRINGE_PX).clip_to(box)
    fill = fill[padded.get_slices(box)]
    if fill.any():
        similar = _match_value(read(padded).values, fill_value, with_ringing=True)
        fringe = cv2.dilate(fill, np.ones((2 * FRINGE_PX + 1,) * 2, np.uint8)) & similar
        fill = cv2.morphologyEx(fringe, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    if source.step != (1, 1) or source.overview is not None or source.rectify:
        fill = cv2.dilate(fill, np.ones((3, 3), np.uint8))
    return fill[cell.get_slices(padded)] > 0


def read_corner_values(raster_box: Box, read: Reader) -> list[FillValue]:
    """Return the values at the raster's corners, or none for a rendered image, which is flat throughout."""
    # The imagery inside a collar crosses the middle row, most probably near its centre.
    centre_row = Box(raster_box.bottom // 2, 0, raster_box.bottom // 2 + 1, raster_box.right)
    cells = sorted(
        centre_row.list_tiles(CELL_PX), key=lambda cell: abs(cell.left + cell.right - raster_box.right)
    )
    corner_values: list[FillValue] = [
        tuple(read(Box(row, column, row + 1, column + 1)).values[0, 0].tolist())
        for row, column in product((0, raster_box.bottom - 1), (0, raster_box.right - 1))
    ]
    for cell in cells[:: len(cells) // 32 + 1]:
        values, valid = (array[::4, ::4] for array in read(cell.clip_to(raster_box)))
        imagery = np.logical_and.reduce([valid, *(_match_value(values, v) == 0 for v in corner_values)])
        pairs = imagery[:, 1:] & imagery[:, :-1]
        if np.count_nonzero(pairs) > 0.01 * pairs.size:
            is_textured = (values[:, 1:] != values[:, :-1]).any(axis=2)[pairs].mean() > 0.5
            return corner_values if is_textured else []
    return []


def _match_value(values: NDArray[Any], fill_value: FillValue, *, with_ringing: bool = False) -> Mask:
    """Select the pixels of `fill_value`, within floating-point rounding or JPEG's error at 0 and 255."""
    tolerance = 1e-6 * float(np.abs(fill_value).max())
    if values.dtype == np.uint8 and fill_value in (0, 255):
        tolerance = FRINGE_TOLERANCE if with_ringing else 2
    band_values = np.broadcast_to(fill_value, values.shape[2]).astype(float)
    return cv2.inRange(values, tuple(band_values - tolerance), tuple(band_values + tolerance))


def _get_border(array: NDArray[Any]) -> NDArray[Any]:
    """Concatenate the four sides of an image into one row."""
    return np.concatenate([array[0], array[:, 0], array[-1], array[:, -1]])[None]


def _has_run(mask: Mask, length_px: int) -> bool:
    return b"\xff" * length_px in mask.tobytes()
