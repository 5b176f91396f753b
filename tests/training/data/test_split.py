"""Spatially blocked validation splits."""

import math

from affine import Affine

from roadextract.training.data.split import split_validation_tiles
from tests.datasets import make_street_mask
from tests.runs import cut_tiles
from tests.scenes import save_raster, town


def test_overlapping_chips_are_in_same_split(tmp_path):
    image, transform, _ = town(200, 0)
    for site in range(6):
        for shift in range(3):
            shifted = transform @ Affine.translation(20_000 * site + shift, 0)
            save_raster(tmp_path / f"d/images/{site}-{shift}.tif", image, shifted)
            save_raster(tmp_path / f"d/masks/{site}-{shift}.tif", make_street_mask(0), shifted)
    training, held_out = split_validation_tiles(cut_tiles(tmp_path, [tmp_path / "d"])[0], 0.15, 0, math.inf)
    assert (len(training), len(held_out)) == (15, 3)
    assert not {tile.area for tile in training} & {tile.area for tile in held_out}
