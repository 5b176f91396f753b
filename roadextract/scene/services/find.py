"""Service discovery: detects the protocol of a URL, and builds the scene's sources from it."""

import logging
import re
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree.ElementTree import Element

import shapely
from affine import Affine

from roadextract.errors import RoadExtractError
from roadextract.geo.grid import Grid
from roadextract.io.http import Client, Response, RetryableError
from roadextract.io.names import is_remote
from roadextract.io.urls import parse_parameters, set_parameters, strip_ogc_parameters, to_local_path
from roadextract.scene.area import make_extent_polygon
from roadextract.scene.options import SceneOptions
from roadextract.scene.services import TEMPLATE, arcgis, stac, wms, wmts, xyz
from roadextract.scene.services.area import (
    LONLAT,
    reproject_area,
    resolve_requested_area,
    split_at_antimeridian,
)
from roadextract.scene.services.capabilities import get_endpoints, parse_xml
from roadextract.scene.services.download import Downloader, TileCache, decode_tile
from roadextract.scene.services.matrix import Layer
from roadextract.scene.services.source import make_service_source
from roadextract.scene.services.tileset import Area, choose_zoom
from roadextract.scene.source import Source

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 5  # 4 s of backoff, so that a mistyped URL fails fast.
_GDAL_TEXT = re.compile(rb"<(GDAL_WM|VRTDataset|TileMap )")
Description = Element | stac.Document | None
CONTEXT_DEGREES = 0.002  # STAC items within this buffer of the area provide context for the network.


def find_service_sources(
    name: str | Path, options: SceneOptions, resolution_m: float, resume_tiles: Path | None
) -> list[Source]:
    """Return the sources of the service at `name`, or an empty list if it is a raster for GDAL to open."""
    kind = prefix[0].upper() if (prefix := re.match("(?i)WMT?S(?=:)", str(name))) else ""
    url = str(name)[len(kind) + 1 :] if kind else str(name)
    if not is_remote(url):
        url = Path(url).absolute().as_uri()
    if TEMPLATE.search(url):
        client = Client(xyz.read_template(url))
        directory = client.url.partition("{")[0].rpartition("/")[0]
        if client.is_local and not (directory.startswith("file:") and to_local_path(directory).is_dir()):
            # The template is not quoted, because a URL without a scheme may contain a key.
            raise RoadExtractError(
                "A tile template must begin with https:// or http://, or be in an existing directory."
            )
        return _make_tile_sources(xyz.make_xyz_layer(client.url), client, options, resolution_m, resume_tiles)
    client, area = Client(url), resolve_requested_area(options, None)
    context = shapely.buffer(area, CONTEXT_DEGREES)
    document = _fetch_description(client, kind, context)
    if document is None:
        return []
    try:
        if isinstance(document, Element):
            if document.tag in wms.ROOTS:
                read_layer = partial(wms.read_layer, document, client, options.layer, area)
            else:
                read_layer = partial(wmts.read_layer, document, client, options.layer, resolution_m)
            layers = list(map(read_layer, get_endpoints(document, client)))
        elif "currentVersion" in document:
            layers = [arcgis.read_layer(document, url)]
        else:
            return stac.find_sources(document, client, context, options, resolution_m)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise RoadExtractError(
            f"The service description of {client.name} has a missing or malformed element."
        ) from None
    errors = []
    for layer in {layer.matrices[0].template: layer for layer in layers}.values():
        try:
            return _make_tile_sources(layer, client, options, resolution_m, resume_tiles)
        except RoadExtractError as error:
            errors.append(error)
    raise errors[0]


