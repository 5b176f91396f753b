"""Change detection between two dates. The stub model classifies pixels by their red value alone."""

import cv2
import numpy as np
import pytest
import rasterio.shutil

import roadextract
from tests.drawn_maps import CORNER, save_map
from tests.scenes import save_raster


def make_image(track_value=135):
    """Return a textured image with four streets, and a track whose value is near the model's threshold."""
    pixels = cv2.GaussianBlur(np.random.default_rng(0).normal(70, 60, (300, 300, 3)), (0, 0), 2)
    for centre in (60, 240):
        pixels[centre - 4 : centre + 4] = pixels[:, centre - 4 : centre + 4] = 200
    pixels[147:153, 64:236] = track_value
    return pixels.clip(1, 254).astype("uint8")


@pytest.fixture
def compare_dates(tmp_path, stub_model):
    def compare(earlier, later, *, keep_imagery=True, mode="auto", **options):
        (tmp_path / "runs").mkdir()
        for name, pixels in (("earlier", earlier), ("later", later)):
            scene = save_raster(tmp_path / name / "scene.tif", pixels)
            roadextract.predict(
                scene, tmp_path / "runs" / f"{name}.gpkg", model=stub_model, tta="none", **options
            )
            if not keep_imagery:
                save_raster(scene, pixels[::-1])
        return roadextract.compare(tmp_path / "runs/later.gpkg", tmp_path / "runs/earlier.gpkg", mode=mode)

    return compare


def test_prediction_noise_is_unsure_not_missing(compare_dates, caplog):
    result = compare_dates(make_image(track_value=140), np.roll(make_image(track_value=122), (1, 2), (0, 1)))
    assert result.missing.empty
    assert result.new.empty
    assert result.unsure.length.sum() == pytest.approx(180, abs=5)
    assert set(result.unsure.date) == {"earlier"}
    assert "give `mode` map" in caplog.text


@pytest.mark.parametrize("layer", ["missing", "new"])
def test_removed_or_added_road_is_reported(compare_dates, layer):
    with_road, without_road = make_image(track_value=200), make_image()
    without_road[147:153, 64:236] = without_road[170:176, 64:236]
    result = compare_dates(*[with_road, without_road][:: 1 if layer == "missing" else -1])
    assert getattr(result, layer).length.sum() == pytest.approx(180, abs=8)
    assert result.unsure.empty


@pytest.mark.parametrize(
    "colour", [(170, 120, 60), (20, 40, 60)], ids=["predicted as road", "bridged or open"]
)
def test_flooded_interval_is_missing_regardless_of_prediction(compare_dates, colour):
    flooded = make_image(track_value=200)
    flooded[54:66, 135:165] = colour
    (cut,) = compare_dates(make_image(track_value=200), flooded).missing.geometry
    assert np.subtract(cut.bounds, CORNER * 2) == pytest.approx((135, -60, 165, -60), abs=6)


def test_interval_occluded_by_tree_is_inferred(compare_dates):
    shaded = make_image(track_value=200)
    crown = cv2.GaussianBlur(np.random.default_rng(1).normal(0, 150, (24, 20)), (0, 0), 1.5)
    shaded[48:72, 140:160, 1:] = (90 + crown[..., None]).clip(1, 254)
    result = compare_dates(make_image(track_value=200), shaded)
    assert result.missing.empty
    assert result.inferred.length.sum() == pytest.approx(22, abs=8)


@pytest.mark.parametrize("driver", [None, "GTiff", "COG", "VRT"])
def test_lossless_copy_is_not_a_second_date(tmp_path, stub_model, driver):
    scenes = [save_raster(tmp_path / "a.tif", make_image())] * 2
    if driver:
        scenes[1] = tmp_path / ("b.vrt" if driver == "VRT" else "b.tif")
        rasterio.shutil.copy(scenes[0], scenes[1], driver=driver)
    runs = [
        roadextract.predict(scene, tmp_path / f"{threshold}.gpkg", model=stub_model, threshold=threshold)
        for scene, threshold in zip(scenes, (0.5, 0.95), strict=True)
    ]
    assert roadextract.compare(*runs).new.length.sum() == pytest.approx(180, abs=8)
    assert roadextract.compare(*runs, mode="dates").new.empty


def test_dates_mode_uses_probability_without_imagery(compare_dates, caplog):
    result = compare_dates(
        make_image(track_value=140),
        make_image(track_value=122),
        keep_imagery=False,
        mode="dates",
        probability=True,
    )
    assert "was not found" in caplog.text
    assert (len(result.missing), len(result.unsure)) == (0, 1)


def test_auto_mode_reports_every_difference_without_imagery(compare_dates, caplog):
    result = compare_dates(make_image(track_value=140), make_image(track_value=122), keep_imagery=False)
    assert (len(result.missing), len(result.unsure)) == (1, 0)
    assert "give `mode` dates" in caplog.text


def test_compare_opens_8_bit_probability_without_recorded_scale(tmp_path):
    probability = np.random.default_rng(0).integers(0, 60, (100, 400), "uint8")
    probability[47:53, :100] = probability[47:53, 107:] = 240
    network = roadextract.vectorize(
        save_raster(tmp_path / "p.tif", probability), tmp_path / "r.gpkg", scale=255
    )
    network.metadata["scale"] = None
    result = roadextract.compare(network, save_map(tmp_path / "map.gpkg", [[(0, -50), (400, -50)]]))
    assert result.inferred.length.sum() == pytest.approx(7, abs=2)
