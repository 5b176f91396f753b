"""Resolution of input names to the sources of one scene."""

import json
import re

import geopandas
import numpy as np
import pytest
import rasterio.shutil
import shapely
from affine import Affine
from PIL import Image

import roadextract
from tests.scene.streets import draw_bright_streets, save_streets
from tests.scenes import (
    CORNER,
    CRS,
    METRE_GRID,
    compute_f1,
    make_noise,
    read_band,
    read_roads,
    read_scene_pixels,
    save_raster,
)
from tests.support import run_command, run_failing_command


def save_quadrants(directory):
    image, transform, _ = draw_bright_streets()
    return [
        save_raster(
            directory / f"{top}-{left}.tif",
            image[top : top + 400, left : left + 400],
            transform @ Affine.translation(left, top),
        )
        for top in (0, 400)
        for left in (0, 400)
    ]


def test_tiles_match_full_scene_and_generated_files_are_skipped(tmp_path, street_model, caplog):
    run_command(
        "predict",
        "--model",
        street_model,
        save_streets(tmp_path / "full.tif"),
        "-o",
        tmp_path / "full.gpkg",
    )
    directory = save_quadrants(tmp_path / "tiles")[0].parent
    for _ in range(2):
        run_command("predict", "--model", street_model, directory, "-o", directory / "r.gpkg", "--overwrite")
        assert np.array_equal(read_band(directory / "r.mask.tif"), read_band(tmp_path / "full.mask.tif"))
        assert len(read_roads(directory / "r.gpkg")) == len(read_roads(tmp_path / "full.gpkg"))
    run_command(
        "predict",
        "--model",
        street_model,
        *sorted(directory.glob("*.tif"), reverse=True),
        "-o",
        tmp_path / "glob.gpkg",
    )
    assert np.array_equal(read_band(tmp_path / "glob.mask.tif"), read_band(tmp_path / "full.mask.tif"))
    assert "Not read" not in caplog.text
    (directory / "notes.txt").touch()
    run_command("info", directory)
    assert "notes.txt" in caplog.text


def test_mixed_products_and_proprietary_formats_are_rejected_by_name(tmp_path):
    save_raster(tmp_path / "a" / "colour.tif", make_noise(50, 50))
    save_raster(tmp_path / "a" / "heights.tif", np.ones((50, 50), np.float32))
    assert re.search("colour.tif and .*heights.tif .* List only", run_failing_command("info", tmp_path / "a"))
    save_quadrants(tmp_path / "b")
    (tmp_path / "b" / "county.sid").write_bytes(b"msid")
    assert "county.sid is MrSID" in run_failing_command("info", tmp_path / "b")


def save_table(path, table, pixels, transform=METRE_GRID):
    """Add a raster to a GeoPackage."""
    save_raster(path.with_name("table.tif"), pixels, transform)
    options = {"raster_table": table, "tile_format": "PNG", "append_subdataset": "YES"}
    rasterio.shutil.copy(path.with_name("table.tif"), path, driver="GPKG", **options)
    path.with_name("table.tif").unlink()
    return path


def read_run_metadata(output):
    with rasterio.open(output.with_suffix(".mask.tif")) as dataset:
        return json.loads(dataset.tags()["ROADEXTRACT"])


def test_til_is_read_to_the_extent_of_its_tiles(tmp_path, street_model, caplog):
    tiles = save_quadrants(tmp_path)
    groups = ""
    for index, tile in enumerate(tiles, 1):
        top, left = map(int, tile.stem.split("-"))
        offsets = {"ULCol": left, "ULRow": top, "LRCol": left + 399, "LRRow": top + 399}
        fields = "".join(f"{key}Offset = {value};\n" for key, value in offsets.items())
        groups += f'BEGIN_GROUP = TILE_{index}\nfilename = "{tile.name}";\n{fields}END_GROUP = TILE_{index}\n'
    (tmp_path / "order.TIL").write_text(f"numTiles = 4;\n{groups}END;\n")
    (tmp_path / "order.IMD").write_text("numRows = 400;\nnumColumns = 300;\nbitsPerPixel = 8;\nEND;\n")
    run_command("predict", tmp_path / "order.TIL", "--model", street_model, "-o", tmp_path / "r.gpkg")
    assert compute_f1(draw_bright_streets()[2], tmp_path / "r.gpkg") > 0.95
    assert read_run_metadata(tmp_path / "r.gpkg")["scene"] == [tile.name for tile in tiles]
    assert "Reading 0-0.tif, 0-400.tif, 400-0.tif, 400-400.tif." in caplog.text


