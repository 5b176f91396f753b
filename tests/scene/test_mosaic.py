"""Several files as one scene."""

import shutil

import numpy as np
import pytest
import rasterio
from affine import Affine

import roadextract
from roadextract.inference.blend import Blend
from roadextract.inference.engines import OnnxEngine
from tests.scene.streets import draw_bright_streets, save_streets
from tests.scenes import (
    CRS,
    METRE_GRID,
    compute_f1,
    make_noise,
    read_band,
    read_roads,
    read_scene_pixels,
    save_raster,
    warp_raster,
    write_pixelwise_model,
)
from tests.support import run_command


def test_road_is_continuous_across_heterogeneous_files(tmp_path, street_model):
    image, transform, streets = draw_bright_streets()
    west = save_raster(tmp_path / "west.tif", image[:, :330], transform)
    centre = save_raster(
        tmp_path / "m.tif",
        image[::2, 320:600:2].astype(np.uint16) * 8,
        METRE_GRID @ Affine.translation(160, 0),
    )
    east = warp_raster(
        save_raster(tmp_path / "e.tif", image[:, 580:], transform @ Affine.translation(580, 0)),
        tmp_path / "east.tif",
        "EPSG:4326",
    )
    assert len(run_command("info", west, centre, east)["flights"]) == 3
    run_command("predict", "--model", street_model, east, west, centre, "-o", tmp_path / "r.gpkg")
    lines = read_roads(tmp_path / "r.gpkg")
    assert compute_f1(streets, tmp_path / "r.gpkg") > 0.95
    assert (lines.crs, lines.component.nunique(), len(lines), lines.bridged_m.sum()) == (CRS, 1, 12, 0)
    with rasterio.open(tmp_path / "r.mask.tif") as mask:
        assert mask.res == pytest.approx((1, 1), rel=0.01)


@pytest.mark.parametrize("nodata", [None, 0])
def test_files_clipped_to_seamline_leave_no_gap(tmp_path, street_model, nodata):
    image, transform, _ = draw_bright_streets()
    rows, columns = np.indices(image.shape[:2])
    for side in (False, True):
        save_raster(
            tmp_path / "in" / f"{side}.tif",
            image * ((3 * columns + rows > 1501) == side)[..., None],
            transform,
            nodata=nodata,
        )
    run_command("predict", "--model", street_model, tmp_path / "in", "-o", tmp_path / "r.gpkg")
    assert (read_band(tmp_path / "r.mask.tif")[8:-8] != 255).all()
    assert len(read_roads(tmp_path / "r.gpkg")) == 12


def test_acquisition_uses_one_contrast_stretch(tmp_path):
    dark = save_raster(tmp_path / "dark.tif", make_noise(100, 100) // 3)
    bright = save_raster(
        tmp_path / "bright.tif", make_noise(100, 100), METRE_GRID @ Affine.translation(100, 0)
    )
    rgb, _ = read_scene_pixels(dark, bright)
    assert rgb[:, :100].mean() < 0.6 * rgb[:, 100:].mean()


def test_finest_valid_pixel_has_priority(tmp_path):
    coarse = save_raster(
        tmp_path / "coarse.tif", np.full((100, 100, 3), 200, np.uint8), METRE_GRID @ Affine.scale(2)
    )
    image = np.full((200, 200, 3), 50, np.uint8)
    image[:, 100:] = 7
    fine = save_raster(tmp_path / "fine.tif", image, METRE_GRID @ Affine.scale(0.5), nodata=7)
    model = write_pixelwise_model(tmp_path / "model", gain=-20, bias=10)
    run_command("predict", coarse, fine, "-o", tmp_path / "r.gpkg", "--model", model)
    expected = np.zeros((200, 200))
    expected[:100, :50] = 1
    np.testing.assert_array_equal(read_band(tmp_path / "r.mask.tif"), expected)


def test_inference_skips_windows_without_valid_pixels(tmp_path, monkeypatch):
    calls, original = [], OnnxEngine.predict_windows
    monkeypatch.setattr(OnnxEngine, "predict_windows", lambda *args: calls.append(1) or original(*args))
    near = save_raster(tmp_path / "near.tif", np.pad(make_noise(100, 100), [(0, 900), (0, 900), (0, 0)]))
    far = save_raster(tmp_path / "far.tif", make_noise(100, 100), METRE_GRID @ Affine.translation(4000, 3000))
    run_command("predict", near, far, "-o", tmp_path / "r.gpkg", "--tta", "none")
    assert len(calls) == 2
    assert np.count_nonzero(read_band(tmp_path / "r.mask.tif") != 255) == pytest.approx(20_000, abs=200)


def test_area_between_distant_files_is_not_read(tmp_path, street_model, monkeypatch):
    near = save_streets(tmp_path / "near.tif")
    far = shutil.copy(near, tmp_path / "far.tif")
    with rasterio.open(far, "r+") as file:
        file.transform = file.transform @ Affine.translation(30_000, 30_000)
    boxes, sums = [], Blend._accumulate_sums
    monkeypatch.setattr(
        Blend, "_accumulate_sums", lambda self, box, *more: boxes.append(box) or sums(self, box, *more)
    )
    both = roadextract.predict([near, far], tmp_path / "r.gpkg", model=street_model)
    assert not any(3000 < edge < 13_000 for box in boxes for edge in box)  # The files are 15 km apart.
    assert both.length_km == pytest.approx(
        2 * roadextract.predict(near, model=street_model).length_km, rel=0.05
    )


def save_antimeridian_halves(directory, crs, east_crs):
    """Save an image of about 100 x 200 m as two files, split at the antimeridian."""
    pixel, edge, top = (1e-5, 180, 1e-3) if crs == "EPSG:4326" else (1, 20037508.342789244, 100)
    files = []
    for left, x in ((0, edge - 100 * pixel), (100, -edge)):
        image = np.full((100, 100, 3), 40, np.uint8)
        image[46:54] = 220
        files.append(save_raster(directory / f"{left}.tif", image, Affine(pixel, 0, x, 0, -pixel, top), crs))
    return files if east_crs is None else [files[0], warp_raster(files[1], directory / "east.tif", east_crs)]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("crs", "east_crs"), [("EPSG:4326", None), ("EPSG:3857", None), ("EPSG:4326", "EPSG:32601")]
)
def test_road_is_continuous_across_antimeridian(tmp_path, stub_model, crs, east_crs, order):
    files = save_antimeridian_halves(tmp_path, crs, east_crs)[::order]
    full_roads = roadextract.predict(files, model=stub_model).roads
    assert list(full_roads.length_m) == [pytest.approx(222.6 if crs == "EPSG:4326" else 200, abs=4)]
    bbox_roads = roadextract.predict(files, model=stub_model, bbox=(179.9995, 0, -179.9996, 1)).roads
    assert list(bbox_roads.length_m) == [pytest.approx(100.2, abs=4)]
