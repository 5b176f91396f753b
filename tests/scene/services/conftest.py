"""A MapProxy shared by all service tests, and an XYZ server of synthetic tiles."""

import re

import numpy as np
import pytest
from rasterio._env import del_gdal_config

from roadextract.io import http
from tests import servers
from tests.scene.streets import save_streets


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(http, "INITIAL_BACKOFF_S", 0.002)
    monkeypatch.setattr(http, "MAX_BACKOFF_S", 0.01)


@pytest.fixture(scope="package")
def streets(tmp_path_factory):
    return save_streets(tmp_path_factory.mktemp("streets") / "streets.tif")


@pytest.fixture(scope="package")
def running_proxy(streets, tmp_path_factory):
    with servers.Server(
        servers.make_mapproxy_handler(streets, tmp_path_factory.mktemp("mapproxy"))
    ) as server:
        yield server


@pytest.fixture
def proxy(running_proxy):
    running_proxy.reset_state()
    return running_proxy


@pytest.fixture
def world():
    """A global XYZ server at every zoom level. An east-west road crosses the centre of each tile."""

    def handle_request(request):
        zoom, column, row = map(int, re.findall(r"/(\d+)", request.path)[-3:])
        side = server.tile_px
        pixels = np.full((side, side, 3), 50, np.uint8)
        pixels[side // 2 - 4 : side // 2 + 4] = 200
        pixels[0, :3, 2] = zoom, column % 100, row % 100  # No two tiles of real imagery are the same.
        return servers.encode_png(pixels)

    with servers.Server(handle_request) as server:
        server.tile_px, server.template = 256, server.url + "/{z}/{x}/{y}.png"
        yield server


@pytest.fixture(autouse=True)
def restore_gdal_configuration():
    """On exit, `rasterio.Env` copies variables into GDAL's configuration, where they outlive the test."""
    yield
    for name in ("GDAL_DISABLE_READDIR_ON_OPEN", *http.CREDENTIAL_VARIABLES):
        del_gdal_config(name)