def test_metadata_names_only_files_in_the_area(tmp_path, street_model, caplog):
    save_quadrants(tmp_path / "tiles")
    bounds = f"{CORNER[0] + 250},{CORNER[1] - 350},{CORNER[0] + 350},{CORNER[1] - 50}"
    run_command(
        "predict", tmp_path / "tiles", "--bounds", bounds, "--model", street_model, "-o", tmp_path / "r.gpkg"
    )
    assert read_run_metadata(tmp_path / "r.gpkg")["scene"] == ["0-400.tif", "400-400.tif"]
    assert "Reading 0-400.tif, 400-400.tif." in caplog.text


def test_metadata_names_vrt_members_and_layer(tmp_path, street_model):
    rasterio.shutil.copy(
        save_raster(tmp_path / "s.tif", make_noise(60, 70)), tmp_path / "s.vrt", driver="VRT"
    )
    run_command("predict", tmp_path / "s.vrt", "--model", street_model, "-o", tmp_path / "vrt.gpkg")
    assert read_run_metadata(tmp_path / "vrt.gpkg")["scene_members"] == ["s.tif"]
    container = save_table(tmp_path / "s.gpkg", "ORTHO", make_noise(60, 70))
    run_command(
        "predict", container, "--layer", "ORTHO", "--model", street_model, "-o", tmp_path / "table.gpkg"
    )
    assert read_run_metadata(tmp_path / "table.gpkg")["scene_layer"] == "ORTHO"


@pytest.mark.parametrize("name", ["order-BROWSE.JPG", "ICON_order.JPG", "order_thumb.tif"])
def test_thumbnail_in_directory_is_skipped(tmp_path, caplog, name):
    save_quadrants(tmp_path)
    Image.fromarray(make_noise(50, 50)).save(tmp_path / name)
    assert run_command("info", tmp_path)["size_px"] == [800, 800]
    assert name in caplog.text


def test_tile_without_georeferencing_is_not_a_thumbnail(tmp_path):
    save_raster(tmp_path / "a.png", make_noise(50, 50), driver="PNG")
    Image.fromarray(make_noise(50, 50)).save(tmp_path / "b.png")
    assert "b.png has no georeferencing" in run_failing_command("info", tmp_path)


@pytest.mark.parametrize("is_tiled", [False, True])
def test_two_dates_in_directory_are_rejected(tmp_path, is_tiled):
    save_quadrants(tmp_path) if is_tiled else save_streets(tmp_path / "2012.tif")
    save_streets(tmp_path / "ortho_2024.tif")
    assert re.search(
        r"\d.tif and .*ortho_2024.tif cover the same area", run_failing_command("info", tmp_path)
    )


@pytest.mark.parametrize("shift_px", [200, 400])
def test_partly_overlapping_dates_in_directory_are_rejected(tmp_path, shift_px):
    image, transform, _ = draw_bright_streets()
    save_raster(tmp_path / "2019.tif", image, transform)
    save_raster(tmp_path / "2023.tif", image[:, ::-1], transform @ Affine.translation(shift_px, 0))
    assert re.search("2019.tif and .*2023.tif cover the same area", run_failing_command("info", tmp_path))


