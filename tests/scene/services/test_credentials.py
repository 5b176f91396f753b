"""Credentials reach the origin that they were given for, and no other."""

import base64
import json
import random
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from roadextract.io.fingerprint import compute_fingerprint
from tests import servers
from tests.scenes import compute_f1, town
from tests.servers import Response, Server, format_bbox, make_stac_item, make_wmts
from tests.support import run_command, run_failing_command

SECRET = "S3CRET"
BASIC_AUTH = base64.b64encode(f"me:{SECRET}".encode()).decode()
VARIABLES = {
    "GDAL_HTTP_HEADERS": f"X-Api-Key: {SECRET}",
    "GDAL_HTTP_BEARER": SECRET,
    "GDAL_HTTP_USERPWD": f"me:{SECRET}",
}
CREDENTIAL_KINDS = [*VARIABLES, "credentials in URL", "key in URL"]


def has_secret(request):
    return any(value in str(request) for value in (SECRET, BASIC_AUTH))


def make_json(document):
    return Response(200, json.dumps({"stac_version": "1.0.0", **document}).encode())


@pytest.mark.parametrize("seed", range(20))
def test_credentials_reach_only_their_origin(seed, streets, world, stub_model, tmp_path, monkeypatch):
    """Each document, asset and tile is on a random server, behind a random chain of redirects."""
    rng, kind, routes = random.Random(seed), CREDENTIAL_KINDS[seed % 5], {}

    def respond(request):
        _, name, *rest = request.path.partition("?")[0].split("/")
        return routes[name](request, "".join(f"/{part}" for part in rest))

    def publish(handler, server=None, redirect_count=None):
        """Return the URL of a new route. Its name tells whether a link or a redirect leads to it."""
        for index in reversed(range((rng.randrange(3) if redirect_count is None else redirect_count) + 1)):
            name = f"{'redirected' if index else 'linked'}{len(routes)}"
            routes[name] = handler
            url = f"{(server if server and not index else rng.choice(hosts)).url}/{name}"
            status = rng.choice([301, 302, 307])

            def handler(request, suffix, url=url, status=status):
                return Response(status, headers={"Location": url + suffix})

        return url

    def publish_document(response, **options):
        return publish(lambda request, suffix: response, **options) + "/a.json" + rng.choice(["", "?v=2"])

    def serve_asset(request, suffix):
        return servers.make_file_handler(streets.parent)(request._replace(path=suffix))

    with ExitStack() as stack:
        origin, *others = hosts = [stack.enter_context(Server(respond)) for _ in range(3)]
        if seed % 4:
            links = []
            for server in hosts:
                href = f"{publish(serve_asset, server)}/{streets.name}{rng.choice(['', '?v=2'])}"
                item = make_json(make_stac_item(streets, visual={"href": href}))
                links.append({"rel": rng.choice(["item", "next"]), "href": publish_document(item)})
            root = make_json({"type": "Catalog", "links": links})
        else:
            tiles = publish(lambda request, suffix: world.handler(request), redirect_count=2)
            root = make_wmts([tiles + "/{TileMatrix}/{TileCol}/{TileRow}.png?v=2"])
        url = publish_document(root, server=origin).partition("?")[0]
        if kind in VARIABLES:
            monkeypatch.setenv(kind, VARIABLES[kind])
        else:
            url = f"{url}?key={SECRET}" if kind == "key in URL" else url.replace("//", f"//me:{SECRET}@")
        run_command(
            "predict",
            url,
            "--bbox",
            format_bbox(streets),
            "--model",
            stub_model,
            "-o",
            tmp_path / "roads.gpkg",
        )
    cross_origin_requests = [request for server in others for request in server.requests]
    assert cross_origin_requests and not any(map(has_secret, cross_origin_requests))
    # The server sets the URL of a redirect, so only headers are added to it.
    assert all(has_secret(each) for each in origin.requests if kind in VARIABLES or "/linked" in each.path)


