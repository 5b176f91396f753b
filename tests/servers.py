"""Loopback test servers: a real MapProxy, static files, and fault injection."""

import io
import random
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote
from wsgiref.util import setup_testing_defaults

import numpy as np
import rasterio
from PIL import Image
from rasterio.warp import transform_bounds


class Response(NamedTuple):
    status: int
    body: bytes = b""
    headers: dict = {}  # noqa: RUF012


class Request(NamedTuple):
    path: str
    headers: dict
    time: float


class Server(ThreadingHTTPServer):
    """`handler` maps a `Request` to a `Response`. `response_override` may return one instead, or None."""

    request_queue_size = 64

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.handler, self.url = handler, f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.reset_state()

    def reset_state(self):
        self.response_override = lambda request: None
        self.requests, self.images = [], Counter()
        self.concurrent = self.max_concurrent = 0

    def handle_error(self, request, client_address):
        """Ignore client disconnects."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        server, request = self.server, Request(self.path, dict(self.headers), time.monotonic())
        with server.lock:
            server.requests.append(request)
            server.concurrent += 1
            server.max_concurrent = max(server.max_concurrent, server.concurrent)
        try:
            if not (response := server.response_override(request)):
                response = server.handler(request)
                with server.lock:
                    server.images.update([self.path] * (response.body[:2] in (b"\xff\xd8", b"\x89P")))
        finally:
            with server.lock:
                server.concurrent -= 1
        if not response.status:  # The connection drops.
            self.close_connection = True
            return
        self.send_response(response.status)
        for name, text in {**response.headers, "Content-Length": len(response.body)}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(response.body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


def inject_faults(server, fraction=0.2, seed=0):
    """Fail, corrupt, delay or throttle a `fraction` of the responses. Return the count of each fault."""
    rng, counts = random.Random(seed), Counter()
    faults = {
        "500": lambda request: Response(500, b"Internal error"),
        "502": lambda request: Response(502, b"<html>Bad gateway</html>"),
        "429": lambda request: Response(429, headers={"Retry-After": "0"}),
        "dropped": lambda request: Response(0),
        "error page": lambda request: Response(
            200, b"<html>Try later</html>", {"Content-Type": "image/jpeg"}
        ),
        "truncated": lambda request: (full := server.handler(request))._replace(body=full.body[:300]),
        "slow": lambda request: time.sleep(0.1),
    }

    def override_response(request):
        with server.lock:
            fault = list(faults)[counts.total() % len(faults)] if rng.random() < fraction else None
            counts.update([fault] if fault else [])
        return faults[fault](request) if fault else None

    server.response_override = override_response
    return counts


def make_file_handler(directory):
    """Serve the files of `directory`, with range requests."""

    def handle_request(request):
        file = directory / unquote(request.path.partition("?")[0][1:])
        if not file.is_file():
            return Response(404)
        body, headers = file.read_bytes(), {"Accept-Ranges": "bytes", "ETag": f'"{file.stat().st_mtime_ns}"'}
        if not (match := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
            return Response(200, body, headers)
        start, end = int(match[1]), min(int(match[2]), len(body) - 1)
        return Response(
            206, body[start : end + 1], headers | {"Content-Range": f"bytes {start}-{end}/{len(body)}"}
        )

    return handle_request


def make_mapproxy_handler(raster, directory):
    """Return a handler for a MapProxy whose layers `ortho` and `spare` show a north-up RGB raster.

    It has the grids `mercator`, `degrees` and `native`, and reprojects for the first two.
    """
    import yaml
    from mapproxy.wsgiapp import make_wsgi_app

    with rasterio.open(raster) as file:
        crs, bounds, pixel = file.crs.to_string(), list(file.bounds), file.res[0]
        image = Image.fromarray(file.read().transpose(1, 2, 0)).convert("RGBA")
    # The tiles of the native grid are written directly to MapProxy's cache.
    for row, column in np.ndindex(-(-image.height // 256), -(-image.width // 256)):
        tile = directory / f"native/1/{column}/{row}.png"
        tile.parent.mkdir(parents=True, exist_ok=True)
        image.crop((column * 256, row * 256, column * 256 + 256, row * 256 + 256)).save(
            tile, compress_level=1
        )
    coverage = {"bbox": bounds, "srs": crs}

    def make_cache(name, sources, kind):
        stored = {"type": "file", "directory_layout": "tms", "directory": str(directory / name)}
        return {"grids": [name], "sources": sources, "format": kind, "cache": stored, "meta_size": [1, 1]}

    layer = {"sources": ["native"], "tile_sources": ["mercator", "degrees", "native"]}
    settings = {
        "services": {
            "tms": {"use_grid_names": True, "origin": "nw"},
            "wmts": {"restful": True, "kvp": True},
            "wms": {"srs": ["EPSG:4326", "EPSG:3857", crs], "bbox_srs": [crs], "md": {"title": "Test"}},
        },
        "layers": [{"name": name, "title": f"The {name}", **layer} for name in ("ortho", "spare")],
        "caches": {
            "native": make_cache("native", [], "image/png"),
            "mercator": make_cache("mercator", ["native"], "image/jpeg"),
            "degrees": make_cache("degrees", ["native"], "image/jpeg"),
        },
        "grids": {
            "native": {**coverage, "res": [64 * pixel, pixel], "origin": "nw"},
            "mercator": {"base": "GLOBAL_WEBMERCATOR"},
            "degrees": {"base": "GLOBAL_GEODETIC", "origin": "nw"},
        },
        "globals": {
            "cache": {"base_dir": str(directory)},
            "image": {"paletted": False, "resampling_method": "bicubic"},
        },
    }
    (directory / "mapproxy.yaml").write_text(yaml.safe_dump(settings))
    application = make_wsgi_app(str(directory / "mapproxy.yaml"))

    def handle_request(request):
        path, _, query = request.path.partition("?")
        environ = {"PATH_INFO": unquote(path), "QUERY_STRING": query, "HTTP_HOST": request.headers["Host"]}
        setup_testing_defaults(environ)
        started = []
        body = b"".join(application(environ | {"SCRIPT_NAME": ""}, lambda *start: started.extend(start)))
        headers = {name: text for name, text in started[1] if name.lower() != "content-length"}
        return Response(int(started[0][:3]), body, headers)

    return handle_request


def list_service_urls(url):
    """Return the URL of the layer `ortho` of a `make_mapproxy_handler`, for each protocol."""
    wms = f"{url}/service?SERVICE=WMS&LAYERS=ortho"
    return {
        "XYZ": f"{url}/tiles/ortho/mercator/{{z}}/{{x}}/{{y}}.jpeg",
        "TMS": f"{url}/tiles/ortho/mercator/{{z}}/{{x}}/{{-y}}.jpeg?origin=sw",
        "WMTS": f"{url}/wmts/1.0.0/WMTSCapabilities.xml?layer=ortho",
        "WMTS by key and value, in degrees": f"{url}/service?SERVICE=WMTS&LAYER=ortho&TILEMATRIXSET=degrees",
        "WMS 1.1.1": f"{wms}&VERSION=1.1.1",
        "WMS 1.3.0": f"{wms}&VERSION=1.3.0",
        "WMS 1.3.0 in degrees": f"{wms}&VERSION=1.3.0&CRS=EPSG:4326",
    }


def format_bbox(raster):
    """Format the raster's extent as a --bbox value."""
    with rasterio.open(raster) as file:
        return ",".join(map(str, transform_bounds(file.crs, "EPSG:4326", *file.bounds)))


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return Response(200, buffer.getvalue())


