"""Imagery from web services: XYZ and TMS templates, WMTS, WMS and STAC. `find` is the entry point.

GDAL's drivers neither honour Retry-After nor expose which tiles they need, so tiles are fetched here. Only
this module is imported for a scene of plain files.
"""

import re
from pathlib import Path

from roadextract.io.names import is_local_file
from roadextract.io.raster import CONTAINER_SUFFIXES, RASTER_SUFFIXES

# Every tile template has a column or a quadkey.
TEMPLATE = re.compile(r"(\{|%7B)(x|col|TileCol|q|quadkey)(\}|%7D)", re.IGNORECASE)


def may_be_service(name: str | Path) -> bool:
    """Whether `name` may be a service rather than a raster file. Only the response can confirm it."""
    path = str(name).partition("?")[0].lower()
    if is_local_file(name):
        return path.endswith((".json", ".geojson"))
    is_raster = path.endswith((*RASTER_SUFFIXES, *CONTAINER_SUFFIXES, ".zip"))
    return bool(TEMPLATE.search(str(name)) or (re.match("(wmt?s:)?https?://", path) and not is_raster))
