"""Road centrelines with their coverage polygons."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from roadextract.geo.grid import Grid, parse_proj_crs
from roadextract.geo.probability import ProbabilityRaster
from roadextract.graph import GraphSettings, extract_graph
from roadextract.io.vectors import Geometries, Layer


class Centrelines(NamedTuple):
    lines: Layer
    coverage: Layer | None
    """Polygons inside which the lines are complete. None means everywhere."""

    @classmethod
    def from_raster(
        cls, raster: ProbabilityRaster, name: str, threshold: float, max_gap_m: float | None = 0
    ) -> Centrelines:
        settings = GraphSettings(threshold=threshold, max_gap_m=max_gap_m, measure_width=False)
        graph = extract_graph(raster, settings)
        lines = make_grid_layer(raster.grid, graph.lines, name)
        return cls(lines, replace(lines, geometries=shapely.get_parts(graph.coverage)))


def make_grid_layer(grid: Grid, geometries: Geometries, name: str) -> Layer:
    """Make a layer of `geometries`, which are in the CRS of `grid`."""
    return Layer(name, geometries, parse_proj_crs(grid.crs.to_wkt()) if grid.crs else None)


def make_footprint_layer(grid: Grid, name: str) -> Layer:
    return make_grid_layer(grid, np.array([grid.footprint]), name)
