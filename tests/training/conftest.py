"""Tiny data and a tiny recipe."""

import pytest

from roadextract.training import benchmark
from tests.datasets import make_street_mask
from tests.runs import TINY
from tests.scenes import save_raster, town


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "tiny.toml").write_text(TINY)
    return tmp_path / "tiny.toml"


@pytest.fixture
def data(tmp_path):
    """Roads are three times as wide as the default model predicts them, so that fine-tuning has an effect."""
    for seed in range(3):
        save_raster(tmp_path / "data/images" / f"{seed}.png", town(200, seed)[0], None, None, driver="PNG")
        save_raster(
            tmp_path / "data/masks" / f"{seed}.png",
            make_street_mask(seed, 21) * 255,
            None,
            None,
            driver="PNG",
        )
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def short_timing(monkeypatch):
    monkeypatch.setattr(benchmark, "TIMING_S", 1e-6)
