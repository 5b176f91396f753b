"""XYZ and TMS templates, such as https://host/{z}/{x}/{y}.png."""

import re
from urllib.parse import unquote

from affine import Affine
from rasterio.crs import CRS

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.scene.services.matrix import Layer, TileMatrix

HALF_WORLD_M = 20037508.342789244
MAX_LATITUDE = 85.0511
MAX_ZOOM = 24
# Placeholder aliases of Leaflet, OpenLayers, JOSM, QGIS, GDAL and ArcGIS. One subdomain serves all tiles.
_PLACEHOLDER_ALIASES = {
    r"\$\{": "{",
    r"\{(z|zoom|level|TileMatrix)\}": "{z}",
    r"\{(x|col|TileCol)\}": "{x}",
    r"\{(y|row|TileRow)\}": "{y}",
    r"\{(-y|ty)\}": "{-y}",
    r"\{(q|quadkey)\}": "{q}",
    r"\{s\}": "a",
    r"\{(?:switch:)?(\w+)[-,][\w,]+\}": r"\1",
    r"\{r\}": "",
}


def read_template(text: str) -> str:
    """Normalise the placeholders of a template to {z}, {x}, {y}, {-y} and {q}."""
    text = re.sub(r"%7B[\w:,-]+%7D", lambda name: unquote(name[0]), text, flags=re.IGNORECASE)
    for alias, canonical in _PLACEHOLDER_ALIASES.items():
        text = re.sub(alias, canonical, text, flags=re.IGNORECASE)
    names = set(re.findall(r"\{(.*?)\}", text))
    if names - {"z"} not in ({"x", "y"}, {"x", "-y"}, {"q"}):
        raise RoadExtractError(
            "A tile template needs {z}, {x} and {y}, or {-y} for TMS, or {q} for a quadkey. "
            "Replace any other placeholder in braces with its value."
        )
    return text


def make_xyz_layer(template: str, tile_px: int = 256) -> Layer:
    """Build the Web Mercator tile pyramid. A `#zmax=N` fragment sets the maximum zoom level."""
    template, _, fragment = template.partition("#")
    limit = re.fullmatch(r"zmax=(\d+)", fragment)
    crs, matrices = CRS.from_epsg(3857), []
    for zoom in range(min(int(limit[1]) if limit else MAX_ZOOM, MAX_ZOOM) + 1):
        size = 2 * HALF_WORLD_M / tile_px / 2**zoom
        transform = Affine(size, 0, -HALF_WORLD_M, 0, -size, HALF_WORLD_M)
        tiles, url = Box(0, 0, 2**zoom, 2**zoom), template.replace("{z}", str(zoom))
        matrices.append(TileMatrix(str(zoom), crs, transform, (tile_px, tile_px), tiles, url))
    return Layer("XYZ", None, (-180, -MAX_LATITUDE, 180, MAX_LATITUDE), matrices)
