"""The trainer's interface to a task: aerial road segmentation, or semantic segmentation of photos."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from roadextract.evaluation.dataset import Scorer
from roadextract.inference.options import InferenceOptions
from roadextract.labels.dataset import DataSet, TileSource
from roadextract.labels.layouts import Sample
from roadextract.metrics.scores import Scores
from roadextract.model.card import Card
from roadextract.model.store import Model
from roadextract.outputs.error_images import ErrorImages
from roadextract.training.targets import Targets


class Task(Targets, Protocol):
    """Extends `Targets` with methods that read, describe and score the task's data."""

    card: Card
    """The new model's card, with the fields that are known before tiling."""
    iou_name: str
    empty_reason: str
    """Completes the message "The labels are empty: ..."."""
    min_test_px: float
    """Minimum foreground pixel count of a test set. Scores on fewer are mostly noise."""

    def make_tile_source(self, data: DataSet) -> TileSource: ...

    def describe_extent(self, counted_px: Sequence[int]) -> tuple[dict[str, float], str]:
        """Return the amount of data in these tiles, as card fields and as text."""

    def score_tiles(self, model: Model, tiles: Iterable[NDArray[np.uint8]], device: str) -> dict[str, float]:
        """Score a stored model on (h, w, 4) tiles, under the names that `evaluate` gives its scores."""

    def check_sample(self, sample: Sample, data: DataSet) -> None:
        """Open a test sample as `make_scorer` will, so that an invalid one raises before training."""

    def make_scorer(
        self, model: Model, data: DataSet, options: InferenceOptions, errors: ErrorImages
    ) -> Scorer:
        """Make the scorer for the recipe's benchmark."""

    def select_paper_scores(self, scores: Scores) -> dict[str, float]:
        """Select the scores that the papers report, in [0, 1]."""
