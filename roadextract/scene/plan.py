"""Planning of a scene from its file headers: sources, grids and area of interest."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import shapely

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.regrid import get_enclosing_box, project_outline
from roadextract.io.names import make_stored_name
from roadextract.io.raster import make_gdal_env
from roadextract.scene import limits
from roadextract.scene.area import convert_to_pixels, find_area
from roadextract.scene.contrast import ContrastStretch, StretchRule
from roadextract.scene.discover import find_sources
from roadextract.scene.layout import plan_grids
from roadextract.scene.options import SceneOptions
from roadextract.scene.source import Source

log = logging.getLogger(__name__)

MAX_LOGGED_FILES = 20
SERVICE_MARGIN_PX = 64  # Windows extend beyond a service's area by their overlap.
SMALL_SCENE_PX = 100  # A smaller scene gives the model too little context to detect roads.


@dataclass(frozen=True)
class Plan:
    """All parameters for reading a scene. Every process reads identical pixels from the same plan."""

    sources: tuple[Source, ...]
    grid: Grid
    """The working grid, of square ground pixels, on which inference runs."""
    output_grid: Grid
    """The grid on which the mask is written."""
    area: shapely.Geometry | None
    """The area of interest in map coordinates, or None for the full scene."""
    full_scene_box: Box
    """The extent of all sources on the working grid. It exceeds the grid if `area` is set."""
    stretch_rule: StretchRule = "stretch"
    contrast_stretches: tuple[ContrastStretch, ...] = ()
    """One for each source."""
    sample_checksum: int = 0
    """Checksum of the sampled pixels. It detects a changed remote file whose server reports no change."""
    valid_fraction: float = 1.0
    """The fraction of valid pixels, estimated from a sample. It is 0 only if no pixel is valid."""

    @property
    def files(self) -> list[str]:
        """Every file that the pixels depend on."""
        return [file for source in self.sources for file in source.files]

    @cached_property
    def sources_in_area(self) -> list[Source]:
        """The sources that intersect the area of interest."""
        area_px = None if self.area is None else convert_to_pixels(self.area, self.grid)
        return [
            s
            for s in self.sources
            if area_px is None or project_outline(s.grid, self.grid).intersects(area_px)
        ]

    def suggest_resolution_m(self) -> float | None:
        """Return a finer resolution if the scene is too small at the model's and its pixel size allows it."""
        grid = self.sources[0].grid
        if len(self.sources) > 1 or max(grid.box.shape) * grid.gsd_m > SMALL_SCENE_PX * self.grid.gsd_m:
            return None
        finer = [self.grid.gsd_m / factor for factor in (2, 4) if self.grid.gsd_m / factor > 0.9 * grid.gsd_m]
        return float(f"{finer[-1]:.2g}") if finer else None


def plan_scene(
    names: Sequence[str | Path], options: SceneOptions, resolution_m: float, earlier_tiles: Path | None = None
) -> Plan:
    """Plan a scene from its file headers. Most input errors are raised here, before processing.

    `earlier_tiles` is the tile cache directory of an interrupted run on a service.
    """
    resolution_m = resolution_m if options.resolution_m is None else options.resolution_m
    if not 0 < resolution_m <= 1000:
        raise RoadExtractError(f"--resolution must be above 0 and at most 1000 metres, not {resolution_m}.")
    with make_gdal_env():
        sources = find_sources(names, options, resolution_m, earlier_tiles)
    grid, output = plan_grids(sources, resolution_m)
    full_grid = grid
    area = find_area(options, output)
    if area is not None:
        grid, output = (
            g.crop_to(get_enclosing_box(convert_to_pixels(area, g).bounds).clip_to(g.box))
            for g in (grid, output)
        )
    full_scene_box = get_enclosing_box(project_outline(full_grid, grid).bounds)
    if any(source.service for source in sources):  # Full tiles would add a third more windows.
        full_scene_box = full_scene_box.clip_to(grid.box.expand_by(SERVICE_MARGIN_PX))
    plan = Plan(tuple(sources), grid, output, area, full_scene_box)
    if grid.box.empty or output.box.empty or not plan.sources_in_area:
        raise RoadExtractError("The area of interest contains no pixel of any input file.")
    limits.check_scene(grid, output)
    _log_sources(plan.sources_in_area, names)
    return plan


def _log_sources(sources: Sequence[Source], names: Sequence[str | Path]) -> None:
    """Log the files that are read if they differ from `names`, and any assumption about them."""
    file_names = [make_stored_name(file) for source in sources for file in (source.name, *source.members)]
    if sorted(file_names) != sorted(map(make_stored_name, names)):
        suffix = f" and {len(file_names) - MAX_LOGGED_FILES} more" * (len(file_names) > MAX_LOGGED_FILES)
        log.info("Reading %s%s.", ", ".join(file_names[:MAX_LOGGED_FILES]), suffix)
    for source in {source.bands: source for source in sources if source.bands.guessed}.values():
        band_list, reason = ",".join(map(str, source.bands.indexes)), source.bands.reason
        log.info("%s: using bands %s (%s). If that is wrong, give --bands.", source.name, band_list, reason)
    for source in (source for source in sources if source.rectify):
        log.warning("%s is not orthorectified: in hilly terrain its roads will be displaced.", source.name)
