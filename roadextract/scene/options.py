"""User options for reading a scene."""

from dataclasses import dataclass
from pathlib import Path

from roadextract.io.vectors import VectorSource


@dataclass(frozen=True)
class SceneOptions:
    """The input options of `predict`. None selects the value from the files or the model."""

    bands: tuple[int, ...] | None = None
    layer: str | None = None
    """The raster to read in a file that contains several, or the layer of a service."""
    nodata: float | None = None
    """The NoData value. It replaces the file's own, and turns collar detection off."""
    crs: str | None = None
    gsd_m: float | None = None
    resolution_m: float | None = None
    aoi: VectorSource | str | Path | None = None
    bounds: tuple[float, ...] | None = None
    """Left, bottom, right and top, in the scene's CRS."""
    bbox: tuple[float, ...] | None = None
    """West, south, east and north, in degrees. West exceeds east across the antimeridian."""
    exclude: VectorSource | str | Path | None = None
