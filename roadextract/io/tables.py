"""An in-memory layer of NumPy arrays, which can be written without pandas."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import geopandas


class Table(NamedTuple):
    geometry_type: str
    geometry: NDArray[np.object_]
    columns: dict[str, NDArray[Any]]

    def to_geodataframe(self, crs: Any) -> geopandas.GeoDataFrame:
        """Convert to a GeoDataFrame. `crs` is a rasterio CRS, a pyproj CRS or None."""
        import geopandas

        geometry = geopandas.GeoSeries(self.geometry, crs=crs.to_wkt() if crs else None)
        return geopandas.GeoDataFrame(self.columns, geometry=geometry)
