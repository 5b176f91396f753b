"""Windows are cropped to their valid pixels before inference."""

import numpy as np

from roadextract.inference.trimming import MARGIN_PX, predict_trimmed


def test_trimming_preserves_valid_pixels_and_margin_and_reduces_input():
    rng, input_sizes = np.random.default_rng(0), []

    def run_stub(rgb):
        input_sizes.append(rgb[..., 0].size)
        assert not np.any(np.mod(rgb.shape[1:3], 32))
        red = rgb[:, None, ..., 0].astype(np.float32)
        return [red, red[..., ::4, ::4].repeat(3, axis=1)]

    for _ in range(20):
        rgb, valid = rng.integers(1, 255, (4, 480, 416, 3), np.uint8), np.zeros((4, 470, 400), bool)
        corners = rng.integers(0, 400, (4, 2))
        for mask, (top, left) in zip(valid, corners, strict=True):
            mask[top : top + 50, left : left + 50] = True
        valid[0] = True
        input_sizes.clear()
        fine, coarse = predict_trimmed(run_stub, rgb, valid)
        assert sum(input_sizes) <= 480 * 416 + 3 * 192**2
        assert np.array_equal(fine[0, 0], rgb[0, ..., 0])
        assert np.array_equal(coarse[:, 2], fine[:, 0, ::4, ::4])
        for index, (top, left) in enumerate((corners - MARGIN_PX).clip(0)):
            region = index, slice(top, top + 50), slice(left, left + 50)
            assert np.array_equal(fine[:, 0][region], rgb[..., 0][region])
