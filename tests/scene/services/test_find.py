"""Each kind of service, from a real MapProxy, against the file that it serves."""

import geopandas
import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.merge import merge

import roadextract
from tests import servers
from tests.scenes import compute_f1, read_roads, read_scene_pixels, save_raster, town
from tests.servers import Response, Server, format_bbox, list_service_urls
from tests.support import SHARED, needs_shared, run_command, run_failing_command, run_process

STREETS = town(400, 0)[2]


@pytest.mark.parametrize("kind", list_service_urls(""))
def test_each_service_protocol_georeferences_roads_correctly(kind, proxy, streets, street_model, tmp_path):
    output = tmp_path / "roads.gpkg"
    scene = list_service_urls(proxy.url)[kind], "--bbox", format_bbox(streets), "--model", street_model
    run_command("predict", *scene, "-o", output, "--preview")
    actual = read_roads(output).to_crs(rasterio.open(streets).crs).union_all()
    assert compute_f1(STREETS, output) > 0.95
    assert sum(
        street.intersection(actual.buffer(1)).length / street.length for street in STREETS
    ) > 0.9 * len(STREETS)
    assert set(proxy.images.values()) == {1}
    assert {request.headers["User-Agent"] for request in proxy.requests} == {
        f"roadextract/{roadextract.__version__}"
    }
    assert len(proxy.images) == run_command("info", *scene)["services"][0]["requests"]


@needs_shared
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_wms_pixels_match_source_mosaic(tmp_path):
    """Which roads a model then finds depends on its weights, so benchmarks/services.py measures that."""
    pair = [SHARED / f"data/massachusetts/valid/sat/{name}_15.tiff" for name in ("25229230", "25229245")]
    with rasterio.open(pair[0]) as file:
        left, top, crs = file.bounds.left + 400, file.bounds.top + 256, file.crs
    pixels, transform = merge(pair, bounds=(left, top - 512, left + 512, top))
    mosaic = save_raster(tmp_path / "mosaic.tif", pixels.transpose(1, 2, 0), transform, crs)
    with Server(servers.make_mapproxy_handler(mosaic, tmp_path)) as proxy:
        served, valid = read_scene_pixels(
            list_service_urls(proxy.url)["WMS 1.3.0"], bounds=(left, top - 512, left + 512, top)
        )
    expected = read_scene_pixels(mosaic)[0].astype(int)
    error, shifted = (np.abs(expected - np.roll(served, shift, 0)).mean() for shift in (0, 1))
    assert valid.all() and error < shifted / 2


@pytest.mark.parametrize("path", ["service", "service?SERVICE=WMTS", "wmts/1.0.0/WMTSCapabilities.xml"])
def test_service_requires_layer_and_area(path, proxy, streets):
    url = f"{proxy.url}/{path}"
    assert "--layer: ortho (The ortho), spare (The spare)." in run_failing_command("info", url)
    assert "has no layer spa. Choose one with --layer: spare (" in run_failing_command(
        "info", url, "--layer", "spa"
    )
    assert "needs an area. Give --bbox" in run_failing_command("info", url, "--layer", "spare")
    assert not proxy.images
    west, south, east, north = format_bbox(streets).split(",")
    swapped = run_failing_command("info", url, "--layer", "spare", "--bbox", f"{south},{west},{north},{east}")
    assert "longitude first" in swapped
    assert (
        run_command("info", url, "--layer", "spare", "--bbox", format_bbox(streets))["services"][0]["layer"]
        == "spare"
    )


def test_wms_request_uses_layer_crs_and_scale_range(proxy, streets):
    def add_scale_limit(request):
        if "GetCapabilities" in request.path:
            limit = b"<Name>ortho</Name><MinScaleDenominator>7000</MinScaleDenominator>"
            return Response(200, proxy.handler(request).body.replace(b"<Name>ortho</Name>", limit))

    scene = list_service_urls(proxy.url)["WMS 1.3.0"], "--bbox", format_bbox(streets)
    info = run_command("info", *scene)
    assert "UTM zone 19N" in info["crs"] and info["services"][0]["pixel_m"] == pytest.approx(1, abs=0.02)
    proxy.response_override = add_scale_limit
    assert 7000 * 0.00028 < run_command("info", *scene)["services"][0]["pixel_m"] < 2.05


