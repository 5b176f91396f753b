"""An HTTP client that limits its connections, retries, honours Retry-After and scopes its credentials."""

import base64
import csv
import email.utils
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urljoin, urlsplit

import requests

from roadextract import __version__
from roadextract.errors import RoadExtractError
from roadextract.io.urls import get_origin, inherit_parameters, is_same_origin, to_local_path

log = logging.getLogger(__name__)
Result = TypeVar("Result")

CONNECTIONS = 6  # The per-host connection limit of web browsers.
TIMEOUTS_S = (15, 60)  # The connect timeout and the read timeout.
INITIAL_BACKOFF_S, MAX_BACKOFF_S = 0.25, 5.0  # The bounds of the exponential backoff.
MAX_THROTTLED_S = 300
LOG_INTERVAL_S = 10
CREDENTIAL_VARIABLES = ("GDAL_HTTP_HEADERS", "GDAL_HTTP_BEARER", "GDAL_HTTP_USERPWD", "GDAL_HTTP_COOKIE")


class Response(NamedTuple):
    body: bytes
    headers: Mapping[str, str]
    url: str
    """The URL after redirects, which is the base of relative links."""


class RetryableError(RoadExtractError):
    """A failure that a retry may fix. `retry_after_s` is set if the server throttles the client."""

    def __init__(self, reason: str, retry_after_s: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class RejectedError(RoadExtractError):
    """The server rejected this request, so it is not retried."""


class NotFoundError(RejectedError):
    """The resource does not exist."""


def read_credentials() -> dict[str, str]:
    """Return those of `CREDENTIAL_VARIABLES` that are set in the environment."""
    return {name: os.environ[name] for name in CREDENTIAL_VARIABLES if os.environ.get(name)}


class Client:
    """The HTTP client for one user-supplied URL. Only that URL's origin receives credentials."""

    def __init__(self, url: str, credentials: Mapping[str, str] | None = None) -> None:
        self.url, self._credentials = url, credentials or read_credentials()
        self.is_local = urlsplit(url).scheme not in ("http", "https")
        # A key may be anywhere in the path or the query, so messages contain only the origin.
        self.name = url if self.is_local else get_origin(url)
        self._session = Session(url, self._credentials)
        self._next_request_time = self._next_log_time = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self.url, self._credentials)  # A Dask worker opens its own connections.

    def resolve_link(self, base: str, link: str) -> str:
        """Resolve `link` against `base`. A same-origin link inherits the credentials of `self.url`."""
        target, user = urlsplit(urljoin(base, link.strip())), urlsplit(self.url)
        if not self.is_local and target.scheme not in ("http", "https", "s3", "gs", "az"):
            raise RoadExtractError(f"{self.name} links to a URL with an unsupported scheme.")
        # A server behind a reverse proxy often advertises http although it was reached by https.
        if is_same_origin(self.url, target.geturl()) or is_same_origin(target.geturl(), self.url):
            scheme = "https" if user.scheme == "https" else target.scheme
            return inherit_parameters(target._replace(scheme=scheme, netloc=user.netloc).geturl(), self.url)
        return target.geturl()

    def fetch_url(
        self,
        url: str,
        parse: Callable[[Response], Result],
        max_attempts: int,
        cancelled: threading.Event | None = None,
        **options: Any,
    ) -> Result:
        """Return `parse(response)`, with retries after `RetryableError`. `options` are `_send_request`'s."""
        cancelled = cancelled or threading.Event()
        failure_count, backoff_s, throttled_s = 0, INITIAL_BACKOFF_S, 0.0
        while not cancelled.is_set():
            if (wait_s := self._next_request_time - time.monotonic()) > 0:
                cancelled.wait(wait_s)
                continue
            try:
                return parse(self._send_request(url, **options))
            except RetryableError as error:
                wait_s = max(error.retry_after_s or 0, backoff_s)
                if error.retry_after_s is None:
                    failure_count += 1
                elif (throttled_s := throttled_s + wait_s) <= MAX_THROTTLED_S:
                    # A rate limit applies to the client, so every connection waits.
                    self._next_request_time = max(self._next_request_time, time.monotonic() + wait_s)
                else:
                    raise RoadExtractError(
                        f"{get_origin(url)} throttles requests for over {MAX_THROTTLED_S} s. "
                        "Its quota may be exhausted: run the same command later."
                    ) from None
                if failure_count == max_attempts or url.startswith("file:"):
                    name = url if url.startswith("file:") else get_origin(url)
                    raise RoadExtractError(f"Cannot read {name}: {error}.") from None
                if wait_s > INITIAL_BACKOFF_S and time.monotonic() > self._next_log_time:
                    self._next_log_time = time.monotonic() + LOG_INTERVAL_S
                    log.info("%s: %s. Retrying in %.1f s.", get_origin(url), error, wait_s)
            cancelled.wait(wait_s)
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)
        raise RoadExtractError("The download was stopped.")

    def _send_request(self, url: str, text_only: bool = False, byte_range: str = "") -> Response:
        """With `text_only`, a body that is neither XML nor JSON is truncated, as it may be a huge raster."""
        if url.startswith("file:"):
            try:
                return Response(to_local_path(url).read_bytes(), {}, url)
            except FileNotFoundError:
                raise NotFoundError(f"There is no file {to_local_path(url)}.") from None
        headers = {"Range": f"bytes={byte_range}", "Accept-Encoding": "identity"} if byte_range else {}
        # The exceptions of requests quote the whole URL, so none of them is chained.
        try:
            with self._session.get(url, headers=headers, timeout=TIMEOUTS_S, stream=True) as response:
                if byte_range and response.status_code == 200:
                    raise RetryableError("it does not support range requests")
                body = bytearray()
                for chunk in response.iter_content(1 << 16):
                    body += chunk
                    if text_only and body.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] not in b"<{":
                        break
        except (requests.RequestException, ValueError) as error:
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise RetryableError(f"the connection failed ({type(error).__name__})") from None
            raise RoadExtractError(
                f"The certificate of {get_origin(url)} is not trusted. If your organisation signs it, "
                "set CURL_CA_BUNDLE to the file of its certificates."
            ) from None
        _check_status(get_origin(url), response, body)
        return Response(bytes(body), response.headers, response.url)


