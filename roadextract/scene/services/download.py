"""A concurrent tile downloader, and a disk cache that can persist between runs."""

import io
import shutil
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from roadextract.errors import RoadExtractError
from roadextract.io.http import CONNECTIONS, Client, NotFoundError, RejectedError, Response, RetryableError
from roadextract.io.urls import hash_url

MAX_ATTEMPTS = 10  # 30 s of backoff. At a 20% failure rate, one tile in ten million fails every attempt.
_MISSING = b"missing"


def decode_tile(body: bytes) -> NDArray[np.uint8]:
    """Return RGBA of shape (h, w, 4). OpenCV is not used, as it pads a truncated JPEG without an error."""
    try:
        with Image.open(io.BytesIO(body), formats=("JPEG", "PNG", "WEBP", "GIF", "TIFF")) as image:
            if image.mode.startswith(("I", "F")):
                raise RoadExtractError("The service's tiles are integer or float data, not 8-bit colour.")
            return np.asarray(image.convert("RGBA"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise RetryableError("it sends an error page or a corrupt tile") from None


def is_blank(image: NDArray[np.uint8]) -> bool:
    """Whether an RGBA image is fully transparent or has a single colour."""
    pixels = image.view(np.uint32)
    return bool(pixels.min() == pixels.max() or not image[..., 3].any())


class TileCache:
    """Response bodies as files that are named by digest, in a temporary directory until `move_to`."""

    def __init__(self, resume_directory: Path | None = None) -> None:
        """`resume_directory` is a read-only cache that an interrupted run may have left."""
        self._resume_directory = resume_directory
        self._directory: Path | None = None
        self._is_temporary = True

    def __reduce__(self) -> tuple[Any, ...]:
        return TileCache, ()  # A Dask worker has its own disk.

    def get_tile(self, url: str) -> bytes | None:
        for directory in filter(None, (self._directory, self._resume_directory)):
            with suppress(FileNotFoundError):
                data = (directory / hash_url(url)).read_bytes()
                if data[-4:] == zlib.crc32(data[:-4]).to_bytes(4):  # A power failure can corrupt a file.
                    return data[:-4]
        return None

    def put_tile(self, url: str, body: bytes) -> None:
        if self._directory is None:
            self._directory = Path(tempfile.mkdtemp(prefix="roadextract-tiles-"))
            weakref.finalize(self, shutil.rmtree, self._directory, ignore_errors=True)
        partial_path = self._directory / f"{hash_url(url)}.part"
        partial_path.write_bytes(body + zlib.crc32(body).to_bytes(4))
        partial_path.replace(partial_path.with_suffix(""))

    def move_to(self, directory: Path | None) -> None:
        """Store tiles in `directory` from now on. None selects a new temporary directory."""
        if directory:
            directory.mkdir(exist_ok=True)
            if self._directory and self._is_temporary:
                shutil.copytree(self._directory, directory, dirs_exist_ok=True)
                shutil.rmtree(self._directory)
        self._directory, self._is_temporary = directory, directory is None


class Downloader:
    """Fetches tiles into the cache, on daemon threads, so that a server that hangs cannot delay an exit.

    The first tile that fails permanently stops it, and every reader then gets that error.

    `reference_url` is a tile that is known to exist. While there is none, a rejected request only sets
    `rejection`, because many services return 400 or 403 above their maximum zoom.
    """

    def __init__(self, client: Client, cache: TileCache, reference_url: str | None = None) -> None:
        self.client, self.cache, self._reference_url = client, cache, reference_url
        self.rejection: RejectedError | None = None
        self._changed = threading.Condition()
        self._pending: set[str] = set()
        self._connections = threading.Semaphore(CONNECTIONS)
        self._stopped = threading.Event()
        self._error: BaseException = RoadExtractError("The download was stopped.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Downloader, (self.client, self.cache, self._reference_url)

    def read_tiles(self, urls: Sequence[str]) -> list[bytes | None]:
        """Return the encoded tiles, with None for each that does not exist. This is thread-safe."""
        for url in urls:
            self._start_download(url)
        with self._changed:
            self._changed.wait_for(lambda: self._stopped.is_set() or self._pending.isdisjoint(urls))
        if self._stopped.is_set():
            raise self._error
        return [None if body == _MISSING else body for body in map(self.cache.get_tile, urls)]

    def prefetch_tiles(self, urls: Iterable[str]) -> None:
        """Start a thread that downloads `urls`, whenever readers leave a connection idle."""

        def download_all() -> None:
            for url in urls:
                with self._changed:
                    self._changed.wait_for(lambda: self._stopped.is_set() or len(self._pending) < CONNECTIONS)
                    if self._stopped.is_set():
                        return
                self._start_download(url)

        threading.Thread(target=download_all, daemon=True).start()

    def stop_downloads(self, error: BaseException | None = None) -> None:
        """Once this returns, nothing more is written. It does not wait for a server that hangs."""
        with self._changed:
            if error and not self._stopped.is_set():
                self._error = error
            self._stopped.set()
            self._changed.notify_all()

    def _start_download(self, url: str) -> None:
        with self._changed:
            if url not in self._pending and not self.cache.get_tile(url):
                self._pending.add(url)
                threading.Thread(target=self._download_tile, args=[url], daemon=True).start()

    def _download_tile(self, url: str) -> None:
        try:
            with self._connections:
                body = self._fetch_tile(url)
            with self._changed:
                if body and not self._stopped.is_set():
                    self.cache.put_tile(url, body)
                self._pending.discard(url)
                self._changed.notify_all()
        except Exception as error:
            self.stop_downloads(error)

    def _fetch_tile(self, url: str) -> bytes | None:
        fetch = partial(
            self.client.fetch_url,
            parse=_validate_response,
            max_attempts=MAX_ATTEMPTS,
            cancelled=self._stopped,
        )
        try:
            return fetch(url)
        except NotFoundError:
            return _MISSING
        except RejectedError as error:
            if not self._reference_url:
                self.rejection = error
                return None
        # S3 returns 403 for a missing tile, and some WMTS 400. An expired key fails for the reference too.
        fetch(self._reference_url)
        with suppress(RejectedError):
            return fetch(url)
        return _MISSING


def _validate_response(response: Response) -> bytes:
    decode_tile(response.body)
    return response.body
