"""Training tiles as memory-mapped arrays, so that memory use is independent of the data set's size."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA

ANCHORS = 128
CENTRELINE, SURFACE, MAIN, MINOR = range(4)
"""Channel indices of the auxiliary labels, which only multi-output networks use."""


@dataclass(frozen=True, eq=False)
class Tile:
    """A file of (h, w, 4) uint8: the normalised RGB input at the model's resolution, and the label.

    The label is a road probability from 0 to MAX_PROBABILITY_U8, a class index, or NO_DATA if unlabelled.
    """

    path: Path
    shape: tuple[int, int]
    source: int
    area: str
    """Spatial block key. Tiles of one area are in the same split."""
    counted_px: int
    foreground_px: int
    """Number of road pixels. With class indices, every labelled pixel is foreground."""
    anchors: NDArray[np.int16]
    """Crop centres as (2, ANCHORS, 2) rows and columns: on any labelled pixel, then on the foreground.

    The second set is class-balanced if the labels are categorical.
    """
    has_auxiliary: bool = False
    streets_only: bool = False
    """Whether its source omits service roads and tracks."""
    negatives: NDArray[np.int16] = field(default_factory=lambda: np.empty((0, 2), np.int16))
    """Crop centres for hard negatives, as (n, 2) rows and columns."""

    @classmethod
    def write_arrays(
        cls,
        path: Path,
        rgb: NDArray[np.uint8],
        label: NDArray[np.uint8],
        source: int,
        area: str,
        categorical: bool = False,
    ) -> "Tile":
        """`label` is (h, w), or (h, w, 5) with the auxiliary labels after it."""
        label, auxiliary = np.atleast_3d(label)[..., 0], np.atleast_3d(label)[..., 1:]
        np.dstack([rgb, label]).tofile(path)
        if auxiliary.size:
            np.ascontiguousarray(auxiliary).tofile(path.with_suffix(".auxiliary"))
        labelled = np.flatnonzero(label != NO_DATA)
        values = label.ravel()[labelled]
        foreground = labelled if categorical else labelled[values >= MAX_PROBABILITY_U8 // 2]
        weights = 1 / np.bincount(values)[values] if categorical else None
        samples = [
            np.random.default_rng(0).choice(labelled, ANCHORS),
            np.random.default_rng(0).choice(
                foreground if len(foreground) else labelled,
                ANCHORS,
                p=None if weights is None else weights / weights.sum(),
            ),
        ]
        anchors = np.stack(np.unravel_index(samples, label.shape), -1).astype(np.int16)
        return cls(
            path, label.shape, source, area, len(labelled), len(foreground), anchors, bool(auxiliary.size)
        )

    def read_pixels(self) -> NDArray[np.uint8]:
        return np.memmap(self.path, np.uint8, "r", shape=(*self.shape, 4))

    def read_auxiliary(self) -> NDArray[np.uint8]:
        """Map the auxiliary labels. They have their own file, as OpenCV handles at most four channels."""
        return np.memmap(self.path.with_suffix(".auxiliary"), np.uint8, "r", shape=(*self.shape, 4))

    def read_rgb(self) -> NDArray[np.uint8]:
        return np.array(self.read_pixels()[..., :3])

    def read_labels(self) -> NDArray[np.uint8]:
        """Copy the label, with any auxiliary ones after it, as (h, w, n)."""
        return np.dstack(
            [self.read_pixels()[..., 3], *([self.read_auxiliary()] if self.has_auxiliary else [])]
        )

    def replace_labels(self, labels: NDArray[np.uint8]) -> "Tile":
        written = self.write_arrays(self.path, self.read_rgb(), labels, self.source, self.area)
        return replace(written, streets_only=self.streets_only, negatives=self.negatives)

    def add_negatives(self, mask: NDArray[np.bool_]) -> "Tile":
        """Add one hard negative anchor per 100 pixels of `mask`, and at most ANCHORS."""
        coordinates = np.argwhere(mask).astype(np.int16)
        samples = np.random.default_rng(0).choice(coordinates, min(ANCHORS, len(coordinates) // 100))
        return replace(self, negatives=np.vstack([self.negatives, samples]))
