"""Cropping windows to their valid pixels, to skip inference on a collar or outside a narrow area."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.inference.windows import MIN_PX

MARGIN_PX = 16  # Keeps the NoData edge in the network's context, as in the full window.
Outputs = list[NDArray[np.float32]]


def predict_trimmed(
    run: Callable[[NDArray[np.uint8]], Outputs], rgb: NDArray[np.uint8], valid: Sequence[NDArray[np.bool_]]
) -> Outputs:
    """Apply `run` to the valid bounding box of each (h, w, 3) window. The outputs are 0 elsewhere."""
    full_box = Box(0, 0, *rgb.shape[1:3])
    crops = [full_box if mask.all() else _find_valid_box(mask).clip_to(full_box) for mask in valid]
    if all(crop == full_box for crop in crops):
        return run(rgb)
    by_shape = defaultdict(list)
    for index, crop in enumerate(crops):
        by_shape[crop.shape].append(index)
    outputs: Outputs = []
    for (height, _), indexes in by_shape.items():
        predictions = run(np.stack([rgb[index][crops[index].get_slices(full_box)] for index in indexes]))
        for output_index, prediction in enumerate(predictions):
            stride = height // prediction.shape[2]
            if output_index == len(outputs):
                shape = len(rgb), prediction.shape[1], full_box.bottom // stride, full_box.right // stride
                outputs.append(np.zeros(shape, np.float32))
            for index, maps in zip(indexes, prediction, strict=True):
                top, left, bottom, right = (edge // stride for edge in crops[index])
                outputs[output_index][index, :, top:bottom, left:right] = maps
    return outputs


def _find_valid_box(valid: NDArray[np.bool_]) -> Box:
    """Return the bounding box of `valid`, aligned to MIN_PX because engines plan each input shape anew."""
    left, top, width, height = cv2.boundingRect(valid.view(np.uint8))
    box = Box(top, left, top + height, left + width).expand_by(MARGIN_PX)
    return Box(
        *(edge // MIN_PX * MIN_PX for edge in box[:2]), *(-(-edge // MIN_PX) * MIN_PX for edge in box[2:])
    )
