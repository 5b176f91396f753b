"""The raster assets of STAC items, and raster URLs that redirect to another origin.

GDAL sends its HTTP credentials to every host and ignores Retry-After. It therefore only decodes an HTTP
asset, whose bytes come from `Client` through rasterio's Python file opener.
"""

import io
import re
from collections.abc import Callable
from contextvars import Context, ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import rasterio
from rasterio._vsiopener import _OPEN_FILE_EXIT_STACKS, _opener_registration

from roadextract.errors import RoadExtractError
from roadextract.io.http import Client, Response, RetryableError, read_credentials
from roadextract.io.names import is_remote, redact_name
from roadextract.io.urls import hash_url
from roadextract.scene.options import SceneOptions
from roadextract.scene.source import Source, inspect_source

MAX_ATTEMPTS = 8
MIN_RANGE_BYTES = 1 << 17


@dataclass(frozen=True)
class RemoteAsset(Source):
    client: Client

    def open_dataset(self) -> Any:
        reader = _AssetReader(self.client, self.path)
        reader.dataset = reader.call_in_context(Source.open_dataset, replace(self, path=reader.gdal_path))
        return reader


def inspect_asset(url: str, client: Client, options: SceneOptions, resolution_m: float) -> Source:
    """As `inspect_source`, but `client` makes the HTTP requests."""
    reader = _AssetReader(client, url)
    source = reader.call_in_context(inspect_source, reader.gdal_path, options, resolution_m)
    if not is_remote(url):
        return source
    # A URL in `files` would have GDAL request its ETag, and send the credentials with that request.
    identity = {"path": url, "files": (f"digest:{hash_url(url)} {reader.size} {reader.version}",)}
    return RemoteAsset(**vars(source) | identity, client=client)


class _AssetReader:
    """A proxy for an asset's rasterio dataset, which runs every call in the opener's context."""

    dataset: Any = None
    error: BaseException | None = None

    def __init__(self, client: Client, url: str) -> None:
        self.client, self.url = client, url
        # Only GDAL can read cloud storage, and resolve the members of a VRT.
        is_http = url.startswith("http") and not redact_name(url).endswith(".vrt")
        self.gdal_path = _VSI_PREFIX + redact_name(url) if is_http else url
        self.header, self.size, self.version = _fetch_header(client, url) if is_http else (b"", 0, "")

    def __getattr__(self, name: str) -> Any:
        value = self.call_in_context(getattr, self.dataset, name)
        return partial(self.call_in_context, value) if callable(value) else value

    def call_in_context(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        context = _opener_context.copy()
        context.run(_current_reader.set, self)
        try:
            # An asset has no sidecar files, which GDAL would otherwise request.
            with rasterio.Env(
                GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", **dict.fromkeys(read_credentials(), "")
            ):
                return context.run(function, *args, **keywords)
        except RoadExtractError as error:
            error.args = (str(error).replace(_VSI_PREFIX, ""),)
            raise
        finally:
            if error_in_read := vars(self).pop("error", None):
                raise error_in_read from None


class _RemoteFile(io.BytesIO):
    """A file that is read by range requests. The empty `BytesIO` only keeps the position."""

    def __init__(self, path: str, mode: str = "rb") -> None:
        self._reader = _current_reader.get()
        if _VSI_PREFIX + path != self._reader.gdal_path:
            raise FileNotFoundError(path)
        self._buffer_start, self._buffer = 0, self._reader.header

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(self._reader.size) if whence == io.SEEK_END else super().seek(offset, whence)

    def read(self, size: Any = None) -> bytes:
        reader, start = self._reader, self.tell()
        end = min(start + size, reader.size)
        if reader.error or start >= end:
            return b""
        if start < self._buffer_start or end > self._buffer_start + len(self._buffer):
            try:
                self._buffer = _fetch_range(reader.client, reader.url, start, max(size, MIN_RANGE_BYTES))[0]
            except BaseException as error:  # It cannot propagate through GDAL, so it is raised later.
                reader.error = error
                return b""
            self._buffer_start = start
        self.seek(end)
        return self._buffer[start - self._buffer_start : end - self._buffer_start]


def _fetch_range(client: Client, url: str, start: int, length: int) -> tuple[bytes, int, str]:
    """Return the bytes, the size of the whole file, and its ETag or modification date."""

    def parse_response(response: Response) -> tuple[bytes, int, str]:
        body, headers, _ = response
        content_range = re.fullmatch(rf"bytes {start}-\d+/(\d+)", headers.get("Content-Range", ""))
        if not content_range or len(body) != min(length, int(content_range[1]) - start):
            raise RetryableError("it sends a truncated range")
        return body, int(content_range[1]), headers.get("ETag") or headers.get("Last-Modified", "")

    return client.fetch_url(url, parse_response, MAX_ATTEMPTS, byte_range=f"{start}-{start + length - 1}")


_fetch_header = lru_cache(64)(partial(_fetch_range, start=0, length=MIN_RANGE_BYTES))
# The opener is registered once, because `rasterio.open(opener=...)` modifies GDAL's table of file systems
# without a lock. rasterio keeps its state in context variables, which all threads must share.
_current_reader: ContextVar[_AssetReader] = ContextVar("current_reader")
_opener_context, _registration = Context(), _opener_registration("", _RemoteFile)
_opener_context.run(_OPEN_FILE_EXIT_STACKS.set, _OPEN_FILE_EXIT_STACKS.get({}))
_VSI_PREFIX: str = _opener_context.run(_registration.__enter__)
