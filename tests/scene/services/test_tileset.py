"""Zoom level and tile selection."""

import re
from urllib.parse import quote

import geopandas
import numpy as np
import pytest
import shapely

from roadextract.scene.services.xyz import make_xyz_layer, read_template
from tests import servers
from tests.scenes import read_roads
from tests.servers import Response
from tests.support import run_command, run_failing_command

BOSTON = "-71.06,42.35,-71.055,42.354"


def get_zoom(request):
    return int(request.path.split("/")[1])


def get_service(url, bbox=BOSTON, *options):
    return run_command("info", url, "--bbox", bbox, *options)["services"][0]


def test_coarsest_zoom_that_meets_resolution_is_selected(world):
    assert get_service(world.template)["zoom"] == 17  # Its pixels are 0.88 m there.
    assert get_service(world.template, "30,0,30.004,0.004")["zoom"] == 18  # Those of zoom 17 are 1.19 m.
    assert get_service(world.template, "20,70,20.01,70.004")["zoom"] == 16
    assert get_service(world.template, BOSTON, "--resolution", 0.5)["zoom"] == 18
    assert get_service(world.template + "#zmax=16")["zoom"] == 16
    assert "too coarse" in run_failing_command("info", world.template + "#zmax=13", "--bbox", BOSTON)
    world.tile_px = 512
    assert get_service(world.template).items() >= {"zoom": 16, "tile_px": 512}.items()


@pytest.mark.parametrize(
    "response",
    [
        Response(404),
        Response(400),
        servers.encode_png(np.zeros((256, 256, 4), np.uint8)),
        servers.encode_png(np.eye(256, dtype=np.uint8) * 200),
    ],
    ids=["missing", "rejected", "transparent", "placeholder"],
)
def test_unavailable_zoom_falls_back_to_nearest(response, world):
    world.response_override = lambda request: response if get_zoom(request) > 16 else None
    assert get_service(world.template)["zoom"] == 16
    world.response_override = lambda request: response if get_zoom(request) < 18 else None
    assert get_service(world.template)["zoom"] == 18


def test_probing_finds_small_patch_of_fine_imagery(world):
    def serve_patch_only(request):
        zoom, column, row = map(int, re.findall(r"\d+", request.path))
        return None if (column << 20 >> zoom + 5, row << 20 >> zoom + 5) == (9919, 12117) else Response(404)

    world.response_override = serve_patch_only
    assert get_service(world.template, "-71.08,42.33,-70.98,42.40")["zoom"] == 17
    assert any(get_zoom(request) < 17 for request in world.requests)
    world.response_override = lambda request: Response(404)
    assert "write {-y} for {y}" in run_failing_command("info", world.template, "--bbox", BOSTON)


def test_info_counts_requests_from_few_tiles_and_rejects_oversized_area(world):
    assert "the limit is 500,000" in run_failing_command("info", world.template, "--bbox", "-80,38,-70,45")
    assert not world.requests
    assert get_service(world.template, "-71.6,42.1,-71,42.55")["requests"] == pytest.approx(49_000, rel=0.03)
    assert len(world.requests) < 5


def test_only_tiles_near_the_polygons_are_fetched(world, stub_model, tmp_path):
    corners = [shapely.box(x, y, x + 0.002, y + 0.002) for x, y in ((-71.06, 42.35), (-71.04, 42.365))]
    geopandas.GeoSeries(corners, crs=4326).to_file(tmp_path / "aoi.gpkg")
    run_command(
        "predict",
        world.template,
        "--aoi",
        tmp_path / "aoi.gpkg",
        "--model",
        stub_model,
        "-o",
        tmp_path / "r.gpkg",
    )
    assert 8 <= len(world.requests) <= 24  # Their bounding box has about 120.
    actual = read_roads(tmp_path / "r.gpkg").to_crs(4326)
    assert all(actual.intersects(corner).any() for corner in corners)


def test_bbox_across_antimeridian_fetches_both_sides(world, stub_model, tmp_path):
    bbox = "179.998,-45.002,-179.998,-45"
    actual = run_command(
        "predict", world.template, "--bbox", bbox, "--model", stub_model, "-o", tmp_path / "r.gpkg"
    )
    assert {int(request.path.split("/")[2]) for request in world.requests} == {0, 1, 2**17 - 2, 2**17 - 1}
    assert len(read_roads(tmp_path / "r.gpkg")) == 1 and actual["length_km"] == pytest.approx(0.315, abs=0.01)


def test_template_placeholder_aliases_are_normalised():
    def format_url(template):
        return make_xyz_layer(read_template(template)).matrices[3].format_url((5, 3))

    assert format_url("https://{s}.h/${z}/${x}/${y}{r}.png") == "https://a.h/3/3/5.png"
    assert format_url("https://{switch:u,v}.h/{zoom}/{x}/{-y}") == "https://u.h/3/3/2"
    assert format_url("https://t{1-4}.h/{q}") == "https://t1.h/213"
    assert format_url("https://h/?" + quote("{TileMatrix}/{TileRow}/{TileCol}")) == "https://h/?3/5/3"
