"""Selection of the area of interest."""

import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine

from tests.scene.streets import draw_bright_streets, save_streets
from tests.scenes import CORNER, CRS, METRE_GRID, compute_f1, make_noise, read_roads, save_raster, warp_raster
from tests.support import run_command, run_failing_command


def test_aoi_bounds_and_exclude_clip_roads_and_coverage(tmp_path, street_model):
    x, y = CORNER
    aoi, cloud = shapely.Point(x + 200, y - 200).buffer(170), shapely.box(x + 190, y - 110, x + 260, y - 40)
    for name, shape in (("aoi", aoi), ("cloud", cloud)):
        geopandas.GeoSeries([shape], crs=CRS).to_crs(4326).to_file(tmp_path / f"{name}.geojson")
    bounds = x, y - 300, x + 400, y
    options = "--aoi", tmp_path / "aoi.geojson", "--exclude", tmp_path / "cloud.geojson"
    run_command(
        "predict",
        "--model",
        street_model,
        save_streets(tmp_path / "s.tif"),
        "-o",
        tmp_path / "r.gpkg",
        *options,
        "--bounds",
        ",".join(map(str, bounds)),
    )
    expected = aoi.intersection(shapely.box(*bounds)).difference(cloud)
    coverage = geopandas.read_file(tmp_path / "r.gpkg", layer="coverage").union_all()
    assert coverage.symmetric_difference(expected).area < 0.02 * expected.area
    assert read_roads(tmp_path / "r.gpkg").within(expected.buffer(2)).all()
    assert compute_f1(shapely.intersection(draw_bright_streets()[2], expected), tmp_path / "r.gpkg") > 0.95
    with rasterio.open(tmp_path / "r.mask.tif") as mask:
        np.testing.assert_allclose(mask.bounds, expected.bounds, rtol=0, atol=0.6)
        assert next(mask.sample([(x + 225, y - 75)])) == 255


def test_global_aoi_selects_full_scene(tmp_path):
    geopandas.GeoSeries([shapely.box(-180, -90, 180, 90)], crs=4326).to_file(tmp_path / "world.gpkg")
    scene = save_raster(tmp_path / "s.tif", make_noise(90, 70))
    assert run_command("info", scene, "--aoi", tmp_path / "world.gpkg")["size_px"] == [70, 90]
    assert "covers the entire scene" in run_failing_command(
        "info", scene, "--exclude", tmp_path / "world.gpkg"
    )


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857"])
def test_bbox_is_longitude_and_latitude_for_any_scene(tmp_path, stub_model, crs):
    scene = warp_raster(save_raster(tmp_path / "clean.tif", make_noise(200, 200)), tmp_path / "s.tif", crs)
    centre = geopandas.GeoSeries([shapely.Point(CORNER[0] + 100, CORNER[1] - 100)], crs=CRS).to_crs(4326)[0]
    bbox = centre.x - 6e-4, centre.y - 3e-4, centre.x + 6e-4, centre.y + 3e-4
    run_command(
        "predict", scene, "-o", tmp_path / "r.gpkg", "--model", stub_model, "--bbox", ",".join(map(str, bbox))
    )
    coverage = geopandas.read_file(tmp_path / "r.gpkg", layer="coverage").to_crs(4326)
    np.testing.assert_allclose(coverage.total_bounds, bbox, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("option", "box", "expected_message"),
    [
        ("--bounds", "10.1,0.2,10.3,0.4", "give --bbox"),  # In metres, a tiny box inside the scene.
        ("--bounds", "-71.2,-42.3,-71.1,-42.2", "give --bbox"),
        ("--bbox", "500,0,600,100", "give --bounds"),
        ("--bbox", "11,0,10,1", "west,south,east,north"),
        ("--bbox", "10,0,11,1", "whose west, south, east and north are 0,0,0.000898"),
    ],
)
def test_box_with_wrong_units_or_location_is_rejected(tmp_path, option, box, expected_message):
    scene = save_raster(tmp_path / "s.tif", make_noise(100, 100), Affine(1, 0, 0, 0, -1, 100), "EPSG:3857")
    assert expected_message in run_failing_command("info", scene, option, box)


def test_box_between_files_is_rejected(tmp_path):
    for left in (0, 500):
        save_raster(tmp_path / f"{left}.tif", make_noise(50, 50), METRE_GRID @ Affine.translation(left, 0))
    x, y = CORNER
    assert "no pixel" in run_failing_command(
        "info", tmp_path, "--bounds", f"{x + 200},{y - 50},{x + 300},{y}"
    )
