"""WMS 1.1.1 and 1.3.0. GetMap requests follow a fixed grid, so that they can be handled as tiles."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from xml.etree.ElementTree import Element

import shapely
from affine import Affine

from roadextract.errors import RoadExtractError
from roadextract.io.http import Client
from roadextract.io.urls import parse_parameters, set_parameters
from roadextract.scene.area import make_extent_polygon
from roadextract.scene.limits import CELL_PX
from roadextract.scene.services import capabilities
from roadextract.scene.services.capabilities import OGC_PIXEL_M, ServiceCrs, get_text, get_texts, parse_crs
from roadextract.scene.services.matrix import UNBOUNDED, WORLD, Extent, Layer, TileMatrix

ROOTS = ("WMS_Capabilities", "WMT_MS_Capabilities")
# Pixel sizes increase in steps of 2%, so that one is close enough to the model's to need no resampling.
PIXEL_SIZES_M = [2 ** (step / 36) for step in range(-6 * 36, 8 * 36)]
_Lineage = list[Element]
"""A layer and then its parents, from which it inherits."""


def read_layer(
    root: Element, client: Client, requested: str | None, area: shapely.Geometry | None, endpoint: str
) -> Layer:
    """Read the layer named by `requested` or by the URL, which may also set its style, format and CRS."""
    query = parse_parameters(client.url)
    lineages = {
        get_text(path[0], "Name"): path for path in _iterate_lineages(root.findall("Capability/Layer"), [])
    }
    lineages.pop("", None)
    requested = requested or query.get("layers") or query.get("layer")
    # Only leaves count, so a group with a single layer is unambiguous.
    leaves = [name for name, path in lineages.items() if path[0].find("Layer") is None]
    titles = {name: get_text(path[0], "Title") for name, path in lineages.items()}
    names = [
        capabilities.choose_layer(titles, name, client.name)
        for name in (requested.split(",") if requested else leaves if len(leaves) == 1 else [None])
    ]
    lineage = lineages[names[0]]
    extent = _read_extent(lineage) if len(names) == 1 else WORLD
    centre = area.representative_point() if area else shapely.Point(capabilities.get_centre(extent))
    crs = _choose_crs(lineage, centre, query.get("crs") or query.get("srs"), client)
    limits = (get_text(root, f"Service/Max{side}") for side in ("Width", "Height"))
    side_px = min([CELL_PX, *(int(limit) for limit in limits if limit)])
    image_format = query.get("format", "")
    if not image_format.startswith("image/"):
        image_format = capabilities.choose_format(get_texts(root, "Capability/Request/GetMap/Format"))
    version = root.attrib["version"]
    swapped = crs.is_north_first(client.url, version >= "1.3")
    template = set_parameters(
        endpoint,
        SERVICE="WMS",
        VERSION=version,
        REQUEST="GetMap",
        LAYERS=",".join(names),
        STYLES=query.get("styles", ""),
        **{"CRS" if version >= "1.3" else "SRS": crs.name},
        BBOX="{bbox_yx}" if swapped else "{bbox}",
        WIDTH=side_px,
        HEIGHT=side_px,
        FORMAT=image_format,
        TRANSPARENT="FALSE" if image_format in ("image/jpeg", "image/jpg") else "TRUE",
        **{name.upper(): value for name, value in capabilities.get_dimensions(client.url).items()},
    )
    finest_m, coarsest_m = _read_pixel_range_m(lineage)
    sizes_m = [size_m for size_m in PIXEL_SIZES_M if finest_m < size_m < coarsest_m]
    if not sizes_m:
        raise RoadExtractError(f"{client.name} renders {names[0]} only at scales too small to show roads.")
    # The grid is aligned to the layer's corner, so that the server can often avoid resampling.
    boxes = (box for box in lineage[0].findall("BoundingBox") if crs.name in (box.get("CRS"), box.get("SRS")))
    sides = ("miny", "maxx") if swapped else ("minx", "maxy")
    corner = next(([float(box.attrib[side]) for side in sides] for box in boxes), (0, 0))
    return Layer("WMS", ",".join(names), extent, make_matrices(template, crs, sizes_m, side_px, corner))


def make_matrices(
    template: str, crs: ServiceCrs, sizes_m: Sequence[float], side_px: int, corner: Sequence[float]
) -> list[TileMatrix]:
    """Make one matrix for each pixel size, for a service that renders any bounding box."""
    system, origin = crs.crs, Affine.translation(*corner)
    transforms = (origin @ Affine.scale(size_m / crs.unit_m, -size_m / crs.unit_m) for size_m in sizes_m)
    return [TileMatrix(None, system, each, (side_px, side_px), UNBOUNDED, template) for each in transforms]


def _iterate_lineages(layers: list[Element], parents: _Lineage) -> Iterator[_Lineage]:
    for layer in layers:
        yield [layer, *parents]
        yield from _iterate_lineages(layer.findall("Layer"), [layer, *parents])


def _read_extent(lineage: _Lineage) -> Extent:
    for layer in lineage:
        if (box := layer.find("EX_GeographicBoundingBox")) is not None:
            sides = ("westBoundLongitude", "southBoundLatitude", "eastBoundLongitude", "northBoundLatitude")
            west, south, east, north = (float(get_text(box, side)) for side in sides)
            return west, south, east, north
        if (box := layer.find("LatLonBoundingBox")) is not None:
            west, south, east, north = (float(box.attrib[side]) for side in ("minx", "miny", "maxx", "maxy"))
            return west, south, east, north
    return WORLD


def _choose_crs(lineage: _Lineage, centre: shapely.Point, url_crs: str | None, client: Client) -> ServiceCrs:
    """Choose a CRS that is valid at `centre`. One with a BoundingBox is usually the native CRS."""
    crs_lists = (names for layer in lineage for names in get_texts(layer, "CRS") + get_texts(layer, "SRS"))
    crs_ids = [url_crs] if url_crs else " ".join(crs_lists).split()
    bbox_crs = [box.get("CRS") or box.get("SRS") for layer in lineage for box in layer.findall("BoundingBox")]
    native = (
        parse_crs(name)
        for name in dict.fromkeys(bbox_crs)
        if name and name in crs_ids and name != "EPSG:3857"
    )
    projected = [crs for crs in native if crs and crs.system.is_projected]
    ordered = sorted(crs_ids, key=lambda name: (name != "EPSG:3857", name not in ("EPSG:4326", "CRS:84")))
    fallback = None
    for crs in filter(None, chain(projected, map(parse_crs, ordered))):
        area_of_use = crs.system.area_of_use
        if not area_of_use or make_extent_polygon(area_of_use.bounds).intersects(centre):
            return crs
        fallback = fallback or crs
    if fallback:  # National grids are used beyond their areas of use.
        return fallback
    raise RoadExtractError(f"PROJ knows no CRS of {client.name} by the name {', '.join(crs_ids)}.")


def _read_pixel_range_m(lineage: _Lineage) -> tuple[float, float]:
    """Return the minimum and maximum pixel size. Outside them a WMS renders a blank image, with no error."""
    for layer in lineage:
        low, high = (get_text(layer, f"{end}ScaleDenominator") for end in ("Min", "Max"))
        if low or high:
            return float(low or 0) * OGC_PIXEL_M, float(high or "inf") * OGC_PIXEL_M
        if (hint := layer.find("ScaleHint")) is not None:  # It gives the diagonal of a pixel.
            return float(hint.get("min", 0)) / 2**0.5, (float(hint.get("max", 0)) or math.inf) / 2**0.5
    return 0, math.inf
