"""`predict` through the command line, and its errors."""

import json
import os
import subprocess
import sys

import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely

import roadextract
from tests.scenes import (
    CRS,
    compute_f1,
    make_noise,
    read_band,
    read_roads,
    save_raster,
    save_town,
    town,
    write_pixelwise_model,
)
from tests.support import run_command, run_failing_command


@pytest.fixture
def scene(tmp_path):
    return save_town(tmp_path / "town.tif")


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_default_model_extracts_town_streets(scene, tmp_path):
    result = run_command("predict", scene, "-o", tmp_path / "roads.gpkg")
    assert list_names(tmp_path) == ["roads.gpkg", "roads.mask.qml", "roads.mask.tif", "town.tif"]
    streets = town(400, 0)[2]
    assert compute_f1(streets, tmp_path / "roads.gpkg") > 0.95
    assert result["length_km"] == pytest.approx(shapely.length(streets).sum() / 1000, rel=0.05)
    lines = read_roads(tmp_path / "roads.gpkg")
    assert lines.crs == CRS
    assert lines.width_m.between(5, 12).all()  # The streets are 7.5 m wide, and 10 m with their pavements.
    nodes = geopandas.read_file(tmp_path / "roads.gpkg", layer="nodes")
    assert (nodes.degree == 4).sum() == 4
    assert (nodes.kind == "boundary").sum() == 8
    with rasterio.open(tmp_path / "roads.mask.tif") as mask, rasterio.open(scene) as source:
        assert (mask.crs, mask.transform, mask.shape) == (source.crs, source.transform, source.shape)
        assert (mask.nodata, mask.profile["tiled"], mask.compression.name) == (255, True, "deflate")
        assert mask.overviews(1)
        assert mask.colormap(1)[1] != mask.colormap(1)[0]
        assert set(np.unique(mask.read())) == {0, 1}
        midpoints = shapely.get_coordinates(shapely.line_interpolate_point(streets, 0.4, normalized=True))
        assert np.all(list(mask.sample(midpoints)))
        assert json.loads(mask.tags()["ROADEXTRACT"])["model_digest"] == roadextract.load_model().digest


def test_api_needs_no_output_and_engines_agree(scene, tmp_path):
    network = roadextract.predict(scene)
    assert list_names(tmp_path) == ["town.tif"]
    assert network.to_networkx().number_of_edges() == 2 * len(network.roads) > 0
    assert roadextract.predict(scene, engine="torch").length_km == pytest.approx(network.length_km, rel=1e-3)


