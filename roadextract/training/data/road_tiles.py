"""Training tiles from imagery and road labels. Imagery is read through `scene`, as in prediction."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import cv2
import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import rasterize

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.probability import NO_DATA, is_road
from roadextract.io.vectors import Layer, read_layer
from roadextract.labels.dataset import DataSet, TileArrays
from roadextract.labels.layouts import find_images, find_samples
from roadextract.labels.truth import Truth, VectorTruth, open_truth, resolve_mask_options
from roadextract.labels.widths import is_fixed_width, measure_half_widths_px, redraw_at_fixed_width
from roadextract.model.card import Card
from roadextract.model.store import Model
from roadextract.scene.area import convert_to_pixels
from roadextract.scene.plan import Plan, plan_scene
from roadextract.scene.scene import Scene, open_scene
from roadextract.training.data.auxiliary_labels import make_auxiliary_labels
from roadextract.training.data.split import MIN_AREAS
from roadextract.training.recipe import Recipe
from roadextract.training.stitching import TilePredictor

MIN_TILE_PX = 128
OUTLINE_PX = 3
MIN_PROBABILITY = 0.05  # Far below any threshold, so that even low-confidence roads stay unlabelled.
MARGIN_PX = 5


class _RoadTiles:
    def __init__(self, data: DataSet, recipe: Recipe, card: Card) -> None:
        self._data, self._recipe, self._card = data, recipe, card
        self._rng = np.random.default_rng(recipe.seed)
        self._half_widths: list[NDArray[np.float32]] = []
        self._not_roads = data.not_roads and read_layer(data.not_roads)

    @property
    def fixed_width(self) -> bool:
        if not self._data.labelled:
            return False
        return not self._half_widths or is_fixed_width(np.concatenate(self._half_widths))

    def _cut_tiles(
        self,
        scene: Scene,
        truth: Truth,
        region: shapely.Geometry,
        total_px: float,
        image_index: int,
        find_background: Callable[[Box, NDArray[np.uint8]], NDArray[np.bool_]] | None = None,
    ) -> Iterator[TileArrays]:
        """Tile `region` of one image. `total_px` is the data set's area, which sets the tile size.

        `find_background` returns the unlabelled pixels to label as background.
        """
        side_px = int(np.clip(math.sqrt(total_px / MIN_AREAS), MIN_TILE_PX, self._recipe.tile_px))
        boxes = _divide_into_boxes(scene.grid.box, side_px, region)
        for box in (boxes[i] for i in self._rng.permutation(len(boxes))):
            label = truth.read_box(scene.grid, box)
            rgb, valid = scene.read_box(box)
            if find_background:
                label[(label == NO_DATA) & find_background(box, rgb)] = 0
            label[~valid] = NO_DATA
            if (label == NO_DATA).all() or (self._recipe.skip_roadless and not is_road(label).any()):
                continue
            labels = band = self._make_target(label, truth, scene.grid.gsd_m)
            if len(self._card.outputs) > 1:
                labels = np.dstack(
                    [band, make_auxiliary_labels(label, band, truth, scene.grid, box, self._data)]
                )
            not_road = (
                rasterise_outlines(self._not_roads, scene.grid, box) & (band == 0)
                if self._not_roads
                else None
            )
            yield TileArrays(rgb, labels, _make_area_name(scene.plan, box, side_px, image_index), not_road)

    def _make_target(self, label: NDArray[np.uint8], truth: Truth, pixel_m: float) -> NDArray[np.uint8]:
        """Redraw surfaces at a fixed width if `redraw` is set. Otherwise sample their widths."""
        lines, shapes = (len(truth.lines), len(truth.shapes)) if isinstance(truth, VectorTruth) else (0, 1)
        if (self._data.redraw or self._recipe.redraw) and lines < shapes:
            return redraw_at_fixed_width(label, pixel_m)
        if (
            not lines
            and sum(map(len, self._half_widths)) < 20_000
            and len(widths := measure_half_widths_px(label))
        ):
            self._half_widths.append(widths)
        return label


class SampleTiles(_RoadTiles):
    """A directory of images, each with a label file of all its roads."""

    def __init__(self, data: DataSet, recipe: Recipe, card: Card) -> None:
        super().__init__(data, recipe, card)
        if data.options.aoi is not None:
            raise RoadExtractError("--aoi requires --labels. In a mask, mark unlabelled pixels as NoData.")
        self._samples = find_samples(data.paths[0], "train")
        self._plans = [plan_scene([s.image], data.options, card.resolution_m) for s in self._samples]
        self.files = [file for plan in self._plans for file in plan.files]
        self.files += [str(sample.labels) for sample in self._samples]

    def generate_tiles(self, scratch: Path) -> Iterator[TileArrays]:
        total_px = sum(plan.grid.width * plan.grid.height for plan in self._plans)
        masks = resolve_mask_options(self._samples, self._data.masks)
        for image_index in self._rng.permutation(len(self._plans)):
            plan, sample = self._plans[image_index], self._samples[image_index]
            with (
                open_scene(plan, self._card.tone, scratch) as scene,
                open_truth(sample, plan.sources[0].grid, scratch, masks) as truth,
            ):
                yield from self._cut_tiles(scene, truth, scene.footprint_px, total_px, image_index)


class UnlabelledTiles(_RoadTiles):
    """A directory of images. They are labelled as background until a teacher labels them."""

    def __init__(self, data: DataSet, recipe: Recipe, card: Card) -> None:
        super().__init__(data, recipe, card)
        self._plans = [plan_scene([p], data.options, card.resolution_m) for p in find_images(data.paths[0])]
        self.files = [file for plan in self._plans for file in plan.files]

    def read_box(self, grid: Grid, box: Box) -> NDArray[np.uint8]:
        return np.zeros(box.shape, np.uint8)

    def generate_tiles(self, scratch: Path) -> Iterator[TileArrays]:
        for image_index in self._rng.permutation(len(self._plans)):
            with open_scene(self._plans[image_index], self._card.tone, scratch) as scene:
                yield from self._cut_tiles(scene, self, scene.footprint_px, math.inf, image_index)


class LayerTiles(_RoadTiles):
    """Scenes with one vector layer of roads: complete inside an AOI, or sparse."""

    def __init__(self, data: DataSet, recipe: Recipe, card: Card, parent: Model | None) -> None:
        super().__init__(data, recipe, card)
        assert data.labels
        self._labels, self._parent = data.labels, parent
        self._plan = plan_scene(data.paths, data.options, card.resolution_m)
        self.files = [*self._plan.files, str(data.labels.path)]

    def generate_tiles(self, scratch: Path) -> Iterator[TileArrays]:
        grid, sparse = self._plan.grid, self._data.options.aoi is None
        truth = VectorTruth(self._labels, grid, self._recipe.near_m if sparse else None)
        if not len(truth.shapes):
            return
        with open_scene(self._plan, self._card.tone, scratch) as scene:
            if sparse:  # With sparse labels, only tiles that intersect a road are read.
                region = shapely.geometrycollections(convert_to_pixels(truth.shapes, grid))
                total_px = min(grid.width * grid.height, region.length * 200)
                predictor = TilePredictor(self._parent) if self._parent else None
                find_background = partial(self._find_background, truth, predictor) if predictor else None
                yield from self._cut_tiles(scene, truth, region, total_px, 0, find_background)
            else:
                yield from self._cut_tiles(scene, truth, scene.footprint_px, scene.footprint_px.area, 0)

    def _find_background(
        self, truth: VectorTruth, predict: TilePredictor, box: Box, rgb: NDArray[np.uint8]
    ) -> NDArray[np.bool_]:
        """Find the pixels within `clear_m` of a label where the initial model predicts no road.

        A model that is trained only on the verges of roads classifies everything further away as road.
        """
        candidates = (predict(rgb)[..., 0] > MIN_PROBABILITY).astype(np.uint8)
        candidates = cv2.dilate(candidates, np.ones((2 * MARGIN_PX + 1,) * 2, np.uint8))
        return (truth.read_box(self._plan.grid, box, near_m=self._recipe.clear_m) == 0) & (candidates == 0)


def _divide_into_boxes(extent: Box, side_px: int, region: shapely.Geometry) -> list[Box]:
    """Divide `extent` into near-equal boxes, and return those that intersect `region`."""
    cuts = [
        np.linspace(0, length, max(1, round(length / side_px)) + 1).astype(int).tolist()
        for length in extent.shape
    ]
    boxes = [Box(top, left, bottom, right) for (top, bottom), (left, right) in product(*map(pairwise, cuts))]
    tree = shapely.STRtree([shapely.box(*box.bounds) for box in boxes])
    _, indices = tree.query(shapely.get_parts(region), "intersects")
    return [boxes[index] for index in np.unique(indices)]


def _make_area_name(plan: Plan, box: Box, side_px: int, image_index: int) -> str:
    """Return a spatial block key. Chips may be adjacent or overlap, so those in one map cell share it."""
    grid = plan.grid
    if grid.crs is None or box != grid.box:
        return f"{image_index} {box.top} {box.left}"
    centre = grid.to_map(np.array([[grid.width, grid.height]]) / 2)[0]
    unit = 2 ** round(math.log2(math.sqrt(abs(grid.transform.determinant))))
    return f"{grid.crs.to_string()[:40]} {(centre // (unit * side_px)).tolist()}"


def rasterise_outlines(layer: Layer, grid: Grid, box: Box) -> NDArray[np.bool_]:
    """Rasterise lines and polygon boundaries, so that a lake is weighted by its shoreline."""
    shapes = convert_to_pixels(layer.transform_geometries(grid.crs), grid)
    lines = np.where(shapely.get_dimensions(shapes) == 2, shapely.boundary(shapes), shapes)
    near = shapely.clip_by_rect(lines, *box.bounds)
    mask = np.zeros(box.shape, np.uint8)
    if len(near := near[~shapely.is_empty(near)]):
        rasterize(
            shapely.buffer(near, OUTLINE_PX / 2), out=mask, transform=Affine.translation(box.left, box.top)
        )
    return mask.view(bool)
