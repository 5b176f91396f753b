"""The contrast stretch is fitted to local land pixels, so predictions are independent of distant ones."""

import cv2
import numpy as np
import pytest
import shapely

import roadextract
from roadextract.metrics.centreline import CentrelineCounts
from roadextract.scene.contrast import ContrastStretch
from roadextract.scene.land_sampling import sample_land, sample_patches
from tests.scenes import METRE_GRID, read_band, save_raster, town


def make_11_bit_town(seed):
    """Return a town as 11-bit satellite imagery: hazy, and in a quarter of the sensor's range."""
    noise = np.random.default_rng(seed).normal(0, 4, (400, 400, 3))
    return np.rint(150 + 2 * town(400, seed)[0][::2, ::2].astype(float) + noise).astype(np.uint16)


def make_flat_cover(kind, shape, rng):
    mean, shading, noise = {"cloud": (1900, 60, 3), "snow": (1500, 25, 8), "sea": (60, 3, 2)}[kind]
    field = cv2.GaussianBlur(rng.normal(0, 1, shape), (0, 0), 10)
    values = mean + shading * field[..., None] / field.std() + rng.normal(0, noise, (*shape, 3))
    return values.clip(1, 2040).astype(np.uint16)


def fit_stretch(values, scene=None):
    land = sample_land([sample_patches(values, np.ones(values.shape[:2], bool))])
    return ContrastStretch.fit_sample(land, "stretch", scene)


def compute_network_f1(first, second, region):
    lines = (shapely.get_parts(shapely.intersection(each.graph.lines, region)) for each in (first, second))
    return CentrelineCounts.from_lines(*(each[shapely.length(each) > 0] for each in lines)).f1


@pytest.mark.parametrize("kind", ["cloud", "snow", "sea"])
@pytest.mark.parametrize("seed", range(3))
def test_stretch_is_robust_to_cloud_snow_and_sea(kind, seed):
    rng, land = np.random.default_rng(seed), make_11_bit_town(seed)
    field = cv2.GaussianBlur(rng.normal(0, 1, (400, 400)), (0, 0), 50)
    covered = field > np.quantile(field, rng.uniform(0.4, 0.95))
    mixed = np.where(covered[..., None], make_flat_cover(kind, (400, 400), rng), land)
    baseline, with_cover = (fit_stretch(values).apply_stretch(land).astype(int) for values in (land, mixed))
    assert np.abs(baseline - with_cover).mean() < 15


def test_scene_stretch_limits_gain_on_dark_lake():
    lake = np.random.default_rng(0).normal(12, 3, (400, 400, 3)).clip(0).astype(np.uint16)
    assert (
        fit_stretch(lake, fit_stretch(make_11_bit_town(0))).apply_stretch(lake).std()
        < 8
        < fit_stretch(lake).apply_stretch(lake).std()
    )


@pytest.mark.parametrize(("seed", "kind"), [(0, "cloud"), (1, "snow"), (2, "sea")])
def test_roads_are_independent_of_adjacent_cloud_snow_and_sea(tmp_path, seed, kind):
    rng, land = np.random.default_rng(seed), make_11_bit_town(seed)
    wider = np.hstack([land, make_flat_cover(kind, (400, int(rng.integers(30, 500))), rng)])
    baseline, with_cover = (
        roadextract.predict(save_raster(tmp_path / f"{index}.tif", values, photometric="RGB"), tta="none")
        for index, values in enumerate((land, wider))
    )
    assert baseline.length_km > 1
    assert compute_network_f1(baseline, with_cover, baseline.graph.coverage) >= 0.95


@pytest.mark.parametrize("seed", range(3))
def test_roads_are_independent_of_requested_bounds(tmp_path, seed):
    scene = save_raster(tmp_path / "town.tif", make_11_bit_town(seed), photometric="RGB")
    top, left = np.random.default_rng(seed).integers(0, 240, 2).tolist()
    bounds = (*METRE_GRID @ (left, top + 160), *METRE_GRID @ (left + 160, top))
    options = {"tta": "none", "window_px": 256}
    full = roadextract.predict(scene, tmp_path / "full.gpkg", **options)
    part = roadextract.predict(scene, tmp_path / "part.gpkg", bounds=bounds, **options)
    expected = read_band(tmp_path / "full.mask.tif")[top : top + 160, left : left + 160]
    assert expected.any()
    np.testing.assert_array_equal(read_band(tmp_path / "part.mask.tif"), expected)
    assert compute_network_f1(full, part, shapely.box(*bounds)) >= 0.95
