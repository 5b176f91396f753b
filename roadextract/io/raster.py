"""Opens and reads rasters through GDAL, and converts its errors to RoadExtractError."""

import json
import os
import re
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import rasterio
from rasterio.crs import CRS
from rasterio.env import PROJDataFinder, get_gdal_config, set_proj_data_search_path
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from roadextract import __version__
from roadextract.errors import RoadExtractError
from roadextract.io.metadata import METADATA_KEY
from roadextract.io.names import is_remote, redact_name

# Images without georeferencing are expected; `read_grid` reports them.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)

FIRST_RETRY_S = 0.5  # Initial backoff, which GDAL doubles after each attempt.
PROPRIETARY_FORMATS = {".sid": "MrSID", ".ecw": "ECW"}
# In a directory listing, files with these suffixes are treated as rasters.
RASTER_SUFFIXES = {".tif", ".tiff", ".jpg", ".jpeg", ".png", ".jp2", ".j2k", ".img", ".vrt", ".ntf"}
RASTER_SUFFIXES |= {".nitf", ".webp", ".bil", ".bip", ".bsq", ".bmp", ".gif", ".pix", *PROPRIETARY_FORMATS}
# These formats may contain any number of rasters, including none.
CONTAINER_SUFFIXES = {".gpkg", ".mbtiles", ".nc", ".h5", ".hdf"}


def use_bundled_proj_data() -> None:
    """Unset PROJ_DATA and PROJ_LIB if GDAL cannot read their database, and use the one in rasterio's wheel.

    Installers such as PostGIS's set them for every program. This changes the process, so only the command
    calls it; in a host program, `read_grid` raises an error.
    """
    variables = {"PROJ_DATA", "PROJ_LIB"} & set(os.environ)
    if variables and not can_read_proj_database() and (bundled := PROJDataFinder().search_wheel()):
        for variable in variables:  # rasterio rereads them whenever it opens a file.
            del os.environ[variable]
        set_proj_data_search_path(bundled)


def can_read_proj_database() -> bool:
    """Whether GDAL can read PROJ's database."""
    with suppress(CRSError), rasterio.Env():
        return bool(CRS.from_epsg(3857))
    return False


def make_gdal_env(**overrides: str) -> rasterio.Env:
    """Return GDAL's configuration. It is thread-local, so every reading thread must enter it."""
    return rasterio.Env(
        GDAL_CACHEMAX=32 << 20,  # In bytes. The default is 5 % of RAM.
        GDAL_PNG_WHOLE_IMAGE_OPTIM="NO",  # That optimisation reads a truncated file without an error.
        GDAL_HTTP_USERAGENT=f"roadextract/{__version__}",
        GDAL_HTTP_MAX_RETRY=5,
        GDAL_HTTP_RETRY_DELAY=FIRST_RETRY_S,
        GDAL_HTTP_RETRY_CODES="429,500,502,503,504",
        GDAL_HTTP_CONNECTTIMEOUT=30,
        GDAL_HTTP_LOW_SPEED_TIME=60,
        GDAL_HTTP_LOW_SPEED_LIMIT=1,
        **overrides,
    )


def open_raster(path: str | Path, layer: str | None = None, **options: Any) -> DatasetReader:
    """Open a raster like `rasterio.open`, or raise a RoadExtractError that names the remedy.

    `layer` selects a subdataset of a file that contains several.
    """
    dataset = open_dataset(path, **options)
    # A world file refers to the stored pixels, so EXIF applies only to an image without georeferencing.
    if dataset.driver == "JPEG" and dataset.transform.is_identity and not (dataset.gcps[0] or dataset.rpcs):
        dataset.close()
        return open_dataset(path, APPLY_ORIENTATION="YES", **options)
    layers = _list_subdatasets(dataset)
    if dataset.count and (len(layers) < 2 if layer is None else not layers and dataset.driver != "GPKG"):
        return dataset
    dataset.close()
    if layer is None and not layers:
        raise RoadExtractError(f"{redact_name(path)} holds no raster.")
    if layer is None and len(layers) == 1:
        (layer,) = layers
    if layer is None or (layers and layer not in layers):
        error_reason = "holds several rasters" if layer is None else f"has no raster '{layer}'"
        raise RoadExtractError(
            f"{redact_name(path)} {error_reason}. Choose with --layer from: {', '.join(layers)}."
        )
    if dataset.driver == "GPKG":  # GDAL cannot parse its own name for a table if the path has a colon.
        return open_dataset(path, table=layer, **options)
    return open_dataset(layers[layer], **options)