def test_subprocess_prints_summary_without_importing_torch(scene, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "roadextract", "predict", scene, "-o", "r.gpkg"]
    process = subprocess.run(
        [*command, "--device", "cpu"], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    length_km = read_roads(tmp_path / "r.gpkg").length_m.sum() / 1000
    lines = process.stdout.splitlines()
    assert lines[:2] == ["Device: cpu", f"Roads: {len(read_roads(tmp_path / 'r.gpkg'))} ({length_km:.2f} km)"]
    assert lines[-1] == "Files: r.gpkg, r.mask.tif"
    assert "km²" in process.stderr
    assert "onnxruntime" in process.stderr
    assert " torch" not in process.stderr


@pytest.mark.parametrize("pixel_m", [0.25, 0.6, 1, 2])
def test_centreline_has_subpixel_accuracy(tmp_path, pixel_m):
    side = round(240 / pixel_m)
    image = np.full((side, side, 3), 40, np.uint8)
    image[:, round(90 / pixel_m) : round(102 / pixel_m)] = 220
    transform = rasterio.Affine(pixel_m, 0, 500_000, 0, -pixel_m, 4_000_000)
    model = write_pixelwise_model(tmp_path / "model", gain=20, bias=-10.2)
    run_command(
        "predict",
        save_raster(tmp_path / "s.tif", image, transform),
        "-o",
        tmp_path / "r.gpkg",
        "--model",
        model,
    )
    (line,) = read_roads(tmp_path / "r.gpkg").geometry
    np.testing.assert_allclose(line.bounds, (500_096, 3_999_760, 500_096, 4_000_000), rtol=0, atol=0.15)
    assert np.array_equal(read_band(tmp_path / "r.mask.tif"), image[..., 0] > 100)


def test_thin_road_is_preserved_in_every_overview(tmp_path):
    image = np.full((1100, 2100, 3), 40, np.uint8)
    image[301] = 220
    model = write_pixelwise_model(tmp_path / "model", gain=20, bias=-10)
    run_command(
        "predict", save_raster(tmp_path / "s.tif", image), "-o", tmp_path / "r.gpkg", "--model", model
    )
    for level in range(3):
        with rasterio.open(tmp_path / "r.mask.tif", overview_level=level) as overview:
            pixels = overview.read(1)
        assert (pixels == 1).any(0).all()
        assert pixels.mean() < 0.02


def test_no_roads_gives_empty_layers_with_geometry_types(tmp_path):
    model = write_pixelwise_model(tmp_path / "model", bias=-5)
    run_command(
        "predict",
        save_raster(tmp_path / "s.tif", make_noise(80, 80)),
        "-o",
        tmp_path / "r.gpkg",
        "--model",
        model,
    )
    for layer, kind in (("roads", "LineString"), ("nodes", "Point")):
        info = pyogrio.read_info(tmp_path / "r.gpkg", layer=layer)
        assert (info["features"], info["geometry_type"], info["crs"]) == (0, kind, CRS)


def test_missing_and_unreadable_files_are_rejected(tmp_path):
    (tmp_path / "notes.tif").write_text("not a raster")
    assert "no file" in run_failing_command("predict", tmp_path / "gone.tif", "-o", tmp_path / "r.gpkg")
    assert "Cannot open" in run_failing_command("predict", tmp_path / "notes.tif", "-o", tmp_path / "r.gpkg")
    assert list_names(tmp_path) == ["notes.tif"]


@pytest.mark.parametrize(
    "profile",
    [
        {},
        {"tiled": True, "compress": "deflate"},
        {"compress": "jpeg"},
        {"driver": "COG"},
        {"driver": "PNG"},
        {"driver": "JPEG"},
    ],
)
@pytest.mark.parametrize("kept_fraction", [0.3, 0.95])
def test_truncated_file_is_rejected(tmp_path, profile, kept_fraction):
    scene = save_town(tmp_path / "in" / "town.img", **profile)
    os.truncate(scene, int(scene.stat().st_size * kept_fraction))
    assert "truncated" in run_failing_command("predict", scene, "-o", tmp_path / "r.gpkg")
    assert list_names(tmp_path) == ["in"]


@pytest.mark.parametrize("existing", ["r.gpkg", "r.mask.qml", "r.mask.tif"])
def test_existing_output_is_kept(scene, tmp_path, existing):
    (tmp_path / existing).write_text("mine")
    assert "--overwrite" in run_failing_command("predict", scene, "-o", tmp_path / "r.gpkg")
    assert list_names(tmp_path) == [existing, "town.tif"]
    assert (tmp_path / existing).read_text() == "mine"


def test_overwrite_replaces_outputs_and_stale_sidecars(scene, tmp_path):
    run_command("predict", scene, "-o", tmp_path / "r.gpkg")
    (tmp_path / "r.mask.tif.ovr").touch()
    run_command(
        "predict",
        scene,
        "-o",
        tmp_path / "r.gpkg",
        "--overwrite",
        "--model",
        write_pixelwise_model(tmp_path / "z", bias=-5),
    )
    assert list_names(tmp_path) == ["r.gpkg", "r.mask.qml", "r.mask.tif", "town.tif", "z"]
    assert read_roads(tmp_path / "r.gpkg").empty
    assert not read_band(tmp_path / "r.mask.tif").any()


def test_overwrite_preserves_inputs_other_layers_and_open_files(scene, tmp_path):
    output = tmp_path / "r.gpkg"
    run_command("predict", scene, "-o", output)
    assert "also an input" in run_failing_command(
        "predict", tmp_path / "r.mask.tif", "-o", output, "--overwrite"
    )
    assert "also an input" in run_failing_command(
        "predict", scene, "--aoi", output, "-o", output, "--overwrite"
    )
    (tmp_path / "r.gpkg-wal").touch()
    assert "being edited" in run_failing_command("predict", scene, "-o", output, "--overwrite")
    (tmp_path / "r.gpkg-wal").unlink()
    read_roads(output).to_file(output, layer="parcels")
    assert "parcels" in run_failing_command("predict", scene, "-o", output, "--overwrite")
    read_roads(output).to_file(tmp_path / "map.gpkg", layer="roads")
    assert "not an output" in run_failing_command(
        "predict", scene, "-o", tmp_path / "map.gpkg", "--overwrite"
    )


@pytest.mark.parametrize("name", ["a=b,c", "d'été [1] #2 & 50%"])
def test_special_characters_in_file_names_are_literal(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "roads.gpkg").write_text("mine")
    scene = save_town(tmp_path / name / f"{name}.tif")
    full = run_command("predict", scene, "-o", f"{name}.gpkg")
    subset = run_command("predict", scene, "-o", tmp_path / name / "r.gpkg", "--aoi", f"{name}.gpkg")
    assert subset["length_km"] == pytest.approx(full["length_km"], rel=0.01)
    assert len(roadextract.RoadNetwork.open(f"{name}.gpkg").roads) == full["roads"] > 0
    assert list_names(tmp_path) == sorted(
        [name, f"{name}.gpkg", f"{name}.mask.qml", f"{name}.mask.tif", "roads.gpkg"]
    )
    assert (tmp_path / "roads.gpkg").read_text() == "mine"


def test_overwrite_leaves_no_stale_probability(scene, tmp_path):
    run_command("predict", scene, "-o", tmp_path / "r.gpkg", "--probability")
    run_command(
        "predict",
        save_raster(tmp_path / "other.tif", make_noise(70, 90)),
        "-o",
        tmp_path / "r.gpkg",
        "--overwrite",
    )
    assert read_band(tmp_path / "r.probability.tif").shape == (70, 90)


def test_unwritable_directory_is_rejected(scene, tmp_path):
    assert "no directory" in run_failing_command("predict", scene, "-o", tmp_path / "nowhere" / "r.gpkg")
    if sys.platform == "linux":  # not writable even by root
        assert "Cannot write in /proc" in run_failing_command("predict", scene, "-o", "/proc/r.gpkg")


@pytest.mark.parametrize(
    "option",
    [
        ("--window", 100),
        ("--overlap", 500),
        ("--threshold", 2),
        ("--bands", "1,2,9"),
        ("--resolution", 0),
        ("--device", "gpu"),
        ("--bounds", "0,0,1,1"),
        ("--max-gap", -1),
    ],
)
def test_error_names_invalid_option(scene, tmp_path, option):
    assert option[0] in run_failing_command("predict", scene, "-o", tmp_path / "r.gpkg", *option)
    assert list_names(tmp_path) == ["town.tif"]


def test_info_describes_scene_and_model(scene):
    info = run_command("info", scene, "--window", 256)
    assert (info["size_px"], info["working_size_px"], info["windows"]) == ([800, 800], [400, 400], 4)
    assert (info["flights"][0]["bands"], info["valid_share"]) == ([1, 2, 3], 1)
    assert info["area_km2"] == pytest.approx(0.16, rel=0.01)
    assert run_command("info", "default")["parameters"] == run_command("info", "dswfnet-fast")["parameters"]
    assert run_command("info", "accurate")["architecture"] == "dswfnet-dino"
