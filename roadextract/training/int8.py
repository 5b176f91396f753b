"""Quantising a trained model for the CPU, if int8 reproduces its float32 output."""

import logging
import math

import numpy as np

from roadextract.inference.engines import OnnxEngine
from roadextract.model import quantise
from roadextract.model.store import INT8, ONNX, Model, load_model
from roadextract.training.data.crops import Crops

log = logging.getLogger(__name__)

CALIBRATION_CROPS, CHECKED_CROPS = 32, 8
# Maximum relative L1 error of int8 against float32 output.
MAX_RELATIVE_ERROR = 0.2


def write_quantised_model(model: Model, crops: Crops) -> None:
    """Calibrate on augmented training crops, and measure the error on further crops."""
    if model.card.architecture != quantise.ARCHITECTURE:
        return
    steps = range(math.ceil((CALIBRATION_CROPS + CHECKED_CROPS) / len(crops.get_batch_array(0))))
    rgb = np.concatenate([crops.get_batch_array(step)[..., :3] for step in steps])
    (model.folder / INT8).write_bytes(quantise.quantise_model(model.folder / ONNX, rgb[:CALIBRATION_CROPS]))
    held_out, model = rgb[CALIBRATION_CROPS:][:CHECKED_CROPS], load_model(model.folder)
    expected, actual = (OnnxEngine(model, int8=int8)(held_out) for int8 in (False, True))
    if not np.abs(actual - expected).sum() <= MAX_RELATIVE_ERROR * expected.sum():
        log.info("The int8 quantisation error is too large, so this model will run in float32 on a CPU.")
        (model.folder / INT8).unlink()
