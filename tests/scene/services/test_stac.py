"""STAC items, collections and catalogues of COGs."""

import json
import re

import numpy as np
import pytest
import rasterio
from affine import Affine

import roadextract
from tests import servers
from tests.scenes import compute_f1, save_raster, town
from tests.servers import Response, Server, format_bbox, make_stac_item
from tests.support import run_command, run_failing_command

STREETS = town(400, 0)[2]


def write_json(path, document):
    path.write_text(json.dumps({"stac_version": "1.0.0", **document}))
    return path


def make_links(relation, *names):
    return [{"rel": relation, "href": name} for name in names]


@pytest.fixture
def halves(streets, tmp_path):
    """The west and the east of the town as COGs of near infrared, blue, green and red, and their items."""
    with rasterio.open(streets) as file:
        grey, transform = file.read(1), file.transform
    items = []
    for name, left in (("west", 0), ("east", grey.shape[1] // 2)):
        part = grey[:, left : left + grey.shape[1] // 2]
        pixels, shifted = np.dstack([255 - part, part, part, part]), transform @ Affine.translation(left, 0)
        cog = save_raster(
            tmp_path / f"{name}.tif", pixels.astype("uint16"), shifted, driver="COG", compress="deflate"
        )
        bands = [{"common_name": colour} for colour in ("nir", "blue", "green", "red")]
        items.append(
            make_stac_item(
                cog,
                thumbnail={"href": "small.jpg", "type": "image/jpeg"},
                heights={"href": "heights.tif", "type": "image/tiff"},
                image={"href": f"./{name}.tif", "type": "image/tiff", "eo:bands": bands},
            )
        )
        write_json(tmp_path / f"{name}.json", items[-1])
    return items


def test_static_collection_output_is_identical_with_unreliable_host(halves, street_model, tmp_path):
    write_json(
        tmp_path / "town.json",
        {"type": "Collection", "links": make_links("item", "west.json", "./east.json")},
    )
    write_json(
        tmp_path / "catalog.json",
        {"type": "Catalog", "links": make_links("child", "town.json", "catalog.json")},
    )
    with Server(servers.make_file_handler(tmp_path)) as server:
        url = f"{server.url}/catalog.json?token=S3CRET"
        run_command("predict", url, "--model", street_model, "-o", tmp_path / "a.gpkg")
        assert [each.path for each in server.requests if not each.path.endswith("?token=S3CRET")] == []
        assert all(request.headers["User-Agent"].startswith("roadextract/") for request in server.requests)
    with Server(servers.make_file_handler(tmp_path)) as server:

        def fail_first_attempt(request):
            ranges = [each.headers.get("Range") for each in server.requests if each.path == request.path]
            if ranges.count(request.headers.get("Range")) == 1:
                return Response(200, b"<html>Try later</html>")

        server.response_override = fail_first_attempt
        run_command(
            "predict", f"{server.url}/catalog.json", "--model", street_model, "-o", tmp_path / "b.gpkg"
        )
    assert (
        compute_f1(STREETS, tmp_path / "a.gpkg") > 0.95
        and b"S3CRET" not in (tmp_path / "a.gpkg").read_bytes()
    )
    with rasterio.open(tmp_path / "a.mask.tif") as first, rasterio.open(tmp_path / "b.mask.tif") as second:
        assert np.array_equal(first.read(), second.read())


def test_stac_follows_pagination_and_opens_only_items_near_area(halves, streets, tmp_path):
    far = halves[0] | {"bbox": [0, 0, 1, 1], "assets": {"visual": {"href": "absent.tif"}}}
    page = {
        "type": "FeatureCollection",
        "features": [far, halves[0]],
        "links": make_links("next", "page2.json"),
    }
    write_json(tmp_path / "page1.json", page)
    write_json(tmp_path / "page2.json", {"type": "FeatureCollection", "features": [halves[1]]})
    write_json(tmp_path / "api", {"type": "Collection", "links": make_links("items", "page1.json")})
    assert run_command("info", tmp_path / "page1.json", "--bbox", format_bbox(streets))["files"] == 2
    assert "no STAC item in that area" in run_failing_command(
        "info", tmp_path / "page1.json", "--bbox", "5,5,6,6"
    )
    with Server(servers.make_file_handler(tmp_path)) as server:
        assert "needs an area" in run_failing_command("info", f"{server.url}/api")
        assert run_command("info", f"{server.url}/api", "--bbox", format_bbox(streets))["files"] == 2
        assert any(request.path.startswith("/page1.json?bbox=") for request in server.requests)
        server.response_override = lambda request: Response(500) if "page2" in request.path else None
        assert "HTTP 500" in run_failing_command("info", f"{server.url}/api", "--bbox", format_bbox(streets))


def test_newest_item_takes_precedence(streets, street_model, tmp_path):
    with rasterio.open(streets) as file:
        fields = save_raster(tmp_path / "fields.tif", np.full((*file.shape, 3), 60, np.uint8), file.transform)
    old = make_stac_item(fields) | {"properties": {"datetime": "1990-01-01T00:00:00Z"}}
    new = make_stac_item(streets, visual={"href": str(streets)})
    both = write_json(tmp_path / "items.json", {"type": "FeatureCollection", "features": [old, new]})
    run_command("predict", both, "--model", street_model, "-o", tmp_path / "roads.gpkg")
    assert compute_f1(STREETS, tmp_path / "roads.gpkg") > 0.95


def test_ambiguous_colour_asset_error_lists_assets(streets, tmp_path):
    assets = {name: {"href": str(streets), "type": "image/tiff"} for name in ("spring", "autumn")}
    item = write_json(tmp_path / "item.json", make_stac_item(streets, **assets))
    assert "--layer: spring, autumn." in run_failing_command("info", item)
    assert run_command("info", item, "--layer", "autumn")["files"] == 1


@pytest.mark.parametrize("path", ["search?collections=a&key=k", "collections/a/items?key=k", "api?key=k"])
def test_api_request_carries_the_area_and_the_key(path, streets):
    def respond(request):
        parameters = servers.get_parameters(request)
        if parameters.get("key") != "k":
            return Response(403)
        if request.path.startswith("/api"):
            document = {"stac_version": "1.0.0", "links": make_links("search", "/search")}
        elif "page" in parameters:
            document = {"features": [make_stac_item(streets, visual={"href": f"/{streets.name}?v=2"})]}
        else:
            document = {"features": [], "links": make_links("next", "?page=2")}
        return Response(200, json.dumps(document).encode())

    with Server(servers.make_file_handler(streets.parent)) as server:
        server.response_override = lambda request: (
            None if re.search("tif.v=2.*key=k", request.path) else respond(request)
        )
        assert run_command("info", f"{server.url}/{path}", "--bbox", format_bbox(streets))["files"] == 1
    search = next(request for request in server.requests if not request.path.startswith("/api"))
    actual = np.array(servers.get_parameters(search)["bbox"].split(","), float)
    assert actual == pytest.approx(np.array(format_bbox(streets).split(","), float), abs=0.003)


def test_relative_links_are_resolved_against_the_target_of_a_redirect(halves, tmp_path):
    write_json(
        tmp_path / "town.json", {"type": "Collection", "links": make_links("item", "west.json", "east.json")}
    )
    with Server(servers.make_file_handler(tmp_path)) as server:
        server.response_override = lambda request: (
            "latest" in request.path and Response(302, b"", {"Location": "/town.json"})
        )
        assert run_command("info", f"{server.url}/short/latest.json")["files"] == 2
        assert sum("/short/" in request.path for request in server.requests) == 1


def test_label_and_coarse_items_are_skipped(streets, street_model, tmp_path, caplog):
    with rasterio.open(streets) as file:
        pixels, transform = np.full((40, 40, 3), 60, np.uint8), file.transform @ Affine.scale(10)
    coarse = save_raster(tmp_path / "coarse.tif", pixels, transform)
    bands = {name: {"href": f"{name}.tif"} for name in ("vv", "vh")}
    skipped = [
        make_stac_item(coarse),
        make_stac_item(streets, **bands) | {"properties": {"gsd": 10}},
        make_stac_item(streets, roads={"href": "roads.geojson", "type": "application/geo+json"}),
        make_stac_item(streets, mask={"href": "mask.tif"}) | {"properties": {"label:type": "raster"}},
    ]
    items = [*skipped, make_stac_item(streets, visual={"href": str(streets)})]
    collection = write_json(tmp_path / "items.json", {"features": items})
    run_command("predict", collection, "--model", street_model, "-o", tmp_path / "roads.gpkg")
    assert compute_f1(STREETS, tmp_path / "roads.gpkg") > 0.95 and "4 of 5 STAC items" in caplog.text
    assert run_command("info", collection, "--layer", "visual")["files"] == 1
    assert "--resolution" in run_failing_command(
        "info", write_json(tmp_path / "none.json", {"features": skipped})
    )


@pytest.fixture
def asset_host(streets, tmp_path):
    """Serve `item.json`, whose asset takes several range requests to read."""
    with rasterio.open(streets) as file:
        asset = save_raster(
            tmp_path / "asset.tif", file.read().transpose(1, 2, 0), file.transform, tiled=True
        )
    write_json(tmp_path / "item.json", make_stac_item(asset))
    with Server(servers.make_file_handler(tmp_path)) as server:
        yield server


def is_pixel_request(request):
    return not request.headers.get("Range", "bytes=0-").startswith("bytes=0-")


def test_asset_read_waits_for_retry_after(asset_host, street_model, tmp_path):
    throttled = []

    def throttle_once(request):
        if is_pixel_request(request) and not throttled:
            throttled.append(request)
            return Response(503, headers={"Retry-After": "1"})

    asset_host.response_override = throttle_once
    run_command(
        "predict", f"{asset_host.url}/item.json", "--model", street_model, "-o", tmp_path / "roads.gpkg"
    )
    first, retry, *_ = (each for each in asset_host.requests if each.headers == throttled[0].headers)
    assert retry.time >= first.time + 1 and compute_f1(STREETS, tmp_path / "roads.gpkg") > 0.95


def test_unavailable_asset_is_retried_by_one_loop_that_logs(asset_host, caplog):
    asset_host.response_override = lambda request: ".tif" in request.path and Response(503)
    with caplog.at_level("INFO"), pytest.raises(roadextract.RoadExtractError, match="HTTP 503"):
        roadextract.info(f"{asset_host.url}/item.json")
    assert sum(".tif" in request.path for request in asset_host.requests) == 8
    assert "HTTP 503. Retrying" in caplog.text


def test_failed_pixel_read_stops_the_run_with_the_http_status(asset_host, street_model, tmp_path):
    asset_host.response_override = lambda request: is_pixel_request(request) and Response(403)
    output = tmp_path / "roads.gpkg"
    assert "HTTP 403" in run_failing_command(
        "predict", f"{asset_host.url}/item.json", "--model", street_model, "-o", output
    )
    assert not output.exists()


def test_invalid_asset_is_named_by_its_url(asset_host, tmp_path):
    (tmp_path / "asset.tif").write_bytes(bytes(range(256)))
    message = run_failing_command("info", f"{asset_host.url}/item.json")
    assert f"Cannot open {asset_host.url}/asset.tif" in message and "vsi" not in message
