"""Scoring a proposal file against a truth file: masks, line layers, or one of each."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from affine import Affine

from roadextract.errors import RoadExtractError
from roadextract.evaluation.lines import score_lines
from roadextract.evaluation.pairing import Pair
from roadextract.evaluation.pixels import count_pixels, make_regridded_reader
from roadextract.evaluation.region import compute_common_region, read_coverage
from roadextract.geo.grid import Grid
from roadextract.graph import GraphSettings
from roadextract.io.georeference import check_same_pixels, is_georeferenced, read_grid
from roadextract.io.maps import read_map
from roadextract.io.raster import RASTER_SUFFIXES, make_gdal_env, open_raster
from roadextract.io.vectors import VectorSource
from roadextract.labels.centrelines import Centrelines
from roadextract.labels.truth import MaskTruth
from roadextract.masks.options import MaskOptions
from roadextract.masks.reader import MaskRaster, add_signature, are_plain_masks, open_mask
from roadextract.metrics.scores import Scores
from roadextract.outputs.error_images import ErrorImages


@dataclass(frozen=True)
class FileScorer:
    """The options of `evaluate` for files. `threshold` and `max_gap_m` apply only to the proposal."""

    truth_masks: MaskOptions
    proposal_masks: MaskOptions
    errors: ErrorImages
    threshold: float | None = None
    max_gap_m: float = 0
    crs: str | None = None
    gsd_m: float | None = None
    ignore_coverage: bool = False

    def __post_init__(self) -> None:
        """Validate `threshold` and `max_gap_m` early, by constructing `GraphSettings`."""
        GraphSettings(threshold=0.5 if self.threshold is None else self.threshold, max_gap_m=self.max_gap_m)

    def score_pair(self, name: str, pair: Pair) -> Scores:
        truth, proposal = (replace(source, crs=source.crs or self.crs) for source in pair)
        truth_is_mask, proposal_is_mask = _is_raster(truth), _is_raster(proposal)
        if truth_is_mask and proposal_is_mask:
            return self._score_masks(name, truth, proposal)
        if self.errors.directory:
            raise RoadExtractError(
                "--errors draws pixels, so it needs two masks, or a model and labelled imagery."
            )
        if truth_is_mask:
            with open_mask(truth.path, self.truth_masks, crs=truth.crs, gsd_m=self.gsd_m) as mask:
                return self._score_lines(MaskTruth(mask), proposal)
        if proposal_is_mask:
            with open_mask(proposal.path, self.proposal_masks, crs=proposal.crs, gsd_m=self.gsd_m) as mask:
                return self._score_lines(truth, mask)
        return self._score_lines(truth, proposal)

    def _score_masks(self, name: str, truth: VectorSource, proposal: VectorSource) -> Scores:
        with make_gdal_env(), open_raster(truth.path) as true_file, open_raster(proposal.path) as file:
            files = (true_file, truth.crs), (file, proposal.crs)
            grids = [read_grid(src, crs, self.gsd_m) for src, crs in files if is_georeferenced(src, crs)]
            has_scale = bool(grids) or self.gsd_m is not None
            if len(grids) < 2:  # They are compared pixel for pixel, on the grid of whichever has one.
                check_same_pixels(true_file, proposal.path, file.shape, file.transform)
                pixel_grid = Grid(None, Affine.scale(1, -1), file.width, file.height)
                grids = 2 * (grids or [read_grid(true_file, None, self.gsd_m) if has_scale else pixel_grid])
        with (
            open_mask(truth.path, self.truth_masks, grid=grids[0]) as labels,
            open_mask(proposal.path, self.proposal_masks, grid=grids[1]) as mask,
            self.errors.open_painter(name, grids[0]) as paint,
        ):
            true = MaskTruth(labels)
            lines = self._score_lines(true, mask) if has_scale else Scores()
            read_road_mask = partial(mask.read_mask, threshold=self.threshold or mask.threshold)
            proposed = make_regridded_reader(read_road_mask, source=grids[1], target=grids[0])
            pixels, coverage = count_pixels(true.grid, true.read_mask, proposed, paint, self.ignore_coverage)
        return replace(lines, pixels=pixels, ground=coverage)

    def _score_lines(self, truth: MaskTruth | VectorSource, proposal: MaskRaster | VectorSource) -> Scores:
        sides = (
            truth.extract_centrelines() if isinstance(truth, MaskTruth) else truth,
            Centrelines.from_raster(
                proposal, proposal.name, self.threshold or proposal.threshold, self.max_gap_m
            )
            if isinstance(proposal, MaskRaster)
            else proposal,
        )
        labelled, covered = (read_coverage(s) if isinstance(s, VectorSource) else s.coverage for s in sides)
        region = compute_common_region(labelled, None if self.ignore_coverage else covered)
        # A map may cover a whole country, so only features near the region are read.
        near = region if region and not region.geometries[0].is_empty else None
        true, proposed = (read_map(s, near=near) if isinstance(s, VectorSource) else s.lines for s in sides)
        return score_lines(true, proposed, region, truth if isinstance(truth, MaskTruth) else None)


def assign_mask_options(pairs: Collection[Pair], options: MaskOptions) -> tuple[MaskOptions, MaskOptions]:
    """Return the options of the truth and of the proposal. Each applies to all files of its side.

    If exactly one side has only plain masks, `options` describe the other side.
    """
    sides = [[source.path for source in side if _is_raster(source)] for side in zip(*pairs, strict=True)]
    assigned, defaults = [options, options], MaskOptions(band=options.band)
    if options.road_values and options.scale:
        assigned = [replace(options, scale=None), replace(options, road_values=())]
    elif options != defaults and all(sides):
        is_plain = [are_plain_masks(paths, options) for paths in sides]
        assigned = [defaults if plain and not all(is_plain) else options for plain in is_plain]
    truth, proposal = map(add_signature, assigned, sides) if len(pairs) > 1 else assigned
    return truth, proposal


def _is_raster(source: VectorSource) -> bool:
    suffix = Path(source.path).suffix.lower()
    if suffix in RASTER_SUFFIXES - {".vrt"}:  # By suffix, so that a corrupt raster gets a raster error.
        if source.layer or source.where:
            raise RoadExtractError(f"{source.name} is a mask, so it takes no layer or filter.")
        return True
    # GDAL would open a numeric table as an XYZ grid, and a GeoPackage or KML as its embedded images.
    if suffix not in (".csv", ".gpkg", ".kml", ".kmz", ".gdb"):
        with suppress(RoadExtractError), open_raster(source.path):
            return True
    return False
