"""GetCapabilities parsing that is shared by WMS and WMTS."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import pyproj
from pyproj.exceptions import CRSError
from rasterio.crs import CRS

from roadextract.errors import RoadExtractError
from roadextract.io.http import Client, RetryableError
from roadextract.io.urls import is_same_origin, parse_parameters, strip_ogc_parameters
from roadextract.scene.services.matrix import Extent

OGC_PIXEL_M = 0.00028  # A scale denominator times this is the size of a pixel.
DEGREE_M = 111319.49079327358
MAX_LISTED = 40
# The first two are JPEG with PNG at the imagery's edge. PNG alone is many times as large, or has 256 colours.
_FORMATS = ("image/vnd.jpeg-png", "image/jpgpng", "image/jpeg", "image/jpg", "image/webp", "image/png")


class ServiceCrs(NamedTuple):
    """A CRS, with the identifier that the service uses for it."""

    name: str
    system: pyproj.CRS

    @property
    def crs(self) -> CRS:
        return CRS.from_wkt(self.system.to_wkt())

    def is_north_first(self, url: str, follows_crs: bool = True) -> bool:
        """Whether the service lists northing first. `url` may override that with QGIS's two options."""
        query, directions = parse_parameters(url), [axis.direction for axis in self.system.axis_info[:2]]
        declared = follows_crs and directions == ["north", "east"] and "ignoreaxisorientation" not in query
        return declared != ("invertaxisorientation" in query)

    @property
    def unit_m(self) -> float:
        return DEGREE_M if self.system.is_geographic else self.system.axis_info[0].unit_conversion_factor


def parse_crs(name: str) -> ServiceCrs | None:
    """Parse any notation of an EPSG code, or CRS:84. Return None for a CRS that PROJ does not know."""
    code = re.sub(r".*[:/]", "", name.strip()).upper()
    aliases = {"84": "OGC:CRS84", "CRS84": "OGC:CRS84", "900913": "EPSG:3857", "102100": "EPSG:3857"}
    authority = "ESRI" if len(code) == 6 else "EPSG"
    with suppress(CRSError):
        return ServiceCrs(name.strip(), pyproj.CRS(aliases.get(code, f"{authority}:{code}")))
    return None


def parse_xml(body: bytes) -> Element:
    """Parse `body`, and strip the namespaces from its tags and attributes."""
    try:
        root = ElementTree.fromstring(body.lstrip())
    except (ElementTree.ParseError, ValueError):
        raise RetryableError(
            "its response is not the description of a WMS, a WMTS or a STAC catalogue"
        ) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: text for name, text in element.attrib.items()}
    return root


def get_text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def get_texts(element: Element, path: str) -> list[str]:
    return [(child.text or "").strip() for child in element.findall(path)]


def get_endpoints(root: Element, client: Client) -> list[str]:
    """Return the URLs to try for GetMap or GetTile: the one that the capabilities advertise, and the user's.

    A server behind a reverse proxy often advertises its internal host, so another origin comes last.
    """
    urls = [] if urlsplit(client.url).path.lower().endswith(".xml") else [client.url]
    links = root.findall(".//GetMap//Get/*[@href]") + root.findall(".//*[@name='GetTile']//Get[@href]")
    if links and "ignoregetmapurl" not in parse_parameters(client.url):
        advertised = client.resolve_link(client.url, links[0].attrib["href"])
        urls.insert(0 if is_same_origin(advertised, client.url) else 1, advertised)
    return list(map(strip_ogc_parameters, urls or [client.url]))


def get_dimensions(url: str, declared: Sequence[str] = ()) -> dict[str, str]:
    """Return the dimensions in `url`, by lowercase name: the standard ones and those in `declared`."""
    names = {"time", "elevation", *map(str.lower, declared)}
    return {
        name: value for name, value in parse_parameters(url).items() if name in names or name[:4] == "dim_"
    }


def get_centre(extent: Extent) -> tuple[float, float]:
    west, south, east, north = extent
    return (west + east) / 2 - 180 * (west > east), (south + north) / 2


def choose_format(formats: Sequence[str]) -> str:
    return next((name for name in _FORMATS if name in formats), formats[0])


def choose_layer(titles: Mapping[str, str], requested: str | None, service: str) -> str:
    """Return the `requested` layer's name, or that of the only layer. `titles` maps names to titles."""
    if requested in titles:
        return str(requested)
    if requested is None and len(titles) == 1:
        return next(iter(titles))
    labels = [name if title in ("", name) else f"{name} ({title})" for name, title in titles.items()]
    # A service may have hundreds of layers, so list only those that contain `requested`, if any do.
    labels = [label for label in labels if requested and requested.lower() in label.lower()] or labels
    suffix = f" and {len(labels) - MAX_LISTED:,} more (filter by a substring)" * (len(labels) > MAX_LISTED)
    reason = f"has {len(titles):,} layers" if requested is None else f"has no layer {requested}"
    raise RoadExtractError(
        f"{service} {reason}. Choose one with --layer: {', '.join(labels[:MAX_LISTED]) or 'none'}{suffix}."
    )
