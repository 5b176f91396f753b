"""A mosaic of one or more files, read as 8-bit RGB with square ground pixels."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.geo.regrid import Regrid, project_outline
from roadextract.scene.area import convert_to_pixels, rasterise_area
from roadextract.scene.cells import CACHED_PX, SERVICE_CACHED_PX, CellCache
from roadextract.scene.contrast import NEUTRAL, ContrastStretch, StretchRule
from roadextract.scene.land_sampling import Patches, choose_stride, sample_land, sample_patches
from roadextract.scene.plan import Plan
from roadextract.scene.statistics import sample_scene_statistics

# Reprojection leaves gaps of a few pixels between tiles. The limit is below a road's width, so that no road
# is inpainted.
MAX_INPAINTED_GAP_PX = 4


class _SourcePart(NamedTuple):
    """The contribution of one source to a box."""

    stretch: ContrastStretch
    regrid: Regrid
    values: NDArray[Any]
    valid: NDArray[np.bool_]
    """Validity mask of `values`."""
    used: NDArray[np.bool_]
    """Mask of the box's pixels that are taken from this source."""
    south_up: bool

    def sample_patches(self, stride_px: int) -> Patches:
        """Sample from north to south, so that the file's row order does not affect the stretch."""
        rows = slice(None, None, -1 if self.south_up else 1)
        return sample_patches(self.values[rows], self.valid[rows], stride_px)


class Scene:
    """An open scene. Reading is thread-safe."""

    def __init__(self, plan: Plan, cells: CellCache) -> None:
        self.plan, self.grid, self._cells = plan, plan.grid, cells
        self._area_px = None if plan.area is None else convert_to_pixels(plan.area, plan.grid)
        self._outlines = shapely.STRtree([project_outline(source.grid, plan.grid) for source in plan.sources])

    @cached_property
    def footprint_px(self) -> shapely.Geometry:
        """The union of the source footprints within the area of interest, in pixel coordinates."""
        files = shapely.union_all(self._outlines.geometries)
        return files if self._area_px is None else files.intersection(self._area_px)

    def read_box(
        self, box: Box, *, local_stretch: bool = True
    ) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """Return the (h, w, 3) RGB of `box`, and the mask of valid pixels in the area of interest.

        With `local_stretch`, the contrast stretch is fitted to the box, as inference requires. Otherwise the
        scene's stretch is used, so that adjacent boxes have no seam.
        """
        rgb, _, valid_in_area = self.read_with_context(box, local_stretch=local_stretch)
        return rgb, valid_in_area

    def read_with_context(
        self, box: Box, *, local_stretch: bool = True
    ) -> tuple[NDArray[np.uint8], NDArray[np.bool_], NDArray[np.bool_]]:
        """Return the RGB, the validity mask, and that mask restricted to the area of interest."""
        parts, valid = self._read_parts(box)
        # Sources with the same scene stretch are one acquisition, so they use one local stretch.
        stretches = {part.stretch: part.stretch for part in parts}
        for stretch in stretches if local_stretch else ():
            patches = [
                part.sample_patches(choose_stride(box.shape)) for part in parts if part.stretch == stretch
            ]
            stretches[stretch] = ContrastStretch.fit_sample(
                sample_land(patches), self.plan.stretch_rule, stretch
            )
        rgb: NDArray[Any] = np.full((*box.shape, 3), NEUTRAL, np.uint8)
        for stretch, regrid, values, part_valid, used, _ in parts:
            stretched = stretches[stretch].apply_stretch(values)
            if not regrid.exact and not part_valid.all():
                stretched = _extrapolate_colours(stretched, part_valid)
            stretched = regrid.resample_pixels(stretched, cv2.INTER_CUBIC)
            rgb = stretched if used.all() else cv2.copyTo(stretched, used.view(np.uint8), rgb)
        if not valid.all():
            rgb, valid = _inpaint_narrow_gaps(rgb, valid)
        return rgb, valid, valid if self._area_px is None else valid & rasterise_area(self._area_px, box)

    def _read_parts(self, box: Box) -> tuple[list[_SourcePart], NDArray[np.bool_]]:
        """Read sources in priority order until `box` is filled. Return the parts and the validity mask."""
        parts, filled = [], np.zeros(box.shape, bool)
        for index in sorted(self._outlines.query(shapely.box(*box.bounds))):
            source = self.plan.sources[index]
            regrid = Regrid(source.reduced, self.grid, box)
            if regrid.source_box.empty:
                continue
            values, valid = self._cells.read_box(source, regrid.source_box)
            used = (
                regrid.resample_pixels(valid.view(np.uint8), cv2.INTER_NEAREST, outside=0).view(bool)
                & ~filled
            )
            if used.any():
                south_up = source.grid.transform.determinant > 0
                parts.append(
                    _SourcePart(self.plan.contrast_stretches[index], regrid, values, valid, used, south_up)
                )
                filled |= used
            if filled.all():
                break
        return parts, filled


