"""Detection of files that hide one another: several dates, copies or products of one area."""

import logging
from collections.abc import Sequence
from contextlib import closing
from itertools import product

import cv2
import numpy as np
import shapely

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.regrid import Regrid, project_outline
from roadextract.scene.cells import CellCache
from roadextract.scene.overviews import SAMPLE_SIZE_PX, are_samples_different
from roadextract.scene.source import Source

log = logging.getLogger(__name__)

MIN_OVERLAP_FRACTION = 0.4  # Adjacent map sheets cover less of a file than this.
MIN_DIFFERENT_FRACTION = 0.25  # Of a file's valid samples.
MIN_DUPLICATE_FRACTION = 0.8  # Above this overlap, even a file with equal samples is a conflict.
SAMPLE_POSITIONS = (0.1, 0.37, 0.63, 0.9)  # Fractions of a file's width and height.


def check_overlaps(sources: Sequence[Source], *, from_directory: bool) -> None:
    """Report a file that is hidden by files of higher priority, or that overlaps another kind of product.

    A directory specifies no priority among files of equal resolution, so there a conflict is an error.
    """
    if len(sources) < 2:
        return
    footprints = np.array([project_outline(source.grid, sources[0].grid) for source in sources])
    footprints[~shapely.is_valid(footprints)] = None
    tree = shapely.STRtree(footprints)
    for index, (source, footprint) in enumerate(zip(sources, footprints, strict=True)):
        above = np.array([other for other in tree.query(footprint) if other < index], int)
        if not len(above):
            continue
        overlaps = shapely.intersection(footprints[above], footprint)
        overlap_areas = shapely.area(overlaps)
        top_index = above[overlap_areas.argmax()]
        top = sources[top_index]
        if top.is_single_band != source.is_single_band:
            is_conflict = overlap_areas.max() > min(footprint.area, footprints[top_index].area) / 2
        else:
            area = shapely.union_all(overlaps).area
            may_be_duplicate = area > MIN_DUPLICATE_FRACTION * max(footprint.area, footprints[top_index].area)
            is_conflict = area > MIN_OVERLAP_FRACTION * footprint.area and _is_hidden(
                source, [sources[other] for other in above], may_be_duplicate
            )
        is_coarser = source.acquisition[-1] > top.acquisition[-1]
        if is_conflict and from_directory and (top.is_single_band or source.is_single_band or not is_coarser):
            raise RoadExtractError(
                f"{top.name} and {source.name} cover the same area, as two dates or products do. List only "
                "the files to use, in order of priority; stack single bands with gdalbuildvrt -separate."
            )
        if is_conflict:
            log.warning("%s is read only where %s, which has priority, has NoData.", source.name, top.name)


def _is_hidden(source: Source, above: Sequence[Source], may_be_duplicate: bool) -> bool:
    """Compare pixel samples: overlapping tiles are equal, and seamline cuts only share a bounding box."""
    valid_count = hidden_count = different_count = 0
    with closing(CellCache()) as cells:
        for position in product(SAMPLE_POSITIONS, repeat=2):
            row, column = np.multiply(position, source.reduced.box.shape).astype(int).tolist()
            box = Box(row, column, row, column).expand_by(SAMPLE_SIZE_PX // 2).clip_to(source.reduced.box)
            values, valid = cells.read_box(source, box)
            valid_count += bool(valid.any())
            for other in above:
                regrid = Regrid(other.reduced, source.reduced, box)
                if regrid.source_box.empty:
                    continue
                pixels = cells.read_box(other, regrid.source_box)
                other_valid = regrid.resample_pixels(
                    pixels.valid.view(np.uint8), cv2.INTER_NEAREST, outside=0
                )
                if (hidden := valid & other_valid.view(bool)).sum() > valid.sum() / 2:
                    other_values = np.atleast_3d(regrid.resample_pixels(pixels.values, cv2.INTER_LINEAR))
                    other_values = np.where(hidden[..., None], other_values, values)
                    hidden_count += 1
                    different_count += are_samples_different(values, other_values)
                    break
    return different_count > MIN_DIFFERENT_FRACTION * valid_count or (
        may_be_duplicate and hidden_count > MIN_DUPLICATE_FRACTION * valid_count
    )