def test_non_service_url_is_rejected_or_passed_to_gdal(streets, tmp_path, monkeypatch):
    # rasterio looks for sidecars while it holds the GIL, which the server here needs too.
    monkeypatch.setenv("GDAL_DISABLE_READDIR_ON_OPEN", "EMPTY_DIR")
    (tmp_path / "image").write_bytes(streets.read_bytes())
    (tmp_path / "page").write_text("<html><body>Welcome</body></html>")
    (tmp_path / "map.json").write_text('{"type": "FeatureCollection", "features": [{"type": "Feature"}]}')
    (tmp_path / "cut.xml").write_text(
        "<WMS_Capabilities><Capability><Layer><Name>a</Name><CRS>EPSG:3857</CRS></Layer></Capability></WMS_Capabilities>"
    )
    with Server(servers.make_file_handler(tmp_path)) as server:
        assert (
            run_command("info", f"{server.url}/image")["size_px"] == run_command("info", streets)["size_px"]
        )
        assert "not the capabilities" in run_failing_command("info", f"{server.url}/page")
        assert "not a STAC item" in run_failing_command("info", tmp_path / "map.json")
        assert "malformed element" in run_failing_command("info", f"{server.url}/cut.xml")
        assert "HTTP 404" in run_failing_command("info", f"{server.url}/nothing")
        assert "placeholder in braces" in run_failing_command(
            "info", server.url + "/{z}/{x}/{y}?key={apikey}"
        )


@pytest.mark.parametrize("start", ["127.0.0.1", "type=xyz&url=http://127.0.0.1", "no/such/directory"])
def test_invalid_template_is_rejected_without_leaking_key(start):
    message = run_failing_command(
        "info", start + "/S3CRET/{z}/{x}/{y}.png?key=S3CRET", "--bbox", "14,50,14.01,50.01"
    )
    assert "must begin with https://" in message and "S3CRET" not in message


def test_template_accepts_local_tile_directory(tmp_path):
    (column := tmp_path / "my tiles/17/65536").mkdir(parents=True)
    Image.effect_noise((256, 256), 40).save(column / "65535.png")
    actual = run_command("info", tmp_path / "my tiles/{z}/{x}/{y}.png", "--bbox", "0.001,0.001,0.002,0.002")
    assert actual["services"][0]["zoom"] == 17


def test_local_raster_does_not_import_http_client(streets, stub_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = run_process("predict", streets, "--model", stub_model, "-o", tmp_path / "roads.gpkg")
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0 and "rasterio" in imported
    assert not imported & {"requests", "urllib3", "roadextract.io.http"}


def test_train_accepts_service_url(proxy, streets, tmp_path):
    geopandas.GeoSeries(STREETS, crs=rasterio.open(streets).crs).to_file(tmp_path / "map.gpkg")
    (tmp_path / "tiny.toml").write_text('init = "default"\nbatch = 2\ncrop_px = 64\n')
    url = list_service_urls(proxy.url)["WMS 1.3.0"].replace("/service?", "/service/S3CRET?key=S3CRET&")
    options = (
        "--labels",
        tmp_path / "map.gpkg",
        "--bbox",
        format_bbox(streets),
        "--recipe",
        tmp_path / "tiny.toml",
    )
    assert run_command("train", url, *options, "--steps", 1, "-o", tmp_path / "run")["steps"] == 1
    assert set(proxy.images.values()) == {1}
    assert not [
        file for file in tmp_path.glob("run/**/*") if file.is_file() and b"S3CRET" in file.read_bytes()
    ]
