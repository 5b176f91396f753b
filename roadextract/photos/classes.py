"""Class masks: maps a data set's values to class indices, and class indices to colours."""

from colorsys import hsv_to_rgb

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.errors import RoadExtractError
from roadextract.geo.probability import NO_DATA
from roadextract.labels.layouts import Sample
from roadextract.model.card import Card
from roadextract.photos.reading import open_upright, read_photo

_UNKNOWN_VALUE = -1
# Golden-angle hues at three (saturation, value) pairs, so that any prefix of the palette is distinct.
_SATURATION_VALUE = (0.7, 1), (1, 0.6), (1, 0.9)
_RGB = [hsv_to_rgb((0.58 + 0.382 * n) % 1, *_SATURATION_VALUE[n % 3]) for n in range(256)]
COLOURS = np.rint(255 * np.array(_RGB)).astype(np.uint8)


def overlay_classes(rgb: NDArray[np.uint8], classes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return cv2.addWeighted(np.ascontiguousarray(rgb), 0.5, COLOURS[classes], 0.5, 0)


def read_labelled_photo(sample: Sample, card: Card) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Read the RGB pixels, and each pixel's class index or NO_DATA."""
    rgb = read_photo(sample.image)
    with open_upright(sample.labels) as mask:
        values = np.atleast_3d(np.asarray(mask))
    if values.shape[2] > 2 and (values[..., 1:3] != values[..., :1]).any():
        raise RoadExtractError(f"{sample.labels} holds colours. Give one band of class values, or a palette.")
    if values.shape[:2] != rgb.shape[:2]:
        raise RoadExtractError(
            f"{sample.labels} is {values.shape[1]} x {values.shape[0]} pixels but its EXIF-oriented photo is "
            f"{rgb.shape[1]} x {rgb.shape[0]}. They must be the same size."
        )
    classes = _build_class_lookup(card)[values[..., 0].astype(np.uint16)]
    if (is_unknown := classes == _UNKNOWN_VALUE).any():
        unknown = np.unique(values[..., 0][is_unknown])
        listed = ", ".join(map(str, unknown[:12])) + " and more" * (len(unknown) > 12)
        raise RoadExtractError(
            f"{sample.labels} holds {listed}, which none of the {len(card.classes)} classes has. "
            "A recipe's [photos] table gives their `values`, and those to `ignore`."
        )
    return rgb, classes.astype(np.uint8)


def _build_class_lookup(card: Card) -> NDArray[np.int16]:
    table, count = np.full(2**16, _UNKNOWN_VALUE, np.int16), len(card.classes)
    if count == 2 and not card.class_values:
        table[255] = 1  # Such masks are often black and white.
    table[card.ignore_values] = NO_DATA
    table[card.class_values or list(range(count))] = range(count)
    return table
