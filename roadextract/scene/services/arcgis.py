"""An ArcGIS MapServer or ImageServer: its tile cache, or else its export operation."""

from typing import Any
from urllib.parse import urlsplit

import pyproj
from affine import Affine

from roadextract.io.urls import set_parameters
from roadextract.scene.limits import CELL_PX
from roadextract.scene.services.capabilities import ServiceCrs, parse_crs
from roadextract.scene.services.matrix import UNBOUNDED, WORLD, Layer, TileMatrix
from roadextract.scene.services.wms import PIXEL_SIZES_M, make_matrices


def read_layer(document: dict[str, Any], url: str) -> Layer:
    """Build the layer from `document`, the service's response to `f=json`."""
    parts, tiling = urlsplit(url), document.get("tileInfo")
    base = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
    reference = (tiling or document).get("spatialReference") or document["extent"]["spatialReference"]
    wkid = str(reference.get("latestWkid") or reference.get("wkid"))
    crs = parse_crs(wkid) or ServiceCrs(wkid, pyproj.CRS(reference["wkt"]))
    if not tiling or tiling.get("format", "").startswith("LERC"):
        operation, format_ = ("exportImage", "jpgpng") if "pixelType" in document else ("export", "png32")
        request = {"bbox": "{bbox}", "size": f"{CELL_PX},{CELL_PX}", "format": format_, "transparent": "true"}
        template = set_parameters(f"{base}/{operation}?{parts.query}", f="image", **request)
        return Layer("ArcGIS", None, WORLD, make_matrices(template, crs, PIXEL_SIZES_M, CELL_PX, (0, 0)))
    matrices, shape, origin = [], (tiling["rows"], tiling["cols"]), tiling["origin"]
    for lod in tiling["lods"]:
        transform = Affine(lod["resolution"], 0, origin["x"], 0, -lod["resolution"], origin["y"])
        template = set_parameters(f"{base}/tile/{lod['level']}/{{y}}/{{x}}?{parts.query}", f="image")
        matrices.append(TileMatrix(str(lod["level"]), crs.crs, transform, shape, UNBOUNDED, template))
    return Layer("ArcGIS", None, WORLD, matrices)