def make_stac_item(raster, **assets):
    """Return a STAC item with the raster's extent."""
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": raster.stem,
        "bbox": [float(edge) for edge in format_bbox(raster).split(",")],
        "properties": {"datetime": "2020-06-01T00:00:00Z"},
        "assets": assets or {"image": {"href": raster.name, "type": "image/tiff", "roles": ["visual"]}},
    }


def get_parameters(request):
    """Return the query parameters of a request, with lowercase names."""
    return {name.lower(): value for name, value in parse_qsl(request.path.partition("?")[2])}


def make_wmts(templates, dimensions="", matrix_set=None):
    """Return the capabilities of a RESTful WMTS, by default in Web Mercator."""
    matrix_set = matrix_set or "<SupportedCRS>EPSG:3857</SupportedCRS>" + "".join(
        f"""<TileMatrix><Identifier>{zoom}</Identifier><TopLeftCorner>-20037508.34 20037508.34</TopLeftCorner>
        <ScaleDenominator>{559082264.029 / 2**zoom}</ScaleDenominator><TileWidth>256</TileWidth>
        <TileHeight>256</TileHeight><MatrixWidth>{2**zoom}</MatrixWidth><MatrixHeight>{2**zoom}</MatrixHeight>
        </TileMatrix>"""
        for zoom in range(19)
    )
    links = "".join(
        f'<ResourceURL format="image/png" resourceType="tile" template="{t}"/>' for t in templates
    )
    document = f"""<Capabilities><Contents><Layer><Identifier>ortho</Identifier><Format>image/png</Format>
        {dimensions}{links}<TileMatrixSetLink><TileMatrixSet>grid</TileMatrixSet></TileMatrixSetLink></Layer>
        <TileMatrixSet><Identifier>grid</Identifier>{matrix_set}</TileMatrixSet></Contents></Capabilities>"""
    return Response(200, document.encode())
