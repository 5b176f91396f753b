"""Sliding-window inference over a full tile."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from roadextract.inference.engines import make_engine
from roadextract.inference.options import InferenceOptions
from roadextract.inference.views import VIEWS
from roadextract.inference.windows import WindowGrid
from roadextract.model.store import Model


def stitch_predictions(
    rgb: NDArray[np.uint8], predict: Callable[[NDArray[np.uint8]], Tensor], batch_size: int
) -> Tensor:
    """Stitch the predictions for minimally overlapping (n, h, w, 3) windows into (channels, h, w)."""
    grid = WindowGrid(rgb.shape[0], rgb.shape[1], window_px=512, overlap_px=0)
    boxes = list(grid.iterate_boxes())
    windows = np.stack([grid.pad_window(rgb[box.top : box.bottom, box.left : box.right]) for box in boxes])
    predictions = torch.cat([predict(windows[i : i + batch_size]) for i in range(0, len(boxes), batch_size)])
    stitched = predictions.new_empty(predictions.shape[1], *rgb.shape[:2])
    for box, part in zip(boxes, predictions, strict=True):
        stitched[:, box.top : box.bottom, box.left : box.right] = part[:, : box.shape[0], : box.shape[1]]
    return stitched


class TilePredictor:
    """Runs a stored road model on tiles."""

    def __init__(self, model: Model, device: str = "cpu", tta: str = "none") -> None:
        self._views = VIEWS[tta]
        self._engine = make_engine(model, device, InferenceOptions(), torch.get_num_threads())
        self.has_auxiliary, self.gsd_m = len(model.card.outputs) > 1, model.card.resolution_m

    def __call__(self, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return (h, w, n) probabilities, in the order of a tile's labels."""

        def predict_windows(windows: NDArray[np.uint8]) -> Tensor:
            outputs = map(torch.from_numpy, self._engine.predict_windows(windows, self._views))
            return torch.cat([interpolate(x, windows.shape[1:3], mode="bilinear") for x in outputs], 1)

        return stitch_predictions(rgb, predict_windows, self._engine.batch).permute(1, 2, 0).numpy()
