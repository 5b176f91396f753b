"""Rate limiting and credential handling of the HTTP client."""

import email.utils
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from roadextract.errors import RoadExtractError
from roadextract.io.http import Client
from tests.servers import Response, Server


def get_body(response):
    return response.body


@pytest.fixture
def server():
    with Server(lambda request: Response(200, b"fine")) as server:
        yield server


def test_retry_after_delays_every_connection(server):
    server.response_override = lambda request: (
        Response(429, headers={"Retry-After": "1"}) if len(server.requests) == 1 else None
    )
    client = pickle.loads(pickle.dumps(Client(server.url)))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.fetch_url, server.url, get_body, 1)
        time.sleep(0.5)
        assert client.fetch_url(server.url, get_body, 1) == first.result() == b"fine"
    throttled, *later = (request.time for request in server.requests)
    assert len(later) == 2 and min(later) >= throttled + 1


def test_retry_after_above_limit_raises_immediately(server):
    tomorrow = email.utils.formatdate(time.time() + 86_400, usegmt=True)
    server.response_override = lambda request: Response(503, headers={"Retry-After": tomorrow})
    with pytest.raises(RoadExtractError, match="quota"):
        Client(server.url).fetch_url(server.url, get_body, 5)
    assert len(server.requests) == 1


def test_credentials_are_not_sent_to_redirect_target(server, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_USERPWD", "me:pw")
    monkeypatch.setenv("GDAL_HTTP_HEADERS", '"X-Key: a,\\"b",Referer: c')
    with Server(lambda request: Response(302, headers={"Location": server.url})) as origin:
        assert Client(origin.url).fetch_url(origin.url, get_body, 1) == b"fine"
    credentials = {"Authorization": "Basic bWU6cHc=", "X-Key": 'a,"b', "Referer": "c"}
    assert origin.requests[0].headers.items() >= credentials.items()
    assert not server.requests[0].headers.keys() & credentials.keys()


@pytest.mark.parametrize("status", [0, 400, 401, 404, 500])
def test_http_errors_do_not_leak_key(status, server):
    server.response_override = lambda request: Response(
        status, f'<ServiceException code="Bad">{request.path}'.encode()
    )
    url = server.url.replace("//", "//me:S3CRET@") + "/S3CRET/wms?key=S3CRET"
    with pytest.raises(RoadExtractError, match=server.url) as caught:
        Client(url).fetch_url(url, get_body, 1)
    assert "S3CRET" not in str(caught.getrepr(style="native")).replace("//me:S3CRET@", "")
