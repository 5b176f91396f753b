"""WMTS, WMS and ArcGIS services that differ from MapProxy, and from their specifications."""

import json
import re

import numpy as np
import pyproj
import pytest
import rasterio

from tests.scenes import compute_f1, town
from tests.servers import (
    Response,
    Server,
    encode_png,
    format_bbox,
    get_parameters,
    list_service_urls,
    make_wmts,
)
from tests.support import run_command, run_failing_command

STREETS = town(400, 0)[2]
BOSTON = "-71.06,42.35,-71.055,42.354"
TILE_PATH = "/{TileMatrix}/{TileCol}/{TileRow}.png"
TIME = "<Dimension><Identifier>Time</Identifier><Default>2024</Default></Dimension>"


@pytest.fixture
def score(streets, street_model, tmp_path):
    """Return a function that predicts from a URL, and gives the F1 against the true streets."""

    def predict_and_score(url):
        run_command(
            "predict",
            url,
            "--bbox",
            format_bbox(streets),
            "--model",
            street_model,
            "-o",
            tmp_path / "roads.gpkg",
        )
        return compute_f1(STREETS, tmp_path / "roads.gpkg")

    return predict_and_score


def edit_capabilities(server, pattern, replacement):
    def override_response(request):
        if "capabilities" in request.path.lower():
            body, count = re.subn(
                pattern, replacement, server.handler(request).body.decode(), flags=re.DOTALL
            )
            assert count
            return Response(200, body.encode())

    server.response_override = override_response


@pytest.mark.parametrize("matrix_set", ["mercator", "degrees"])
@pytest.mark.parametrize("factor", [0.28 / (25.4 / 96), 0.28 / (1000 / 39.37 / 96), 1.0001])
def test_world_wmts_with_nonstandard_scales_is_read_at_the_right_tiles(matrix_set, factor, proxy, score):
    edit_capabilities(proxy, r"(?<=<ScaleDenominator>)[^<]+", lambda scale: str(float(scale[0]) * factor))
    assert score(f"{proxy.url}/service?SERVICE=WMTS&LAYER=ortho&TILEMATRIXSET={matrix_set}") > 0.95


