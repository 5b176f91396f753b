"""Real rasters from public projects, in common formats. They are not part of the repository."""

import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely

from roadextract.metrics.centreline import CentrelineCounts
from tests.scenes import read_band, read_roads, read_scene_pixels
from tests.support import SHARED, needs_shared, run_command, run_failing_command

pytestmark = needs_shared
RASTERS = SHARED / "rasters"


@pytest.fixture
def run_predict(tmp_path):
    def predict(name, *options):
        output = tmp_path / f"{name}.gpkg"
        run_command("predict", RASTERS / name, "-o", output, *options)
        return output

    return predict


def read_output_mask(output):
    return read_band(output.with_suffix(".mask.tif"))


def compute_centreline_counts(truth, proposal):
    crs = truth.estimate_utm_crs()
    return CentrelineCounts.from_lines(
        *(layer.to_crs(crs).geometry.to_numpy() for layer in (truth, proposal))
    )


def test_crs_in_feet_gives_lengths_in_metres(run_predict):
    lines = read_roads(run_predict("autzen_feet.jpg"))
    assert lines.length_m.sum() > 3000
    assert lines.length_m.sum() == pytest.approx(lines.length.sum() * 0.3048, rel=0.005)


def test_dark_asphalt_is_detected_in_geographic_crs(run_predict):
    truth = geopandas.read_file(RASTERS / "vegas_rgba_4326.roads.geojson")
    assert compute_centreline_counts(truth, read_roads(run_predict("vegas_rgba_4326.tif"))).recall > 0.6


@pytest.mark.parametrize(
    ("name", "min_m"), [("naip_claremont_nir_as_alpha.tif", 300), ("naip_longbeach_nir_undefined.tif", 400)]
)
def test_near_infrared_band_is_not_used_as_mask(run_predict, name, min_m):
    output = run_predict(name)
    assert (read_output_mask(output) != 255).all()
    assert read_roads(output).length_m.sum() > min_m


@pytest.mark.parametrize("name", ["saotome_drone_6cm.tif", "massachusetts_nodata255.tif"])
def test_small_scene_is_fully_covered(run_predict, name):
    output = run_predict(name)
    assert (read_output_mask(output) != 255).all()
    coverage = geopandas.read_file(output, layer="coverage").union_all()
    with rasterio.open(RASTERS / name) as file:
        assert coverage.area == pytest.approx(shapely.box(*file.bounds).area, rel=0.05)


def test_untagged_bands_require_bands_option_and_match_panchromatic(run_predict):
    assert "--bands" in run_failing_command("info", RASTERS / "rotterdam_bgrn_float64.tif")
    colour, valid = read_scene_pixels(RASTERS / "rotterdam_bgrn_float64.tif", bands=(3, 2, 1))
    grey, _ = read_scene_pixels(RASTERS / "rotterdam_pan_uint16.tif")
    assert valid.all()
    assert np.corrcoef(colour.mean(2).ravel(), grey[..., 0].ravel())[0, 1] > 0.7
    assert read_roads(run_predict("rotterdam_pan_uint16.tif")).length_m.sum() > 800


def test_colour_and_panchromatic_give_similar_roads(run_predict):
    colour = read_roads(run_predict("rotterdam_bgrn_float64.tif", "--bands", "3,2,1"))
    grey = read_roads(run_predict("rotterdam_pan_uint16.tif"))
    assert compute_centreline_counts(colour, grey).f1 > 0.5


def test_road_is_continuous_from_edge_to_edge(run_predict):
    output = run_predict("quebec_rgb_mtm.tif")
    roads = read_roads(output)
    road = shapely.line_merge(roads[roads.highway != "service"].union_all())  # A farm's lane joins it.
    nodes = geopandas.read_file(output, layer="nodes")
    assert road.geom_type == "LineString"
    assert list(nodes[nodes.intersects(road.boundary)].kind) == ["boundary", "boundary"]


@pytest.mark.parametrize("encoding", ["internal_mask", "external_mask", "ycbcr_cog"])
def test_nodata_encodings_give_similar_masks(run_predict, encoding):
    a, b = (read_output_mask(run_predict(f"colorado_{name}.tif")) for name in (encoding, "nodata0"))
    valid = (a != 255) & (b != 255)
    assert valid.mean() > 0.9
    assert np.mean(a[valid] == b[valid]) > 0.95


@pytest.mark.parametrize(
    "name",
    ["quebec_forest_noroads.tif", "cloud_jpeg_4326.tif", "bgra_uint16_alpha255.tif", "bgrn_all_nodata.tif"],
)
def test_scene_without_roads_gives_empty_layers(run_predict, caplog, name):
    output = run_predict(name)
    for layer, kind in (("roads", "LineString"), ("nodes", "Point")):
        layer_info = pyogrio.read_info(output, layer=layer)
        with rasterio.open(RASTERS / name) as file:
            assert (layer_info["features"], layer_info["geometry_type"], layer_info["crs"]) == (
                0,
                kind,
                file.crs.to_string(),
            )
    assert ("no valid pixel" in caplog.text) == (name == "bgrn_all_nodata.tif")


def test_rpcs_georeference_scene(run_predict):
    output = run_predict("pleiades_rpc_only.tif")
    assert np.mean(read_output_mask(output) != 255) > 0.8
    centre = geopandas.read_file(output, layer="coverage").union_all().centroid
    with (
        rasterio.open(RASTERS / "pleiades_rpc_only.tif") as file,
        rasterio.transform.RPCTransformer(file.rpcs) as rpc,
    ):
        assert (centre.x, centre.y) == pytest.approx(rpc.xy(64, 64, file.rpcs.height_off), abs=3e-5)


def test_paletted_raster_is_read_with_colour_table():
    path = RASTERS / "paletted_7168x8704.tif"
    with rasterio.open(path) as file:
        bounds = file.window_bounds(((3500, 4100), (3500, 4500)))
    rgb, valid = read_scene_pixels(path, bounds=bounds)
    assert (
        run_command("info", path, "--bounds", ",".join(map(str, bounds)))["flights"][0]["bands_from"]
        == "colour table"
    )
    assert (rgb[valid][:, 0] != rgb[valid][:, 2]).any()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("haiti_rgbn_5m.tif", "too coarse: 5.0 m per pixel, and --resolution is 1 m"),
        ("rgb_3857.jp2", "too coarse: 63.0 m"),
        ("float_nan_undeclared.tif", "too coarse"),
        ("southup_global.tif", "too coarse"),
        ("gcp_only.tif", "too coarse"),
        ("rotated_no_crs.tif", "--crs"),
        ("bigtiff_nonearth.tif", "not on Earth"),
    ],
)
def test_unusable_raster_is_rejected_without_output(tmp_path, name, cause):
    assert cause in run_failing_command("predict", RASTERS / name, "-o", tmp_path / "r.gpkg")
    assert not any(tmp_path.iterdir())
