"""Decoding of values and validity masks for each storage layout."""

import numpy as np
import pytest
import rasterio

from tests.scenes import make_noise, read_scene_pixels, save_raster


def test_internal_mask_is_applied_and_excluded_from_stretch(tmp_path):
    image = make_noise(200, 200) // 2
    image[:, :90] = 240
    path = save_raster(tmp_path / "s.tif", image)
    with rasterio.open(path, "r+") as file:
        file.write_mask(image[..., 0] != 240)
    rgb, valid = read_scene_pixels(path)
    assert np.array_equal(valid, image[..., 0] != 240)
    np.testing.assert_allclose(
        rgb[:, 90:],
        read_scene_pixels(save_raster(tmp_path / "t.tif", image[:, 90:]))[0].astype(int),
        atol=4,
    )


@pytest.mark.parametrize(
    "layout", [{"tiled": False}, {"tiled": True, "blockxsize": 1024, "blockysize": 1024}]
)
def test_strips_and_large_blocks_match_tiled_layout(tmp_path, layout):
    image = make_noise(1200, 1700)
    tiled = read_scene_pixels(save_raster(tmp_path / "tiled.tif", image, tiled=True))[0]
    assert np.array_equal(read_scene_pixels(save_raster(tmp_path / "s.tif", image, **layout))[0], tiled)


def test_single_band_is_read_as_grey(tmp_path):
    rgb, _ = read_scene_pixels(
        save_raster(tmp_path / "s.tif", make_noise(60, 60)[..., 0].astype(np.uint16) * 9)
    )
    assert np.array_equal(rgb[..., 0], rgb[..., 2])
    assert np.ptp(rgb) == 255
