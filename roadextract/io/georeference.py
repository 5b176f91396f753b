"""Reading and validating a raster's georeferencing."""

import logging
import math
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyproj
from affine import Affine
from pyproj.exceptions import ProjError
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.errors import CRSError
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT

from roadextract.errors import RoadExtractError
from roadextract.geo.grid import Grid, is_on_earth, parse_proj_crs
from roadextract.geo.regrid import find_integer_shift
from roadextract.io.names import is_local_file, redact_name
from roadextract.io.raster import can_read_proj_database

log = logging.getLogger(__name__)
EARTH_RADIUS_M = 6.371e6


class NotGeoreferencedError(RoadExtractError):
    """The image has no georeferencing, and its pixel size was not given."""


def parse_crs(text: str) -> CRS:
    try:
        return CRS.from_user_input(text)
    except (CRSError, ValueError):
        raise RoadExtractError(f"--crs {text} is not a valid CRS. Give one such as EPSG:32633.") from None


def needs_rectifying(dataset: DatasetReader) -> bool:
    """Whether the raster is georeferenced only by ground control points or RPCs."""
    in_pixels = dataset.transform.is_identity or (not dataset.crs and dataset.res == (1, 1))
    return bool(in_pixels and (dataset.gcps[0] or dataset.rpcs))


def open_rectified(dataset: DatasetReader, crs: str | None) -> WarpedVRT:
    """Return a north-up warped view of a dataset for which `needs_rectifying` is true."""
    gcps, gcp_crs = dataset.gcps
    options: dict[str, Any] = {}
    if not gcps:
        # Without a DEM, use the RPC height offset, which is the scene's mean height.
        options = {"src_crs": "EPSG:4326", "SRC_METHOD": "RPC", "RPC_HEIGHT": dataset.rpcs.height_off}
    elif gcp_crs or crs:
        options = {"src_crs": gcp_crs or parse_crs(crs or "")}
    else:
        raise RoadExtractError(
            f"{redact_name(dataset.name)} has control points with no CRS. Give it with --crs."
        )
    return WarpedVRT(dataset, resampling=Resampling.bilinear, **options)


def _read_prj_crs(dataset: DatasetReader) -> CRS | None:
    """Read the .prj sidecar that ArcGIS writes with a world file. GDAL ignores it."""
    with suppress(OSError, ValueError):
        return CRS.from_wkt(Path(dataset.name).with_suffix(".prj").read_text(encoding="utf-8-sig"))
    return None


@lru_cache(64)
def _find_crs_by_name(wkt: str) -> CRS | None:
    """Return the projected CRS that a LOCAL_CS names exactly, as written without a PROJ database."""
    local = parse_proj_crs(wkt)
    with suppress(ProjError):
        candidate = pyproj.CRS.from_user_input(local.name)
        # PROJ also matches partial names. EPSG has added a version to some, as in "RGF93 v1".
        names = {re.sub(r" v\d+\b|[\W_]", "", crs.name).lower() for crs in (local, candidate)}
        units = (crs.axis_info[0].unit_conversion_factor for crs in (local, candidate))
        if candidate.is_projected and len(names) == 1 and math.isclose(*units, rel_tol=1e-7):
            return CRS.from_user_input(candidate.to_epsg() or candidate.to_wkt())
    return None


def _resolve_crs(dataset: DatasetReader, user_crs: CRS | None) -> CRS | None:
    """Return the file's CRS. A local CRS is replaced by `user_crs` or by a name match, if there is one."""
    if not dataset.crs or is_on_earth(dataset.crs):
        return dataset.crs
    if not can_read_proj_database():
        raise RoadExtractError(
            f"The CRS of {redact_name(dataset.name)} cannot be read, because PROJ's database is missing or "
            "is incompatible. Unset PROJ_DATA and PROJ_LIB before starting Python."
        )
    return user_crs or _find_crs_by_name(dataset.crs.wkt) or dataset.crs