def _inpaint_narrow_gaps(
    rgb: NDArray[Any], valid: NDArray[np.bool_]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Inpaint NoData gaps of up to MAX_INPAINTED_GAP_PX, and mark them valid."""
    closed = valid.view(np.uint8)
    # One axis at a time, because a square kernel would also round the corners of a collar.
    for shape in ((1, MAX_INPAINTED_GAP_PX + 1), (MAX_INPAINTED_GAP_PX + 1, 1)):
        closed = closed | cv2.erode(cv2.dilate(closed, np.ones(shape)), np.ones(shape), borderValue=0)
    if (gaps := closed.view(bool) & ~valid).any():
        rgb = np.where(gaps[..., None], _extrapolate_colours(rgb, valid), rgb)
    return rgb, closed.view(bool)


def _extrapolate_colours(rgb: NDArray[Any], valid: NDArray[np.bool_]) -> NDArray[Any]:
    """Extend valid colours 3 pixels into NoData, so that resampling draws no line along its boundary."""
    mask = valid.view(np.uint8)
    valid_rgb = cv2.bitwise_and(rgb, rgb, mask=mask)
    total, count = (cv2.boxFilter(x, cv2.CV_32F, (7, 7), normalize=False) for x in (valid_rgb, mask))
    return cv2.copyTo(rgb, mask, (total / np.maximum(count, 1)[..., None]).astype(np.uint8))


@contextmanager
def open_scene(plan: Plan, rule: StretchRule, scratch: Path | None = None) -> Iterator[Scene]:
    """Open a scene, and fit each acquisition's contrast stretch unless `plan` already has them."""
    cells = CellCache(scratch, SERVICE_CACHED_PX if any(s.service for s in plan.sources) else CACHED_PX)
    try:
        yield Scene(plan if plan.contrast_stretches else _fit_scene_stretches(plan, rule, cells), cells)
    finally:
        cells.close()


def _fit_scene_stretches(plan: Plan, rule: StretchRule, cells: CellCache) -> Plan:
    acquisitions = defaultdict(list)
    for source in plan.sources:
        acquisitions[source.acquisition].append(source)
    stretches, valid_fractions, areas, checksum = {}, [], [], 0
    for acquisition, sources in acquisitions.items():
        land, valid_fraction = sample_scene_statistics(sources, cells, plan.area, plan.grid)
        stretches[acquisition] = ContrastStretch.fit_sample(land, rule)
        checksum = zlib.crc32(land.pixels.tobytes(), checksum)
        valid_fractions.append(valid_fraction)
        areas.append(sum(s.grid.width * s.grid.height * s.grid.gsd_m**2 for s in sources))
    return replace(
        plan,
        contrast_stretches=tuple(stretches[source.acquisition] for source in plan.sources),
        stretch_rule=rule,
        sample_checksum=checksum,
        valid_fraction=float(np.average(valid_fractions, weights=areas)),
    )