class Session(requests.Session):
    """A session that reads its credentials and proxy from GDAL's environment variables, as files do."""

    def __init__(self, url: str, credentials: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self._url, credentials = url, credentials or read_credentials()
        self.headers["User-Agent"] = f"roadextract/{__version__}"
        for scheme in ("http://", "https://"):
            self.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS, pool_block=True))
        self._secret_headers = parse_headers(credentials.get("GDAL_HTTP_HEADERS", ""))
        if cookie := credentials.get("GDAL_HTTP_COOKIE"):
            self._secret_headers["Cookie"] = cookie
        if token := credentials.get("GDAL_HTTP_BEARER"):
            self._secret_headers["Authorization"] = f"Bearer {token}"
        if userinfo := credentials.get("GDAL_HTTP_USERPWD"):
            self._secret_headers["Authorization"] = f"Basic {base64.b64encode(userinfo.encode()).decode()}"

    def send(self, request: Any, **options: Any) -> requests.Response:
        """Every request passes through here, including each one that follows a redirect."""
        for name, value in self._secret_headers.items():
            if is_same_origin(request.url, self._url):
                request.headers[name] = value
            elif request.headers.get(name) == value:
                del request.headers[name]
        return super().send(request, **options | _get_proxy_option(request.url))


def parse_headers(text: str) -> dict[str, str]:
    """Parse the value of GDAL_HTTP_HEADERS."""
    lines = text.splitlines() if "\n" in text else next(csv.reader([text], escapechar="\\"))
    return {name.strip(): value.strip() for name, value in (x.split(":", 1) for x in lines if ":" in x)}


@lru_cache(256)
def has_cross_origin_redirect(url: str, headers: str, cookie: str) -> bool:
    """Request one byte of `url` with these credentials, and test whether any redirect leaves its origin."""
    client = Client(url, read_credentials() | {"GDAL_HTTP_HEADERS": headers, "GDAL_HTTP_COOKIE": cookie})
    visited_urls: list[str] = []
    client._session.hooks["response"].append(lambda response, **_: visited_urls.append(response.url))
    # GDAL opens some directories, such as Zarr stores, and reports a missing file.
    with suppress(NotFoundError):
        client.fetch_url(url, lambda response: None, max_attempts=5, byte_range="0-0")
    return not all(is_same_origin(each, visited_urls[0]) for each in visited_urls)


def _get_proxy_option(url: str) -> dict[str, Any]:
    """As in GDAL, its own variables take precedence over `https_proxy`, and `no_proxy` overrides both."""
    proxy = (url.startswith("https:") and os.getenv("GDAL_HTTPS_PROXY")) or os.getenv("GDAL_HTTP_PROXY")
    if not proxy:
        return {}
    parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if userinfo := os.getenv("GDAL_HTTP_PROXYUSERPWD"):
        parts = parts._replace(netloc=f"{quote(userinfo, safe=':%')}@{parts.netloc}")
    return {"proxies": {} if requests.utils.should_bypass_proxies(url, None) else {"all": parts.geturl()}}


def _check_status(name: str, response: requests.Response, body: bytearray) -> None:
    # The text of an OGC exception may repeat a key, so only its code is shown.
    exception = re.search(rb'Exception\s[^>]*[cC]ode="([A-Za-z]{1,40})"', body[:2000])
    status, code = response.status_code, exception[1].decode() if exception else ""
    reason = f"HTTP {status} {code}".strip()
    if status == 429 or (status == 503 and "Retry-After" in response.headers):
        raise RetryableError(
            f"it returns {reason}", _parse_retry_after(response.headers.get("Retry-After", ""))
        )
    if status in (204, 404, 410) or code == "TileOutOfRange":
        raise NotFoundError(f"{name} has no resource at that URL ({reason}).")
    if status in (401, 403, 407):
        raise (RejectedError if status == 403 else RoadExtractError)(
            f"{name} denies access ({reason}). Check the key in the URL, or set GDAL_HTTP_USERPWD or "
            "GDAL_HTTP_HEADERS. A host other than the URL's takes its credentials from .netrc."
        )
    if (400 <= status < 500 and status != 408) or code == "OperationNotSupported":
        raise RejectedError(f"{name} rejects the request ({reason}). Check the URL.")
    if status not in (200, 206) or code:
        raise RetryableError(f"it returns {reason}")


def _parse_retry_after(value: str) -> float:
    """Return the delay in seconds. The header holds either that or a date."""
    with suppress(ValueError):
        return float(value)
    with suppress(ValueError):
        return email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    return 0.0