def is_georeferenced(dataset: DatasetReader, crs: str | None) -> bool:
    """Whether `read_grid` returns a georeferenced grid, given `crs`."""
    return bool(dataset.crs or crs or _read_prj_crs(dataset)) and not dataset.transform.is_identity


def check_same_pixels(
    file: DatasetReader, other: str | Path, shape: tuple[int, int], transform: Affine | None = None
) -> None:
    """Raise if `file` and `other` differ in shape or, where both have one, in geotransform."""
    name, other = redact_name(file.name), redact_name(other)
    if file.shape != shape:
        raise RoadExtractError(
            f"{name} is {file.width} x {file.height} pixels and {other} is {shape[1]} x {shape[0]}. "
            "Without georeferencing they must be the same size."
        )
    has_transforms = transform and not (transform.is_identity or file.transform.is_identity)
    if has_transforms and find_integer_shift(~file.transform @ transform, max(shape)) != (0, 0):
        raise RoadExtractError(f"{name} and {other} do not cover the same pixels. Check their CRSs.")


def check_orientation(dataset: DatasetReader) -> None:
    """Reject an image with an EXIF rotation that GDAL cannot apply. `open_raster` applies a JPEG's."""
    if dataset.driver not in ("GTiff", "PNG", "WEBP") or not is_local_file(dataset.name):
        return
    from PIL import ExifTags, Image

    with suppress(OSError, Image.DecompressionBombError), Image.open(dataset.name) as image:
        # The PNG plugin's own `getexif` decodes the whole image.
        if (orientation := Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)) > 1:
            raise RoadExtractError(
                f"{redact_name(dataset.name)} has EXIF Orientation {orientation}, which is applied only to "
                "JPEG files. Save the image upright, or remove the tag."
            )


def read_grid(dataset: DatasetReader, crs: str | None = None, gsd_m: float | None = None) -> Grid:
    """Return the file's grid. `crs` and `gsd_m` supply missing values, and never override georeferencing."""
    name = redact_name(dataset.name)
    if gsd_m is not None and not 0 < gsd_m < math.inf:
        raise RoadExtractError(f"--gsd must be a number of metres above 0, not {gsd_m}.")
    user_crs = parse_crs(crs) if crs else None
    resolved_crs = _resolve_crs(dataset, user_crs) or user_crs or _read_prj_crs(dataset)
    has_transform = not dataset.transform.is_identity
    if not (has_transform and resolved_crs):
        if gsd_m:
            if has_transform:
                log.warning("%s has coordinates, which --gsd drops. Give --crs instead to keep them.", name)
            return Grid(None, Affine.scale(gsd_m, -gsd_m), dataset.width, dataset.height)
        if has_transform:
            raise RoadExtractError(
                f"{name} has coordinates but no CRS. Give it with --crs, such as EPSG:32633."
            )
        raise NotGeoreferencedError(f"{name} has no georeferencing. Give its metres a pixel with --gsd.")
    if user_crs and user_crs != resolved_crs:
        log.warning("%s declares a CRS, so --crs is ignored.", name)
    ellipsoid = parse_proj_crs(resolved_crs.to_wkt()).ellipsoid
    if ellipsoid and abs(ellipsoid.semi_major_metre / EARTH_RADIUS_M - 1) > 0.01:
        raise RoadExtractError(
            f"{name} is not on Earth: "
            f"its CRS is for a body of radius {ellipsoid.semi_major_metre / 1000:,.0f} km."
        )
    grid = Grid(resolved_crs, dataset.transform, dataset.width, dataset.height)
    if dataset.transform.is_degenerate or not 0 < grid.gsd_m < math.inf:
        advice = "Correct the file's CRS" if dataset.crs else "Check --crs"
        raise RoadExtractError(f"The coordinates of {name} are no place on Earth in its CRS. {advice}.")
    if gsd_m and not math.isclose(gsd_m, grid.gsd_m, rel_tol=0.05):
        log.warning(
            "%s is georeferenced, at %.3g m a pixel, so --gsd does not apply to it.", name, grid.gsd_m
        )
    return grid
