"""Uniform sampling of an acquisition, for its contrast stretch and its fraction of valid pixels."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import shapely

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.regrid import get_enclosing_box, project_shape
from roadextract.runtime.parallel import map_in_threads
from roadextract.scene.area import rasterise_area
from roadextract.scene.cells import CellCache
from roadextract.scene.decode import get_value_type
from roadextract.scene.land_sampling import LandSample, Patches, sample_land, sample_patches
from roadextract.scene.limits import CELL_PX
from roadextract.scene.source import Source

SAMPLED_PX = 32 * CELL_PX**2  # Sampling stops at this number of valid pixels.


def sample_scene_statistics(
    sources: Sequence[Source], cells: CellCache, area: shapely.Geometry | None, grid: Grid
) -> tuple[LandSample, float]:
    """Return a land sample and the fraction of valid pixels. `area` is in the CRS of `grid`."""
    areas = [None if area is None else project_shape(area, grid.crs, source.reduced) for source in sources]
    boxes = [
        source.reduced.box if part is None else get_enclosing_box(part.bounds).clip_to(source.reduced.box)
        for source, part in zip(sources, areas, strict=True)
    ]
    dtype, bands = get_value_type(sources[0])
    empty_sample = sample_patches(np.zeros((1, 1, bands), dtype), np.zeros((1, 1), bool))

    def sample_cell(cell: tuple[int, Box]) -> tuple[Patches, int, int]:
        """Return the cell's sample, its pixel count in the area, and its valid pixel count."""
        index, box = cell
        part = areas[index]
        in_area = np.ones(box.shape, bool) if part is None else rasterise_area(part, box)
        if not in_area.any():
            return empty_sample, 0, 0
        if sources[index].stream:  # A stream is decoded in full anyway, so detect truncation now.
            _, _, bottom, right = boxes[index]
            cells.read_box(sources[index], Box(bottom - 1, right - 1, bottom, right))
        values, valid = cells.read_box(sources[index], box)
        valid = valid & in_area
        sample = sample_patches(values, valid)
        return sample, int(np.count_nonzero(in_area)), int(np.count_nonzero(valid))

    samples, total_px, valid_px = [empty_sample], 0, 0
    # These cells are always read. Sorting them into file order decodes each large block once.
    scattered = _scatter_cells(boxes)
    initial_cells = sorted(islice(scattered, SAMPLED_PX // CELL_PX**2))
    with map_in_threads(sample_cell, chain(initial_cells, scattered)) as results:
        for sample, cell_px, cell_valid_px in results:
            samples.append(sample)
            total_px, valid_px = total_px + cell_px, valid_px + cell_valid_px
            if valid_px >= SAMPLED_PX:
                break
    return sample_land(samples), valid_px / max(total_px, 1)


def _scatter_cells(boxes: Sequence[Box]) -> Iterator[tuple[int, Box]]:
    """Yield each cell of `boxes` once, in a golden-ratio low-discrepancy order, so any prefix is uniform."""
    spans = [
        Box(b.top // CELL_PX, b.left // CELL_PX, -(-b.bottom // CELL_PX), -(-b.right // CELL_PX))
        for b in boxes
    ]
    counts = [0 if box.empty else math.prod(span.shape) for box, span in zip(boxes, spans, strict=True)]
    starts = np.cumsum([0, *counts])
    count = int(starts[-1])
    step = next(n for n in range(round(count * 0.618), count + 2) if math.gcd(n, count) == 1)
    for iteration in range(count):
        cell_index = iteration * step % count
        index = int(np.searchsorted(starts, cell_index, "right")) - 1
        row, column = divmod(cell_index - int(starts[index]), spans[index].shape[1])
        top, left = (spans[index].top + row) * CELL_PX, (spans[index].left + column) * CELL_PX
        yield index, Box(top, left, top + CELL_PX, left + CELL_PX).clip_to(boxes[index])