@pytest.mark.parametrize("origin_count", [1, 2])
def test_local_catalogue_sends_credentials_only_to_a_single_origin(
    origin_count, streets, tmp_path, monkeypatch
):
    monkeypatch.setenv("GDAL_HTTP_BEARER", SECRET)
    with ExitStack() as stack:
        hosts = [
            stack.enter_context(Server(servers.make_file_handler(streets.parent)))
            for _ in range(origin_count)
        ]
        items = [make_stac_item(streets, visual={"href": f"{host.url}/{streets.name}"}) for host in hosts]
        (tmp_path / "items.json").write_text(json.dumps({"features": items}))
        run_command("info", tmp_path / "items.json")
    assert {has_secret(request) for host in hosts for request in host.requests} == {origin_count == 1}


def test_gdal_proxy_variables_apply_to_tiles(world, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with Server(world.handler) as proxy:
        monkeypatch.setenv("GDAL_HTTP_PROXY", proxy.url.removeprefix("http://"))
        monkeypatch.setenv("GDAL_HTTP_PROXYUSERPWD", f"me:{SECRET}")
        arguments = "info", world.template, "--bbox", "-71.06,42.35,-71.055,42.354"
        run_command(*arguments)
        assert not world.requests
        assert {request.headers["Proxy-Authorization"] for request in proxy.requests} == {
            f"Basic {BASIC_AUTH}"
        }
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        run_command(*arguments)
    assert world.requests and not any(map(has_secret, world.requests))


def test_adaptive_dask_cluster_starts_a_worker_that_has_the_credentials(
    proxy, streets, street_model, tmp_path, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("GDAL_HTTP_HEADERS", VARIABLES["GDAL_HTTP_HEADERS"])
    item = make_json(make_stac_item(streets))
    with (
        distributed.LocalCluster(
            n_workers=0, threads_per_worker=1, dashboard_address="127.0.0.1:0", env={"GDAL_HTTP_HEADERS": ""}
        ) as cluster,
        Server(servers.make_file_handler(streets.parent)) as host,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=10_000)
        proxy.response_override = lambda request: None if has_secret(request) else Response(401)
        host.response_override = lambda request: (
            proxy.response_override(request) or ("item.json" in request.path and item)
        )
        options = (
            "--bbox",
            format_bbox(streets),
            "--model",
            street_model,
            "--scheduler",
            cluster.scheduler_address,
        )
        for index, url in enumerate([servers.list_service_urls(proxy.url)["XYZ"], f"{host.url}/item.json"]):
            run_command("predict", url, *options, "-o", tmp_path / f"{index}.gpkg")
            assert compute_f1(town(400, 0)[2], tmp_path / f"{index}.gpkg") > 0.95


@pytest.mark.parametrize("variable", ["GDAL_HTTP_HEADERS", "GDAL_HTTP_COOKIE"])
def test_redirected_raster_url_sends_credentials_only_to_its_origin(
    variable, streets, street_model, tmp_path, monkeypatch
):
    monkeypatch.setenv(variable, VARIABLES.get(variable, f"session={SECRET}"))
    monkeypatch.setenv("GDAL_DISABLE_READDIR_ON_OPEN", "EMPTY_DIR")  # Listing holds the server's GIL.
    with (
        Server(servers.make_file_handler(streets.parent)) as storage,
        Server(lambda request: Response(302, headers={"Location": storage.url + request.path})) as gateway,
    ):
        url = f"{gateway.url}/{streets.name}"
        run_command("predict", url, "--model", street_model, "-o", tmp_path / "roads.gpkg")
        for name in (url, f"/vsicurl/{url}", f"/vsicurl?url={quote(url, safe='')}"):
            assert "redirects to another host" in run_failing_command(
                "vectorize", name, "-o", tmp_path / "mask.gpkg"
            )
            assert compute_fingerprint([name]).unverified
    assert compute_f1(town(400, 0)[2], tmp_path / "roads.gpkg") > 0.95
    assert all(map(has_secret, gateway.requests)) and not any(map(has_secret, storage.requests))
