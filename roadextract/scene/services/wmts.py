"""WMTS, in the RESTful (URL template) or key-value pair (KVP) encoding."""

import math
import re
from urllib.parse import quote
from xml.etree.ElementTree import Element

from affine import Affine

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import get_transformer
from roadextract.io.http import Client
from roadextract.io.urls import parse_parameters, set_parameters
from roadextract.scene.services import capabilities
from roadextract.scene.services.capabilities import (
    DEGREE_M,
    OGC_PIXEL_M,
    ServiceCrs,
    get_text,
    get_texts,
    parse_crs,
)
from roadextract.scene.services.matrix import WORLD, Extent, Layer, TileMatrix

ROOTS = ("Capabilities",)
PIXEL_96_DPI_M = 0.0254 / 96


def read_layer(root: Element, client: Client, name: str | None, resolution_m: float, endpoint: str) -> Layer:
    """Read the layer given by `name` or by the URL, which may also set style, format and matrix set."""
    query = parse_parameters(client.url)
    layers = {get_text(layer, "Identifier"): layer for layer in root.findall("Contents/Layer")}
    titles = {name: get_text(layer, "Title") for name, layer in layers.items()}
    name = capabilities.choose_layer(titles, name or query.get("layer"), client.name)
    layer = layers[name]
    extent = WORLD
    if (box := layer.find("WGS84BoundingBox")) is not None:
        corners = f"{get_text(box, 'LowerCorner')} {get_text(box, 'UpperCorner')}"
        west, south, east, north = map(float, corners.split())
        extent = west, south, east, north
    sets = {get_text(each, "Identifier"): each for each in root.findall("Contents/TileMatrixSet")}
    linked = get_texts(layer, "TileMatrixSetLink/TileMatrixSet")
    usable = [
        (sets[identifier], crs)
        for identifier in linked
        if query.get("tilematrixset", identifier) == identifier
        and (crs := parse_crs(get_text(sets[identifier], "SupportedCRS")))
    ]
    if not usable:
        raise RoadExtractError(
            f"{client.name} has no such tile matrix set for {name} in a CRS that PROJ knows. "
            f"It has {', '.join(linked)}."
        )
    # Select the first matrix set that meets `resolution_m`, or else the finest.
    matrix_set, crs = min(usable, key=lambda pair: max(_get_finest_pixel_m(pair[0]), resolution_m))
    template = _make_template(layer, get_text(matrix_set, "Identifier"), client, endpoint)
    pixel_m = _get_screen_pixel_m(matrix_set, crs)
    matrices = [
        _read_matrix(each, crs, pixel_m, extent, template, client.url)
        for each in matrix_set.findall("TileMatrix")
    ]
    return Layer("WMTS", name, extent, matrices)


def _get_finest_pixel_m(matrix_set: Element) -> float:
    return min(map(float, get_texts(matrix_set, "TileMatrix/ScaleDenominator"))) * OGC_PIXEL_M


