"""Every vector format, read back from command outputs."""

import sys

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from pandas.testing import assert_frame_equal

from roadextract import RoadNetwork
from tests.directories import read_directory
from tests.scenes import CRS, save_raster, write_pixelwise_model
from tests.support import run_command, run_failing_command, run_process

SUFFIXES = [".geojson", ".fgb", ".parquet", ".shp"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("stem", ["roads", "v1.2 d'été&"])
def test_every_format_round_trips_network(mask, tmp_path, suffix, stem):
    run_command("vectorize", mask, "-o", tmp_path / "in" / "r.gpkg")
    result = run_command("vectorize", mask, "-o", output := tmp_path / (stem + suffix))
    reference, saved = RoadNetwork.open(tmp_path / "in" / "r.gpkg"), RoadNetwork.open(output)
    assert saved.metadata == reference.metadata
    assert saved.roads.crs == ("EPSG:4326" if suffix == ".geojson" else CRS)
    for layer, key in (("roads", "edge_id"), ("nodes", "node_id")):
        actual, expected = (
            getattr(each, layer).to_crs(CRS).set_index(key).sort_index() for each in (saved, reference)
        )
        assert actual.geom_equals_exact(expected, 1e-3).all()
        assert_frame_equal(actual.drop(columns="geometry"), expected.drop(columns="geometry"))
    assert saved.coverage.to_crs(CRS).area.sum() == pytest.approx(200 * 300)
    assert len(result["files"]) == len(list(tmp_path.glob("*.qml"))) == 3

    run_command("compare", output, output, "--map-where", "bridged_m > 0", "-o", tmp_path / f"diff{suffix}")
    read = geopandas.read_parquet if suffix == ".parquet" else geopandas.read_file
    new, missing, _, inferred = (
        read(tmp_path / f"diff{part}{suffix}") for part in ("", ".missing", ".matched", ".inferred")
    )
    assert (new.length_m.sum(), len(missing), inferred.length_m.sum()) == pytest.approx((320, 0, 10), abs=5)
    assert {"rank", "kind", "confidence", "bridged_m"} <= set(new)


@pytest.mark.skipif(sys.platform == "win32", reason="pyogrio leaves a path with a drive as it is")
@pytest.mark.parametrize("name", ["new!r.gpkg", "r;2.shp"])
def test_path_with_pyogrio_url_syntax_is_rejected(mask, tmp_path, name):
    assert "without ! and ;" in run_failing_command("vectorize", mask, "-o", tmp_path / name)
    assert not read_directory(tmp_path)
    (tmp_path / name).touch()
    assert "without ! and ;" in run_failing_command(
        "evaluate", "--truth", tmp_path / name, "--proposal", mask
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_predict_writes_every_format_even_with_no_roads(tmp_path, suffix):
    scene = save_raster(tmp_path / "s.tif", np.full((80, 80, 3), 90, np.uint8))
    model = write_pixelwise_model(tmp_path / "model", bias=-5)
    run_command("predict", scene, "-o", tmp_path / f"r{suffix}", "--model", model, "--preview")
    saved = RoadNetwork.open(tmp_path / f"r{suffix}")
    assert (len(saved.roads), len(saved.coverage), saved.metadata["command"]) == (0, 1, "predict")
    assert (tmp_path / "r.mask.tif").exists()


def test_value_too_long_for_shapefile_is_rejected(mask, tmp_path):
    run_command("vectorize", mask, "-o", roads := tmp_path / "in" / "r.gpkg")
    lines = geopandas.read_file(roads, layer="roads").translate(20, 20)
    geopandas.GeoDataFrame({"highway": "x" * 300}, lines.index, geometry=lines).to_file(
        mask.with_suffix(".fgb")
    )
    assert "does not fit" in run_failing_command(
        "compare", roads, mask.with_suffix(".fgb"), "-o", tmp_path / "d.shp"
    )
    assert not read_directory(tmp_path)


def test_third_party_parquet_is_accepted_as_map(mask, tmp_path):
    run_command("vectorize", mask, "-o", roads := tmp_path / "r.gpkg")
    lines = geopandas.read_file(roads, layer="roads")
    unusual_fields = {
        "name": "a",
        "NAME": "b",
        "fid": "x",
        "geom": lines.centroid,
        "tags": [{"a": [1]}] * len(lines),
    }
    lines.assign(**unusual_fields).to_parquet(tmp_path / "map.parquet")
    result = run_command(
        "compare", roads, tmp_path / "map.parquet", "--map-where", "name = 'a'", "-o", tmp_path / "d.gpkg"
    )
    assert (result["new_km"], result["missing_km"]) == (0, 0)


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
@pytest.mark.parametrize("suffix", [".geojson", ".fgb", ".shp"])
def test_full_disk_leaves_no_files(tmp_path, suffix):
    import resource

    distances_m = np.linspace(0, 3000, 3000)
    line = geopandas.points_from_xy(330_000 + distances_m, 4_690_000 + np.sin(distances_m / 50) * 40, crs=CRS)
    (tmp_path / "in").mkdir()
    roads = tmp_path / "in" / "r.gpkg"
    geopandas.GeoSeries([shapely.LineString(line)], crs=CRS).to_file(roads)
    process = run_process(
        *("compare", roads, roads, "-o", tmp_path / f"d{suffix}"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (47_000, 47_000)),
    )
    assert "Cannot write" in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize(
    ("crs", "grid"),
    [
        ("EPSG:32760", Affine(1, 0, 819_650, 0, -1, 8_140_200)),
        ("EPSG:4326", Affine(1e-5, 0, 179.999, 0, -1e-5, -16.8)),
        ("EPSG:4326", Affine(1e-5, 0, -180.002, 0, -1e-5, -16.8)),
    ],
)
def test_geojson_is_split_at_antimeridian_and_round_trips(mask, tmp_path, crs, grid):
    with rasterio.open(mask, "r+") as file:
        file.crs, file.transform = crs, grid
    result = run_command("vectorize", mask, "-o", tmp_path / "r.geojson")
    for name in ("r.geojson", "r.coverage.geojson"):
        parts = geopandas.read_file(tmp_path / name).explode()
        west, _, east, _ = parts.bounds.to_numpy().T
        assert parts.is_valid.all()
        assert (west.min(), east.max(), (east - west).max() < 0.01) == (-180, 180, True)
    saved = RoadNetwork.open(tmp_path / "r.geojson")
    assert saved.summary() == {key: result[key] for key in saved.summary()}
    assert sorted(saved.nodes.kind) == ["boundary"] * 3 + ["dead_end", "junction"]
