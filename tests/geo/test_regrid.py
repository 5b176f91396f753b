"""Geometric accuracy of resampling between grids."""

import cv2
import numpy as np
import pytest
from affine import Affine
from rasterio.crs import CRS

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.regrid import Regrid, reproject_points, to_pixels

SOURCE = Grid(CRS.from_epsg(32619), Affine(1, 0, 330_000, 0, -1, 4_690_000), 400, 400)
WEST, NORTH = reproject_points(SOURCE.to_map(np.array([[60.0, 60.0]])), SOURCE.crs, CRS.from_epsg(4326))[0]
TARGETS = {
    "shifted": SOURCE.crop_to(Box(7, 13, 300, 300)),
    "rotated": Grid(SOURCE.crs, SOURCE.transform @ Affine.translation(99, 9) @ Affine.rotation(20), 200, 200),
    "degrees": Grid(CRS.from_epsg(4326), Affine(1e-5, 0, WEST, 0, -1e-5, NORTH), 200, 200),
}


@pytest.mark.parametrize("name", TARGETS)
def test_resampled_coordinate_image_matches_reprojection(name):
    target, box = TARGETS[name], Box(20, 30, 150, 170)
    centres = np.stack(np.meshgrid(np.arange(400), np.arange(400)), -1).astype(np.float32) + 0.5
    regrid = Regrid(SOURCE, target, box)
    resampled = regrid.resample_pixels(centres[regrid.source_box.get_slices(SOURCE.box)], cv2.INTER_LINEAR)
    on_map = target.to_map(centres[box.get_slices(target.box)].reshape(-1, 2).astype(float))
    expected = to_pixels(SOURCE, reproject_points(on_map, target.crs, SOURCE.crs))
    np.testing.assert_allclose(resampled.reshape(-1, 2), expected, atol=0.05)
    assert regrid.exact == (name == "shifted")
