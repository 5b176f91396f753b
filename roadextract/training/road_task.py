"""The road segmentation task and its metrics. `task.py` and `targets.py` document each member."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import shapes
from torch import Tensor

from roadextract.errors import RoadExtractError
from roadextract.evaluation.lines import score_lines
from roadextract.evaluation.roads import RoadScorer, check_sample
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA, is_road
from roadextract.inference.options import MAX_WINDOW_PX, InferenceOptions
from roadextract.io.names import is_remote
from roadextract.labels.centrelines import Centrelines
from roadextract.labels.dataset import DataSet, TileSource
from roadextract.labels.layouts import Sample
from roadextract.labels.truth import LINE_WIDTH_M
from roadextract.metrics.scores import Scores
from roadextract.model.card import Card
from roadextract.model.store import Model
from roadextract.outputs.error_images import ErrorImages
from roadextract.scene.options import SceneOptions
from roadextract.training.data.road_tiles import LayerTiles, SampleTiles, UnlabelledTiles
from roadextract.training.plots import tint_pixels
from roadextract.training.recipe import Recipe
from roadextract.training.stitching import TilePredictor

BINS = 20
THRESHOLD_BINS = slice(3, 16)  # Thresholds from 0.15 to 0.75.
# With few road pixels the best threshold is mostly noise, so it is restricted to 0.4 to 0.6.
NARROW_THRESHOLD_BINS = slice(8, 13)
MIN_TUNING_ROAD_PX = 20_000
MIN_TEST_ROAD_M = 2000
SHOULDER_M = 10  # The sides of a redrawn road are unlabelled, but a line predicted there must be scored.


class RoadTargets:
    upright = categorical = False

    def count_pixels(self, logits: Tensor, label: Tensor) -> NDArray[np.int64]:
        """Return a (2, BINS) histogram of probability: background pixels, then road pixels."""
        bins = (logits[0].sigmoid().nan_to_num() * BINS).clamp(0, BINS - 1).byte()
        codes = (bins + (label >= MAX_PROBABILITY_U8 // 2).byte() * BINS).masked_fill(
            label == NO_DATA, 2 * BINS
        )
        return codes.flatten().bincount(minlength=2 * BINS)[: 2 * BINS].cpu().numpy().reshape(2, BINS)

    def score_counts(
        self, counts: Mapping[int, Any], weights: Sequence[float], threshold: float | None
    ) -> tuple[dict[int, float], float | None]:
        sources = [source for source in sorted(counts) if counts[source][1].any()]
        histograms = np.array([counts[source] for source in sources])
        # The reverse cumulative sum counts the pixels at or above each threshold.
        false_positives, true_positives = np.moveaxis(histograms[..., ::-1].cumsum(2)[..., ::-1], 1, 0)
        iou = true_positives / (false_positives + true_positives[:, :1])
        if threshold:
            best = min(round(threshold * BINS), BINS - 1)
        else:
            choices = NARROW_THRESHOLD_BINS if histograms[:, 1].sum() < MIN_TUNING_ROAD_PX else THRESHOLD_BINS
            best = choices.start + int(np.average(iou, 0, np.array(weights)[sources])[choices].argmax())
        return dict(zip(sources, iou[:, best].tolist(), strict=True)), threshold or best / BINS

    def draw_label(self, rgb: NDArray[np.uint8], label: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return tint_pixels(rgb, is_road(label), (255, 230, 0))

    def draw_prediction(self, rgb: NDArray[np.uint8], logits: Tensor, threshold: float) -> NDArray[np.uint8]:
        return tint_pixels(rgb, logits[0].sigmoid().numpy() >= threshold, (255, 0, 0))


class RoadTask(RoadTargets):
    iou_name, empty_reason = "IoU", "no road lies on valid imagery"

    def __init__(self, card: Card, recipe: Recipe, parent: Model | None = None) -> None:
        self.card, self._recipe, self._parent = card, recipe, parent
        self.min_test_px = MIN_TEST_ROAD_M * LINE_WIDTH_M / card.resolution_m**2

    def make_tile_source(self, data: DataSet) -> TileSource:
        if data.labels:
            return LayerTiles(data, self._recipe, self.card, self._parent)
        if is_remote(file := data.paths[0]) or Path(file).is_file():
            raise RoadExtractError(f"{file} has no labels. Give a layer of lines or polygons with --labels.")
        return (SampleTiles if data.labelled else UnlabelledTiles)(data, self._recipe, self.card)

    def describe_extent(self, counted_px: Sequence[int]) -> tuple[dict[str, float], str]:
        km2 = round(sum(counted_px) * self.card.resolution_m**2 / 1e6, 3)
        return {"km2": km2}, f"{km2:.2f} km²"

    def score_tiles(self, model: Model, tiles: Iterable[NDArray[np.uint8]], device: str) -> dict[str, float]:
        return compute_line_scores(model, tiles, self.card.resolution_m, device)

    def check_sample(self, sample: Sample, data: DataSet) -> None:
        check_sample(sample, self.card, _make_full_image_options(data), data.masks)

    def make_scorer(
        self, model: Model, data: DataSet, options: InferenceOptions, errors: ErrorImages
    ) -> RoadScorer:
        options = replace(options, window_px=MAX_WINDOW_PX)  # The papers test on full images.
        scene_options = _make_full_image_options(data)
        return RoadScorer(
            model, scene_options, options, data.masks, ignore_coverage=True, lines=False, errors=errors
        )

    def select_paper_scores(self, scores: Scores) -> dict[str, float]:
        if self._recipe.skip_roadless:
            tiles = scores.tiles.items()
            scores = Scores.pool_tiles(
                {n: t for n, t in tiles if t.pixels and t.pixels.true_positives + t.pixels.false_negatives}
            )
        return {key: getattr(scores.pixels, key, 0) for key in ("precision", "recall", "f1", "iou")}


def _make_full_image_options(data: DataSet) -> SceneOptions:
    return replace(data.options, resolution_m=None, aoi=None, bounds=None, bbox=None, exclude=None)


@dataclass(frozen=True)
class _ArrayRaster:
    """An array as a `ProbabilityRaster`."""

    probability_u8: NDArray[np.uint8]
    grid: Grid
    binary: bool

    def read_box(self, box: Box) -> NDArray[np.uint8]:
        return self.probability_u8[box.get_slices(self.grid.box)]


def compute_line_scores(
    model: Model, tiles: Iterable[NDArray[np.uint8]], pixel_m: float, device: str
) -> dict[str, float]:
    """Score (h, w, 4) tiles in their labelled region. `road_km` is the length of the reference roads."""
    predict, scores = TilePredictor(model, device, InferenceOptions.tta), {}
    for index, pixels in enumerate(tiles):
        label = pixels[..., 3]
        grid, valid = Grid(None, Affine.scale(pixel_m, -pixel_m), *label.shape[::-1]), label != NO_DATA
        # The graph is traced on the centreline, which is the second output if there are several.
        output = predict(np.array(pixels[..., :3]))[..., int(predict.has_auxiliary)]
        predicted = _ArrayRaster(np.rint(MAX_PROBABILITY_U8 * output).astype(np.uint8), grid, binary=False)
        proposal = Centrelines.from_raster(predicted, model.name, model.card.threshold, None).lines
        reference = _ArrayRaster(is_road(label) * np.uint8(MAX_PROBABILITY_U8), grid, binary=True)
        truth = Centrelines.from_raster(reference, "labels", 0.5).lines
        outlines = shapes(valid.view(np.uint8), valid, transform=grid.transform)
        shoulders = shapely.buffer(truth.geometries, SHOULDER_M, cap_style="flat")
        region = shapely.union_all(
            [*(shapely.geometry.shape(outline) for outline, _ in outlines), *shoulders]
        )
        scores[str(index)] = score_lines(truth, proposal, replace(truth, geometries=np.array([region])))
    pooled = Scores.pool_tiles(scores)
    assert pooled.centreline
    metrics = {name: pooled.summary()[name] for name in ("centreline_f1", "apls")}
    return metrics | {"road_km": pooled.centreline.truth_m / 1e3}
