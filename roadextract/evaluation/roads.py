"""Scoring a road model's predictions against the labels of each image."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from roadextract.evaluation.lines import score_lines
from roadextract.evaluation.pixels import count_pixels
from roadextract.evaluation.region import compute_common_region
from roadextract.geo.box import Box
from roadextract.geo.probability import NO_DATA
from roadextract.inference.options import InferenceOptions
from roadextract.inference.predictor import Predictor, make_graph_settings
from roadextract.labels.centrelines import Centrelines
from roadextract.labels.layouts import Sample
from roadextract.labels.truth import open_truth
from roadextract.masks.options import MaskOptions
from roadextract.metrics.scores import Scores
from roadextract.model.card import Card
from roadextract.model.store import Model
from roadextract.outputs.error_images import ErrorImages
from roadextract.scene.options import SceneOptions
from roadextract.scene.plan import plan_scene


class RoadScorer:
    """Loads a model once, and scores it on any number of samples. Without `lines`, only pixels are scored."""

    class_names: tuple[str, ...] = ()

    def __init__(
        self,
        model: Model,
        scene_options: SceneOptions,
        inference_options: InferenceOptions,
        mask_options: MaskOptions,
        *,
        threshold: float | None = None,
        max_gap_m: float | None = None,
        ignore_coverage: bool = False,
        lines: bool = True,
        errors: ErrorImages | None = None,
    ) -> None:
        self._scene_options, self._mask_options = scene_options, mask_options
        self._lines, self._ignore_coverage = lines, ignore_coverage
        self._graph = make_graph_settings(model, threshold, max_gap_m)
        self._predictor, self._errors = Predictor(model, inference_options), errors or ErrorImages()

    def score_sample(self, name: str, sample: Sample) -> Scores:
        plan = plan_scene([sample.image], self._scene_options, self._predictor.model.card.resolution_m)
        with (
            open_truth(sample, plan.output_grid, None, self._mask_options, self._scene_options.crs) as truth,
            self._errors.open_painter(name, truth.grid) as paint,
            self._predictor.predict_scene(plan, progress=False) as blend,
        ):

            def read_prediction(box: Box) -> NDArray[np.uint8]:
                mask = blend.resample_mask(truth.grid, box, self._graph.threshold)
                return np.full(box.shape, NO_DATA, np.uint8) if mask is None else mask

            pixels, coverage = count_pixels(
                truth.grid, truth.read_mask, read_prediction, paint, self._ignore_coverage
            )
            if not self._lines:
                return Scores(pixels, ground=coverage)
            true = truth.extract_centrelines()
            pred = Centrelines.from_raster(blend, name, self._graph.threshold, self._graph.max_gap_m)
            covered = None if self._ignore_coverage else pred.coverage
            scores = score_lines(true.lines, pred.lines, compute_common_region(true.coverage, covered), truth)
            return replace(scores, pixels=pixels, ground=coverage)


def check_sample(sample: Sample, card: Card, scene_options: SceneOptions, mask_options: MaskOptions) -> None:
    """Open a sample as `RoadScorer` will, so that an invalid file raises before training starts."""
    plan = plan_scene([sample.image], scene_options, card.resolution_m)
    with open_truth(sample, plan.output_grid, None, mask_options, scene_options.crs):
        pass
