"""Saving finished blocks to disk, and reading the blended probability as their sum."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA, quantise_threshold
from roadextract.geo.ragged import list_group_members
from roadextract.geo.regrid import MARGIN_PX, Regrid
from roadextract.inference import attributes
from roadextract.inference.blocks import FIXED_POINT_ONE, Block, Sums
from roadextract.io.atomic import write_atomically
from roadextract.nets.registry import ATTRIBUTES, BAND, CENTRELINE
from roadextract.scene.plan import Plan

_TILE_CELLS = 256  # The attributes are read in square tiles of this side length, in cells.


def _to_probability_u8(sums: Sums) -> NDArray[np.uint8]:
    probability_u8 = cv2.convertScaleAbs(
        np.minimum(sums, FIXED_POINT_ONE), alpha=MAX_PROBABILITY_U8 / FIXED_POINT_ONE
    )
    if not sums.min():
        probability_u8[sums == 0] = NO_DATA
    return probability_u8


def _compute_min_road_sum(threshold: float) -> int:
    """Return the minimum fixed-point sum that is classified as road at `threshold`."""
    return math.ceil((quantise_threshold(threshold) - 0.5) / MAX_PROBABILITY_U8 * FIXED_POINT_ONE)


class Blend:
    """A `ProbabilityRaster` over a directory of block files, each written atomically."""

    binary = False

    def __init__(self, plan: Plan, blocks: Sequence[Block], directory: Path) -> None:
        self.plan, self.grid, self.blocks, self._directory = plan, plan.grid, blocks, directory
        outputs = blocks[0].outputs if blocks else ()
        # The graph is traced from the narrow centreline where there is one. The mask is always the band.
        self._graph_output = CENTRELINE if CENTRELINE in outputs else BAND
        self.attributes = self._sample_attributes if ATTRIBUTES in outputs else None
        """Samples the surface, main and minor maps at (n, 2) columns and rows, if the model has them."""
        self._tree = shapely.STRtree([shapely.box(*block.box.bounds) for block in blocks])

    def has_block(self, block: Block) -> bool:
        """Whether the block is finished. An empty file denotes a block with no valid pixel."""
        path = self._directory / block.name
        return path.exists() and path.stat().st_size in (0, 2 * block.size)

    def save_block(self, block: Block, sums: Sums | None) -> None:
        """Write a finished block atomically and durably."""
        try:
            with write_atomically(self._directory / block.name) as file:
                file.write(b"" if sums is None else sums.data)
        except OSError as error:
            raise RoadExtractError(
                f"Cannot write in {self._directory.parents[2]}: {error.strerror}. "
                "Free some space, and run the same command again."
            ) from error

    def read_box(self, box: Box) -> NDArray[np.uint8]:
        sums = self._accumulate_sums(box, self._graph_output)
        return np.full(box.shape, NO_DATA, np.uint8) if sums is None else _to_probability_u8(sums)

    def project_boxes(self, grid: Grid) -> list[Box]:
        """Return the blocks' bounding boxes on `grid`. All pixels outside them are NoData."""
        return [Regrid(grid, self.grid, block.box.expand_by(MARGIN_PX)).source_box for block in self.blocks]

    def resample_mask(self, grid: Grid, box: Box, threshold: float) -> NDArray[np.uint8] | None:
        """Return `box` of the mask on `grid`: 1 for road, 0 or NO_DATA. None if it is all NoData."""
        if (sums := self._resample_sums(grid, box)) is None:
            return None
        mask = (sums >= _compute_min_road_sum(threshold)).view(np.uint8)
        if not sums.min():
            mask[sums == 0] = NO_DATA
        return mask

    def resample_probability(self, grid: Grid, box: Box) -> NDArray[np.float32] | None:
        """Return `box` of the probability on `grid`, with NaN for NoData. None if it is all NoData."""
        if (sums := self._resample_sums(grid, box)) is None:
            return None
        return np.where(
            sums > 0, np.minimum(sums, FIXED_POINT_ONE) / np.float32(FIXED_POINT_ONE), np.float32(np.nan)
        )

    def _resample_sums(self, grid: Grid, box: Box) -> NDArray[Any] | None:
        regrid = Regrid(self.grid, grid, box)
        if regrid.source_box.empty or (sums := self._accumulate_sums(regrid.source_box)) is None:
            return None
        if regrid.exact:
            return regrid.resample_pixels(sums, cv2.INTER_NEAREST, outside=0)
        resampled = regrid.resample_pixels(sums, cv2.INTER_LINEAR)
        if sums.all():
            return resampled
        # Normalised convolution: average only valid pixels, so that adjacent NoData does not lower them.
        valid_weight = regrid.resample_pixels((sums > 0).astype(np.float32), cv2.INTER_LINEAR)
        mean = (resampled / valid_weight.clip(0.5)).clip(1, FIXED_POINT_ONE)
        return np.where(valid_weight >= 0.5, mean, 0).astype(np.uint16)

    def _sample_attributes(self, col_row: NDArray[np.float64]) -> NDArray[np.float32]:
        values = np.full((len(col_row), 3), np.nan, np.float32)
        points = attributes.to_cell_coordinates(col_row)
        tile_key = np.floor(points / _TILE_CELLS).astype(np.int64) @ [1, 1 << 32]
        for group in list_group_members(tile_key):
            left, top = np.floor(points[group[0]] / _TILE_CELLS).astype(int) * _TILE_CELLS
            cells = Box(top, left, top + _TILE_CELLS + 1, left + _TILE_CELLS + 1)
            if (sums := self._accumulate_sums(cells, ATTRIBUTES)) is not None:
                values[group] = attributes.interpolate_attributes(sums, points[group] - (left, top))
        return values

    def _accumulate_sums(self, box: Box, output: str = BAND) -> Sums | None:
        """Add up the blocks' sums of one output, over a box of that output's own pixels or cells."""
        total, stride = None, attributes.STRIDE_PX if output == ATTRIBUTES else 1
        for index in self._tree.query(shapely.box(*np.multiply(box.bounds, stride))):
            block = self.blocks[index]
            path = self._directory / block.name
            if not (overlap := block.layout[output][0].clip_to(box)).empty and path.stat().st_size:
                # Given a Path, NumPy would resolve it, which takes longer than a small read.
                extent, sums = block.get_output_sums(np.asarray(np.memmap(str(path), np.uint16, "r")), output)
                total = np.zeros((*box.shape, *sums.shape[2:]), np.uint16) if total is None else total
                total[overlap.get_slices(box)] += sums[overlap.get_slices(extent)]
        return total
