"""Job fingerprints: keys that change with the input files and settings, so stale work is never resumed."""

import ctypes
import hashlib
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import rasterio
from rasterio._path import _parse_path
from rasterio.env import ensure_env_with_credentials

from roadextract.io.names import is_remote, redact_name
from roadextract.io.raster import make_gdal_env, would_leak_headers

_ARCHIVE = re.compile(r"/vsi(?:zip|tar|gzip|7z|rar)/(?:\{(?P<braced>.*)\}.*|(?P<path>.*))")
_ARCHIVE_END = re.compile(r"(?i)\.(?:zip|kmz|tar|tgz|gz|7z|rar)(?:\?[^/]*)?(?=/|$)")


class Fingerprint(str):
    """A job's key. It is deterministic, even if some inputs are `unverified`."""

    unverified: tuple[str, ...] = ()
    """The redacted names of the inputs that could change without changing the key."""


def compute_fingerprint(files: Iterable[str | Path], *settings: Any) -> Fingerprint:
    """Return the key of a job with the local or remote input `files` and `settings`."""
    with make_gdal_env():
        versions = [(redact_name(str(file)), _read_file_version(str(file))) for file in files]
    parts = [version or name for name, version in versions]
    key = Fingerprint(hashlib.sha256(repr([settings, *parts]).encode()).hexdigest()[:20])
    key.unverified = tuple(name for name, version in versions if not version)
    return key


def _read_file_version(name: str) -> tuple[Any, ...] | None:
    """Return a value that changes with the file's content, or None if none is available."""
    if name.startswith("digest:"):  # A service has no file, so its name is a digest of its settings.
        return (name,)
    if not is_remote(name):
        with suppress(OSError, ValueError):
            # Include ctime, because copying tools preserve mtime.
            file_stat = Path(name).stat()
            return str(Path(name).resolve()), file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns
        return None
    path = _parse_path(name).as_vsi()
    if not is_remote(path):  # `name` is a file:// URL.
        return _read_file_version(path)
    if archive := _ARCHIVE.fullmatch(path):  # A member changes only when its archive does.
        end = _ARCHIVE_END.search(archive["path"] or "")
        version = _read_file_version(archive["braced"] or archive["path"][: end and end.end()])
        return version and (redact_name(path), *version)
    headers = {} if would_leak_headers(path) else _fetch_http_headers(name, path)
    if validator := headers.get("etag") or headers.get("last-modified"):
        # Exclude the URL's signature, so that a job resumes with a re-signed URL.
        return redact_name(path), validator, headers.get("content-range") or headers.get("content-length")
    return None


@ensure_env_with_credentials
def _fetch_http_headers(name: str, path: str) -> dict[str, str]:
    """Fetch a remote file's headers through GDAL, so that its credentials, proxies and retries apply.

    The decorator finds the credentials for `name`, as `rasterio.open` does. `path` is GDAL's form of it.
    """
    entries = _load_gdal_library().VSIGetFileMetadata(path.encode(), b"HEADERS", None)
    if not entries:
        return {}
    lines = [line.decode("latin-1") for line in takewhile(bool, (entries[index] for index in count()))]
    _load_gdal_library().CSLDestroy(entries)
    return {key.lower(): value for key, _, value in (line.partition("=") for line in lines)}


@cache
def _load_gdal_library() -> ctypes.CDLL:
    """Return the GDAL library that rasterio loaded. rasterio exposes no file size, mtime or headers."""
    # On POSIX, GDAL's symbols resolve through any module that links it. Windows needs the DLL itself.
    wheel_dlls = Path(rasterio.__file__).parents[1].glob("rasterio.libs/gdal*.dll")
    file = next(wheel_dlls, "gdal.dll") if sys.platform == "win32" else rasterio._base.__file__
    library = ctypes.CDLL(str(file))
    library.VSIGetFileMetadata.restype = ctypes.POINTER(ctypes.c_char_p)
    return library