@pytest.mark.parametrize(
    ("left", "gain", "profile"),
    [(151, 1, {}), (151, 1, {"compress": "jpeg"}), (450, 0.5, {})],
    ids=["identical", "identical before compression", "small"],
)
def test_overlapping_tiles_are_accepted_without_warning(tmp_path, caplog, left, gain, profile):
    image, transform, _ = draw_bright_streets()
    save_raster(tmp_path / "a.tif", image[:, :500], transform, **profile)
    east = (image[:, left:] * gain).astype(np.uint8)
    save_raster(tmp_path / "b.tif", east, transform @ Affine.translation(left, 0), **profile)
    # The last tile of a row may lie almost entirely in the overlap.
    save_raster(tmp_path / "c.tif", east[:, -100:], transform @ Affine.translation(700, 0), **profile)
    assert run_command("info", tmp_path)["size_px"] == [800, 800]
    assert "WARNING" not in caplog.text


def test_error_for_tile_pyramid_names_template(tmp_path):
    (tmp_path / "17" / "70406").mkdir(parents=True)
    with pytest.raises(roadextract.RoadExtractError, match=re.escape(str(tmp_path / "{z}/{x}/{y}.png"))):
        roadextract.predict(tmp_path)


def test_first_listed_date_has_priority(tmp_path, street_model, caplog):
    _, transform, streets = draw_bright_streets()
    paths = (
        save_streets(tmp_path / "2024.tif"),
        save_raster(tmp_path / "2012.tif", make_noise(800, 800), transform),
    )
    run_command("predict", *paths, "--model", street_model, "-o", tmp_path / "r.gpkg")
    assert compute_f1(streets, tmp_path / "r.gpkg") > 0.95
    assert re.search("2012.tif is read only where .*2024.tif", caplog.text)


def test_layer_selects_raster_in_geopackage(tmp_path):
    for seed, table in enumerate(("SPRING", "AUTUMN")):
        scene = save_table(tmp_path / "both.gpkg", table, make_noise(60, 70, seed))
    assert run_failing_command("info", scene).endswith("Choose with --layer from: SPRING, AUTUMN.")
    assert "has no raster 'winter'" in run_failing_command("info", scene, "--layer", "winter")
    assert np.array_equal(
        read_scene_pixels(scene, layer="AUTUMN")[0],
        read_scene_pixels(save_raster(tmp_path / "a.tif", make_noise(60, 70, 1)))[0],
    )


def test_layer_selects_tiff_page(tmp_path):
    scene = save_raster(tmp_path / "pages.tif", make_noise(60, 70))
    rasterio.shutil.copy(save_raster(tmp_path / "a.tif", make_noise(40, 50)), scene, append_subdataset="YES")
    assert run_failing_command("info", scene).endswith("Choose with --layer from: 1, 2.")
    assert [run_command("info", scene, "--layer", page)["size_px"] for page in (1, 2)] == [[70, 60], [50, 40]]


def test_directory_of_geopackages_reads_raster_tables(tmp_path):
    for left in (0, 70):
        save_table(
            tmp_path / f"{left}.gpkg", "ORTHO", make_noise(60, 70), METRE_GRID @ Affine.translation(left, 0)
        )
    geopandas.GeoSeries([shapely.Point(CORNER)], crs=CRS).to_file(tmp_path / "index.gpkg")
    assert (
        run_command("info", tmp_path)["size_px"]
        == run_command("info", tmp_path, "--layer", "ORTHO")["size_px"]
        == [140, 60]
    )
    assert "heights" in run_failing_command("info", tmp_path / "0.gpkg", "--layer", "heights")


@pytest.mark.parametrize("options", [(), ("--gsd", 0.5)])
def test_multiple_images_without_georeferencing_are_rejected(tmp_path, options):
    for name in "ab":
        save_raster(tmp_path / f"{name}.png", make_noise(50, 50), None, None, driver="PNG")
    assert "Run each such image separately, with --gsd" in run_failing_command("info", tmp_path, *options)
