"""Blocks of windows: the unit of work, of resuming and of distribution between machines.

A block is the sum of its windows' weighted probabilities, in fixed point. Each window belongs to one block
and the weights sum to 1, so the scene's probability is the sum of the blocks, in any order.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.inference import attributes
from roadextract.inference.adaptive import predict_adaptively
from roadextract.inference.base_engine import Engine
from roadextract.inference.options import InferenceOptions
from roadextract.inference.trimming import predict_trimmed
from roadextract.inference.views import VIEWS
from roadextract.inference.windows import WindowGrid
from roadextract.nets.registry import ATTRIBUTES, BAND
from roadextract.scene.scene import Scene

# Fixed-point value of probability 1, with headroom for rounding in uint16. A sum of 0 means NoData.
FIXED_POINT_ONE = 60_000
NODATA_EDGE_PX = 3
Sums = NDArray[np.uint16]


@dataclass(frozen=True)
class Block:
    """Neighbouring windows, and the part of the scene's grid that they cover."""

    box: Box
    windows: tuple[Box, ...]
    outputs: tuple[str, ...] = (BAND,)
    """The names of the network's outputs, whose sums are concatenated in one array."""

    @property
    def name(self) -> str:
        return "-".join(map(str, self.box))

    @property
    def layout(self) -> dict[str, tuple[Box, tuple[int, ...]]]:
        """The box and the shape of each output's sums. The attributes are on coarser cells."""
        cells = attributes.get_cell_box(self.box)
        coarse = cells, (*cells.shape, attributes.CHANNELS)
        return {name: coarse if name == ATTRIBUTES else (self.box, self.box.shape) for name in self.outputs}

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.layout.values())

    def get_output_sums(self, sums: Sums, output: str) -> tuple[Box, Sums]:
        """One output's box, and a view of its part of the block's sums."""
        *earlier, (box, shape) = [*self.layout.values()][: self.outputs.index(output) + 1]
        start = sum(math.prod(shape) for _, shape in earlier)
        return box, sums[start : start + math.prod(shape)].reshape(shape)


def build_window_grid(scene: Scene, options: InferenceOptions) -> WindowGrid:
    """Align windows to the full scene, so that a subset has the same context and the same prediction."""
    full_box = scene.plan.full_scene_box
    return WindowGrid(*full_box.shape, options.window_px, options.effective_overlap_px, origin=full_box[:2])


def plan_blocks(scene: Scene, options: InferenceOptions, outputs: tuple[str, ...] = (BAND,)) -> list[Block]:
    """Group into blocks the windows that hold some imagery of the area of interest."""
    if not scene.plan.valid_fraction:
        return []
    grid, side, footprint = build_window_grid(scene, options), options.block_windows, scene.footprint_px
    shapely.prepare(footprint)
    blocks = []
    lefts = np.array(grid.columns.starts)
    first = np.arange(0, len(lefts), side)
    rights = np.maximum.reduceat(lefts, first) + grid.columns.size_px
    for row in range(0, len(grid.rows.starts), side):
        # A whole row of blocks is tested at once, because a narrow area of interest intersects few of them.
        tops = grid.rows.starts[row : row + side]
        if tops[0] >= scene.grid.height or tops[-1] + grid.rows.size_px <= 0:
            continue
        spans = shapely.box(lefts[first], tops[0], rights, tops[-1] + grid.rows.size_px)
        for column in first[shapely.intersects(footprint, spans)].tolist():
            boxes = np.array(list(grid.iterate_boxes(slice(row, row + side), slice(column, column + side))))
            top, left, bottom, right = (boxes + np.array([0.4, 0.4, -0.4, -0.4])).T
            if len(boxes := boxes[shapely.intersects(footprint, shapely.box(left, top, right, bottom))]):
                span = Box(*boxes[:, :2].min(0).tolist(), *boxes[:, 2:].max(0).tolist())
                windows = tuple(Box(*box) for box in boxes.tolist())
                blocks.append(Block(span.clip_to(scene.grid.box), windows, outputs))
    return blocks


def compute_block(
    block: Block,
    scene: Scene,
    engine: Engine,
    options: InferenceOptions,
    map_batches: Callable[..., Iterator[Any]] = map,
    advance_progress: Callable[[int], None] = lambda windows: None,
) -> Sums | None:
    """Run the network on a block's windows and sum their weighted predictions. Return None if none is valid.

    With a thread pool's `map` as `map_batches`, reading overlaps the network.
    """
    grid = build_window_grid(scene, options)

    def run_engine(rgb: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        if options.tta == "auto":
            return predict_adaptively(engine, rgb)
        return engine.predict_windows(rgb, VIEWS[options.tta])

    def compute_weighted_predictions(batch: tuple[Box, ...]) -> list[tuple[str, Box, Sums]]:
        windows = [(box, *scene.read_with_context(box)) for box in batch]
        windows = [window for window in windows if window[-1].any()]
        if not windows:
            return []
        batch_rgb = np.stack([grid.pad_window(rgb) for _, rgb, *_ in windows])
        predictions = predict_trimmed(run_engine, batch_rgb, [valid for _, _, valid, _ in windows])
        if any(np.isnan(prediction.max()) for prediction in predictions):
            raise RoadExtractError("The model predicts NaN: its weights are corrupt.")
        contributions = []
        for index, (box, _, valid, in_area) in enumerate(windows):
            weights, (height, width) = grid.compute_weights(box, FIXED_POINT_ONE), box.shape
            for name, prediction in zip(block.outputs, predictions, strict=True):
                if name == ATTRIBUTES:
                    cells = attributes.compute_weighted_cells(prediction[index], box, grid)
                    contributions.append((name, attributes.get_cell_box(box), cells))
                else:
                    probability = _suppress_nodata_edge(prediction[index, 0, :height, :width], valid)
                    contributions.append((name, box, _to_fixed_point(probability, weights, in_area)))
        return contributions

    batches = [block.windows[i : i + engine.batch] for i in range(0, len(block.windows), engine.batch)]
    total = None
    for batch, results in zip(batches, map_batches(compute_weighted_predictions, batches), strict=True):
        for output, box, weighted in results:
            total = np.zeros(block.size, np.uint16) if total is None else total
            block_box, sums = block.get_output_sums(total, output)
            if not (overlap := box.clip_to(block_box)).empty:
                sums[overlap.get_slices(block_box)] += weighted[overlap.get_slices(box)]
        advance_progress(len(batch))
    return total


def _suppress_nodata_edge(probability: NDArray[np.float32], valid: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Limit probabilities adjacent to NoData to the interior's, since a fill edge can resemble a road."""
    if valid.all():
        return probability
    inner = cv2.erode(valid.view(np.uint8), np.ones((2 * NODATA_EDGE_PX + 1,) * 2, np.uint8))
    return np.minimum(
        probability, cv2.dilate(probability * inner, np.ones((2 * NODATA_EDGE_PX + 3,) * 2, np.uint8))
    )


def _to_fixed_point(
    probability: NDArray[np.float32], weights: NDArray[np.float32], valid: NDArray[np.bool_]
) -> Sums:
    weighted = cv2.multiply(probability, weights, dtype=cv2.CV_16U)
    np.maximum(weighted, 1, out=weighted)
    return weighted if valid.all() else weighted * valid
