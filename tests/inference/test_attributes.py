"""Blending a network's auxiliary outputs, and sampling them at scene coordinates."""

import numpy as np
import pytest

from roadextract import load_model
from roadextract.geo.probability import MAX_PROBABILITY_U8
from roadextract.inference import predictor
from roadextract.inference.base_engine import Engine
from roadextract.inference.options import InferenceOptions
from roadextract.scene.options import SceneOptions
from roadextract.scene.plan import plan_scene
from tests.scenes import METRE_GRID, save_raster, write_pixelwise_model


class IdentityEngine(Engine):
    """Returns its input: red as the band, green as the centreline, and all three as attributes."""

    batch = 2

    def predict_windows(self, rgb, views=()):
        planes = rgb.transpose(0, 3, 1, 2) / np.float32(255)
        count, _, height, width = planes.shape
        cells = planes.reshape(count, 3, height // 4, 4, width // 4, 4).mean((3, 5))
        return [planes[:, :1], planes[:, 1:2], cells]


@pytest.mark.parametrize("corner", [None, (37, 58)])
def test_each_output_is_blended_at_correct_position(tmp_path, monkeypatch, corner):
    rows, columns = np.mgrid[:230, :203]
    image = np.dstack([10 + rows, 20 + columns, np.full_like(rows, 51)]).astype(np.uint8)
    card = write_pixelwise_model(tmp_path / "model") / "card.json"
    card.write_text(card.read_text().replace("dswfnet-lite", "dswfnet-fast"))
    monkeypatch.setattr(predictor, "make_engine", lambda *_: IdentityEngine())
    top, left = corner or (0, 0)
    area = SceneOptions(bounds=corner and (*METRE_GRID @ (left, 230), *METRE_GRID @ (203, top)))
    plan = plan_scene([save_raster(tmp_path / "ramps.tif", image)], area, 1.0)
    options = InferenceOptions(window_px=64, overlap_px=13, block_windows=2)
    with predictor.Predictor(load_model(card.parent), options).predict_scene(plan) as blend:
        visible, grid = image[top:, left:] / 255, blend.grid
        np.testing.assert_allclose(blend.resample_probability(grid, grid.box), visible[..., 0], atol=1e-3)
        np.testing.assert_allclose(blend.read_box(grid.box) / MAX_PROBABILITY_U8, visible[..., 1], atol=3e-3)
        points = np.random.default_rng(0).uniform(5, 140, (40_000, 2))
        expected = np.column_stack(
            [9.5 + top + points[:, 1], 19.5 + left + points[:, 0], np.full(40_000, 51)]
        )
        np.testing.assert_allclose(255 * blend.attributes(points), expected, atol=0.3)
        assert np.isnan(blend.attributes(np.array([[-500.0, 20.0]]))).all()