@pytest.mark.parametrize("screen_pixel_m", [0.00028, 0.0254 / 96])
def test_local_wmts_takes_its_dpi_from_its_bounding_box(screen_pixel_m, world):
    left, top, span_m = 200_000, 4_800_000, 256 * 1000 - 100
    matrix_set = f"""<SupportedCRS>EPSG:32619</SupportedCRS><BoundingBox>
        <LowerCorner>{left} {top - span_m}</LowerCorner><UpperCorner>{left + span_m} {top}</UpperCorner>
        </BoundingBox><TileMatrix><Identifier>0</Identifier><TopLeftCorner>{left} {top}</TopLeftCorner>
        <ScaleDenominator>{1 / screen_pixel_m}</ScaleDenominator><TileWidth>256</TileWidth>
        <TileHeight>256</TileHeight><MatrixWidth>1000</MatrixWidth><MatrixHeight>1000</MatrixHeight>
        </TileMatrix>"""
    world.response_override = lambda request: (
        ".xml" in request.path and make_wmts([TILE_PATH], matrix_set=matrix_set)
    )
    run_command("info", f"{world.url}/wmts.xml", "--bbox", BOSTON)
    x, y = pyproj.Transformer.from_crs(4326, 32619, always_xy=True).transform(-71.0575, 42.352)
    indices = [list(map(int, re.findall(r"\d+", path))) for path in world.images]
    assert np.abs(np.subtract(indices, [0, (x - left) // 256, (top - y) // 256])).max() <= 2


def test_wmts_dimension_selects_the_template_that_takes_it(world):
    templates = [f"{world.url}/{{Time}}{TILE_PATH}?revision=2", f"{world.url}/latest{TILE_PATH}"]
    with Server(lambda request: make_wmts(templates, TIME)) as server:
        run_command("info", f"{server.url}/wmts.xml?TIME=2019&key=k", "--bbox", BOSTON)
    assert {request.path[:6] for request in world.requests} == {"/2019/"}
    assert all(get_parameters(request) == {"revision": "2"} for request in world.requests)


def test_wmts_dimension_that_no_template_takes_is_an_error(world):
    world.response_override = lambda request: ".xml" in request.path and make_wmts([TILE_PATH], TIME)
    assert "{'time': '2019'}" in run_failing_command(
        "info", f"{world.url}/wmts.xml?TIME=2019", "--bbox", BOSTON
    )


@pytest.mark.parametrize("kind", ["WMS", "WMTS"])
@pytest.mark.parametrize("is_same_origin", [True, False])
def test_advertised_endpoint_is_used_and_receives_the_dimensions(kind, is_same_origin, proxy, score):
    def render(request):
        return proxy.handler(request._replace(path=re.sub(r"(TIME|DIM_RUN)=\w+", "", request.path)))

    def respond(request):
        if "GetCapabilities" in request.path:
            body = proxy.handler(request._replace(path=request.path.replace("/metadata", "/service"))).body
            advertised = f"{server.url if is_same_origin else proxy.url}/service?v=2&amp;"
            return Response(200, re.sub(rb'(?<=href=")[^"]+', advertised.encode(), body))
        return render(request) if request.path.startswith("/service") and is_same_origin else Response(400)

    proxy.response_override = render
    with Server(respond) as server:
        assert score(f"{server.url}/metadata?SERVICE={kind}&LAYER=ortho&TIME=2019&DIM_RUN=b&key=k") > 0.95
    tile_requests = server.requests[1:] if is_same_origin else proxy.requests
    expected = {"v": "2", "time": "2019", "dim_run": "b"}
    assert tile_requests and all(get_parameters(each).items() >= expected.items() for each in tile_requests)
    assert {"key" in get_parameters(each) for each in tile_requests} == {is_same_origin}


@pytest.mark.parametrize("is_same_origin", [True, False])
def test_wrong_advertised_endpoint_falls_back_to_user_url(is_same_origin, proxy, score):
    with Server(lambda request: Response(500)) as internal:
        edit_capabilities(proxy, r'(?<=href=")[^"]+', f"{(proxy if is_same_origin else internal).url}/wrong?")
        assert score(list_service_urls(proxy.url)["WMS 1.3.0"]) > 0.95
    assert not internal.requests


@pytest.mark.parametrize(
    ("supported", "expected"),
    [((32631, 32619, 3857), 32619), ((32631, 4326, 3857), 3857), ((32631, 4326), 4326)],
)
def test_global_wms_request_uses_crs_valid_in_area(supported, expected, proxy, streets):
    lists = "".join(
        f'<CRS>EPSG:{code}</CRS><BoundingBox CRS="EPSG:{code}" minx="0" miny="0" maxx="9" maxy="9"/>'
        for code in supported
    )
    edit_capabilities(proxy, r"<Layer.*</Layer>", f"<Layer><Name>ortho</Name>{lists}</Layer>")
    run_command("info", list_service_urls(proxy.url)["WMS 1.3.0"], "--bbox", format_bbox(streets))
    assert {get_parameters(request)["crs"] for request in proxy.requests[1:]} == {f"EPSG:{expected}"}


@pytest.mark.parametrize("option", ["IgnoreAxisOrientation", "InvertAxisOrientation"])
def test_axis_option_reads_a_wms_that_takes_longitude_first(option, proxy, score):
    def swap_axes(request):
        path = re.sub(r"BBOX=([^,]+),([^,]+),([^,]+),([^&]+)", r"BBOX=\2,\1,\4,\3", request.path)
        return proxy.handler(request._replace(path=path))

    proxy.response_override = swap_axes
    assert score(f"{list_service_urls(proxy.url)['WMS 1.3.0 in degrees']}#{option}=1") > 0.95


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("path", "operation"),
    [("MapServer?f=json&", "tile"), ("MapServer/?", "export"), ("ImageServer?f=pjson&", "exportImage")],
)
def test_arcgis_service_georeferences_roads_correctly(path, operation, streets, score):
    with rasterio.open(streets) as file:
        left, top, wkid = file.bounds.left - 700, file.bounds.top + 300, file.crs.to_epsg()
    description = {"currentVersion": 11.1, "spatialReference": {"wkid": wkid}}
    if operation == "tile":
        tiling = {"rows": 256, "cols": 256, "origin": {"x": left, "y": top}, **description}
        description["tileInfo"] = tiling | {"lods": [{"level": 5 - n, "resolution": 2**n} for n in range(4)]}
    elif operation == "exportImage":
        description["pixelType"] = "U8"

    def respond(request):
        parameters = get_parameters(request)
        if parameters.get("token") != "k":
            return Response(200, b'{"error": {"code": 499}}')
        if parameters.get("f") in ("json", "pjson"):
            return Response(200, json.dumps(description).encode())
        if tile := re.search(r"Server/tile/5/(\d+)/(\d+)\?", request.path):
            x, y, side_px = left + 256 * int(tile[2]), top - 256 * int(tile[1]), 256
            bounds = x, y - 256, x + 256, y
        elif f"Server/{operation}?" in request.path:
            bounds, side_px = map(float, parameters["bbox"].split(",")), int(parameters["size"].split(",")[0])
        else:
            return Response(404)
        with rasterio.open(streets) as file:
            pixels = file.read(window=file.window(*bounds), out_shape=(3, side_px, side_px), boundless=True)
        return encode_png(pixels.transpose(1, 2, 0))

    with Server(respond) as server:
        assert score(f"{server.url}/rest/services/Ortho/{path}token=k") > 0.95
