"""The output graph: georeferenced edges and nodes with their attributes."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS

from roadextract.geo.grid import DistanceCalculator
from roadextract.geo.ragged import Flags, Floats, Ints
from roadextract.graph.chains import label_components

# OpenStreetMap `highway` values. Each of the first three represents a group of classes.
MAIN = "tertiary"  # and everything above it
STREET = "residential"  # and living_street and unclassified
MINOR = "service"  # and track
UNKNOWN = "road"
# Default speeds, as imagery shows no speed limits. The finer classes occur only in edited files.
SPEEDS_KPH = {MAIN: 50.0, STREET: 30.0, MINOR: 15.0, UNKNOWN: 30.0}
SPEEDS_KPH |= {"motorway": 100.0, "trunk": 80.0, "primary": 60.0, "secondary": 50.0, "track": 15.0}


@dataclass(frozen=True, eq=False)
class RoadGraph:
    """Arrays in map coordinates: one row per edge from `lines` to `bridged_m`, then one row per node."""

    crs: CRS | None
    coverage: shapely.MultiPolygon

    lines: NDArray[np.object_]
    edge_id: Ints
    u: Ints
    v: Ints
    component: Ints  # 0 is the longest
    length_m: Floats
    width_m: Floats  # NaN where it is not known
    highway: NDArray[np.object_]
    confidence: Floats
    bridged_m: Floats

    node_xy: Floats
    node_id: Ints
    degree: Ints
    kind: NDArray[np.object_]

    @property
    def road_columns(self) -> dict[str, NDArray[np.generic]]:
        names = (
            "edge_id",
            "u",
            "v",
            "component",
            "length_m",
            "width_m",
            "confidence",
            "bridged_m",
            "highway",
        )
        return {name: getattr(self, name) for name in names}

    @property
    def node_columns(self) -> dict[str, NDArray[np.generic]]:
        return {name: getattr(self, name) for name in ("node_id", "degree", "kind")}


def measure_lengths_m(lines: NDArray[np.object_], distance_calculator: DistanceCalculator) -> Floats:
    xy, line = shapely.get_coordinates(lines, return_index=True)
    if not len(xy):
        return np.zeros(len(lines))
    inner = line[:-1] == line[1:]
    return np.bincount(
        line[1:][inner], distance_calculator.measure_distance_m(xy[:-1][inner], xy[1:][inner]), len(lines)
    ).astype(float)


def rank_components(u: Ints, v: Ints, node_count: int, length_m: Floats) -> Ints:
    """Return the rank of each edge's connected component, by descending total length."""
    component = np.unique(label_components(u, v, node_count)[u], return_inverse=True)[1]
    return np.argsort(np.argsort(-np.bincount(component, length_m), kind="stable"))[component]


def classify_nodes(u: Ints, v: Ints, on_boundary: Flags) -> tuple[Ints, NDArray[np.object_]]:
    """Return each node's degree, in which a loop counts twice, and its kind."""
    degree = np.bincount(np.concatenate([u, v]), minlength=len(on_boundary))
    kind = np.full(len(degree), "junction", object)
    kind[degree == 1] = "dead_end"
    kind[(degree == 1) & on_boundary] = "boundary"
    kind[u[(u == v) & (degree[u] == 2)]] = "ring"
    return degree, kind