def _list_subdatasets(dataset: DatasetReader) -> dict[str, str]:
    """Map the short name that QGIS shows for each subdataset to GDAL's full name."""
    names = [name for key, name in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")]
    # A full name joins the driver, file and subdataset with colons, in a driver-specific order.
    file = (dataset.files or [dataset.name])[0]
    return {name.replace(file, "").partition(":")[2].strip(':"/'): name for name in names}


def is_raster_file(path: Path) -> bool:
    """Whether a directory entry should be read as a raster."""
    if path.suffix.lower() in CONTAINER_SUFFIXES:
        with suppress(RoadExtractError), open_dataset(path) as dataset:
            return bool(dataset.count or _list_subdatasets(dataset))
    return path.suffix.lower() in RASTER_SUFFIXES and path.is_file()


def would_leak_headers(path: str | Path) -> bool:
    """Whether GDAL would send the user's custom headers or cookie to another origin, after a redirect.

    GDAL removes only `Authorization` on such a redirect, and has no option to disable redirects.
    """
    url = re.search(r"(?:(?:^|/vsicurl\w*/|^\w+\+)(https?://[^!}]*)|[?&]url=([^&]*))", str(path))
    headers, cookie = (
        get_gdal_config(f"GDAL_HTTP_{name}", normalize=False) for name in ("HEADERS", "COOKIE")
    )
    if not url or not (headers or cookie):
        return False
    from roadextract.io.http import has_cross_origin_redirect, parse_headers

    is_forwarded = cookie or set(map(str.lower, parse_headers(headers))) - {"authorization"}
    file_url = re.sub(r"(?i)(\.(?:zip|kmz|tar|tgz|gz|7z|rar))/.*", r"\1", url[1] or unquote(url[2]))
    return bool(is_forwarded) and has_cross_origin_redirect(file_url, headers or "", cookie or "")


def open_dataset(path: str | Path, **options: Any) -> DatasetReader:
    """Call `rasterio.open`, and convert its failure to a RoadExtractError."""
    name = redact_name(path)
    if would_leak_headers(path):
        raise RoadExtractError(
            f"{name} redirects to another host, to which GDAL would send GDAL_HTTP_HEADERS or "
            "GDAL_HTTP_COOKIE. Download the file, or unset those variables."
        )
    try:
        return rasterio.open(path, **options)
    except RasterioError as error:
        if ".zip" in name.lower() and not is_remote(path):
            raise RoadExtractError(
                f"Cannot open {name}. Unzip it, or give /vsizip/ARCHIVE.zip/FILE."
            ) from error
        if not is_remote(path) and not Path(path).exists():
            raise RoadExtractError(f"There is no file {name}.") from error
        if format_name := PROPRIETARY_FORMATS.get(Path(name).suffix.lower()):
            raise RoadExtractError(
                f"{name} is {format_name}, which this GDAL cannot open. Save it as a GeoTIFF first, "
                "with QGIS for Windows or the format's own converter."
            ) from error
        raise RoadExtractError(
            f"Cannot open {name} as a raster: {_format_gdal_error(error, path)}"
        ) from error


def read_raster_record(dataset: DatasetReader) -> dict[str, Any]:
    """Return the run metadata of a generated raster, or an empty dict for any other."""
    with suppress(ValueError):
        if isinstance(record := json.loads(dataset.tags().get(METADATA_KEY, "{}")), dict):
            return record
    return {}


def is_generated_raster(path: Path) -> bool:
    """Whether `predict` wrote this file."""
    with suppress(RoadExtractError), open_raster(path) as dataset:
        return METADATA_KEY in dataset.tags()
    return False


@contextmanager
def guard_raster_read(path: str | Path, **settings: str) -> Iterator[None]:
    """Apply GDAL's configuration during a pixel read, and convert its errors to RoadExtractError."""
    if is_remote(path) and "?" in str(path):  # GDAL would look for sidecars by adding suffixes to the query.
        settings["GDAL_DISABLE_READDIR_ON_OPEN"] = "EMPTY_DIR"
    try:
        with make_gdal_env(**settings):
            yield
    except RasterioError as error:
        error_reason = (
            "the connection failed or the file is damaged"
            if is_remote(path)
            else "it is truncated or damaged"
        )
        raise RoadExtractError(
            f"Cannot read {redact_name(path)}: {error_reason} ({_format_gdal_error(error, path)})"
        ) from error


def _format_gdal_error(error: BaseException, path: str | Path) -> str:
    """Return GDAL's root error message on one line, with URL credentials redacted."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).replace(str(path), redact_name(path)).split())


class DatasetPool:
    """A thread-safe pool of open datasets, each used by one thread at a time, with LRU eviction."""

    MAX_IDLE = 16

    def __init__(self) -> None:
        self._idle: OrderedDict[Any, Hashable] = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def acquire_dataset(self, key: Hashable, opener: Callable[[], Any]) -> Iterator[Any]:
        with self._lock:
            dataset = next((d for d in reversed(self._idle) if self._idle[d] == key), None)
            self._idle.pop(dataset, None)
        dataset = dataset or opener()
        try:
            yield dataset
        finally:
            with self._lock:
                self._idle[dataset] = key
                if len(self._idle) > self.MAX_IDLE:
                    self._idle.popitem(last=False)[0].close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.popitem()[0].close()
