"""Adaptive test-time augmentation: a second view only for ambiguous predictions."""

import numpy as np

from roadextract.inference.adaptive import predict_adaptively
from roadextract.inference.base_engine import Engine


class LeftHalfEngine(Engine):
    """Predicts the red band in a window's left half, and 0 in its right half."""

    batch, window_count = 4, 0

    def predict_windows(self, rgb, views=()):
        self.window_count += len(rgb)
        return [rgb[:, None, ..., 0] / np.float32(255) * (np.arange(64) < 32)]


def test_only_low_confidence_window_gets_flipped_view():
    windows = np.zeros((3, 64, 64, 3), np.uint8)
    windows[1, 19:28], windows[1, 20:27] = 128, 255
    windows[2, 20:27] = 102
    engine = LeftHalfEngine()
    ((empty,), (confident,), (ambiguous,)), = predict_adaptively(engine, windows)  # fmt: skip
    assert engine.window_count == 4
    assert not empty.any()
    np.testing.assert_array_equal(confident[23], np.arange(64) < 32)
    np.testing.assert_allclose(ambiguous[23], 0.2)
