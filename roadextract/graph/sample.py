"""Point sampling of the probability raster, for decisions that need more than the skeleton."""

import numpy as np

from roadextract.geo.box import Box
from roadextract.geo.probability import NO_DATA, ProbabilityRaster
from roadextract.geo.ragged import Floats, Ints, list_group_members

READ_PX = 512


def sample_probability_u8(raster: ProbabilityRaster, xy: Floats) -> Ints:
    """Sample `raster` at `xy`, in `Paths` coordinates (metres), reading one small window per tile."""
    grid = raster.grid
    col, row = np.floor(xy.reshape(-1, 2) / grid.gsd_m).astype(np.intp).T
    probability_u8 = np.full(len(col), NO_DATA)
    inside = np.flatnonzero((col >= 0) & (col < grid.width) & (row >= 0) & (row < grid.height))
    tile = row[inside] // READ_PX * grid.width + col[inside] // READ_PX
    for members in list_group_members(tile):
        group = inside[members]
        rows, cols = row[group], col[group]
        box = Box(int(rows.min()), int(cols.min()), int(rows.max()) + 1, int(cols.max()) + 1)
        probability_u8[group] = raster.read_box(box)[rows - box.top, cols - box.left]
    return probability_u8.reshape(xy.shape[:-1])