def _fetch_description(client: Client, kind: str, area: shapely.Geometry | None) -> Description:
    """Fetch the capabilities or the JSON document. If the URL does not name its protocol, try each."""
    url, query, path = client.url, parse_parameters(client.url), urlsplit(client.url).path.rstrip("/")
    kind = kind or query.get("service", "").upper()
    base = strip_ogc_parameters(url)
    version = {"VERSION": query["version"]} if "version" in query else {}
    wms_url = set_parameters(base, SERVICE="WMS", REQUEST="GetCapabilities", **version)
    wmts_url = set_parameters(base, SERVICE="WMTS", REQUEST="GetCapabilities")
    if client.is_local or path.lower().endswith((".xml", "json")):
        urls = [url]
    elif kind in ("WMS", "WMTS"):
        urls = [wms_url if kind == "WMS" else wmts_url]
    elif path.endswith(("/MapServer", "/ImageServer")):
        urls = [set_parameters(url, f="json"), wms_url]
    elif path.endswith(("/search", "/items")) and area and not {"bbox", "intersects"} & set(query):
        urls = [stac.add_search_area(url, area)]
    elif "wmts" in path.lower():
        urls = [wmts_url, wms_url, url]
    elif re.search("(?i)wms|/ows$|/service$|/mapserv", path):
        urls = [wms_url, wmts_url, url]
    else:
        urls = [url, wms_url, wmts_url]
    errors = []
    for candidate in urls:
        try:
            return client.fetch_url(candidate, _parse_description, MAX_ATTEMPTS, text_only=True)
        except RoadExtractError as error:
            errors.append(error)
    raise errors[0]


def _parse_description(response: Response) -> Description:
    """Return None, to defer to GDAL, for GDAL's XML formats and any other body too long for an error."""
    body = response.body
    first_byte = body.lstrip(b"\xef\xbb\xbf \t\r\n")[:1]
    if (first_byte not in b"<{" and len(body) > 1000) or _GDAL_TEXT.search(body[:1000]):
        return None
    if first_byte == b"{":
        return stac.parse_json(response)
    if (root := parse_xml(body)).tag not in (*wms.ROOTS, *wmts.ROOTS):
        raise RetryableError("its response is not the capabilities of a WMS or a WMTS")
    return root


def _make_tile_sources(
    layer: Layer, client: Client, options: SceneOptions, resolution_m: float, resume_tiles: Path | None
) -> list[Source]:
    crs = layer.matrices[0].crs
    requested_area = resolve_requested_area(options, crs)
    if requested_area is None:
        raise RoadExtractError(
            f"{client.name} is a service, which needs an area. Give --bbox WEST,SOUTH,EAST,NORTH in degrees, "
            "or polygons with --aoi."
        )
    parts = [
        part
        for part in split_at_antimeridian(requested_area.intersection(make_extent_polygon(layer.extent)))
        if part.area
    ]
    if not parts:
        raise RoadExtractError(
            f"The area does not intersect {client.name}, whose west, south, east and north are "
            f"{','.join(f'{edge:.6g}' for edge in layer.extent)}. --bbox takes longitude first."
        )
    sources: list[Source] = []
    for part in parts:
        polygon, cache = reproject_area(part, LONLAT, crs), TileCache(resume_tiles)
        if not 0 < polygon.area < float("inf"):
            raise RoadExtractError(f"The area lies outside the CRS of {client.name}. Use a smaller area.")
        # Measure the metres per CRS unit with a one-pixel grid at the area's centroid.
        transform = Affine.translation(*shapely.get_coordinates(polygon.centroid)[0]) @ Affine.scale(1e-3)
        width_m, height_m = Grid(crs, transform, 1, 1).pixel_m
        area = Area(polygon, (width_m / 1e-3, height_m / 1e-3))
        tiles, sample = choose_zoom(layer, area, resolution_m, client, cache)
        tile_px = decode_tile(cache.get_tile(tiles.matrix.format_url(sample)) or b"").shape[1]
        if layer.kind == "XYZ" and tile_px != tiles.matrix.tile_shape[1]:
            layer = xyz.make_xyz_layer(client.url, tile_px)  # A template does not declare its tile size.
            tiles, sample = choose_zoom(layer, area, resolution_m, client, cache)
        pixel_m = area.compute_pixel_m(tiles.matrix)
        zoom = f"zoom {tiles.matrix.zoom}" if tiles.matrix.zoom else layer.kind
        log.info("%s: %s, %.2f m a pixel, %d requests.", client.name, zoom, pixel_m, len(tiles))
        if pixel_m > 1.25 * resolution_m:
            message = "%s has no finer imagery there than %.1f m a pixel, so narrow roads may be missed."
            log.warning(message, client.name, pixel_m)
        downloader = Downloader(client, cache, tiles.matrix.format_url(sample))
        sources.append(make_service_source(layer, tiles, downloader, options, resolution_m))
    return sources
