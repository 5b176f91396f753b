"""Declared values and collars are NoData. Clipped roads, roofs and shadows are not."""

import numpy as np
import pytest
from affine import Affine

from tests.scene.streets import draw_bright_streets
from tests.scenes import (
    METRE_GRID,
    compute_f1,
    make_noise,
    read_band,
    read_roads,
    read_scene_pixels,
    save_raster,
)
from tests.support import run_command


@pytest.mark.parametrize("fill_value", [0, 255])
@pytest.mark.parametrize("declared", [False, True])
def test_collar_is_nodata_but_shadow_and_roof_are_valid(tmp_path, fill_value, declared):
    image = make_noise(1300, 1300)
    rows, columns = np.indices(image.shape[:2])
    collar = rows + columns < 1100
    image[collar] = fill_value
    side = (90 if fill_value else 9) if declared else 150
    image[1020 : 1020 + side, 1020 : 1020 + side] = fill_value
    image[900:910, :, 1] = fill_value  # The fill value in a single band is not NoData.
    image[collar] = fill_value
    _, valid = read_scene_pixels(
        save_raster(tmp_path / "s.tif", image, nodata=fill_value if declared else None)
    )
    assert not valid[collar].any()
    assert valid[rows + columns > 1103].all()


@pytest.mark.parametrize("fill_value", [0, 255])
def test_square_of_declared_value_is_nodata(tmp_path, fill_value):
    image = make_noise(700, 700)
    image[400:550, 200:350] = fill_value
    assert (
        np.count_nonzero(~read_scene_pixels(save_raster(tmp_path / "s.tif", image, nodata=fill_value))[1])
        == 150**2
    )


def test_scene_without_valid_pixels_logs_warning(tmp_path, caplog):
    run_command(
        "predict",
        save_raster(tmp_path / "s.tif", np.zeros((90, 700, 3), np.uint8)),
        "-o",
        tmp_path / "r.gpkg",
    )
    assert "no valid pixel" in caplog.text
    assert read_roads(tmp_path / "r.gpkg").empty
    assert (read_band(tmp_path / "r.mask.tif") == 255).all()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int16", -1),
        ("int16", -999),
        ("uint16", 9999),
        ("uint16", 1000),
        ("float32", -999.9),
        ("uint8", 128),
        ("uint8", (255, 0, 255)),
    ],
)
@pytest.mark.parametrize("pixel_m", [1, 0.5])
def test_collar_of_any_value_is_nodata(tmp_path, dtype, value, pixel_m):
    image = make_noise(600, 1300).astype(dtype) * (1 if dtype == "uint8" else 8)
    rows, columns = np.indices(image.shape[:2])
    image[rows + columns < 1100] = value
    _, valid = read_scene_pixels(save_raster(tmp_path / "s.tif", image, METRE_GRID @ Affine.scale(pixel_m)))
    distance = np.indices(valid.shape).sum(0) - 1100 * pixel_m
    assert not valid[distance < -1].any()
    assert valid[distance > 4].all()


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 300)])
@pytest.mark.parametrize(
    "regions",
    [
        pytest.param([np.s_[:, 300:308]], id="road from edge to edge"),
        pytest.param([np.s_[:, 490:530]], id="motorway"),
        pytest.param([np.s_[:, left : left + 9] for left in range(5, 900, 25)] + [np.s_[40:49]], id="grid"),
        pytest.param([np.s_[:90, 400:600]], id="roof on the edge"),
        pytest.param([np.s_[:100, :100]], id="roof in a corner"),
        pytest.param([np.s_[200:500, 300:700]], id="warehouse"),
    ],
)
def test_clipped_roads_and_roofs_are_valid(tmp_path, regions, dtype, white):
    image = make_noise(700, 900).astype(dtype)
    for region in regions:
        image[region] = white
    assert read_scene_pixels(save_raster(tmp_path / "s.tif", image))[1].all()


@pytest.mark.parametrize("collar_width_px", [6, 200])
def test_clipped_road_that_meets_a_collar_is_valid(tmp_path, collar_width_px):
    image = make_noise(600, 700)
    image[:, :collar_width_px] = image[300:308] = 255
    _, valid = read_scene_pixels(save_raster(tmp_path / "s.tif", image))
    assert not valid[:, :collar_width_px].any()
    assert valid[:, collar_width_px + 9 :].all()


