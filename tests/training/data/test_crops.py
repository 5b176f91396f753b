"""Random crops of tiles."""

import numpy as np
import pytest

from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.scene.contrast import NEUTRAL
from roadextract.training.data.crops import Crops
from roadextract.training.data.tiles import Tile
from roadextract.training.recipe import Recipe, load_recipe
from roadextract.training.road_task import RoadTargets
from tests.datasets import make_street_mask


def test_crops_keep_labels_aligned_with_pixels(tmp_path):
    road = make_street_mask(0, 12)
    tile = Tile.write_arrays(
        tmp_path / "tile", np.dstack([road * 200 + 20] * 3), road * MAX_PROBABILITY_U8, 0, ""
    )
    crops = Crops(
        [tile], [1], Recipe(crop_px=128, augmentation={"colour": 0, "featureless": 0}), RoadTargets()
    )
    batch = np.concatenate([crops.get_batch_array(step) for step in range(10)])
    label, red = batch[..., 3], batch[..., 0]
    assert 0.05 < np.mean(label == MAX_PROBABILITY_U8) < 0.5
    assert np.mean(((red > 120) == (label >= MAX_PROBABILITY_U8 // 2))[label != NO_DATA]) > 0.995


def test_epoch_samples_each_tile_once(tmp_path):
    label = np.zeros((90, 90), np.uint8)
    tiles = [
        Tile.write_arrays(tmp_path / str(n), np.full((90, 90, 3), n, np.uint8), label, 0, "")
        for n in range(6)
    ]
    crops = Crops(tiles, [1], load_recipe("massachusetts").replace_values(crop_px=64), RoadTargets())
    first, second = (
        np.concatenate([crops.get_batch_array(step)[:, 32, 32, 0] for step in range(3)])
        .reshape(2, 6)
        .tolist()
    )
    assert sorted(first) == sorted(second) == [*range(6)]
    assert first != second


PHOTOMETRIC_KEYS = ["season", "shadow", "haze", "colour", "grey", "false_colour", "canopy"]
PHOTOMETRIC_KEYS += ["blur", "sharpen", "coarse", "noise", "jpeg"]


@pytest.mark.parametrize("key", PHOTOMETRIC_KEYS)
def test_photometric_augmentation_changes_pixels_and_keeps_labels_and_nodata(tmp_path, key):
    road = make_street_mask(0, 12)
    rgb = np.random.default_rng(0).integers((20, 60, 20), (60, 110, 60), (*road.shape, 3), np.uint8)
    tile = Tile.write_arrays(tmp_path / "tile", rgb, road * MAX_PROBABILITY_U8, 0, "")

    def sample_batch(probability):
        augmentation = dict.fromkeys([*PHOTOMETRIC_KEYS, "featureless"], 0) | {key: probability}
        return Crops([tile], [1], Recipe(batch=4, augmentation=augmentation), RoadTargets()).get_batch_array(
            0
        )

    plain, augmented = sample_batch(0), sample_batch(1)
    nodata = (plain[..., :3] == NEUTRAL).all(3)
    assert nodata.any()
    assert np.array_equal(augmented[nodata], plain[nodata])
    assert np.array_equal(augmented[..., 3], plain[..., 3])
    assert (augmented != plain).any((1, 2, 3)).all()
    assert np.array_equal(augmented, sample_batch(1))