def _make_template(layer: Element, matrix_set: str, client: Client, endpoint: str) -> str:
    """Return the URL of a tile, with the placeholders {z}, {x} and {y}."""
    query = parse_parameters(client.url)
    styles = get_texts(layer, "Style[@isDefault='true']/Identifier") + get_texts(layer, "Style/Identifier")
    defaults = {
        get_text(each, "Identifier").lower(): get_text(each, "Default") or get_text(each, "Value")
        for each in layer.findall("Dimension")
    }
    dimensions = capabilities.get_dimensions(client.url, list(defaults))
    values = defaults | dimensions | {"layer": get_text(layer, "Identifier"), "tilematrixset": matrix_set}
    values["style"] = query.get("style") or next(iter(styles), "")
    values |= {"tilematrix": "{z}", "tilerow": "{y}", "tilecol": "{x}"}
    # A template that lacks a dimension serves its default value, so it cannot serve the user's.
    required = [f"{{{name}}}" for name in defaults if values[name] != defaults[name]]
    resources = {
        each.attrib["format"]: each.attrib["template"]
        for each in layer.findall("ResourceURL[@resourceType='tile']")
        if all(placeholder in each.attrib["template"].lower() for placeholder in required)
    }
    formats = list(resources) or get_texts(layer, "Format")
    mime_type = query["format"] if query.get("format") in formats else capabilities.choose_format(formats)
    if resources:
        url = re.sub(r"\{(\w+)\}", lambda m: quote(values[m[1].lower()], safe=":{}"), resources[mime_type])
        undeclared = {name: value for name, value in dimensions.items() if name not in defaults}
        return set_parameters(client.resolve_link(client.url, url), **undeclared)
    if endpoint.partition("?")[0].lower().endswith(".xml"):
        raise RoadExtractError(f"{client.name} has no tile URL that takes the dimensions {dimensions}.")
    values |= {"service": "WMTS", "version": "1.0.0", "request": "GetTile", "format": mime_type}
    return set_parameters(endpoint, **{name.upper(): value for name, value in values.items()})


def _get_screen_pixel_m(matrix_set: Element, crs: ServiceCrs) -> float:
    """Return the pixel size that the scale denominators assume: 96 dpi if only that fits the set's box."""
    corners = [get_text(matrix_set, f"BoundingBox/{end}Corner").split() for end in ("Lower", "Upper")]
    span_m = crs.unit_m * max((abs(float(a) - float(b)) for a, b in zip(*corners, strict=True)), default=0)

    def matches_pixel_size(matrix: Element, pixel_m: float) -> bool:
        tile_m = float(get_text(matrix, "ScaleDenominator")) * pixel_m * int(get_text(matrix, "TileWidth"))
        tile_count = max(int(get_text(matrix, "MatrixWidth")), int(get_text(matrix, "MatrixHeight")))
        return abs(tile_count - span_m / tile_m) <= 1

    matrices = matrix_set.findall("TileMatrix")
    matching = (
        size
        for size in (OGC_PIXEL_M, PIXEL_96_DPI_M)
        if all(matches_pixel_size(each, size) for each in matrices)
    )
    return next(matching, OGC_PIXEL_M)


def _read_matrix(
    element: Element, crs: ServiceCrs, pixel_m: float, extent: Extent, template: str, url: str
) -> TileMatrix:
    zoom = get_text(element, "Identifier")
    size = float(get_text(element, "ScaleDenominator")) * pixel_m / crs.unit_m
    height, width, rows, columns = (
        int(get_text(element, name)) for name in ("TileHeight", "TileWidth", "MatrixHeight", "MatrixWidth")
    )
    corner = [float(value) for value in get_text(element, "TopLeftCorner").split()]
    corner = corner[::-1] if crs.is_north_first(url) else corner
    # A global quadtree has exact pixel sizes, regardless of the rounding and dpi of its scale denominators.
    half_world = 180 * DEGREE_M / crs.unit_m
    is_quadtree = columns.bit_count() == 1 and math.isclose(max(map(abs, corner)), half_world, rel_tol=1e-7)
    if is_quadtree and math.isclose(size * columns * width, 2 * half_world, rel_tol=0.1):
        size = 2 * half_world / (columns * width)
    x, y = get_transformer("OGC:CRS84", crs.system.srs).transform(*capabilities.get_centre(extent))

    def contains_layer(left: float, top: float) -> bool:
        return 0 <= x - left <= columns * width * size and 0 <= top - y <= rows * height * size

    # Services disagree on the axis order, so swap the corner if only then the matrix contains the layer.
    left, top = corner[::-1] if contains_layer(*corner[::-1]) and not contains_layer(*corner) else corner
    transform, template = Affine(size, 0, left, 0, -size, top), template.replace("{z}", quote(zoom, safe=":"))
    return TileMatrix(zoom, crs.crs, transform, (height, width), Box(0, 0, rows, columns), template)