def test_white_collar_inside_declared_nodata_is_nodata(tmp_path):
    image = make_noise(500, 500)
    image[:, :120] = 255
    image = np.pad(image, [(40, 40), (40, 40), (0, 0)])
    _, valid = read_scene_pixels(save_raster(tmp_path / "s.tif", image, nodata=0))
    assert np.array_equal(valid, (image % 255).any(axis=2))


@pytest.mark.parametrize("seed", range(6))
def test_roads_are_detected_after_stretch_that_clips_them(tmp_path, street_model, seed):
    rng = np.random.default_rng(seed)
    image, transform, streets = draw_bright_streets()
    step = int(rng.integers(1, 3))
    image, transform = image[::step, ::step], transform @ Affine.scale(step)
    low, high = rng.uniform(0, 30), rng.uniform(140, 150)  # Every street pixel is at least 150.
    stretched = ((image - low) / (high - low) * 255).clip(0, 255).astype(np.uint8)
    assert (stretched == 255).all(axis=2).mean() > 0.05
    profile = {"compress": "jpeg", "jpeg_quality": 95} if seed % 2 else {}
    for name, pixels in (("original", image), ("stretched", stretched)):
        path = save_raster(tmp_path / f"{name}.tif", pixels, transform, **profile)
        run_command("predict", path, "--model", street_model, "-o", tmp_path / f"{name}.gpkg")
    assert (
        compute_f1(streets, tmp_path / "stretched.gpkg")
        >= compute_f1(streets, tmp_path / "original.gpkg") - 0.01
        > 0.9
    )
    assert (read_band(tmp_path / "stretched.mask.tif") != 255).all()


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 255), ("uint8", 0), ("int16", 300)])
def test_narrow_line_of_declared_nodata_changes_no_road(tmp_path, street_model, dtype, nodata):
    image, transform, streets = draw_bright_streets()
    image = image.astype(dtype)
    image[:, 301:305] = nodata
    path = save_raster(tmp_path / "s.tif", image, transform, nodata=nodata)
    run_command("predict", path, "--model", street_model, "--max-gap", 0, "-o", tmp_path / "r.gpkg")
    assert len(read_roads(tmp_path / "r.gpkg")) == 12
    assert compute_f1(streets, tmp_path / "r.gpkg") > 0.95


@pytest.mark.parametrize(("gap_px", "is_inpainted"), [(4, True), (5, False)])
def test_only_narrow_gap_between_files_is_inpainted(tmp_path, gap_px, is_inpainted):
    west = save_raster(tmp_path / "west.tif", make_noise(80, 80))
    east = save_raster(
        tmp_path / "east.tif", make_noise(80, 80), METRE_GRID @ Affine.translation(80 + gap_px, 0)
    )
    assert (read_scene_pixels(west, east)[1][:, 80 : 80 + gap_px] == is_inpainted).all()


def test_smooth_water_in_corner_is_valid(tmp_path):
    image = make_noise(300, 300)
    image[:150] = np.add((46, 71, 76), np.random.default_rng(0).integers(0, 2, (150, 300, 1)))
    image[:80, :120] = 46, 71, 76
    assert read_scene_pixels(save_raster(tmp_path / "s.tif", image))[1].all()


@pytest.mark.parametrize("value", [0, 77])
def test_nodata_option_disables_collar_detection(tmp_path, value):
    image = make_noise(200, 200)
    image[:, :60] = 255
    image[100:130, 100:130] = value
    scene = save_raster(tmp_path / "s.tif", image)
    assert np.array_equal(read_scene_pixels(scene, nodata=value)[1], (image != value).any(axis=2))
    assert run_command("info", scene, "--nodata", "nan")["valid_share"] == 1


@pytest.mark.parametrize("offset_px", [60, 400], ids=["inside one cell", "across four cells"])
def test_large_black_hole_is_nodata(tmp_path, offset_px):
    image = make_noise(700, 700)
    image[offset_px : offset_px + 220, offset_px : offset_px + 220] = 0
    assert np.array_equal(read_scene_pixels(save_raster(tmp_path / "s.tif", image))[1], image.any(axis=2))
