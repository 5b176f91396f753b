"""The engines that run a model: ONNX Runtime on a CPU, torch on a GPU."""

import os
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from roadextract.errors import RoadExtractError
from roadextract.inference.base_engine import Engine
from roadextract.inference.options import InferenceOptions
from roadextract.inference.views import VIEWS, View
from roadextract.model.store import STORED, WEIGHTS, Model


class OnnxEngine(Engine):
    # One window stays in a core's cache, so one window per core is faster than a multithreaded batch.
    batch = 1

    def __init__(self, model: Model, threads: int = 1, *, int8: bool = False) -> None:
        """With `int8`, the quantised model runs, if the directory has a valid one."""
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would otherwise send usage reports.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        path = model.select_onnx_file(int8=int8)
        try:
            # A model loaded from bytes cannot reference external files, so a large model's weights are passed
            # as initializers. Passing their file needs ONNX Runtime 1.24, which Intel Macs lack.
            graph = path.read_bytes()
            weights = load_file(model.folder / WEIGHTS) if WEIGHTS.encode() in graph else {}
            # ONNX Runtime does not necessarily copy these, so they must live as long as the session.
            self._stored = stored = {
                name + STORED: onnxruntime.OrtValue.ortvalue_from_numpy(values)
                for name, values in weights.items()
                if values.dtype.kind == "f"
            }
            options.add_external_initializers(list(stored), list(stored.values()))
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions share no base class.
            raise RoadExtractError(f"Cannot load {path}: {error}") from error
        self._input = self._session.get_inputs()[0].name

    def predict_windows(
        self, rgb: NDArray[np.uint8], views: Sequence[View] = VIEWS["none"]
    ) -> list[NDArray[np.float32]]:
        # The first view is always the identity, so its predictions need no inverse transform.
        totals = self._compute_probabilities(list(rgb))
        for view in views[1:]:
            predictions = self._compute_probabilities([view.apply_transform(window) for window in rgb])
            for total, prediction in zip(totals, predictions, strict=True):
                for index in np.ndindex(total.shape[:2]):
                    total[index] += view.invert_transform(prediction[index], total.shape[2:])
        return totals if len(views) == 1 else [np.divide(total, len(views), out=total) for total in totals]

    def _compute_probabilities(self, windows: Sequence[NDArray[np.uint8]]) -> list[NDArray[np.float32]]:
        planes = np.empty((len(windows), 3, *windows[0].shape[:2]), np.float32)
        for window, bands in zip(windows, planes, strict=True):
            np.divide(window.transpose(2, 0, 1), np.float32(255), out=bands)
        return [_apply_sigmoid(logits) for logits in self._session.run(None, {self._input: planes})]


def _apply_sigmoid(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """Work in place, with OpenCV's exponential, which is several times as fast as NumPy's without AVX-512."""
    rows = np.negative(logits, out=logits).reshape(-1, logits.shape[-1])
    cv2.exp(rows, rows)
    logits += 1
    return np.reciprocal(logits, out=logits)


def make_engine(model: Model, device: str, options: InferenceOptions, threads: int = 1) -> Engine:
    if device == "cpu" and options.engine == "auto":
        return OnnxEngine(model, threads, int8=not options.float32)
    from roadextract.inference.torch_engine import TorchEngine

    return TorchEngine(model, device, half=not options.float32)
