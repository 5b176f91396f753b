"""Resolves a vector source to a file that GDAL reads completely, with no sidecars added to the input."""

import bz2
import gzip
import json
import re
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from pyogrio.util import vsi_path

from roadextract.errors import RoadExtractError
from roadextract.io.names import is_local_file
from roadextract.io.osm import convert_osm_xml
from roadextract.io.vector_source import Url, VectorSource

# These formats consist of several files, which GDAL fetches itself.
_READ_IN_PLACE = (".shp", ".gdb", ".tab", ".mif", ".vrt")
_IN_ARCHIVE = r"(?i)(.*?\.(?:shp|gpkg|geojson|fgb|gml|kml|gpx|tab|gdb))(?:/.*)?"
_PAGING = re.compile(rb"""(numberMatched|numberReturned|exceededTransferLimit)"?\s*[=:]\s*["']?(\d+|true)""")


def check_ogr_path(path: Path) -> None:
    """Reject `!` and `;`, which pyogrio parses as URL syntax and so opens or overwrites another file."""
    if not vsi_path(str(path)).endswith(str(path)):
        raise RoadExtractError(f"Cannot use {path}. Choose a path without ! and ; in it.")


def prepare_readable_file(
    source: VectorSource, scratch: Path, bounds: tuple[float, ...] | None = None
) -> str:
    """Return the name for GDAL to open, which may be a copy in `scratch`. Raise if the map is incomplete.

    An OpenStreetMap file must be complete only inside `bounds` (degrees).
    """
    if "|layername=" in str(source.path):  # QGIS's data source syntax.
        option = source.get_option_name("layer")
        raise RoadExtractError(f"Remove |layername= from {source.name}, and give the layer with {option}.")
    file = fetch_local_copy(source, scratch)
    if not is_local_file(file):
        return str(file)
    path = decompress_file(Path(file), scratch, source.name)
    with path.open("rb") as stream:
        header = stream.read(4096).lstrip(b"\xef\xbb\xbf\x1e \t\r\n")
    if header.startswith(b"<") and re.search(rb"<osm[\s>]", header):
        convert_osm_xml(path, pbf_path := scratch / "map.osm.pbf", source.name, bounds)
        return str(pbf_path)
    if header.startswith(b"<") and b"opengis.net/gml" in header:
        _check_server_limit(header, source.name)
        if path.parent != scratch:  # GDAL writes the inferred schema to a .gfs sidecar.
            for part in filter(is_local_file, (path, path.with_suffix(".xsd"), path.with_suffix(".gfs"))):
                shutil.copyfile(part, scratch / part.name)
        return str(scratch / path.name)
    if header.startswith(b"{"):
        _check_json(path.read_bytes(), source.name)
    return _find_in_archive(path, source) if path.suffix.lower() == ".zip" else str(path)


def fetch_local_copy(source: VectorSource, scratch: Path) -> str | Path:
    """Download a URL to its cache directory, or else to `scratch`. Return any other path unchanged."""
    url = str(source.path).removeprefix("/vsicurl/")
    if not re.match("(?i)https?://", url):
        return source.path
    url_path = urlsplit(url).path.lower()
    if url_path.endswith(_READ_IN_PLACE) or "!" in url_path:
        return source.path
    import requests

    from roadextract.io.http import Session

    directory = source.path.cache_directory if isinstance(source.path, Url) else scratch
    suffix = re.findall(r"(?:\.\w+)?(?:\.gz|\.bz2)?$", url_path)[0]
    if (path := directory / f"map{suffix}").exists():
        return path
    try:
        with Session(url).get(url, stream=True, timeout=(30, 300)) as response:
            if not response.ok:
                raise RoadExtractError(f"Cannot read {source.name}: HTTP status {response.status_code}.")
            with (partial := directory / "partial").open("wb") as file:
                file.writelines(response.iter_content(1 << 20))
    except requests.RequestException as error:  # Its message contains the unredacted query string.
        error_type = type(error).__name__
        raise RoadExtractError(f"Cannot read {source.name}: the download failed ({error_type}).") from None
    return partial.replace(path)


def decompress_file(path: Path, scratch: Path, name: str) -> Path:
    """Return `path`, or its decompressed copy. GDAL would write an index sidecar for .gz, and lacks .bz2."""
    if not (module := {".gz": gzip, ".bz2": bz2}.get(path.suffix.lower())):
        return path
    try:
        with module.open(path) as compressed, (scratch / path.stem).open("wb") as copy:
            shutil.copyfileobj(compressed, copy)
    except (OSError, EOFError, zlib.error) as error:
        raise RoadExtractError(f"Cannot decompress {name}: {error}.") from error
    return scratch / path.stem


def _find_in_archive(path: Path, source: VectorSource) -> str:
    """Return the /vsizip path of the map in a zip. GDAL searches only the root, not subdirectories."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX)", name)]
    except zipfile.BadZipFile as error:
        raise RoadExtractError(f"Cannot read {source.name}: the zip is truncated or corrupt.") from error
    members = sorted({PurePosixPath(m[1]) for name in names if (m := re.fullmatch(_IN_ARCHIVE, name))})
    members = [each for each in members if each.stem.lower() == (source.layer or "").lower()] or members
    shapefiles = [each for each in members if each.suffix.lower() == ".shp"]
    if len(members) > 1 and len({each.parent for each in shapefiles}) == 1:
        members = [shapefiles[0].parent]  # GDAL reads a directory's Shapefiles as its layers.
    if len(members) > 1:
        raise RoadExtractError(
            f"{source.name} holds several maps ({', '.join(map(str, members))}). Unzip it, and give one."
        )
    return "/".join(["/vsizip", str(path), *(members[0].parts if members else ())])


def _check_server_limit(data: bytes, name: str) -> None:
    """Reject a partial response. ArcGIS flags one; WFS and OGC API count the matched and returned rows."""
    values = dict(_PAGING.findall(data)[::-1])
    matched, returned = values.get(b"numberMatched", b""), values.get(b"numberReturned", b"")
    is_page = matched.isdigit() and returned.isdigit() and int(returned) < int(matched)
    if is_page or values.get(b"exceededTransferLimit") == b"true":
        reason = f"{int(returned)} of {int(matched)} features" if is_page else "exceededTransferLimit"
        raise RoadExtractError(
            f"{name} is incomplete: the server reached its limit ({reason}). "
            "Download it in smaller areas, or export the layer from QGIS."
        )


def _check_json(data: bytes, name: str) -> None:
    """GDAL reports no error when it skips an invalid record of a sequence, or a feature of another `type`."""

    def check_type(item: dict[str, Any]) -> None:
        if {"geometry", "properties"} <= item.keys() and item.get("type") != "Feature":
            raise RoadExtractError(f'A feature of {name} has the type {item.get("type")!r}, not "Feature".')

    _check_server_limit(data, name)
    records = re.split(r"(?<=})\s*[\n\x1e]\s*(?={)", data.decode("utf-8-sig", "replace").strip("\x1a\x1e\0"))
    for number, record in enumerate(records, 1):
        try:
            json.loads(record, object_hook=check_type, strict=False)
        except ValueError as error:
            if len(records) > 1:  # GDAL itself reports an invalid single document.
                raise RoadExtractError(f"{name} is truncated or invalid at record {number}.") from error
