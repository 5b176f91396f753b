"""Auxiliary targets of multi-output networks. Each source supervises only the outputs that it labels."""

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA, is_road
from roadextract.labels.dataset import DataSet
from roadextract.labels.truth import Truth, VectorTruth
from roadextract.labels.widths import draw_centrelines
from roadextract.training.data.tiles import CENTRELINE, MAIN, MINOR, SURFACE

CENTRELINE_M = 3.6  # Narrow enough to separate two carriageways, and wide enough to learn.
VERGE_M = 12.0
_MAIN_ROADS = ("motorway", "trunk", "primary", "secondary", "tertiary")
# Target values (main road, minor way) of each class. Where roads overlap, the later class takes precedence.
_CLASSES = {
    ("service", "track"): (0, MAX_PROBABILITY_U8),
    ("residential", "living_street", "unclassified"): (0, 0),
    (*_MAIN_ROADS, *(f"{name}_link" for name in _MAIN_ROADS)): (MAX_PROBABILITY_U8, 0),
}


def make_auxiliary_labels(
    original: NDArray[np.uint8], band: NDArray[np.uint8], truth: Truth, grid: Grid, box: Box, data: DataSet
) -> NDArray[np.uint8]:
    """Make a tile's (h, w, 4) auxiliary labels from its `original` road mask and its `band` target."""
    labels = np.full((*band.shape, 4), NO_DATA, np.uint8)
    if isinstance(truth, VectorTruth) and len(truth.lines) == len(truth.shapes):
        # The centreline is labelled wherever the band is.
        labels[..., CENTRELINE] = truth.read_box(grid, box, width_m=CENTRELINE_M) % NO_DATA
        for highways, values in _CLASSES.items():
            labels[truth.read_box(grid, box, highways=highways) == MAX_PROBABILITY_U8, MAIN:] = values
    else:
        labels[..., CENTRELINE] = draw_centrelines(original, grid.gsd_m, CENTRELINE_M)
    if data.streets_only:
        labels[is_road(band), MINOR] = 0
    labels[band == NO_DATA] = NO_DATA
    if data.surface and not (isinstance(truth, VectorTruth) and len(truth.lines)):
        labels[..., SURFACE] = np.where(add_verges(is_road(original), grid.gsd_m), original, NO_DATA)
    return labels


def add_verges(road: NDArray[np.bool_], gsd_m: float) -> NDArray[np.bool_]:
    """Dilate `road` by VERGE_M. The surface is supervised only there, to learn width and not presence."""
    return cv2.distanceTransform((~road).view(np.uint8), cv2.DIST_L2, 3) * gsd_m <= VERGE_M
