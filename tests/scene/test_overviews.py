"""Overviews are read only if they match the file's pixels."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.enums import Resampling

from tests.scene.streets import draw_bright_streets
from tests.scenes import compute_f1, save_raster
from tests.support import run_command


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("stale_content", ["zeros", "another date", "one quadrant"])
def test_predict_ignores_stale_overviews(tmp_path, street_model, caplog, stale_content, is_external):
    image, transform, streets = draw_bright_streets()
    stale_image = np.roll(image, (57, 57), (0, 1)) * (stale_content != "zeros")
    if stale_content == "one quadrant":
        stale_image = image.copy()
        stale_image[400:, 400:] = 20
    path = save_raster(tmp_path / "s.tif", stale_image, transform, tiled=True)
    with rasterio.Env(TIFF_USE_OVR=is_external), rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4])
    with rasterio.open(path, "r+") as dataset:
        dataset.write(image.transpose(2, 0, 1))
    run_command("predict", path, "--model", street_model, "-o", tmp_path / "r.gpkg")
    assert compute_f1(streets, tmp_path / "r.gpkg") > 0.95
    assert "overviews" in caplog.text


@pytest.mark.parametrize("resampling", ["nearest", "average", "cubic"])
def test_current_overviews_are_used(tmp_path, resampling):
    image, transform, _ = draw_bright_streets()
    image = image[:797, :701].copy()
    image[:300, :200] = 0
    path = save_raster(tmp_path / "s.tif", image, transform @ Affine.scale(0.5), nodata=0)
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4, 8], Resampling[resampling])
    assert run_command("info", path)["flights"][0]["overview"] == 1
