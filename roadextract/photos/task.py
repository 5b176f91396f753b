"""The photo segmentation task, with one tile per photo. `training/task.py` documents each member."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from roadextract.errors import RoadExtractError
from roadextract.geo.probability import NO_DATA
from roadextract.inference.options import InferenceOptions
from roadextract.labels.dataset import DataSet, TileArrays
from roadextract.labels.layouts import Sample, find_samples
from roadextract.masks.options import MaskOptions
from roadextract.metrics.pixel import ClassCounts
from roadextract.metrics.scores import Scores
from roadextract.model.card import Card
from roadextract.model.store import Model
from roadextract.outputs.error_images import ErrorImages
from roadextract.photos.classes import overlay_classes, read_labelled_photo
from roadextract.photos.reading import resize_photo
from roadextract.photos.scoring import PhotoScorer
from roadextract.photos.segmenter import Segmenter
from roadextract.scene.options import SceneOptions

MIN_TEST_PHOTOS = 4


class PhotoTiles:
    fixed_width = True

    def __init__(self, data: DataSet, card: Card, seed: int) -> None:
        if data.labels or data.masks != MaskOptions() or data.options != SceneOptions():
            raise RoadExtractError("The recipe has [photos], so omit the label, mask and scene options.")
        self._samples, self._card, self._seed = find_samples(data.paths[0], "train"), card, seed
        if len(self._samples) < 3:
            raise RoadExtractError(f"{data.paths[0]} needs 3 labelled photos or more, to hold one out.")
        self.files = [str(file) for sample in self._samples for file in (sample.image, sample.labels)]

    def generate_tiles(self, scratch: Path) -> Iterator[TileArrays]:
        assert self._card.photo_px
        for index in np.random.default_rng(self._seed).permutation(len(self._samples)):
            rgb, label = read_labelled_photo(self._samples[index], self._card)
            rgb = resize_photo(rgb, self._card.photo_px)
            label = cv2.resize(label, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            if (label != NO_DATA).any():
                yield TileArrays(rgb, label, str(index))


class PhotoTask:
    upright = categorical = True
    iou_name, empty_reason = "mIoU", "every pixel is ignored"

    def __init__(self, card: Card, seed: int = 0) -> None:
        self.card, self.seed = card, seed
        self.min_test_px: float = MIN_TEST_PHOTOS * (card.photo_px or 0) ** 2

    def count_pixels(self, logits: Tensor, label: Tensor) -> ClassCounts:
        prediction = logits.max(0).indices.byte()
        return ClassCounts.from_arrays(label.cpu().numpy(), prediction.cpu().numpy(), len(logits), NO_DATA)

    def score_counts(
        self, counts: Mapping[int, ClassCounts], weights: Sequence[float], threshold: float | None
    ) -> tuple[dict[int, float], None]:
        return {source: matrix.miou for source, matrix in counts.items()}, None

    def draw_label(self, rgb: NDArray[np.uint8], label: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return overlay_classes(rgb, label)

    def draw_prediction(self, rgb: NDArray[np.uint8], logits: Tensor, threshold: float) -> NDArray[np.uint8]:
        return overlay_classes(rgb, logits.argmax(0).byte().numpy())

    def make_tile_source(self, data: DataSet) -> PhotoTiles:
        return PhotoTiles(data, self.card, self.seed)

    def describe_extent(self, counted_px: Sequence[int]) -> tuple[dict[str, float], str]:
        return {"photos": len(counted_px)}, f"{len(counted_px)} photos"

    def score_tiles(self, model: Model, tiles: Iterable[NDArray[np.uint8]], device: str) -> dict[str, float]:
        segment, counts = Segmenter(model, {"device": device}, many=True), ClassCounts()
        for pixels in tiles:
            prediction = segment(np.array(pixels[..., :3]))
            counts += ClassCounts.from_arrays(pixels[..., 3], prediction, len(self.card.classes), NO_DATA)
        return {"miou": counts.miou}

    def check_sample(self, sample: Sample, data: DataSet) -> None:
        read_labelled_photo(sample, self.card)

    def make_scorer(
        self, model: Model, data: DataSet, inference: InferenceOptions, errors: ErrorImages
    ) -> PhotoScorer:
        options = {"tta": inference.tta, "device": inference.device, "float32": inference.float32}
        return PhotoScorer(model, options, errors)

    def select_paper_scores(self, scores: Scores) -> dict[str, float]:
        assert scores.classes
        return {"iou": scores.classes.miou, "f1": scores.classes.mean_f1}
