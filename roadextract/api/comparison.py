"""The result of a comparison with a map."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roadextract.io.tables import Table

if TYPE_CHECKING:
    import geopandas
    import pyproj
    from matplotlib.axes import Axes

_MEASURED_LAYERS = ("new", "missing", "matched", "inferred", "unsure")
_LABELS = {"missing": "mapped, not detected"}


class Comparison:
    """What `compare` returns. Its layers are in the CRS of the roads."""

    def __init__(
        self,
        tables: dict[str, Table],
        crs: pyproj.CRS | None,
        metadata: dict[str, Any],
        files: tuple[Path, ...],
    ) -> None:
        self.tables, self.crs, self.metadata, self.files = tables, crs, metadata, files

    def __str__(self) -> str:
        summary = self.summary()
        layer_names = [name for name in _MEASURED_LAYERS if name != "unsure" or summary["unsure_km"]]
        lengths = "; ".join(
            f"{summary[f'{name}_km']:.2f} km {_LABELS.get(name, name)}" for name in layer_names
        )
        offset = f"; the map lies {summary['offset_m']:.1f} m from the imagery" if summary["offset_m"] else ""
        return f"{lengths}; {summary['candidates']} to review{offset}"

    def __repr__(self) -> str:
        return f"<Comparison: {self}>"

    def summary(self) -> dict[str, Any]:
        """Return the kilometres of each layer, the number of candidates, and the map's offset."""
        lengths = {
            f"{name}_km": round(float(self.tables[name].columns["length_m"].sum()) / 1000, 3)
            for name in _MEASURED_LAYERS
        }
        offset = {key: value for key, value in self.metadata.items() if key.startswith("offset_")}
        return {**lengths, "candidates": len(self.tables["new"].geometry), **offset}

    @cached_property
    def new(self) -> geopandas.GeoDataFrame:
        """The detected roads that are not mapped, one candidate per row, sorted by `rank`."""
        return self.tables["new"].to_geodataframe(self.crs)

    @cached_property
    def missing(self) -> geopandas.GeoDataFrame:
        """The roads that are mapped, not detected, with the map's fields, ranked by length and class."""
        return self.tables["missing"].to_geodataframe(self.crs)

    @cached_property
    def matched(self) -> geopandas.GeoDataFrame:
        """The extracted roads that the map has."""
        return self.tables["matched"].to_geodataframe(self.crs)

    @cached_property
    def inferred(self) -> geopandas.GeoDataFrame:
        """The extracted roads that the map has, but that were bridged or hidden rather than seen."""
        return self.tables["inferred"].to_geodataframe(self.crs)

    @cached_property
    def unsure(self) -> geopandas.GeoDataFrame:
        """The roads that only one of two runs has, where no change is clear."""
        return self.tables["unsure"].to_geodataframe(self.crs)

    @cached_property
    def mapped(self) -> geopandas.GeoDataFrame:
        """Each map feature in the coverage, with its detected fraction (`seen_share`) and its width."""
        return self.tables["mapped"].to_geodataframe(self.crs)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the differences in map coordinates."""
        from roadextract.outputs.plot import plot_comparison

        return plot_comparison(self.tables, self.crs, ax)
