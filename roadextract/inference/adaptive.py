"""`--tta auto`: adaptive test-time augmentation, which flips only windows with an ambiguous prediction."""

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.inference.base_engine import Engine

# These were chosen on training tiles, where they skip half of a wooded suburb's windows and few of a town's.
LOW_CONFIDENCE, HIGH_CONFIDENCE = 0.2, 0.8
MIN_AMBIGUOUS_FRACTION = 0.002
_DILATION_KERNEL = np.ones((5, 5), np.uint8)


def is_ambiguous(probability: NDArray[np.float32]) -> bool:
    """Whether enough pixels are low-confidence road, excluding the borders of high-confidence roads."""
    sample = probability[::2, ::2]
    near_confident = cv2.dilate((sample > HIGH_CONFIDENCE).view(np.uint8), _DILATION_KERNEL).view(bool)
    return bool(
        np.count_nonzero((sample > LOW_CONFIDENCE) & ~near_confident) > MIN_AMBIGUOUS_FRACTION * sample.size
    )


def predict_adaptively(engine: Engine, rgb: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
    """Predict each window as `--tta none` or `--tta flip` would, independently of the rest of the batch."""
    outputs = engine.predict_windows(rgb)
    if ambiguous := [index for index, first in enumerate(outputs[0]) if is_ambiguous(first[0])]:
        mirrored = engine.predict_windows(np.stack([cv2.flip(rgb[index], 1) for index in ambiguous]))
        for output, predictions in zip(outputs, mirrored, strict=True):
            for index, prediction in zip(ambiguous, predictions, strict=True):
                output[index] += prediction[..., ::-1]
                output[index] *= 0.5
    return outputs
