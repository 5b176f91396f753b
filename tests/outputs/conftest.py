"""Input fixtures for the output tests."""

import numpy as np
import pytest

from tests.scenes import save_raster, write_pixelwise_model


@pytest.fixture
def mask(tmp_path):
    """A crossroads with a dead end, and a gap to bridge."""
    pixels = np.zeros((200, 300), "uint8")
    pixels[97:103] = pixels[:170, 147:153] = 1
    pixels[:, 60:70] = 0
    return save_raster(tmp_path / "in" / "mask.tif", pixels)


@pytest.fixture
def predict(tmp_path):
    """The `predict` arguments for a green scene with one road, in rows 97 to 102."""
    image = np.full((200, 300, 3), (40, 90, 40), np.uint8)
    image[97:103] = 220
    save_raster(tmp_path / "scene" / "s.tif", image)
    return "predict", tmp_path / "scene", "--model", write_pixelwise_model(tmp_path / "model", 20, -10)
