"""Masks compared pixel by pixel on the truth's grid, a block at a time."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.probability import NO_DATA
from roadextract.geo.regrid import Regrid
from roadextract.metrics.pixel import CoverageCounts, PixelCounts
from roadextract.outputs.error_images import Painter

Reader = Callable[[Box], NDArray[np.uint8]]
"""Reads a box of a mask: 1 for road, 0 for background, or NO_DATA."""

_BLOCK_PX = 2048


def count_pixels(
    grid: Grid, truth: Reader, proposal: Reader, paint: Painter | None, ignore_coverage: bool
) -> tuple[PixelCounts, CoverageCounts]:
    """Count the pixels in which both have data, or with `ignore_coverage` all that are labelled."""
    counts, coverage = PixelCounts(), CoverageCounts()
    for box in grid.box.split_into_tiles(_BLOCK_PX):
        labels, proposed = truth(box), proposal(box)
        labelled = labels != NO_DATA
        covered = labelled & (proposed != NO_DATA)
        coverage += CoverageCounts(int(np.count_nonzero(covered)), int(np.count_nonzero(labelled)))
        counted = labelled if ignore_coverage else covered
        true, predicted = (labels == 1) & counted, (proposed == 1) & counted
        counts += PixelCounts.from_arrays(true, predicted)
        if paint:
            paint(box, true, predicted)
    return counts, coverage


def make_regridded_reader(read: Reader, source: Grid, target: Grid) -> Reader:
    """Wrap `read` to resample from the `source` grid to `target`, by nearest neighbour."""

    def read_target(box: Box) -> NDArray[np.uint8]:
        regrid = Regrid(source, target, box)
        if regrid.source_box.empty:
            return np.full(box.shape, NO_DATA, np.uint8)
        return regrid.resample_pixels(read(regrid.source_box), cv2.INTER_NEAREST, outside=NO_DATA)

    return read if source == target else read_target
