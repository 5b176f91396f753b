"""The public road network object: tables, a routable graph and run metadata."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from roadextract.api.saved_graph import read_graph
from roadextract.errors import RoadExtractError
from roadextract.graph.roads import SPEEDS_KPH, UNKNOWN, RoadGraph
from roadextract.io.names import is_local_file
from roadextract.io.ogr import read_layer_types
from roadextract.io.tables import Table
from roadextract.io.vectors import read_record

if TYPE_CHECKING:
    import geopandas
    import networkx
    from matplotlib.axes import Axes

    from roadextract.outputs.preview import Thumbnail

# OSMnx needs a CRS to distinguish metres from degrees. This placeholder declares only the unit.
_PLACEHOLDER_CRS = "+proj=eqc +datum=WGS84 +units=m"


class RoadNetwork:
    """What `predict` and `vectorize` return, and what `RoadNetwork.open` reads back."""

    def __init__(
        self,
        graph: RoadGraph,
        metadata: dict[str, Any],
        files: tuple[Path, ...] = (),
        imagery: Callable[[], Thumbnail] | None = None,
    ) -> None:
        self.graph = graph
        self.metadata = metadata
        self.files = files
        self._imagery = imagery

    def __repr__(self) -> str:
        return f"<RoadNetwork: {self.length_km:.2f} km in {len(self.graph.lines)} roads>"

    @property
    def length_km(self) -> float:
        return float(self.graph.length_m.sum()) / 1000

    def summary(self) -> dict[str, Any]:
        """Return summary statistics. `road_area_m2` sums length times width where width is known."""
        area_m2 = self.graph.length_m * self.graph.width_m
        return {
            "length_km": round(self.length_km, 3),
            "bridged_km": round(float(np.nansum(self.graph.bridged_m)) / 1000, 3),
            "road_area_m2": None if np.isnan(area_m2).all() else round(float(np.nansum(area_m2))),
            "roads": len(self.graph.lines),
            "nodes": len(self.graph.node_id),
            "components": int(self.graph.component.max(initial=-1)) + 1,
        }

    @cached_property
    def tables(self) -> dict[str, Table]:
        graph = self.graph
        return {
            "roads": Table("LineString", graph.lines, graph.road_columns),
            "nodes": Table("Point", shapely.points(graph.node_xy), graph.node_columns),
            "coverage": Table("Polygon", shapely.get_parts(graph.coverage), {}),
        }

    @cached_property
    def roads(self) -> geopandas.GeoDataFrame:
        """One line from node to node in each row."""
        return self.tables["roads"].to_geodataframe(self.graph.crs)

    @cached_property
    def nodes(self) -> geopandas.GeoDataFrame:
        return self.tables["nodes"].to_geodataframe(self.graph.crs)

    @cached_property
    def coverage(self) -> geopandas.GeoDataFrame:
        """Polygons of the valid imagery that was processed."""
        return self.tables["coverage"].to_geodataframe(self.graph.crs)

    def plot(self, ax: Axes | None = None, *, imagery: bool = True) -> Axes:
        """Draw the roads in map coordinates. A result of `predict` rereads its scene as the background."""
        from roadextract.outputs.plot import plot_network

        thumbnail = self._imagery() if imagery and self._imagery else None
        return plot_network(self.tables["roads"], self.graph.crs, thumbnail, ax)

    def to_networkx(self) -> networkx.MultiDiGraph:
        """The graph in OSMnx's form, with every road in both directions and `length` in metres.

        `travel_time`, in seconds, uses the default `speed_kph` of the road's `highway`.
        Imagery does not show one-way streets, and an overpass looks like a crossroads.
        """
        import networkx

        graph = self.graph
        crs = graph.crs.to_string() if graph.crs else _PLACEHOLDER_CRS
        result = networkx.MultiDiGraph(crs=crs, simplified=True)
        nodes = (graph.node_id, *graph.node_xy.T, graph.degree, graph.kind)
        result.add_nodes_from(
            (node, {"x": x, "y": y, "street_count": degree, "kind": kind})
            for node, x, y, degree, kind in zip(*(column.tolist() for column in nodes), strict=True)
        )
        columns = graph.road_columns
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        edge_counts: Counter[tuple[int, int]] = Counter()
        for row, forward, reverse in zip(rows, graph.lines, shapely.reverse(graph.lines), strict=True):
            road = dict(zip(columns, row, strict=True))
            u, v = road.pop("u"), road.pop("v")
            road |= {"osmid": road["edge_id"], "length": road["length_m"], "oneway": False}
            road["speed_kph"] = SPEEDS_KPH.get(road["highway"].removesuffix("_link"), SPEEDS_KPH[UNKNOWN])
            road["travel_time"] = 3.6 * road["length"] / road["speed_kph"]
            for pair, line, is_reversed in (((u, v), forward, False), ((v, u), reverse, True)):
                result.add_edge(*pair, edge_counts[pair], **road, geometry=line, reversed=is_reversed)
                edge_counts[pair] += 1
        return result

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> RoadNetwork:
        """Read a saved network.

        The file may have been edited, because the topology is rebuilt from its lines, as for any map: an
        endpoint within 0.5 m of a road is snapped to it. Lengths, degrees and components are recomputed.
        Ids are kept where they are still valid.
        """
        path = Path(path)
        if not is_local_file(path):
            raise RoadExtractError(f"There is no file {path}.")
        layer = "roads" if path.suffix.lower() == ".gpkg" and "roads" in read_layer_types(path) else None
        return cls(read_graph(path, layer), read_record(path, layer), (path,))
