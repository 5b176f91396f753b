"""Pseudo-labels for training tiles: knowledge distillation and hard negative mining."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.errors import RoadExtractError
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.labels.dataset import DataSet
from roadextract.model.card import Card
from roadextract.model.store import Model, load_model
from roadextract.runtime.progress import make_progress_bar
from roadextract.scene.contrast import NEUTRAL
from roadextract.training.data.auxiliary_labels import add_verges
from roadextract.training.data.tiles import Tile
from roadextract.training.recipe import Recipe
from roadextract.training.stitching import TilePredictor

# In labels and predictions, the band and centreline channels precede the attributes.
_LINES, _ATTRIBUTES, _SURFACE, _CLASSES = slice(2), slice(2, 5), 2, slice(3, 5)
MAX_RETAINING_GMAC = 600  # About 15 seconds on two cores. A sample is enough to prevent forgetting.
MIN_NEGATIVE_PROBABILITY = 0.6
MIN_NEGATIVE_DISTANCE_PX = 10


def load_teacher(recipe: Recipe, student: Card) -> Model | None:
    if not recipe.teacher:
        return None
    try:
        teacher = load_model(recipe.teacher)
    except RoadExtractError as error:
        raise RoadExtractError(
            f"Cannot load the recipe's teacher: {error} "
            f"To make one, first train with --recipe teacher -o {recipe.teacher}"
        ) from error
    card = teacher.card
    same_input = (card.resolution_m, card.tone) == (student.resolution_m, student.tone)
    if student.photo_px or card.photo_px or not same_input:
        raise RoadExtractError(
            f"Teacher {recipe.teacher} and the student must be road models of one resolution and tone."
        )
    return teacher


def distil_labels(
    tiles: Sequence[Tile],
    teacher: Model,
    datasets: Sequence[DataSet],
    alpha: float,
    device: str,
    tta: str = "none",
) -> Iterator[Tile]:
    """Mix predictions into the labels with weight `alpha`. Unlabelled sources get only predictions."""
    predict, done_km2 = TilePredictor(teacher, device, tta), defaultdict[int, float](float)
    with make_progress_bar(len(tiles), "tiles") as bar:
        for tile in tiles:
            data = datasets[tile.source]
            if (alpha or not data.labelled) and done_km2[tile.source] <= (data.teacher_km2 or math.inf):
                done_km2[tile.source] += math.prod(tile.shape) * teacher.card.resolution_m**2 / 1e6
                yield tile.replace_labels(_distil_tile(tile, predict, alpha, data.labelled))
            elif data.labelled:
                yield tile
            bar.update()


def _distil_tile(tile: Tile, predict: TilePredictor, alpha: float, labelled: bool) -> NDArray[np.uint8]:
    rgb, labels = tile.read_rgb(), tile.read_labels()
    weight = (labels != NO_DATA) * np.float32(labelled)
    if not (tile.has_auxiliary and predict.has_auxiliary):
        band = _mix_labels(labels[..., 0], predict(rgb)[..., 0], weight[..., 0] * (1 - alpha))
        labels[..., 0] = np.where(labels[..., 0] == NO_DATA, NO_DATA, band)
        if not labelled:
            labels[..., 1:] = NO_DATA
        return labels
    # Attribute labels are not mixed: they are more precise than the teacher, which was fitted to them.
    weight[..., _LINES] *= 1 - alpha
    mixed = _mix_labels(labels, predict(rgb), weight)
    _mask_attributes(mixed, mixed[..., 0], predict.gsd_m)
    mixed[(labels[..., 0] == NO_DATA) & (rgb == NEUTRAL).all(2)] = NO_DATA  # NoData fill.
    return mixed


def retain_attributes(tiles: Sequence[Tile], parent: Model, device: str) -> Iterator[Tile]:
    """Pseudo-label missing widths and classes with `parent`, to prevent catastrophic forgetting."""
    predict, budget_px = TilePredictor(parent, device), MAX_RETAINING_GMAC / max(parent.card.gmac, 1) * 512**2
    for tile in tiles:
        if budget_px > 0:
            budget_px -= math.prod(tile.shape)
            labels, prediction = tile.read_labels(), predict(tile.read_rgb())
            band, pseudo = labels[..., 0], np.rint(MAX_PROBABILITY_U8 * prediction).astype(np.uint8)
            _mask_attributes(pseudo, band, predict.gsd_m)
            # Predicted attributes are unreliable on false negatives and false positives.
            pseudo[(band == NO_DATA) | (abs(band / MAX_PROBABILITY_U8 - prediction[..., 0]) > 0.9)] = NO_DATA
            attributes = labels[..., _ATTRIBUTES]
            np.copyto(attributes, pseudo[..., _ATTRIBUTES], where=attributes == NO_DATA)
            tile = tile.replace_labels(labels)
        yield tile


def _mask_attributes(labels: NDArray[np.uint8], band: NDArray[np.uint8], gsd_m: float) -> None:
    """Set classes and widths to NO_DATA away from roads, where their predictions are meaningless."""
    road = (band >= MAX_PROBABILITY_U8 // 3) & (band != NO_DATA)
    labels[~road, _CLASSES] = NO_DATA
    labels[~add_verges(road, gsd_m), _SURFACE] = NO_DATA


def _mix_labels(
    labels: NDArray[np.uint8], prediction: NDArray[np.float32], weight: NDArray[np.float32]
) -> NDArray[np.uint8]:
    return np.rint(weight * labels + (1 - weight) * MAX_PROBABILITY_U8 * prediction).astype(np.uint8)


def mine_negatives(tiles: Sequence[Tile], model: Model, device: str) -> Iterator[Tile]:
    """Add hard negatives at high-confidence predictions of `model` that are far from any labelled road."""
    predict, kernel = TilePredictor(model, device), np.ones((2 * MIN_NEGATIVE_DISTANCE_PX + 1,) * 2, np.uint8)
    for tile in tiles:
        if not tile.streets_only:  # In such a source, the prediction may be an unlabelled track.
            far = cv2.dilate(np.array(tile.read_pixels()[..., 3]), kernel) == 0
            tile = tile.add_negatives(far & (predict(tile.read_rgb())[..., 0] > MIN_NEGATIVE_PROBABILITY))
        yield tile
