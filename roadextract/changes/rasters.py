"""Locates and opens the source rasters of a run, which hold information that its lines do not."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio import Affine
from rasterio.windows import Window

from roadextract.changes.projection import LocalProjection
from roadextract.errors import RoadExtractError
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA, quantise_threshold
from roadextract.geo.ragged import Floats
from roadextract.graph.sample import sample_probability_u8
from roadextract.io.names import find_by_path_hashes, is_local_file
from roadextract.io.output_names import get_raster_path
from roadextract.io.raster import open_raster, read_raster_record
from roadextract.masks.options import MaskOptions
from roadextract.masks.reader import open_mask
from roadextract.scene.options import SceneOptions
from roadextract.scene.plan import Plan, plan_scene
from roadextract.scene.record import MAX_NAMED_FILES, build_scene_record
from roadextract.scene.scene import Scene, open_scene
from roadextract.scene.source import Source

log = logging.getLogger(__name__)

_BLOCK_PX = 1024

Probability = Callable[[Floats], Floats]
"""Samples road probability at projected points. NoData counts as road, since it does not exclude one."""


@dataclass
class RunRasters:
    """Each raster is opened lazily, stays open until `exit_stack` closes, and is None if missing."""

    path: Path
    record: dict[str, Any]
    projection: LocalProjection
    exit_stack: ExitStack
    scratch: Path | None

    @property
    def threshold(self) -> float:
        return quantise_threshold(self.record.get("threshold", 0.5)) / MAX_PROBABILITY_U8

    @cached_property
    def mask(self) -> Probability | None:
        """The raster that the roads were vectorised from."""
        if self.record.get("command") == "vectorize":
            recorded_path = Path(self.record.get("mask", ""))
            files = self._find_files([recorded_path.name], [self.record.get("mask_trail", [])])
            # Version 0.1.0 stored the mask's full path.
            return (
                self._open_probability(files[0][0] if files else recorded_path)
                if files or recorded_path.parent.name
                else None
            )
        return self._find_own_raster("mask")

    @cached_property
    def probability(self) -> Probability | None:
        """The run's probability raster, or otherwise its mask."""
        return self._find_own_raster("probability") or self.mask

    @cached_property
    def scene(self) -> Scene | None:
        """The imagery, at 1 m per pixel."""
        return (
            self.exit_stack.enter_context(open_scene(self.plan, "stretch", self.scratch))
            if self.plan
            else None
        )

    @cached_property
    def plan(self) -> Plan | None:
        """The scene plan of the imagery, if its files are unchanged."""
        names = self.record.get("scene", []) if "scene_digest" in self.record else []
        crs, bands = self.projection.box.crs, tuple(self.record.get("bands", ()))
        options = SceneOptions(
            bands=bands or None, layer=self.record.get("scene_layer"), crs=crs.to_wkt() if crs else None
        )
        for files in self._find_files(names, self.record.get("scene_trails", [])):
            # The record names only the first files of a large mosaic, so read their directories.
            paths = files if len(names) < MAX_NAMED_FILES else sorted({file.parent for file in files})
            with suppress(RoadExtractError, OSError):
                plan = plan_scene(paths, options, 1.0)
                if build_scene_record(plan).get("scene_digest") == self.record["scene_digest"]:
                    return plan
        return None

    def has_other_imagery(self, other: "RunRasters") -> bool:
        """Whether both are runs of `predict` on pixels that are known to differ. A lossless copy does not."""
        if any(run.record.get("command") != "predict" for run in (self, other)):
            return False
        if not self.plan or not other.plan:
            if any(self.record.get(key) != other.record.get(key) for key in ("scene", "scene_digest")):
                log.warning("The imagery of a run was not found. If there are two dates, give --mode dates.")
            return False
        first, second = self.plan.sources, other.plan.sources
        if {source.grid.crs for source in first} != {source.grid.crs for source in second}:
            return True
        tree = shapely.STRtree([source.grid.footprint for source in second])
        pairs = ((source, second[index]) for source in first for index in tree.query(source.grid.footprint))
        return any(a != b and _have_different_pixels(a, b) for a, b in pairs)

    def _find_files(self, names: Sequence[str], path_hashes: Sequence[Sequence[str]]) -> list[list[Path]]:
        """Return the files at their recorded paths, and those in the run's directory, as separate lists."""
        original_files = [
            file
            for hashes in path_hashes
            for name in names
            for file in find_by_path_hashes(name, hashes, self.path)
        ]
        adjacent_files = [file for name in names if is_local_file(file := self.path.parent / name)]
        return [files for files in (original_files, adjacent_files) if files]

    def _find_own_raster(self, kind: str) -> Probability | None:
        """Open the run's raster if its record matches. A run to another format reuses the file name."""
        with suppress(RoadExtractError):
            with open_raster(file := get_raster_path(self.path, kind)) as dataset:
                record = read_raster_record(dataset)
            if self.record and self.record.items() <= record.items():
                return self._open_probability(file)
        return None

    def _open_probability(self, file: Path) -> Probability | None:
        scale, nodata, band = map(self.record.get, ("scale", "nodata", "band"))
        options = MaskOptions(tuple(self.record.get("road_values", ())), scale, nodata, band)
        # Release 0.2.0 inferred a scale of 255 for 8-bit probabilities, and did not record it.
        for each in (options, *([] if scale or options.road_values else [replace(options, scale=255)])):
            try:
                raster = self.exit_stack.enter_context(open_mask(file, each, scratch=self.scratch))
                break
            except RoadExtractError as error:
                log.debug("%s", error)
        else:
            return None

        def sample_probability(xy: Floats) -> Floats:
            probability_u8 = sample_probability_u8(
                raster, self.projection.to_pixels(xy, raster.grid) * raster.grid.gsd_m
            )
            return (probability_u8 - (probability_u8 == NO_DATA)) / MAX_PROBABILITY_U8

        return sample_probability


def _have_different_pixels(first: Source, second: Source) -> bool:
    """Whether two files in one CRS have different pixel grids, or different values where they overlap."""
    shift = ~second.grid.transform @ first.grid.transform
    dx, dy = round(shift.c), round(shift.f)
    if not shift.almost_equals(Affine.translation(dx, dy), 1e-3):
        return True
    right = min(first.grid.width, second.grid.width - dx)
    bottom = min(first.grid.height, second.grid.height - dy)
    with (
        replace(first, overview=None).open_dataset() as a,
        replace(second, overview=None).open_dataset() as b,
    ):
        for y, x in product(range(max(0, -dy), bottom, _BLOCK_PX), range(max(0, -dx), right, _BLOCK_PX)):
            size = min(_BLOCK_PX, right - x), min(_BLOCK_PX, bottom - y)
            first_pixels = a.read(first.bands.indexes, window=Window(x, y, *size))
            second_pixels = b.read(second.bands.indexes, window=Window(x + dx, y + dy, *size))
            if not np.array_equal(first_pixels, second_pixels, equal_nan=True):
                return True
    return False
