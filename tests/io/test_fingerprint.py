"""Job fingerprints change with their local and remote files."""

import base64
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import rasterio

from roadextract.io.fingerprint import compute_fingerprint
from roadextract.scene.options import SceneOptions
from roadextract.scene.plan import plan_scene
from tests.scenes import make_noise, save_raster


@pytest.fixture
def server():
    """Respond to any path with `state.headers`, if the request has valid credentials."""
    state = SimpleNamespace(headers={"ETag": "a"})

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            credentials = self.headers["Authorization"] or ""
            is_authorised = (
                credentials.endswith(base64.b64encode(b"me:secret").decode())
                or "Credential=me/" in credentials
            )
            self.send_response(200 if is_authorised else 403)
            for header in (state.headers | {"Content-Length": "1"}).items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"x")

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        state.host = f"127.0.0.1:{http.server_port}"
        yield state
        http.shutdown()


@pytest.mark.parametrize(
    "template",
    [
        "http://{}/a.tif",
        "/vsicurl/http://{}/b.tif",
        "/vsizip//vsicurl/http://{}/c.zip/a.tif",
        "s3://bucket/a.tif",
        "/vsis3/bucket/b.tif",
    ],
)
def test_remote_file_request_uses_gdal_credentials(server, monkeypatch, template):
    bucket = {"ACCESS_KEY_ID": "me", "SECRET_ACCESS_KEY": "secret", "S3_ENDPOINT": server.host}
    for name, value in (bucket | {"HTTPS": "NO", "VIRTUAL_HOSTING": "FALSE"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    files = [template.format(server.host)]
    with rasterio.Env(**({"GDAL_HTTP_USERPWD": "me:secret"} if "http" in template else {})):
        before = compute_fingerprint(files)
        assert (compute_fingerprint(files), before.unverified) == (before, ())
        server.headers = {"ETag": "b"}
        assert compute_fingerprint(files) != before


def test_url_signature_does_not_change_fingerprint(server):
    keys = [compute_fingerprint([f"http://me:secret@{server.host}/a.tif?signature={n}"]) for n in (1, 2)]
    assert (keys[0], keys[0].unverified) == (keys[1], ())


def test_file_without_validator_is_unverified_with_stable_key(server):
    server.headers = {}
    files = [f"http://me:secret@{server.host}/a.tif"]
    assert compute_fingerprint(files) == compute_fingerprint(files)
    assert compute_fingerprint(files).unverified == (f"http://{server.host}/a.tif",)


@pytest.mark.parametrize("template", ["/vsizip/{}/a.tif", "/vsizip/{{{}}}/a.tif", "zip://{}!a.tif"])
def test_archive_member_fingerprint_changes_with_archive(tmp_path, template):
    def write_archive(seed):
        with zipfile.ZipFile(tmp_path / "s.zip", "w") as archive:
            archive.write(save_raster(tmp_path / "a.tif", make_noise(9, 9 + seed)), "a.tif")

    write_archive(0)
    files = plan_scene([template.format(tmp_path / "s.zip")], SceneOptions(), 1).files
    before = compute_fingerprint(files)
    assert (compute_fingerprint(files), before.unverified) == (before, ())
    write_archive(1)
    assert compute_fingerprint(files) != before
