"""Scores a photo model against each photo's class mask."""

from typing import Any

from affine import Affine

from roadextract.geo.grid import Grid
from roadextract.geo.probability import NO_DATA
from roadextract.labels.layouts import Sample
from roadextract.metrics.pixel import ClassCounts
from roadextract.metrics.scores import Scores
from roadextract.model.store import Model
from roadextract.outputs.error_images import ErrorImages
from roadextract.photos.classes import read_labelled_photo
from roadextract.photos.segmenter import Segmenter


class PhotoScorer:
    """Loads a model once, and scores it on any number of photos. `options` are those that the user gave."""

    def __init__(self, model: Model, options: dict[str, Any], errors: ErrorImages) -> None:
        self._segment = Segmenter(model, options, many=True)
        self._card, self._errors, self.class_names = model.card, errors, tuple(model.card.classes)

    def score_sample(self, name: str, sample: Sample) -> Scores:
        rgb, truth = read_labelled_photo(sample, self._card)
        grid = Grid(None, Affine.identity(), *truth.shape[::-1])
        with self._errors.open_painter(name, grid) as paint:
            prediction = self._segment(rgb)
            if paint:  # White is correct, red incorrect and black unlabelled.
                paint(grid.box, truth != NO_DATA, truth == prediction)
        return Scores(classes=ClassCounts.from_arrays(truth, prediction, len(self._card.classes), NO_DATA))
