"""Remote rasters over HTTP."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import pytest

from tests.scenes import (
    CORNER,
    make_noise,
    read_band,
    save_raster,
)
from tests.support import run_command, run_process


@pytest.fixture
def server(tmp_path):
    """Serve one COG with range requests, count the bytes, and return 503 if `state.fails(request_count)`."""
    file = save_raster(
        tmp_path / "cog.tif", make_noise(3000, 3000), driver="COG", overviews="none", blocksize=256
    )
    state = SimpleNamespace(
        file=file, data=file.read_bytes(), sent=0, requests=0, fails=lambda n: False, tag="a"
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            if not self.path.startswith("/cog.tif?") or state.fails(state.requests):
                return self.send_error(503 if self.path.startswith("/cog.tif?") else 404)
            first, last = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{len(state.data) - 1}"))
            body = state.data[first : last + 1]
            self.send_response(206 if self.headers["Range"] else 200)
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(state.data)}")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", state.tag)
            self.end_headers()
            if self.command == "GET":
                state.sent += self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.05,)).start()
        state.url = f"http://127.0.0.1:{http.server_port}/cog.tif?signature=secret"
        yield state
        http.shutdown()


def test_cog_subset_is_read_by_ranges_despite_server_errors(server, tmp_path):
    x, y = CORNER
    # Windows that intersect the bounds are read in full, so use a small window for this small file.
    options = "--bounds", f"{x + 1180},{y - 1380},{x + 1380},{y - 1180}", "--window", 128, "--probability"
    server.fails = lambda request: request % 3 == 0
    assert run_process("predict", server.url, "-o", tmp_path / "remote.gpkg", *options).returncode == 0
    assert 0 < server.sent < len(server.data) / 10
    run_command("predict", server.file, "-o", tmp_path / "local.gpkg", *options)
    assert np.array_equal(*(read_band(tmp_path / f"{name}.probability.tif") for name in ("remote", "local")))
    assert (
        b"secret" not in (tmp_path / "remote.gpkg").read_bytes() + (tmp_path / "remote.mask.tif").read_bytes()
    )


def test_http_404_error_omits_url_signature(server, tmp_path):
    process = run_process("predict", server.url.replace("cog", "gone"), "-o", tmp_path / "r.gpkg")
    assert (process.returncode, len(process.stderr.splitlines())) == (1, 1)
    assert "404" in process.stderr
    assert "secret" not in process.stderr


def test_url_with_query_triggers_no_sidecar_requests(server):
    x, y = CORNER
    run_command(
        "info", f"/vsicurl?url={quote(server.url, safe='')}", "--bounds", f"{x},{y - 30},{x + 40},{y}"
    )
    assert server.requests < 15


def test_signed_url_may_exceed_maximum_path_length(server):
    x, y = CORNER
    info = run_command("info", server.url + "x" * 5000, "--bounds", f"{x},{y - 30},{x + 40},{y}")
    assert info["size_px"] == [40, 30]
